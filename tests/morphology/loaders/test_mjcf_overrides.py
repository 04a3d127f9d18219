"""`--actuators` and `--home` on MJCF files, and torque limits wherever the file states them."""

import mujoco
import numpy as np
import pytest

from rjax import InputError
from rjax.envs.factory import load_task_robot, load_task_robots, prepare_robot
from rjax.morphology.loaders.urdf import UrdfOptions
from rjax.morphology.model.actuators import compute_control_bounds, has_position_servo
from rjax.tasks.loading import make_task
from tests.support.oracles import simulate_steps

JOINT_LIMIT = 'actuatorfrcrange="-20 20"'
KEYS = '<key name="home" qpos="0.1"/><key name="bent" qpos="0.5" ctrl="3"/>'


def make_arm(actuator, joint_attributes="", tendon_attributes=""):
    return mujoco.MjSpec.from_string(f"""
      <mujoco><compiler angle="radian"/><option gravity="0 0 0"/>
        <worldbody><body><joint name="elbow" range="-2 2" {joint_attributes}/>
          <geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0"/>
          <body pos="0.3 0 0"/></body></worldbody>
        <tendon><fixed name="cable" {tendon_attributes}><joint joint="elbow" coef="1"/></fixed>
        </tendon><actuator>{actuator}</actuator><keyframe>{KEYS}</keyframe></mujoco>""")


def load(robot, **options):
    task = make_task("reach")
    return load_task_robot(robot, task, "reach", UrdfOptions(**options))


def compute_torque(model, control):
    data = mujoco.MjData(model)
    data.ctrl = control
    mujoco.mj_forward(model, data)
    return data.qfrc_actuator[0]


@pytest.mark.parametrize(
    "arm",
    [
        make_arm('<motor joint="elbow"/>', JOINT_LIMIT),
        make_arm('<general joint="elbow" gear="4" gainprm="10"/>', JOINT_LIMIT),
        make_arm('<motor tendon="cable"/>', tendon_attributes=JOINT_LIMIT),
    ],
)
def test_prepare_robot_scales_actions_to_limit_of_joint_or_tendon(arm):
    robot = prepare_robot(load(arm), make_task("reach"), "reach")
    (bounds,) = compute_control_bounds(robot.structure)
    torques = [compute_torque(robot.model, control) for control in (*bounds, bounds[1] / 2)]
    assert torques == pytest.approx([-20, 20, 10])


@pytest.mark.parametrize(
    "arm",
    [
        make_arm('<motor joint="elbow" ctrlrange="-20 20"/>'),
        make_arm('<motor joint="elbow" gear="-10" ctrlrange="-2 2" armature="1e-4"/>'),
        make_arm('<motor joint="elbow" gear="2" ctrlrange="-50 50" forcerange="-10 10"/>'),
        make_arm('<motor joint="elbow"/>', JOINT_LIMIT).compile(),
    ],
)
def test_actuators_servo_tracks_position_within_torque_limit(arm):
    model = load(arm, actuators="servo").model
    torques = [compute_torque(model, control) for control in (-2, 0.25, 2)]
    assert torques == pytest.approx([-20, 10, 20])
    assert simulate_steps(model, 0, 0, 0.7, step_count=500).qpos == pytest.approx([0.7], abs=1e-3)
    assert model.dof_M0 == pytest.approx(load(arm).model.dof_M0)
    np.testing.assert_array_equal(model.key_ctrl, model.key_qpos)


def test_actuators_motor_keeps_torque_limit_of_servo():
    arm = make_arm('<position joint="elbow" kp="9" kv="1" gear="2" forcerange="-10 10"/>')
    robot = load(arm, actuators="motor")
    assert compute_control_bounds(robot.structure).tolist() == [[-20, 20]]
    assert compute_torque(robot.model, 7) == 7


@pytest.mark.parametrize(
    ("actuator", "options", "expected_message"),
    [
        ('<motor joint="elbow"/>', {"actuators": "servo"}, "torque limit.*'elbow'"),
        ('<motor tendon="cable"/>', {"actuators": "servo"}, "no motor or position servo"),
        ('<motor joint="elbow"/>', {"home": "crouch"}, "keyframes are: home, bent"),
        ('<motor joint="elbow"/>', {"home": "elbow=45"}, "outside its range"),
    ],
)
def test_overrides_reject_what_cannot_apply(actuator, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load(make_arm(actuator), **options)


@pytest.mark.parametrize(("home", "expected"), [("bent", 0.5), ("home", 0.1), ("el*=-1", -1)])
def test_home_centers_servos_and_survives_saving(tmp_path, home, expected):
    arm = make_arm('<motor joint="elbow" ctrlrange="-20 20"/>')
    load(arm, home=home, actuators="servo").save(tmp_path / "saved.xml")
    structure = load(tmp_path / "saved.xml").structure
    assert structure.home_qpos == pytest.approx([expected])
    assert compute_control_bounds(structure).mean() == pytest.approx(expected)


@pytest.mark.parametrize(("name", "home"), [("ant", "ankle_[14]=1"), ("hopper", "thigh*=-0.7")])
def test_home_keeps_mobile_robot_on_ground(name, home):
    structure = load(name, home=home).structure
    assert float(home.partition("=")[2]) in structure.home_qpos
    assert structure.compute_min_height(structure.home_qpos) == pytest.approx(0, abs=1e-9)


def test_pair_gets_actuators_on_both_and_home_on_target():
    arm = make_arm('<motor joint="elbow" ctrlrange="-20 20"/>')
    robots = load_task_robots(arm, arm, None, None, UrdfOptions(actuators="servo", home="bent"))
    assert [has_position_servo(robot.model) for robot in robots] == [True, True]
    assert [robot.structure.home_qpos[0] for robot in robots] == [0.1, 0.5]
    robots = load_task_robots(arm, arm, make_task("joystick"), "joystick", UrdfOptions())
    assert not any(has_position_servo(robot.model) for robot in robots)


def test_velocity_task_leaves_servos_to_its_policy_spec():
    task = make_task("velocity")
    robot = load_task_robot("ant", task, "velocity", UrdfOptions(actuators="servo"))
    assert not has_position_servo(robot.model)
    with pytest.raises(InputError, match="uses servos"):
        load_task_robot("ant", task, "velocity", UrdfOptions(actuators="motor"))
