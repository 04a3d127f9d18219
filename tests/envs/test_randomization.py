"""Domain randomization, against closed-form dynamics."""

import mujoco
import numpy as np
import pytest

from rjax.envs.environment import Environment
from rjax.envs.randomization import RandomizationOptions
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from tests.support.env_steps import take_first_step
from tests.support.toy_problem import Cruise, make_puck


@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_randomization_scales_interpolated_gains_and_masses(backend):
    def measure_velocities(source, target, **options):
        randomization = RandomizationOptions(**options)
        env = Environment(
            Morph.between(source, target), Cruise(), backend, randomization=randomization
        )
        _, state = take_first_step(env, np.full(400, 0.5), action=1.0, qvel=0.0)
        return state.info["headway"]

    velocities = measure_velocities(make_puck(1), make_puck(4), gain_range=0.3)
    assert np.percentile(velocities, [0, 50, 100]) == pytest.approx([1.4, 2, 2.6], abs=0.06)

    undamped = make_puck(1)
    undamped.dof_damping[:] = 0
    undamped.body_mass[1] = 2
    masses = 0.04 / measure_velocities(undamped, undamped, mass_range=0.5)
    assert np.percentile(masses, [0, 50, 100]) == pytest.approx([1, 2, 3], abs=0.1)


def test_friction_and_sensor_noise_apply_in_training_but_not_in_evaluation():
    slider = mujoco.MjModel.from_xml_string("""
      <mujoco><option cone="elliptic" timestep="0.002"/><default><geom friction="0.5"/></default>
        <worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 0.0499">
          <joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
          <geom size="0.05"/></body></worldbody><actuator><motor joint="x"/></actuator></mujoco>""")
    options = RandomizationOptions(friction_range=0.4, sensor_noise_std=0.01)
    env = Environment(Morph.from_robot(slider), Cruise(period=0.4), "native", randomization=options)
    alpha, qvel = np.ones(400), np.array([4.0, 0])

    before, after = take_first_step(env, alpha, qvel=qvel)
    friction = (4 - after.info["headway"]) / 0.4 / 9.81
    assert np.percentile(friction, [2, 98]) == pytest.approx([0.3, 0.7], abs=0.06)
    assert before.obs.std(axis=0) == pytest.approx([0.1, 0.1], rel=0.15)

    before, after = take_first_step(env.make_eval_env(Role.TARGET), alpha, qvel=qvel)
    assert np.ptp(after.info["headway"]) == np.ptp(before.obs[:, 0]) == 0
