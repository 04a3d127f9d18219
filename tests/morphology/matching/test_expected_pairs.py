"""Joint pairs, signs and zeros that follow from the anatomy of two robots (model-labelled)."""

import functools
import os
from pathlib import Path

import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path
from scipy.spatial.transform import Rotation

from rjax import Morph
from rjax.morphology.checks import find_unstable_alphas
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.matching import Match, MatchConstraints, match_joints
from rjax.morphology.matching.names import compare_joint_names
from rjax.morphology.matching.skeleton import Skeleton
from rjax.morphology.model.layout import compute_kinematics, get_joint_names
from rjax.morphology.union.alignment import RobotAlignment
from tests.support import chain_robots
from tests.support.chain_robots import SIDES, Hinge, X, Y, Z

LEGS = ("FL", "FR", "RL", "RR")
UNITREE_JOINTS = [f"{leg}_{part}_joint" for leg in LEGS for part in ("hip", "thigh", "calf")]
QUADRUPED_JOINTS = {
    "go2": UNITREE_JOINTS,
    "spot": [f"{leg}_{part}" for leg in ("fl", "fr", "hl", "hr") for part in ("hx", "hy", "kn")],
    "anymal_c": [
        f"{leg}_{part}" for leg in ("LF", "RF", "LH", "RH") for part in ("HAA", "HFE", "KFE")
    ],
}


@functools.cache
def load_model(name):
    return load_robot(get_robot_path(name)).model


def load_shared_model(name):
    if "RJAX_SHARED_DATA" not in os.environ:
        pytest.skip("RJAX_SHARED_DATA is not set")
    return load_robot(Path(os.environ["RJAX_SHARED_DATA"], "robots", f"{name}.xml")).model


def compute_hinge_maps(source, target, *, use_names=True):
    """Returns `{source hinge: (target hinge, sign, zero offset in radians)}`."""
    source_names, target_names = get_joint_names(source), get_joint_names(target)
    if not use_names:
        source.name_jntadr[:] = source.names.index(b"\0")
    alignment = RobotAlignment((source, target), match_joints(source, target))
    source_qpos, target_qpos = alignment.aligned_qpos
    maps = {}
    for source_id, target_id in alignment.match.joints.items():
        if source.jnt_type[source_id] == mujoco.mjtJoint.mjJNT_HINGE:
            sign = alignment.get_joint_sign(source_id, target_id)
            source_angle = source_qpos[source.jnt_qposadr[source_id]]
            offset = target_qpos[target.jnt_qposadr[target_id]] - sign * source_angle
            maps[source_names[source_id]] = target_names[target_id], sign, round(offset, 2)
    return maps


def compute_hinge_pairs(source, target, **options):
    maps = compute_hinge_maps(source, target, **options)
    return {source_name: target_name for source_name, (target_name, _, _) in maps.items()}


@pytest.mark.parametrize("use_names", [True, False])
@pytest.mark.parametrize(
    ("source", "target"),
    [("go1", "go2"), ("go1", "spot"), ("go1", "anymal_c"), ("go2", "anymal_c")],
)
def test_match_joints_pairs_quadruped_legs_with_equal_signs_and_zeros(source, target, use_names):
    models = load_shared_model(source), load_shared_model(target)
    assert compute_hinge_maps(*models, use_names=use_names) == {
        source_name: (target_name, 1, 0)
        for source_name, target_name in zip(UNITREE_JOINTS, QUADRUPED_JOINTS[target], strict=True)
    }


@pytest.mark.parametrize(("target", "pair_count"), [("g1_23dof", 23), ("h1", 19)])
def test_match_joints_pairs_unitree_humanoids_with_equal_signs_and_zeros(target, pair_count):
    maps = compute_hinge_maps(load_shared_model("g1"), load_shared_model(target))
    assert len(maps) == pair_count
    for source_name, (target_name, sign, offset) in maps.items():
        h1_name = source_name.removesuffix("_joint").replace("ankle_pitch", "ankle")
        assert target_name.removesuffix("_joint") in (
            source_name.removesuffix("_joint"),
            h1_name.replace("waist_yaw", "torso"),
        )
        assert (sign, offset) == (1, 0)


def test_match_joints_pairs_inverted_waists_with_equal_relative_rotation():
    morph = Morph.between(get_robot_path("g1"), get_robot_path("t1"))
    assert morph.joint_pairs["waist_yaw_joint"] == "Waist"
    assert morph.joint_pairs["left_elbow_joint"] == "Left_Elbow_Yaw"
    assert not find_unstable_alphas(morph)
    match, (source, target) = morph.alignment.match, morph.alignment.models
    assert Match.from_json(match.to_json()).inverted == (source.joint("waist_yaw_joint").id,)

    def compute_chest_yaw(model, waist, angle, shoulder, hip):
        """Returns the yaw of the shoulder's pitch axis relative to the hip's."""
        qpos = model.qpos0.copy()
        qpos[model.joint(waist).qposadr] = angle
        data = compute_kinematics(model, qpos)
        shoulder_axis, hip_axis = (data.joint(name).xaxis @ [1, 1j, 0] for name in (shoulder, hip))
        return np.angle(shoulder_axis / hip_axis)

    sign = morph.alignment.get_joint_sign(match.inverted[0], target.joint("Waist").id)
    source_yaw = compute_chest_yaw(
        source, "waist_yaw_joint", 0.5, "left_shoulder_pitch_joint", "left_hip_pitch_joint"
    )
    target_yaw = compute_chest_yaw(
        target, "Waist", sign * 0.5, "Left_Shoulder_Pitch", "Left_Hip_Pitch"
    )
    assert target_yaw == pytest.approx(source_yaw, abs=0.01)
    forbidden = MatchConstraints(forbid={"waist_yaw_joint": ["Waist"]})
    assert not match_joints(source, target, forbidden).inverted


def test_match_joints_skips_waist_of_dm_control_hopper():
    assert compute_hinge_pairs(load_model("hopper"), load_model("dm_hopper")) == {
        "rooty": "rooty",
        "thigh_joint": "hip",
        "leg_joint": "knee",
        "foot_joint": "ankle",
    }


def test_match_joints_pairs_flanges_of_arms():
    pairs = compute_hinge_pairs(load_model("iiwa"), chain_robots.build_offset_wrist_arm())
    assert pairs.items() >= {
        ("joint_1", "shoulder_pan_joint"),
        ("joint_2", "shoulder_lift_joint"),
        ("joint_4", "elbow_joint"),
        ("joint_7", "wrist_3_joint"),
    }
    assert compute_hinge_pairs(load_model("panda"), load_model("ur5e"))["joint7"] == "wrist_3_joint"


def test_match_joints_pairs_elbows_of_arms_with_different_wrists():
    maps = compute_hinge_maps(chain_robots.build_short_armed_humanoid(), load_model("g1"))
    for side in SIDES:
        assert maps[f"{side}_elbow_pitch_joint"] == (f"{side}_elbow_joint", 1, 0)
        assert maps[f"{side}_wrist_yaw_joint"] == (f"{side}_wrist_roll_joint", -1, 0)


@pytest.mark.parametrize("use_names", [True, False])
def test_match_joints_leaves_passive_joints_unmatched(use_names):
    source = chain_robots.build_biped_with_passive_joints()
    pairs = compute_hinge_pairs(source, load_model("berkeley_humanoid"), use_names=use_names)
    assert len(pairs) == 10
    for side, prefix in (("left", "LL"), ("right", "LR")):
        for part, suffix in (("hip-pitch", "HFE"), ("knee", "KFE"), ("foot", "FFE")):
            assert pairs[f"{side}-{part}"] == f"{prefix}_{suffix}"


@pytest.mark.parametrize("seed", range(4))
def test_match_joints_pairs_fingers_for_any_palm_orientation(seed):
    source = chain_robots.build_flexion_first_hand()
    target = chain_robots.build_twist_first_hand(Rotation.random(rng=seed))
    maps = compute_hinge_maps(source, target, use_names=seed % 2 == 0)
    for source_finger, target_finger in (("if", "ff"), ("mf", "mf"), ("rf", "rf")):
        for index, part in enumerate(("mcp", "pip", "dip"), start=1):
            assert maps[f"{source_finger}_{part}"] == (f"{target_finger}j{index}", 1, 0)
    assert maps["th_ipl"][0] == "thj3"


def build_named_model(*names):
    spec = chain_robots.create_spec(is_mobile=False)
    hinges = [Hinge(name, (index, 0, 0), Z) for index, name in enumerate(names)]
    chain_robots.add_chain(spec, hinges, (len(names), 0, 0))
    return spec.compile()


def test_compare_joint_names_ignores_category_with_one_label():
    source = build_named_model("left_hip", "left_knee")
    _, has_conflict = compare_joint_names(source, build_named_model("RightThigh", "RightCalf"))
    assert has_conflict.tolist() == [[False, True], [True, False]]


def test_match_joints_warns_about_conflicting_names():
    source = build_named_model("hip", "knee", "ankle")
    match = match_joints(source, build_named_model("hip", "knee", "wrist"))
    assert match.joints == {0: 0, 1: 1, 2: 2}
    assert match.doubts == {2: "the names denote different parts"}


def test_match_joints_warns_about_joints_below_crossed_axes():
    def build_leg(knee_axis):
        spec = chain_robots.create_spec(is_mobile=True)
        hinges = [
            Hinge("hip", (0, 0, 0), Y),
            Hinge("knee", (0, 0, -0.4), knee_axis),
            Hinge("ankle", (0, 0, -0.8), Y),
        ]
        chain_robots.add_chain(spec, hinges, (0.2, 0, -0.8))
        return spec.compile()

    assert match_joints(build_leg(Y), build_leg(X)).doubts == {
        2: "the axes differ by 90°",
        3: "it depends on the match of knee",
    }


def test_skeleton_detects_actuation_through_tendons_and_couplings():
    bodies = "".join(f'<body><joint name="{name}"/><geom size="1"/></body>' for name in "abcd")
    model = mujoco.MjModel.from_xml_string(f"""
      <mujoco><worldbody>{bodies}</worldbody>
        <tendon><fixed name="t"><joint joint="a" coef="1"/><joint joint="b" coef="2"/></fixed>
        </tendon><equality><joint joint1="c" joint2="b"/></equality>
        <actuator><motor tendon="t"/></actuator>
      </mujoco>""")
    assert Skeleton(model).is_actuated.tolist() == [True, True, True, False]
