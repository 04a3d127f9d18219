"""Named observation terms: their history, their noise and their maps between robots."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rjax
from rjax.envs.randomization import RandomizationOptions
from rjax.morphology.model.role import Role
from rjax.policy_transfer.term_map import compute_term_map
from rjax.tasks.terms import flatten_history
from tests.support.toy_problem import Cruise, make_puck

KEY = jax.random.PRNGKey(0)


def get_speed(robot, sim, memory):
    return sim.qvel[robot.parts.joint_qvel]


def get_last_action(robot, sim, memory):
    return sim.action


@dataclasses.dataclass(frozen=True)
class TermCruise(Cruise):
    terms = (
        rjax.ObservationTerm("speed", get_speed, "joint", scale=2, clip=(-0.6, 0.6), noise=0.1),
        rjax.ObservationTerm("action", get_last_action, "actuator", history_length=3),
    )


def test_history_starts_filled_and_shifts_oldest_first():
    env = rjax.make_env(make_puck(1), task=TermCruise(horizon=4), env_count=1)
    state, step, observations = jax.jit(env.reset)(KEY, 1.0), jax.jit(env.step), []
    for action in (0.2, 0.4, 0.9, 0.1):
        state = step(state, jnp.full((1, 1), action))
        observations.append(state.obs[0])
    expected = [[0.4, 0, 0, 0.2], [0.8, 0, 0.2, 0.4], [1.2, 0.2, 0.4, 0.9]]
    np.testing.assert_allclose(observations[:3], expected, atol=1e-3)
    np.testing.assert_allclose(state.info["final_observation"].obs[0, 1:], [0.4, 0.9, 0.1])
    np.testing.assert_array_equal(observations[3][1:], 0)  # The next episode has no history.


def test_term_noise_is_uniform_within_the_declared_width():
    noisy_env = rjax.make_env(make_puck(1), task=TermCruise(), env_count=2000, term_noise=0.5)
    episodes = noisy_env.start_episodes(noisy_env.compute_robot_info(jnp.ones(2000)), KEY)
    clean_env = dataclasses.replace(noisy_env, randomization=RandomizationOptions())
    noisy, clean = (
        jax.jit(env.compute_observation)(episodes).obs for env in (noisy_env, clean_env)
    )
    noise = np.asarray(noisy - clean)
    assert np.abs(noise[:, 0]).max() == pytest.approx(2 * 0.5 * 0.1, rel=0.02)
    assert noise[:, 0].std() == pytest.approx(2 * 0.5 * 0.1 / 3**0.5, rel=0.05)
    assert not noise[:, 1:].any()


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("by_term", [1, 2, 3, 4, 5, 6]),
        ("by_time", [1, 2, 5, 3, 4, 6]),
        ("by_time_newest_first", [3, 4, 6, 1, 2, 5]),
    ],
)
def test_flatten_history_follows_the_layout(layout, expected):
    histories = [np.array([[1, 2], [3, 4]]), np.array([[5], [6]])]
    assert flatten_history(histories, layout).tolist() == expected


def test_term_map_selects_the_joints_that_the_source_has():
    env = rjax.make_env("hopper", "walker", task=TermCruise(), env_count=1)
    union_obs = np.arange(env.observation_size)  # 6 speeds, then 3 frames of 6 actions
    expected = [0, 1, 2, 6, 7, 8, 12, 13, 14, 18, 19, 20]
    np.testing.assert_array_equal(compute_term_map(env, Role.SOURCE)(union_obs), expected)
