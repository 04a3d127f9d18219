"""The environment scan and the first-episode mask."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rjax.rollouts.unroll import OnDone, compute_first_episode_mask, unroll
from tests.support.toy_problem import Cruise, make_cruise_env

KEY = jax.random.PRNGKey(0)
LENGTH = 5
ACTIONS = np.linspace(0.1, 1, 2 * LENGTH, dtype=np.float32).reshape(LENGTH, 2, 1)


@pytest.fixture(scope="module")
def env():
    return make_cruise_env()


@pytest.fixture(scope="module")
def initial_state(env):
    """Environment 0 has just restarted. Environment 1 is two steps from the time limit."""
    state = jax.jit(env.reset)(KEY, jnp.array([0.0, 1.0]))
    return state.replace(
        episodes=state.episodes.replace(step_count=jnp.array([0, Cruise.horizon - 2])),
        info=state.info | {"restarted": jnp.array([True, False])},
    )


@pytest.fixture(scope="module")
def run_unroll(env, initial_state):
    """Applies `ACTIONS`, with a hidden state that starts at 10 and counts steps."""

    @functools.cache
    def run(on_done):
        unroll_from = functools.partial(
            unroll,
            env,
            actor=lambda state, hidden_state, action: (action, hidden_state + 1),
            length=LENGTH,
            key=KEY,
            hidden_state=jnp.full((2, 1), 10.0),
            step_inputs=ACTIONS,
            on_done=on_done,
            record=lambda state, next_state: next_state.episodes.physics.qpos,
        )
        return jax.device_get(jax.jit(unroll_from)(initial_state))

    return run


def test_unroll_matches_loop_over_step(env, initial_state, run_unroll):
    rollout, state, step = run_unroll(OnDone.RESET), initial_state, jax.jit(env.step)
    transitions = rollout.transitions
    for index, key in enumerate(jax.random.split(KEY, LENGTH)):
        np.testing.assert_allclose(transitions.observation.obs[index], state.obs, rtol=1e-6)
        state = step(state.replace(key=key), ACTIONS[index])
        final_obs = state.info["final_observation"].obs
        np.testing.assert_allclose(transitions.next_observation.obs[index], final_obs, rtol=1e-6)
        np.testing.assert_allclose(transitions.reward[index], state.reward, rtol=1e-6)
        np.testing.assert_allclose(rollout.records[index], state.episodes.physics.qpos, rtol=1e-6)
        np.testing.assert_array_equal(transitions.done[index], state.done)
    np.testing.assert_allclose(rollout.state.obs, state.obs, rtol=1e-6)
    assert transitions.done.any()
    assert not transitions.terminated.any()


def test_unroll_zeroes_hidden_state_of_restarted_episodes(run_unroll):
    rollout = run_unroll(OnDone.RESET)
    hidden_states = rollout.transitions.hidden_state[..., 0].T
    np.testing.assert_array_equal(hidden_states, [[0, 1, 2, 3, 4], [10, 11, 0, 1, 2]])
    np.testing.assert_array_equal(rollout.hidden_state, [[5], [3]])


def test_unroll_continues_past_episode_end_without_reset(run_unroll):
    rollout = run_unroll(OnDone.CONTINUE)
    expected = Cruise.horizon - 2 + np.arange(LENGTH)
    np.testing.assert_array_equal(rollout.transitions.step_count[:, 1], expected)
    assert (np.diff(rollout.records, axis=0) > 0).all()


def test_unroll_skip_preserves_first_episode(run_unroll):
    skipped, expected = run_unroll(OnDone.SKIP), run_unroll(OnDone.CONTINUE)
    mask = compute_first_episode_mask(expected.transitions.done)
    np.testing.assert_array_equal(skipped.records[mask], expected.records[mask])
    assert (skipped.records[~mask] != expected.records[~mask]).all()


@pytest.mark.parametrize("make_array", [np.array, jnp.array])
def test_first_episode_mask_ends_at_first_done(make_array):
    done = make_array([[0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 0, 0, 1]], bool).T
    mask = compute_first_episode_mask(done)
    assert type(mask) is type(done)
    np.testing.assert_array_equal(mask.T, [[1, 1, 1, 1], [1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1]])
