"""`rjax.make_env`, and the methods `reset`, `step` and `set_alpha` as a library user calls them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rjax
from tests.support.env_steps import reset_env, set_env_alpha, step_env
from tests.support.toy_problem import make_puck, write_pair_files

KEY = jax.random.key(0)
ENV_COUNT = 4


@dataclasses.dataclass  # not frozen, and therefore unhashable
class SpeedLimit(rjax.Task):
    """The reward is the velocity, and the episode terminates above `max_velocity`."""

    max_velocity: float = 3.0

    horizon, period, reads = 3, 0.04, ()

    def start(self, robot, key):
        return jax.random.uniform(key, (1,), minval=-1e-3, maxval=0), jnp.zeros(1), None

    def observe(self, robot, sim, memory):
        return jnp.concatenate([sim.qpos, sim.qvel])

    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(after.qvel[0], failed=after.qvel[0] > self.max_velocity)


def make_puck_env(task, backend="native", **options):
    """At α, the velocity is 4^α times the action."""
    return rjax.make_env(
        make_puck(1), make_puck(4), task=task, env_count=ENV_COUNT, backend=backend, **options
    )


def make_action(value):
    return np.full((ENV_COUNT, 1), value, np.float32)


def get_array_types(state):
    return jax.tree.map(jax.typeof, state)


@pytest.fixture(scope="module")
def env():
    return make_puck_env(SpeedLimit())


def test_reset_accepts_scalar_batched_and_per_group_alpha(env):
    alpha = np.linspace(0, 1, ENV_COUNT)
    group_alphas = np.tile(alpha[:, None], len(env.morph.groups))
    assert (env.observation_size, env.action_size) == (2, 1)
    for argument, expected_alpha in ((0.5, 0.5), (alpha, alpha), (group_alphas, alpha)):
        state = reset_env(env, KEY, argument)
        assert state.obs.shape == (ENV_COUNT, env.observation_size)
        assert state.info["restarted"].all() and not state.done.any()
        reward = step_env(env, state, make_action(0.5)).reward
        np.testing.assert_allclose(reward, 0.5 * 4**expected_alpha, rtol=1e-3)


def test_reset_rejects_alpha_of_wrong_shape(env):
    with pytest.raises(rjax.InputError, match=r"shape \(4,\).*not \(3,\)"):
        env.reset(KEY, np.zeros(3))
    with pytest.raises(rjax.InputError, match="env_count"):
        dataclasses.replace(env, env_count=None).reset(KEY, 0.5)


def test_step_distinguishes_termination_from_truncation(env):
    state = reset_env(env, KEY, np.array([0.0, 0, 1, 1]))
    state = step_env(env, state, np.array([[1], [0], [1], [0]], np.float32))
    assert state.terminated.tolist() == [False, False, True, False]
    assert not state.truncated.any()

    state = step_env(env, state, make_action(0))
    assert not state.done.any()

    # The last environment terminates exactly at its time limit.
    state = step_env(env, state, np.array([[1], [0], [0], [1]], np.float32))
    assert state.terminated.tolist() == [False, False, False, True]
    assert state.truncated.tolist() == [True, True, False, False]


def test_step_resets_automatically_and_keeps_final_observation(env):
    state = step_env(env, reset_env(env, KEY, np.array([0.0, 0, 1, 1])), make_action(1))
    assert state.info["restarted"].tolist() == state.done.tolist() == [False, False, True, True]
    assert state.episodes.step_count.tolist() == [1, 1, 0, 0]
    np.testing.assert_allclose(state.info["final_observation"].obs[:, 1], [1, 1, 4, 4], rtol=1e-3)
    np.testing.assert_allclose(state.obs[:, 1], [1, 1, 0, 0], rtol=1e-3)
    np.testing.assert_array_equal(state.episodes.alpha, [0, 0, 1, 1])


def test_step_is_pure_and_samples_new_initial_state_for_each_episode(env):
    state = reset_env(env, KEY, 1.0)
    initial_positions = [state.obs[:, 0]]
    for _ in range(3):
        repeated = step_env(env, state, make_action(1))
        state = step_env(env, state, make_action(1))
        np.testing.assert_array_equal(repeated.obs, state.obs)
        initial_positions.append(state.obs[:, 0])
    assert len(np.unique(initial_positions)) == 4 * ENV_COUNT


def test_set_alpha_changes_dynamics_and_restarts_only_after_large_jump(env):
    before = step_env(env, reset_env(env, KEY, 0.0), make_action(0.5))
    alpha = np.array([0, 0.1, 0.5, 1])
    state = set_env_alpha(env, before, alpha)
    assert state.info["restarted"].tolist() == [False, False, True, True]
    np.testing.assert_array_equal(state.obs[:2], before.obs[:2])
    assert not state.obs[2:, 1].any()
    reward = step_env(env, state, make_action(0.5)).reward
    np.testing.assert_allclose(reward, 0.5 * 4**alpha, rtol=1e-3)


def test_methods_return_same_array_types(env):
    state = reset_env(env, KEY, 0.5)
    expected = get_array_types(state)
    assert get_array_types(step_env(env, state, make_action(0))) == expected
    assert get_array_types(set_env_alpha(env, state, 0.6)) == expected


@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_methods_compose_under_jit_and_scan(backend):
    env, alphas = make_puck_env(SpeedLimit(), backend), np.linspace(0, 1, 11)

    def step_at_alpha(state, alpha):
        state = env.step(env.set_alpha(state, alpha), make_action(0.5))
        return state, (state.reward, state.truncated)

    @jax.jit
    def run_episodes(key):
        return jax.lax.scan(step_at_alpha, env.reset(key, 0.0), alphas)[1]

    with env.use_device():
        rewards, truncated = run_episodes(KEY)
    assert (truncated == (np.arange(11) % 3 == 2)[:, None]).all()
    np.testing.assert_allclose(rewards[:, 0], 0.5 * 4**alphas, rtol=0.01)


def test_make_env_compares_unhashable_task_by_identity(env, compilations):
    assert isinstance(env.task, SpeedLimit)
    same_env, other_env = make_puck_env(env.task), make_puck_env(SpeedLimit())
    assert same_env == env != other_env
    reset_env(env, KEY, 0.5)
    compilations.clear()
    reset_env(same_env, KEY, 0.5)
    assert not compilations


def test_make_env_accepts_task_name_task_file_pair_file_and_single_robot(tmp_path):
    hopper_env = rjax.make_env("hopper", task="hopper", reward="sparse")
    assert (hopper_env.observation_size, hopper_env.action_size) == (11, 3)
    assert hopper_env.env_count == 256 and hopper_env.task.sparse

    pair_path = write_pair_files(tmp_path)
    robot_paths = tmp_path / "weak.xml", tmp_path / "strong.xml"
    pair_env = rjax.make_env(pair_path, env_count=2)
    assert pair_env == rjax.make_env(*robot_paths, task=tmp_path / "cruise.py", env_count=2)


def test_make_env_applies_options():
    env = make_puck_env(SpeedLimit(), source_period=0.02, period=0.1, randomize_gain=0.5)
    assert (env.source_period, env.period) == pytest.approx((0.02, 0.1))
    reward = step_env(env, reset_env(env, KEY, 0.0), make_action(1)).reward
    assert len(np.unique(reward)) == ENV_COUNT
    assert ((reward > 0.49) & (reward < 1.5)).all()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"task": "hoper"}, "Did you mean 'hopper'"),
        ({"task": "hopper", "backend": "bullet"}, "unknown .*backend 'bullet'"),
        ({"task": "hopper", "steps": 10}, "unknown option 'steps'"),
        ({"task": "hopper", "env_count": 0}, "env.count must be"),
        ({"task": "ant"}, "must begin with a free joint"),
    ],
)
def test_make_env_rejects_invalid_arguments(options, expected_message):
    with pytest.raises(rjax.InputError, match=expected_message):
        rjax.make_env("hopper", **options)
