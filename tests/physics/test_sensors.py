"""The sensors and forces that a task reads, against C MuJoCo."""

import dataclasses

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from rjax.envs.environment import Environment
from rjax.envs.factory import prepare_robot
from rjax.errors import InputError
from rjax.morphology.interpolation.mjx_model import find_unsupported_sensors
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.model.actuators import action_to_control
from rjax.morphology.morph import Morph
from rjax.runs.migrations import extend_format_5_physics
from rjax.tasks.base import Task, Verdict
from tests.support.env_steps import take_first_step
from tests.support.feature_models import make_arm, make_arm_xml

WARP_SENSORS = """
  <gyro name="gyro" site="imu"/> <framequat name="orientation" objtype="site" objname="imu"/>
  <force name="force" site="imu"/> <jointpos name="angle" joint="shoulder"/>
  <actuatorfrc name="torque" actuator="motor"/>"""
MJX_SENSORS = f"""{WARP_SENSORS} <accelerometer name="accelerometer" site="imu"/>
  <clock name="clock"/> <contact name="contact" geom1="ball" geom2="floor" data="found"/>"""
OTHER_SENSORS = """
  <e_potential name="energy"/> <rangefinder name="range" site="imu"/>
  <distance name="distance" geom1="forearm" geom2="floor" cutoff="2"/>
  <contact name="net_force" subtree1="upper" data="force" reduce="netforce"/>"""
KINEMATIC_SENSOR_NAMES = ("gyro", "orientation", "angle")


class ReadForces(Task):
    reads = ("sensordata", "actuator_force", "cfrc_ext")

    def start(self, robot, key):
        return robot.home, jnp.full_like(robot.dof_presence, 0.5), None

    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(0.0)


def make_arm_on_floor(sensors, length):
    """The ball on the forearm starts slightly inside the floor."""
    xml = make_arm_xml(sensors=sensors, length=length)
    xml = xml.replace("<site", '<geom name="ball" size="0.05" pos="0.3 0 0"/><site')
    floor = '<geom name="floor" type="plane" size="1 1 1" pos="0 0 0.274"/>'
    spec = mujoco.MjSpec.from_string(xml.replace("<worldbody>", f"<worldbody>{floor}"))
    spec.geom("forearm").contype = spec.geom("forearm").conaffinity = 0
    return prepare_robot(load_robot(spec), ReadForces(), "instance:ReadForces")


@pytest.mark.parametrize(
    ("backend", "is_pair", "sensors"),
    [
        ("native", False, MJX_SENSORS + OTHER_SENSORS),
        ("native", True, MJX_SENSORS + OTHER_SENSORS),
        pytest.param("mjx", True, MJX_SENSORS, marks=pytest.mark.slow),
        pytest.param("warp", True, WARP_SENSORS, marks=pytest.mark.slow),
    ],
    ids=["native-robot", "native-pair", "mjx-pair", "warp-pair"],
)
def test_sensors_and_forces_match_c_mujoco(backend, is_pair, sensors):
    source, target = make_arm_on_floor(sensors, 0.3), make_arm_on_floor(sensors, 0.4)
    morph = Morph.between(source, target) if is_pair else Morph.from_robot(target)
    env = Environment(morph, ReadForces(), backend, fidelity=None)
    states = take_first_step(env, [0, 1], action=0.4)
    initial, final = (state.episodes.physics for state in states)
    parts = env.robot_info_path.parts

    for index, embedding in enumerate(morph.embeddings):
        model = embedding.robot.model
        data = mujoco.MjData(model)
        data.qpos, data.qvel = model.key_qpos[0], 0.5
        mujoco.mj_forward(model, data)
        for name in KINEMATIC_SENSOR_NAMES:
            expected = data.sensor(name).data
            actual = initial.sensordata[index, parts.sensor(name) :][: len(expected)]
            np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=name)

        data.ctrl = action_to_control(np.full(3, 0.4), env.control_bounds)
        mujoco.mj_step(model, data, 4)
        for name in filter(None, (model.sensor(i).name for i in range(model.nsensor))):
            expected = data.sensor(name).data
            actual = final.sensordata[index, parts.sensor(name) :][: len(expected)]
            np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3, err_msg=name)
        np.testing.assert_allclose(final.actuator_force[index], data.actuator_force, atol=1e-4)
        contact_force = data.body("lower").cfrc_ext
        assert contact_force[5] > 1
        actual = final.cfrc_ext[index, parts.body("lower")]
        np.testing.assert_allclose(actual, contact_force, rtol=2e-3, atol=2e-3)


def test_native_backend_delays_sensor():
    class ReadSensors(ReadForces):
        reads = ("sensordata",)

    model = make_arm(sensors='<jointvel name="speed" joint="elbow" delay="0.01" nsample="4"/>')
    env = Environment(Morph.from_robot(model), ReadSensors(), "native")
    _, state = take_first_step(env, [1])
    data = mujoco.MjData(model)
    data.qpos, data.qvel = model.key_qpos[0], 0.5
    mujoco.mj_step(model, data, 4)
    assert state.episodes.physics.sensordata[0] == pytest.approx(data.sensordata, abs=1e-5)
    assert abs(data.sensordata[0] - data.qvel[1]) > 0.01


def test_mjx_backend_refuses_unsupported_sensor_only_if_task_reads_sensors():
    morph = Morph.from_robot(make_arm_on_floor(OTHER_SENSORS, 0.3))
    env = Environment(morph, ReadForces(), "mjx")
    with pytest.raises(InputError, match="e_potential sensor 'energy'"):
        env.physics  # noqa: B018
    task = ReadForces()
    task.reads = ("actuator_force",)
    assert dataclasses.replace(env, task=task).physics.derived_shapes == {"actuator_force": (3,)}


@pytest.mark.parametrize(("impl", "expected"), [("jax", [0, 0, 1]), ("warp", [0, 1, 1])])
def test_find_unsupported_sensors_includes_those_that_mjx_computes_incorrectly(impl, expected):
    contacts = '<contact geom1="forearm" data="found"/><contact geom1="forearm" data="force"/>'
    model = make_arm(sensors=f'<gyro site="imu"/>{contacts}')
    assert find_unsupported_sensors(model, impl).tolist() == expected


def test_union_stores_named_touch_sensors_first_and_merges_unnamed_sensors():
    common = '<jointpos joint="elbow"/><gyro name="gyro" site="imu"/>'
    source = make_arm(sensors=f'{common}<touch name="source_touch" site="imu"/>')
    target = make_arm(sensors=f'{common}<touch name="target_touch" site="imu"/>')
    model = Morph.between(source, target).mujoco(0.5)
    names = [model.sensor(index).name for index in range(model.nsensor)]
    assert names == ["target_touch", "source_touch", "", "gyro"]


def test_sensor_lookup_refuses_sensor_that_union_omits():
    model = make_arm(sensors='<jointvel name="speed" joint="elbow" delay="0.01" nsample="4"/>')
    parts = Environment(Morph.between(model, model), ReadForces(), "native").robot_info_path.parts
    with pytest.raises(InputError, match="the sensor 'speed' cannot be morphed: it has a delay"):
        parts.sensor("speed")


def test_extend_format_5_physics_keeps_stored_touch_sensors():
    sensors, extra = "episodes-sim-derived-sensordata", "episodes-sim-extra_state"
    initial = {sensors: np.zeros((1, 3)), extra: np.ones((1, 3)), "key": np.zeros(2)}
    extended = extend_format_5_physics({sensors: np.array([[7.0]])}, initial)
    assert {name: array.tolist() for name, array in extended.items()} == {
        sensors: [[7, 0, 0]],
        extra: [[1, 1, 1]],
    }
