"""The adaptation of the exploration noise in on-policy algorithms."""

import jax
import jax.numpy as jnp
import pytest

from rjax.curricula.base import AlphaWindow
from rjax.training.step import collect_rollout, init_train_state, update_from_rollout
from tests.support.toy_problem import make_cruise_env, make_train_config


@pytest.fixture(scope="module")
def state_and_transitions():
    """An initial state, and a rollout in which 3 of 512 steps terminate."""
    env = make_cruise_env()
    state = init_train_state(env, make_train_config(), None)
    _, transitions = jax.jit(collect_rollout, static_argnums=0)(env, state)
    return state, transitions.replace(terminated=transitions.terminated.at[0, :3].set(True))


@pytest.mark.parametrize(
    ("low", "width", "expected_change"),
    [(0.5, 0.1, 0.05), (0.5, 1, 0.05), (1, 0.1, -0.1), (0, 1, -0.1)],
)
def test_min_log_std_drops_after_terminations_unless_window_moves(
    state_and_transitions, low, width, expected_change
):
    state, transitions = state_and_transitions
    state = state.replace(window=AlphaWindow(low=jnp.float32(low), width=jnp.float32(width)))
    next_state, _ = jax.jit(update_from_rollout)(state, transitions)
    change = next_state.algorithm_state.min_log_std - state.algorithm_state.min_log_std
    assert change == pytest.approx(expected_change, abs=1e-6)
