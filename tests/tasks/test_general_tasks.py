"""The tasks `run`, `joystick` and `reach`, against C MuJoCo and closed forms."""

import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path
from scipy.spatial.transform import Rotation

from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.tasks.loading import make_task
from tests.support.env_steps import take_first_step
from tests.support.oracles import simulate_steps


def make_robot_env(robot_name, task_name):
    return Environment(Morph.from_robot(get_robot_path(robot_name)), make_task(task_name), "native")


@pytest.mark.parametrize("robot_name", ["go1", "dm_walker", "ant", "humanoid"])
def test_run_rewards_velocity_and_detects_fall(robot_name):
    env = make_robot_env(robot_name, "run")
    model, parts = env.morph.path.template_model, env.robot_info_path.parts
    airborne_qpos, zero_qvel = env.morph.home_qpos.end.copy(), np.zeros(model.nv)
    airborne_qpos[parts.vertical_qpos] += 1
    forward_qvel = zero_qvel.copy()
    forward_qvel[parts.horizontal_qpos[0]] = 3

    _, state = take_first_step(env, [1], qpos=airborne_qpos, qvel=forward_qvel)
    # After `mj_step`, positions are from the start of the last substep, except with RK4.
    uses_rk4 = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
    elapsed_fraction = 1 if uses_rk4 else 1 - model.opt.timestep / env.period
    assert state.info["headway"][0] == pytest.approx(3 * elapsed_fraction, rel=0.01)
    assert state.reward[0] == pytest.approx(state.info["headway"][0] + 1)

    assert not take_first_step(env, [1])[1].terminated.any()

    pitch_index = parts.root_qpos[-2 if len(parts.root_qpos) == 7 else -1]
    airborne_qpos[pitch_index] += 1.2
    assert take_first_step(env, [1], qpos=airborne_qpos, qvel=zero_qvel)[1].terminated.all()


def test_joystick_observes_and_rewards_in_base_frame():
    env = make_robot_env("go1", "joystick")
    home_qpos = env.morph.home_qpos.end
    before, _ = take_first_step(env, [1], qpos=home_qpos, qvel=np.zeros(18))
    command, yaw = before.episodes.memory.commands[0, 0], Rotation.from_euler("z", 2.0)
    qpos = np.r_[0, 0, 2, yaw.as_quat(scalar_first=True), home_qpos[7:]]
    qvel = np.r_[yaw.apply([*command[:2], 0.1]), 0, 0, command[2], np.zeros(12)]

    before, after = take_first_step(env, [1], qpos=qpos, qvel=qvel)
    expected_obs = np.r_[command[:2], 0.1, 0, 0, command[2], 0, 0, -1, np.zeros(36), command]
    np.testing.assert_allclose(before.obs[0], expected_obs, atol=1e-5)
    assert after.reward[0] == pytest.approx(1.5, abs=0.03)
    np.testing.assert_allclose(env.control_bounds, home_qpos[7:, None] + np.array([-0.6, 0.6]))


def test_reach_observes_vector_from_end_effector_to_reachable_goal():
    env = make_robot_env("iiwa", "reach")
    model, measures = env.morph.path.template_model, env.task.measure(env.morph.target.robot)
    shoulder, length = measures["shoulder"], measures["length"]
    assert shoulder == pytest.approx([0, 0, 0.34])
    assert length == pytest.approx(0.4 + 0.4 + 0.125, abs=0.01)

    state, _ = take_first_step(env, np.ones(8))
    episodes = state.episodes
    for qpos, goal, obs in zip(episodes.physics.qpos, episodes.memory, state.obs, strict=True):
        hand_position = simulate_steps(model, qpos, 0, 0).body("right_hand").xpos
        assert 0.5 <= np.linalg.norm(goal) <= 0.85
        assert hand_position + obs[-3:] * length == pytest.approx(
            shoulder + goal * length, abs=1e-5
        )
