"""The matcher, on synthetic robots with a known correspondence and on real robots."""

import functools

import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path

from rjax import InputError, Morph
from rjax.morphology.checks import find_unstable_alphas
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.matching import MatchConstraints, match_joints
from rjax.morphology.model.layout import get_joint_names
from rjax.utils.files import read_toml
from rjax.utils.paths import BUILTIN_PAIRS
from tests.support.disguises import build_skeleton_model, make_random_skeleton
from tests.support.oracles import measure_endpoint_error, sample_states, simulate_steps

pytestmark = pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'")

MODEL_VARIANTS = {
    "frames": {},
    "rotated": {"yaw": 2.2},
    "shifted_zeros": {"shift_zeros": True},
    "all": {"shift_zeros": True, "yaw": -np.pi / 2},
}
HIP_AXES = {"roll": "1 0 0", "pitch": "0 1 0", "yaw": "0 0 1"}


def load_anonymous_model(name):
    """Returns a robot's model without joint and body names, and the original joint names."""
    model = load_robot(get_robot_path(name)).model
    joint_names = [model.joint(joint_id).name for joint_id in range(model.njnt)]
    model.name_jntadr[:] = model.name_bodyadr[:] = model.names.index(b"\0")
    return model, joint_names


def match_without_names(source_name, target_name):
    """Matches two anonymous models, and returns the pairs by their original joint names."""
    source, source_names = load_anonymous_model(source_name)
    target, target_names = load_anonymous_model(target_name)
    return convert_ids_to_names(match_joints(source, target).joints, source_names, target_names)


def convert_ids_to_names(pairs, source_names, target_names):
    return {
        source_names[source_id]: target_names[target_id] for source_id, target_id in pairs.items()
    }


def build_one_legged_model(*hip_joints, has_waist=False):
    hip = "".join(
        f'<joint name="{name}" axis="{HIP_AXES[name]}" range="-40 40"/>' for name in hip_joints
    )
    motors = "".join(f'<motor joint="{name}"/>' for name in hip_joints)
    arm_template = """<body pos="0 {} 0.3"><joint name="{}" axis="0 1 0"/>
                        <geom size="0.05" pos="0 0 -0.1"/></body>"""
    arms = arm_template.format(0.2, "left") + arm_template.format(-0.2, "right")
    if has_waist:
        arms = f'<body><joint name="waist"/><geom size="0.05" pos="0 0 0.2"/>{arms}</body>'
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><default><joint armature="0.05" damping="1"/></default><worldbody>
        <geom type="plane" size="0 0 1"/>
        <body pos="0 0 0.9"><freejoint name="root"/><geom size="0.1"/>{arms}
          <body pos="0 0 -0.15">{hip}<geom type="capsule" size="0.04" fromto="0 0 0 0 0 -0.3"/>
            <body pos="0 0 -0.35"><joint name="knee" axis="0 1 0" range="0 120"/>
              <geom type="capsule" size="0.04" fromto="0 0 0 0.05 0 -0.3"/></body></body></body>
        </worldbody><actuator>{motors}</actuator>
      </mujoco>""")


def match_hopper_to_walker(**constraints):
    """Returns the joint pairs under `constraints`, after checking the source endpoint."""
    matcher = functools.partial(match_joints, constraints=MatchConstraints(**constraints))
    morph = Morph.between("hopper", "walker", matcher=matcher)
    assert measure_endpoint_error(morph, 0, morph.source.robot.model)[0] < 1e-6
    return morph.joint_pairs


@pytest.mark.parametrize("variant", MODEL_VARIANTS)
@pytest.mark.parametrize("seed", range(12))
def test_match_joints_recovers_equivalent_robot_and_preserves_dynamics(seed, variant):
    rng = np.random.default_rng(seed)
    skeleton = make_random_skeleton(rng, rng.integers(4, 16))
    robots = [
        build_skeleton_model(skeleton),
        build_skeleton_model(skeleton, rng, **MODEL_VARIANTS[variant]),
    ]
    if seed % 2:
        robots.reverse()
    (source, source_names), (target, target_names) = robots
    morph = Morph.between(source, target)
    assert morph.joint_pairs == dict(zip(source_names, target_names, strict=True))
    for alpha, model in enumerate((source, target)):
        assert measure_endpoint_error(morph, alpha, model, count=10, stride=30)[0] < 1e-9

    # Without gravity and constraints, joint accelerations are independent of the base frame.
    qpos, qvel, ctrl = morph.source.lift(*list(sample_states(source))[-1])
    qvel[:6] = 0
    accelerations = []
    for model in map(morph.mujoco, (0, 0.4, 1)):
        model.opt.disableflags, model.opt.gravity = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT, 0
        accelerations.append(simulate_steps(model, qpos, qvel, ctrl).qacc[6:])
    assert np.ptp(accelerations, axis=0).max() < 0.02 * np.abs(accelerations).max()


def test_match_joints_matches_real_robots_without_names():
    for name in ("cheetah", "humanoid"):
        pairs = match_without_names(name, f"dm_{name}")
        assert list(pairs) == list(pairs.values())
    walker_pairs = match_without_names("walker", "dm_walker")
    assert walker_pairs.items() >= {("rootx", "rootx"), ("rootz", "rootz")}
    arm_pairs = {f"joint{index}": f"joint_{index}" for index in range(1, 8)}
    assert match_without_names("panda", "iiwa") == arm_pairs
    leg_names = {"FR": "fr", "FL": "fl", "RR": "hr", "RL": "hl"}
    joint_names = {"hip": "hx", "thigh": "hy", "calf": "kn"}
    assert match_without_names("go1", "spot") == {"": "freejoint"} | {
        f"{leg}_{joint}_joint": f"{leg_names[leg]}_{joint_names[joint]}"
        for leg in leg_names
        for joint in joint_names
    }


@pytest.mark.parametrize(
    ("source", "target", "min_pair_count"),
    [
        ("cheetah", "dm_cheetah", 9),
        ("walker", "dm_walker", 9),
        ("hopper", "walker", 6),
        ("humanoid", "dm_humanoid", 18),
        ("go1", "spot", 13),
        ("go1", "barkour", 13),
        ("panda", "iiwa", 7),
        ("panda", "ur5e", 5),
    ],
)
def test_match_joints_gives_exact_and_stable_morph_of_real_robots(source, target, min_pair_count):
    robots = load_robot(get_robot_path(source)), load_robot(get_robot_path(target))
    for robot in robots:  # An unconverged solution depends on the order of the constraint rows.
        robot.model.opt.solver, robot.model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-14
        robot.model.opt.iterations = robot.model.opt.ls_iterations = 50
    morph = Morph.between(*robots)
    assert len(morph.joint_pairs) >= min_pair_count
    for alpha, robot in enumerate(robots):
        assert measure_endpoint_error(morph, alpha, robot.model)[0] < 1e-5
    assert not find_unstable_alphas(morph)


def test_match_joints_does_not_rotate_symmetric_robot():
    pair_path = BUILTIN_PAIRS["ant-length-mass"]
    source, _ = load_anonymous_model("ant")
    target, _ = load_anonymous_model(pair_path.parent / read_toml(pair_path)["target"])
    match = match_joints(source, target)
    assert match.joints == {joint_id: joint_id for joint_id in range(9)}
    assert match.turn == [1, 0, 0, 0]


def test_match_joints_rotates_robot_that_faces_backward():
    spec = load_robot(get_robot_path("go1")).spec
    spec.body("trunk").quat = [0, 0, 0, 1]
    for key in spec.keys:
        key.qpos = np.r_[list(key.qpos)[:3], 0, 0, 0, 1, list(key.qpos)[7:]]
    assert Morph.between(get_robot_path("spot"), spec).joint_pairs["fl_kn"] == "FL_calf_joint"


@pytest.mark.parametrize(
    "hip_joints", ["yaw roll pitch", "roll yaw pitch", "pitch yaw roll", "roll pitch", "pitch"]
)
def test_match_joints_pairs_reordered_and_inserted_joints_by_axis(hip_joints):
    source = build_one_legged_model("pitch", "roll", "yaw")
    target = build_one_legged_model(*hip_joints.split(), has_waist=True)
    source_names, target_names = get_joint_names(source), get_joint_names(target)
    for model in (source, target):
        model.name_jntadr[:] = model.names.index(b"\0")
    morph = Morph.between(source, target)
    pairs = convert_ids_to_names(morph.alignment.match.joints, source_names, target_names)
    assert pairs == {name: name for name in ("root", "left", "right", "knee", *hip_joints.split())}
    for alpha, model in enumerate((source, target)):
        assert measure_endpoint_error(morph, alpha, model)[0] < 1e-6
    assert not find_unstable_alphas(morph)


def test_match_joints_obeys_constraints_and_keeps_endpoint_exact():
    pairs = match_hopper_to_walker(pin={"leg_joint": "leg_left_joint"})
    assert pairs["foot_joint"] == "foot_left_joint"
    assert "foot_joint" not in match_hopper_to_walker(pin={"foot_joint": ""})
    pairs = match_hopper_to_walker(forbid={"foot_joint": ["foot_joint"]})
    assert pairs.get("foot_joint") != "foot_joint"
    crossed_pairs = {"thigh_joint": "thigh_joint", "leg_joint": "leg_left_joint"}
    assert match_hopper_to_walker(pin=crossed_pairs).items() >= crossed_pairs.items()


@pytest.mark.parametrize(
    ("constraints", "expected_message"),
    [
        ({"pin": {"rootx": "rooty"}}, "another type"),
        ({"pin": {"leg_joint": "leg_joint", "foot_joint": "leg_joint"}}, "two joints are pinned"),
        ({"pin": {"rootx": "rootx"}, "forbid": {"rootx": "rootx"}}, "pinned and forbidden"),
    ],
)
def test_match_joints_rejects_inconsistent_constraints(constraints, expected_message):
    with pytest.raises(InputError, match=expected_message):
        match_hopper_to_walker(**constraints)
