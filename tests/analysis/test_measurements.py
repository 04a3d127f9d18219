"""The measurements along the path, and the groups and routes that they depend on."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rjax.analysis.measurements import estimate_relative_effects, select_checkpoints
from rjax.curricula.routes import find_paced_route
from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.networks.policy import Policy
from rjax.rollouts.probes import compute_first_episode_returns, rollout_policy
from rjax.runs.transfer_config import TransferConfig
from rjax.tasks.base import Verdict
from rjax.tasks.loading import make_task
from tests.support.constant_policy import make_constant_policy
from tests.support.toy_problem import Cruise, make_cruise_env, make_puck


@pytest.mark.parametrize("count", [1, 2, 30, 31, 60, 1000])
def test_select_checkpoints_keeps_at_most_thirty_with_first_and_last(count):
    selected = select_checkpoints(list(range(count)))
    assert len(set(selected)) == min(count, 30)
    assert (selected[0], selected[-1]) == (0, count - 1)


def test_control_period_change_has_own_group():
    config = TransferConfig.resolve({"task": "ant", "period": 0.2}, policy_name=None)
    cruise_env = make_cruise_env()
    env = config.build_env(cruise_env.morph, cruise_env.task)
    assert env.morph.groups == ["actuator x", "options"]
    np.testing.assert_allclose(env.compute_robot_info(jnp.eye(2)).period, [0.04, 0.2])


def test_paced_route_changes_speed_linearly():
    """On the straight route the gear, and thus the speed, grows exponentially with α."""
    route = find_paced_route(make_cruise_env(), make_constant_policy(0.5), 4000)
    gear_ratios = 3.2 ** route.waypoints[:, 0]
    np.testing.assert_allclose(route.knots, (gear_ratios - 1) / 2.2, atol=0.02)


def test_first_episode_returns_match_rollout_with_resets():
    key = jax.random.PRNGKey(0)
    env = Environment(Morph.between("hopper", "walker"), make_task("walker"), "native")
    policy = Policy.create(key, (env.observation_size, 4, env.action_size))
    alpha = np.linspace(0, 1, 16)
    transitions = jax.device_get(rollout_policy(env, policy, alpha, key, 200)[1])
    is_first_episode = transitions.done.cumsum(axis=0) - transitions.done == 0
    assert len(set(is_first_episode.sum(axis=0))) > 3
    expected = (transitions.reward * is_first_episode).sum(axis=0)
    actual = compute_first_episode_returns(env, policy, alpha, key, 200)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@dataclasses.dataclass(frozen=True)
class HoldSpeed(Cruise):
    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(jnp.abs(after.qvel[0] - 1) < 0.2)


def test_relative_effects_are_divided_by_the_return_on_the_source():
    """Either change alone loses the whole return, so the intercept of the fit is 5/6 of it."""
    target = make_puck(8)
    target.dof_damping[0] = 2
    env = Environment(Morph.between(make_puck(2), target), HoldSpeed(), "native")
    assert len(env.morph.groups) == 2
    effects = estimate_relative_effects(env, make_constant_policy(0.5), seed=0)
    # The subsets 00, 01, 10 and 11 have the probabilities 1/3, 1/6, 1/6 and 1/3.
    design_matrix, weights = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]]), [2, 1, 1, 2]
    rows, returns = np.repeat(design_matrix, weights, axis=0), np.repeat([1, 0, 0, 0], weights)
    expected = np.linalg.lstsq(rows, returns)[0][1:]
    assert effects.return_changes.sum() == pytest.approx(expected.sum(), abs=0.03)
