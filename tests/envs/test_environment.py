"""Episode handling, fidelity levels and control periods in `Environment`."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path

from rjax.envs.environment import Environment
from rjax.morphology.loaders.load import find_robot_file
from rjax.morphology.morph import Morph
from rjax.networks.policy import Policy
from rjax.rollouts.unroll import unroll
from rjax.runs.pair_file import Pair
from rjax.tasks.base import Task, Verdict
from rjax.tasks.loading import make_task
from tests.support.env_steps import KEY, replace_physics, reset_env, set_env_alpha, step_env
from tests.support.oracles import simulate_steps
from tests.support.toy_problem import Cruise


class BaseHeightTask(Task):
    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(before.xpos[robot.parts.base, 2])


def make_pair_env(name, reverse=False, **task_fields):
    pair = Pair.load(name)
    robots = (pair.target, pair.source) if reverse else (pair.source, pair.target)
    task = dataclasses.replace(make_task(pair.options["task"]), **task_fields)
    return Environment(Morph.between(*robots), task, "native")


@jax.jit(static_argnums=(0, 2))
def unroll_random_actions(env, state, length):
    """Returns a `Rollout` whose records are the `qpos` before each step."""

    def act(state, hidden_state, key):
        return 0.3 * jax.random.normal(key, (len(state.obs), env.action_size)), hidden_state

    return unroll(
        env,
        state,
        act,
        length,
        key=KEY,
        step_inputs=jax.random.split(KEY, length),
        record=lambda state, _: state.episodes.physics.qpos,
    )


@pytest.mark.parametrize(
    ("backend", "fine", "full"),
    [("native", ("DISCRETE", 8), ("RK4", 5)), ("mjx", ("EULER", 10), ("EULER", 10))],
)
def test_fidelity_level_selects_integrator_and_substep_count(backend, fine, full):
    pendulum = mujoco.MjModel.from_xml_string("""
      <mujoco><option integrator="RK4" timestep="0.03"/>
        <worldbody><body><joint name="j" axis="0 1 0"/><geom pos="0.1 0 0" size="0.02"/></body>
        </worldbody><actuator><motor joint="j"/></actuator></mujoco>""")
    env = Environment(Morph.from_robot(pendulum), Cruise(period=0.15), backend)

    @jax.jit
    def step_at_level(level):
        state = env.reset(KEY, jnp.ones(1), level)
        return state.episodes.physics, env.step(state, jnp.zeros((1, 1))).info["headway"]

    for level, (integrator, step_count) in enumerate([("EULER", 2), fine, full]):
        initial, velocity = step_at_level(level)
        pendulum.opt.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}")
        pendulum.opt.timestep = 0.15 / step_count
        expected = simulate_steps(pendulum, initial.qpos[0], initial.qvel[0], 0, step_count).qvel
        np.testing.assert_allclose(velocity, expected, rtol=1e-4)


def test_reward_ignores_static_body_declared_before_robot():
    marker = '<body pos="0 5 1"><geom size="0.1"/></body><body name="torso"'
    xml = find_robot_file("ant").read_text().replace('<body name="torso"', marker)
    rewards = []
    for robot in ("ant", mujoco.MjSpec.from_string(xml)):
        env = Environment(Morph.from_robot(robot), make_task("ant"), "native")
        state = reset_env(env, KEY, jnp.ones(2))
        rewards.append(unroll_random_actions(env, state, 5).transitions.reward)
    np.testing.assert_allclose(*rewards, atol=1e-4)


def test_time_limit_truncates_and_samples_new_initial_state():
    env = make_pair_env("ant-length-mass", horizon=3)
    rollout = unroll_random_actions(env, reset_env(env, jax.random.PRNGKey(1), jnp.zeros(4)), 9)
    transitions, qpos = rollout.transitions, rollout.records
    assert (transitions.done == (np.arange(9) % 3 == 2)[:, None]).all()
    assert not transitions.terminated.any()
    assert len(np.unique(qpos[::3, :, 0])) == 12
    obs, next_obs = transitions.observation.obs, transitions.next_observation.obs
    np.testing.assert_array_equal(next_obs[1], obs[2])
    assert (next_obs[2] != obs[3]).all()


@pytest.mark.parametrize("velocity", [np.nan, 1e12, 1e5])
def test_step_resets_only_the_diverged_simulation(velocity, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings in the working directory.
    env, action = make_pair_env("ant-length-mass"), jnp.zeros((4, 8))
    stable = reset_env(env, KEY, jnp.linspace(0, 1, 4))
    unstable = replace_physics(stable, qvel=stable.episodes.physics.qvel.at[2, 0].set(velocity))
    expected, state = step_env(env, stable, action), step_env(env, unstable, action)

    assert state.info["diverged"].tolist() == state.done.tolist() == [False, False, True, False]
    assert state.reward[2] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.episodes))
    np.testing.assert_array_equal(
        np.delete(state.episodes.physics.qvel, 2, axis=0),
        np.delete(expected.episodes.physics.qvel, 2, axis=0),
    )


def test_set_alpha_stops_removed_joint_and_zeroes_its_observation():
    env = make_pair_env("ant-leg-emerge", reverse=True)
    is_removed = ~env.morph.target.present["dof"]
    state = unroll_random_actions(env, reset_env(env, KEY, jnp.full(4, 0.9)), 20).state
    assert np.abs(state.episodes.physics.qvel[:, is_removed]).max() > 0.01

    rollout = unroll_random_actions(env, set_env_alpha(env, state, jnp.ones(4)), 20)
    assert np.abs(rollout.state.episodes.physics.qvel[:, is_removed]).max() < 1e-6
    assert not rollout.transitions.diverged.any()
    observed_qvel = rollout.transitions.observation.obs[..., -len(is_removed) :]
    assert not observed_qvel[..., is_removed].any()


def test_period_and_measures_interpolate_between_values_of_both_robots():
    morph = Morph.between("walker", get_robot_path("dm_walker"))
    env = Environment(morph, make_task("walker"), "native")
    periods = jax.jit(env.compute_robot_info)(jnp.array([0, 0.5, 1])).period
    assert periods == pytest.approx([0.008, 0.009, 0.01])

    env = dataclasses.replace(env, task=make_task("run"), periods=(0.01, None))
    build_models = jax.jit(env.build_models)
    for role, (period, substep_count) in enumerate([(0.01, 5), (0.02, 8)]):
        models = build_models(np.full(1, float(role)))
        assert models.robot_info.period[0] == pytest.approx(period)
        assert models.stepping.substep_count == substep_count
        expected_height = env.task.measure(morph.embeddings[role].robot)["height"]
        assert models.robot_info.measures["height"][0] == pytest.approx(expected_height)


def test_reset_computes_kinematics_before_rollout_in_same_program():
    env = Environment(Morph.from_robot("hopper"), BaseHeightTask(), "native")
    policy = Policy.create(KEY, (11, 4, 3))

    def act(state, hidden_state, _):
        return policy(state.obs), hidden_state

    @jax.jit
    def compute_rewards(alpha):
        return unroll(env, env.reset(KEY, alpha), act, 2, key=KEY).transitions.reward

    np.testing.assert_allclose(compute_rewards(np.ones(2))[0], 1.21, atol=0.05)
