"""Finite-difference slopes, against the closed form for the puck."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rjax import Verdict
from rjax.analysis import slopes
from rjax.analysis.measurements import ALPHAS
from rjax.envs.environment import Environment
from rjax.networks.policy import Policy
from rjax.rollouts.probes import rollout_policy
from tests.support.constant_policy import make_constant_policy
from tests.support.toy_problem import Cruise, make_cruise_env

ALPHA = np.repeat(ALPHAS, 32)


class Float32RewardTask(Cruise):
    def judge(self, *arguments):
        return Verdict(super().judge(*arguments).reward.astype(jnp.float32))


class BooleanMeanTask(Cruise):
    """JAX computes the mean of Booleans in float32, which has no effect on the slopes."""

    def judge(self, robot, before, ctrl, after, memory):
        reward = super().judge(robot, before, ctrl, after, memory).reward
        return Verdict(reward + 0.5 * jnp.mean(after.qvel > -9))


class Float32BranchTask(Cruise):
    def observe(self, robot, sim, memory):
        return jax.lax.cond(True, lambda: sim.qvel, lambda: jnp.zeros(1, jnp.float32))


def estimate_slopes_with_zero_critic(task_class, monkeypatch):
    key = jax.random.PRNGKey(0)
    env = Environment(make_cruise_env().morph, task_class(), "native")
    policy = make_constant_policy(0.5)
    monkeypatch.setattr(slopes, "_fit_critic", lambda _: (Policy.create(key, (2, 4, 1)), 0.0))
    episodes, transitions = jax.device_get(rollout_policy(env, policy, ALPHA, key, 2))
    return slopes.estimate_group_slopes(env, policy, ALPHA, episodes, transitions)


@pytest.mark.parametrize("task_class", [Cruise, BooleanMeanTask])
def test_group_slopes_match_closed_form(monkeypatch, task_class):
    actual = estimate_slopes_with_zero_critic(task_class, monkeypatch)
    speed = 0.5 * 1.25 * 3.2**ALPHA
    expected = -2 * (speed - 1) * speed * np.log(3.2)
    np.testing.assert_allclose(actual.sum(axis=-1), expected, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize("task_class", [Float32RewardTask, Float32BranchTask])
def test_group_slopes_are_omitted_for_float32_task(monkeypatch, caplog, task_class):
    assert estimate_slopes_with_zero_critic(task_class, monkeypatch) is None
    assert "a 32-bit type" in caplog.text
