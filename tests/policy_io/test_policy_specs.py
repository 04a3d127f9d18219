"""Policy specs in rjax's TOML, Unitree's `deploy.yaml` and ONNX metadata."""

import dataclasses
import os
import tomllib
from pathlib import Path

import mujoco
import numpy as np
import onnx
import pytest
import yaml

from rjax import InputError
from rjax.policy_io.policy_specs import (
    check_policy_sizes,
    describe_policy_spec,
    find_policy_spec,
    format_deploy_yaml,
    format_policy_spec,
    parse_policy_spec,
    read_policy_spec,
)
from rjax.policy_io.spec_schema import TERM_NAMES, get_motor_joint_names
from rjax.tasks.policy_spec import JOINT_TERM_NAMES, PHASE_TERM_NAMES, PolicySpec, TermSpec

# The motor order differs from the joint order, and both differ from the policy's.
MODEL = mujoco.MjModel.from_xml_string("""
  <mujoco><worldbody><body><freejoint/><geom size="1"/><site name="imu"/>
    <body><joint name="hip"/><geom size="1"/></body>
    <body><joint name="knee"/><geom size="1"/></body>
    <body><joint name="ankle"/><geom size="1"/></body></body></worldbody>
    <actuator><motor joint="knee"/><motor joint="hip"/><motor joint="ankle"/></actuator>
    <sensor><gyro name="imu_ang_vel" site="imu"/></sensor></mujoco>""")
MOTOR_NAMES = ["knee", "hip", "ankle"]
SPEC = PolicySpec(
    control_period=0.02,
    joint_names=("ankle", "knee", "hip"),
    default_joint_pos=(0.1, -0.2, 0.0),
    action_scale=(0.25, 0.25, 0.25),
    stiffness=(30.0, 10.0, 20.0),
    damping=(3.0, 1.0, 2.0),
    command_ranges=((-0.5, 1.0), (-0.3, 0.3), (-1.0, 1.0)),
    observations=(
        TermSpec(name="velocity_commands", scale=(2.0, 2.0, 0.25), history_length=2),
        TermSpec(name="joint_vel_rel", clip=(-4.0, 8.0), scale=0.05, history_length=2),
        TermSpec(name="phase_sin", period=0.6, offsets=(0.0, 0.25), history_length=2),
    ),
)
TOML_TEXT = """
format = 1
control_period = 0.02
joint_names = ["ankle", "knee", "hip"]
default_joint_pos = [0.1, -0.2, 0]
action_scale = 0.25
stiffness = [30, 10, 20]
damping = [3, 1, 2]
command_ranges = [[-0.5, 1], [-0.3, 0.3], [-1, 1]]
observations = [
  { name = "velocity_commands", scale = [2, 2, 0.25], history_length = 2 },
  { name = "joint_vel_rel", clip = [-4, 8], scale = [0.05, 0.05, 0.05], history_length = 2 },
  { name = "phase_sin", period = 0.6, offsets = [0, 0.25], history_length = 2 },
]
"""
YAML_TEXT = """
joint_ids_map: [2, 0, 1]
step_dt: 2e-2
stiffness: [10, 20, 30]
damping: [1, 2, 3]
default_joint_pos: &pose [0.1, -0.2, 0]
commands:
  base_velocity:
    ranges: {lin_vel_x: [-0.5, 1], lin_vel_y: [-0.3, 0.3], ang_vel_z: [-1, 1], heading: null}
actions:
  JointPositionAction:
    clip: [[-100, 100], [-100, 100], [-.inf, .inf]]
    joint_names: [.*]
    scale: [0.25, 0.25, 0.25]
    offset: *pose
    joint_ids: null
observations:
  velocity_commands:
    params: {command_name: base_velocity}
    clip:
    scale: [2, 2, 0.25]
    history_length: 2
  joint_vel_rel:
    params:
      asset_cfg: {name: robot, joint_ids: !!python/object/apply:builtins.slice [null, null, null]}
    clip: !!python/tuple [-4, 8]
    scale: [0.05, 0.05, 0.05]
    history_length: 2
  gait_phase: {params: {period: 0.6}, clip: null, scale: null, history_length: 2}
"""
MJLAB_PROPERTIES = {
    "joint_names": "hip,knee,ankle",
    "joint_stiffness": "20.000,10.000,30.000",
    "joint_damping": "2.000,1.000,3.000",
    "default_joint_pos": "0.000,-0.200,0.100",
    "observation_names": "command,joint_pos,actions",
    "observation_terms_scale": "2.000;2.000;0.250,1.000,0.500",
    "observation_terms_flatten_history_dim": "1.000,1.000,1.000",
    "observation_terms_history_length": "0.000,3.000,0.000",
    "observation_terms_clip": "-inf;inf,-inf;inf,-5.000;5.000",
    "action_scale": "0.25",
}


def read_text(path, text, encoding="utf-8"):
    path.write_text(text, encoding=encoding)
    return read_policy_spec(path, MODEL)


def write_policy(path, properties):
    model = onnx.helper.make_model(onnx.GraphProto())
    onnx.helper.set_model_props(model, properties)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def sample_spec(rng):
    def sample_values(count):
        return tuple(rng.uniform(0, 10.0 ** rng.integers(-6, 3), count).tolist())

    layout = str(rng.choice(["by_term", "by_time", "by_time_newest_first"]))
    terms = []
    for name in rng.permutation(TERM_NAMES)[:4].tolist():
        is_phase = name in PHASE_TERM_NAMES
        term = TermSpec(
            name=name,
            clip=(-np.inf, rng.random()) if rng.random() < 0.5 else None,
            scale=rng.normal() if name in JOINT_TERM_NAMES else sample_values(2 if is_phase else 3),
            history_length=int(rng.integers(1, 4)) if layout == "by_term" else 3,
            period=rng.uniform(0.1, 1) if is_phase else None,
            offsets=(0.0, 0.25) if is_phase else (),
        )
        terms.append(term)
    has_gains = rng.random() < 0.8
    return dataclasses.replace(
        SPEC,
        joint_names=tuple(rng.permutation(MOTOR_NAMES).tolist()),
        default_joint_pos=sample_values(3),
        action_scale=sample_values(3),
        stiffness=sample_values(3) if has_gains else None,
        damping=sample_values(3) if has_gains else None,
        imu_site="imu" if rng.random() < 0.2 else None,
        history_layout=layout,
        observations=tuple(terms),
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_read_policy_spec_gives_one_spec_for_both_formats(tmp_path, encoding):
    assert read_text(tmp_path / "spec.toml", TOML_TEXT, encoding) == SPEC
    assert read_text(tmp_path / "deploy.YML", YAML_TEXT, encoding) == SPEC


def test_formats_round_trip_exactly(tmp_path):
    rng, deploy_count = np.random.default_rng(0), 0
    for spec in (sample_spec(rng) for _ in range(100)):
        assert parse_policy_spec(format_policy_spec(spec), "spec") == spec
        is_expressible = (
            spec.stiffness is not None
            and spec.imu_site is None
            and spec.history_layout != "by_time_newest_first"
            and not {term.name for term in spec.observations} & {"base_lin_vel", "phase_cos"}
        )
        text = format_deploy_yaml(spec, MOTOR_NAMES)
        assert (text is not None) == is_expressible
        if text is not None:
            assert read_text(tmp_path / "deploy.yaml", text) == spec
            deploy_count += 1
    assert deploy_count > 5


def test_format_deploy_yaml_orders_gains_by_motor_and_joins_phase_terms():
    sine = TermSpec(name="phase_sin", period=0.6, offsets=(0.0,), scale=2.0)
    cosine = TermSpec(name="phase_cos", period=0.6, offsets=(0.0,))
    spec = dataclasses.replace(SPEC, observations=(sine, cosine))
    document = yaml.safe_load(format_deploy_yaml(spec, MOTOR_NAMES))
    assert (document["joint_ids_map"], document["stiffness"]) == ([2, 0, 1], [10, 20, 30])
    assert document["observations"] == {
        "gait_phase": {
            "params": {"period": 0.6},
            "clip": None,
            "scale": [2, 1],
            "history_length": 1,
        }
    }
    with_history = tuple(dataclasses.replace(term, history_length=2) for term in (sine, cosine))
    for terms in ((cosine, sine), with_history):
        assert (
            format_deploy_yaml(dataclasses.replace(SPEC, observations=terms), MOTOR_NAMES) is None
        )


def test_deploy_yaml_applies_switches_within_a_group(tmp_path):
    header, terms = YAML_TEXT.split("observations:\n")
    lines = ["  scale_first: true", "  use_gym_history: true", *terms.splitlines()]
    text = header + "observations:\n  obs:\n" + "".join(f"  {line}\n" for line in lines)
    spec = read_text(tmp_path / "deploy.yaml", text)
    assert spec.history_layout == "by_time"
    assert spec.observations[1].clip == pytest.approx((-80, 160))


def test_deploy_yaml_does_not_execute_python_tags(tmp_path):
    tag = f"!!python/object/apply:os.mkdir ['{tmp_path / 'executed'}']"
    assert read_text(tmp_path / "deploy.yaml", YAML_TEXT.replace("[.*]", tag)) == SPEC
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("format = 1", "format = 2", "format 2"),
        ("action_scale", "action_scales", "action_scale is missing; action_scales is an unknown"),
        ("= 0.02", "= nan", "control_period is nan"),
        ("= 0.02", "= true", "control_period is True"),
        ('"hip"]', '"hipp"]', "Did you mean 'hip'"),
        ('"hip"]', '"knee"]', "repeats knee"),
        ("[0.1, -0.2, 0]", "[0,1, -0,2, 0]", "default_joint_pos has 5 entries for 3 joints"),
        ("damping = [3, 1, 2]", "", "both be given"),
        ("[30, 10, 20]", "[30, -10, 20]", r"stiffness\[1\] is -10"),
        ("[-4, 8]", "[8, -4]", r"observations\[1\].clip.*low <= high"),
        ("0.05, 0.05]", "0.05, 1]", "same for all joints"),
        ("[2, 2, 0.25]", "[2, 2]", "2 entries; expected 1 or 3"),
        ("period = 0.6, ", "", "needs a period"),
        ("joint_vel_rel", "height_scan", "unknown observation term 'height_scan'"),
        ("format = 1", 'format = 1\nimu_site = "head"', "unknown imu_site 'head'"),
        ("2 },\n]", "3 },\n]\nhistory_layout = 'by_time'", "one history_length"),
    ],
)
def test_toml_spec_rejects_invalid_values(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=rf"spec\.toml.*{expected_message}"):
        read_text(tmp_path / "spec.toml", TOML_TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("[2, 0, 1]", "[2, 0, -1]", "-1 is repeated or out of range"),
        ("[10, 20, 30]", "[10, 20, 30, 40]", "4 entries, but the robot has 3 motors"),
        ("2e-2", "0,02", "step_dt is '0,02'"),
        ("damping:", "stiffness:", "'stiffness' is repeated.*line 5"),
        ("*pose", "[0, 0, 0]", "must equal default_joint_pos"),
        ("[-.inf, .inf]", "[-1, 1]", "clips a position target"),
        ("joint_ids: null", "joint_ids: [0, 1]", "all 3 joints"),
        ("JointPositionAction", "JointVelocityAction", "JointVelocityAction is an unknown key"),
        ("joint_vel_rel", "joint_pos", "'joint_pos' is absolute"),
        ("joint_vel_rel", "joint_effort", "unknown observation term 'joint_effort'"),
        ("    history_length", "    history", "observations.velocity_commands.history is an unk"),
        (YAML_TEXT, "", "the top level must be a table"),
    ],
    ids=lambda value: value[:20],
)
def test_deploy_yaml_rejects_what_a_spec_cannot_express(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=rf"deploy\.yaml.*{expected_message}"):
        read_text(tmp_path / "deploy.yaml", YAML_TEXT.replace(old, new))


def test_find_policy_spec_follows_precedence(tmp_path):
    def find_period(explicit_path=None, control_period=0.03):
        spec, origin = find_policy_spec(policy_path, explicit_path, MODEL, control_period)
        return spec.control_period, origin

    policy_path = write_policy(tmp_path / "exported/policy.onnx", {})
    with pytest.raises(InputError, match="--policy-spec"):
        find_period()
    (tmp_path / "params").mkdir()
    (deploy_path := tmp_path / "params/deploy.yaml").write_text(YAML_TEXT)
    assert find_period() == (0.02, f"'{deploy_path}'")
    (toml_path := tmp_path / "exported/policy_spec.toml").write_text(
        TOML_TEXT.replace(".02", ".01")
    )
    assert find_period() == (0.01, f"'{toml_path}'")
    write_policy(policy_path, MJLAB_PROPERTIES)
    assert (find_period()[0], find_period(control_period=None)[0]) == (0.03, 0.01)
    write_policy(policy_path, MJLAB_PROPERTIES | {"policy_spec": TOML_TEXT.replace(".02", ".04")})
    assert find_period() == (0.04, f"the metadata of '{policy_path}'")
    assert find_period(str(deploy_path)) == (0.02, f"'{deploy_path}'")


def test_find_policy_spec_reads_mjlab_metadata(tmp_path):
    path = write_policy(tmp_path / "policy.onnx", MJLAB_PROPERTIES)
    spec, origin = find_policy_spec(path, None, MODEL, 0.02)
    assert "no command ranges" in origin
    assert spec == PolicySpec(
        control_period=0.02,
        joint_names=("hip", "knee", "ankle"),
        default_joint_pos=(0, -0.2, 0.1),
        action_scale=(0.25, 0.25, 0.25),
        stiffness=(20, 10, 30),
        damping=(2, 1, 3),
        imu_site="imu",
        command_ranges=((-1, 1), (-1, 1), (-0.5, 0.5)),
        observations=(
            TermSpec(name="velocity_commands", scale=(2, 2, 0.25)),
            TermSpec(name="joint_pos_rel", history_length=3),
            TermSpec(name="last_action", scale=0.5, clip=(-5, 5)),
        ),
    )
    with pytest.raises(InputError, match=r"no control period.*--period"):
        find_policy_spec(path, None, MODEL, None)
    older_properties = {key: text for key, text in MJLAB_PROPERTIES.items() if "terms" not in key}
    older_spec, _ = find_policy_spec(write_policy(path, older_properties), None, MODEL, 0.02)
    assert older_spec.observations[2] == TermSpec(name="last_action")


def test_check_policy_sizes_lists_terms_and_joints():
    check_policy_sizes(SPEC, 16, 3, "walk")
    with pytest.raises(InputError, match=r"takes 15.*have 16.*joint_vel_rel 3 x 2 frames"):
        check_policy_sizes(SPEC, 15, 3, "walk")
    with pytest.raises(InputError, match=r"4 outputs.*ankle, knee, hip"):
        check_policy_sizes(SPEC, 16, 4, "walk")


def test_describe_policy_spec_states_terms_rate_and_gains():
    description = describe_policy_spec(SPEC)
    for expected_text in ("(clip -4 to 8, scale 0.05)", "50 Hz, scale 0.25, kp 10 to 30", "knee"):
        assert expected_text in description


@pytest.mark.skipif("RJAX_SHARED_DATA" not in os.environ, reason="requires RJAX_SHARED_DATA")
@pytest.mark.parametrize("name", ["unitree_rl_lab_g1", "unitree_rl_mjlab_g1"])
def test_published_deploy_yaml_equals_its_toml_spec(name):
    data_directory = Path(os.environ["RJAX_SHARED_DATA"])
    model = mujoco.MjModel.from_xml_path(str(data_directory / "robots/g1.xml"))
    directory = data_directory / "policies" / name
    spec = read_policy_spec(directory / "deploy.yaml", model)
    assert spec == read_policy_spec(directory / "policy_spec.toml", model)
    expected = tomllib.loads((directory / "policy_spec.toml").read_text())
    actual = tomllib.loads(format_policy_spec(spec))
    assert actual | {"observations": None} == expected | {"observations": None}
    actual_yaml = yaml.safe_load(format_deploy_yaml(spec, get_motor_joint_names(model)))
    assert actual_yaml == yaml.safe_load((directory / "deploy.yaml").read_text())
