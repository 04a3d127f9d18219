"""The estimated observation maps of a flat `observe`, for fields other than `qpos` and `qvel`."""

import jax.numpy as jnp
import numpy as np
import pytest

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.policy_transfer.observation_map import fit_observation_map
from rjax.tasks.base import Task, Verdict
from tests.support.feature_models import make_arm

SENSORS = """<gyro name="gyro" site="imu"/><jointvel name="speed" joint="elbow"/>
  <touch name="touch" site="imu"/>"""


class ObserveTorques(Task):
    reads = ("qfrc_actuator",)

    def observe(self, robot, sim, memory):
        return jnp.concatenate([super().observe(robot, sim, memory), sim.qfrc_actuator])

    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(0.0)


class ObserveSensors(ObserveTorques):
    reads = ("sensordata",)

    def observe(self, robot, sim, memory):
        indices = np.array([robot.parts.sensor(name) for name in ("speed", "touch", "gyro")])
        return jnp.concatenate([sim.sensordata[indices], sim.act])


def test_fit_observation_map_keeps_torques_of_robot_with_fewer_joints():
    env = Environment(Morph.between("walker", "hopper"), ObserveTorques(), "native")
    matrix = fit_observation_map(env, Role.TARGET)[0].matrix
    expected = env.morph.target.qvel.matrix  # The three root DoFs have no torque.
    np.testing.assert_allclose(matrix[-len(expected) :, -3:], expected[:, 3:], atol=1e-4)


def test_fit_observation_map_converts_sensors_and_activations():
    source = make_arm("filter", sensors=SENSORS, elbow_sign=-1)
    morph = Morph.between(source, make_arm("filter", sensors=SENSORS, length=0.4))
    fitted, _ = fit_observation_map(Environment(morph, ObserveSensors(), "native"), Role.SOURCE)
    np.testing.assert_allclose(fitted.matrix, np.diag([-1, 1, 1, 1]), atol=1e-4)

    other_sensors = SENSORS.replace("jointvel", "jointpos")
    morph = Morph.between(source, make_arm("filter", sensors=other_sensors))
    with pytest.raises(InputError, match="observation 0 differs"):
        fit_observation_map(Environment(morph, ObserveSensors(), "native"), Role.SOURCE)
