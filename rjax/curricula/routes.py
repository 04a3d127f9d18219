"""Alternatives to the straight route from the source to the target, found with the expert."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rjax.envs.environment import Environment
from rjax.morphology.interpolation.routes import Route
from rjax.networks.policy import Policy
from rjax.rollouts import probes

_PACED_KNOT_COUNT = 21
_UNIFORM_FRACTION = 0.1  # of a paced route's progress, so that no range of α is skipped

_SEARCH_SEGMENT_COUNT = 6
_TRIAL_LENGTH = 64  # steps
_LOOKAHEAD_ALPHA = 0.4  # how far a trial advances the α of a group
_RETURN_LOSS_SCALE = 0.1  # Losing this fraction of the source's return divides a group's rate by e.
_MAX_LOG_RATE = 4


@dataclasses.dataclass(frozen=True)
class RouteFinder:
    """A function `find_route(env, expert, step_count)`, and its default `step_count`."""

    find_route: Callable[[Environment, Policy, int], Route]
    default_step_budget: int


def find_paced_route(env: Environment, expert: Policy, step_count: int) -> Route:
    """Reparameterizes the morph's route, so that the dynamics change at a constant rate in α.

    Args:
        env: The environment of the morph.
        expert: The source's policy, mapped to the union.
        step_count: The budget of environment steps.
    """
    path = env.morph.path
    knots = np.linspace(0, 1, _PACED_KNOT_COUNT).round(9)
    intervals = np.diff(knots)
    rates = probes.estimate_dynamics_change_rates(env, expert, knots, step_count, seed=0)
    changes = rates * intervals
    adaptive_weights = (1 - _UNIFORM_FRACTION) * changes / max(changes.sum(), 1e-12)
    cumulative_weights = (adaptive_weights + _UNIFORM_FRACTION * intervals).cumsum()
    progress = np.append(0, cumulative_weights) / cumulative_weights[-1]

    alphas = np.union1d(knots, path.route.knots if path.route else knots)
    group_count = len(path.groups.names)
    waypoints = [np.broadcast_to(path.compute_group_alphas(alpha), group_count) for alpha in alphas]
    return Route("paced", np.interp(alphas, knots, progress), np.array(waypoints))


def find_searched_route(env: Environment, expert: Policy, step_count: int) -> Route:
    """Builds a route greedily, slowing the parameter groups that reduce the expert's return most.

    Where the expert has already lost its return, no group has an effect, and the segment is
    straight. The arguments are those of `find_paced_route`.
    """
    group_count = len(env.morph.groups)
    trial_count = step_count // (_SEARCH_SEGMENT_COUNT - 1) // _TRIAL_LENGTH
    has_enough_trials = trial_count > 2 * group_count  # to distinguish the groups
    knots = np.linspace(0, 1, _SEARCH_SEGMENT_COUNT + 1)
    waypoints = [np.zeros(group_count)]
    source_return = None
    for segment_index, mean_alpha in enumerate(knots[1:-1]):
        start = waypoints[-1]
        endpoints = start, np.minimum(start + _LOOKAHEAD_ALPHA, 1)
        effects = probes.estimate_group_effects(
            env, expert, endpoints, trial_count, _TRIAL_LENGTH, seed=segment_index
        )
        if source_return is None:
            source_return = max(abs(effects.intercept), 1e-9)
        return_changes = effects.return_changes if has_enough_trials else np.zeros(group_count)
        log_rates = return_changes / (_RETURN_LOSS_SCALE * source_return)
        rates = np.exp(np.clip(log_rates, -_MAX_LOG_RATE, _MAX_LOG_RATE))
        waypoints.append(_advance_groups(start, rates, mean_alpha))
    waypoints.append(np.ones(group_count))
    return Route("searched", knots, np.array(waypoints))


def _advance_groups(start: np.ndarray, rates: np.ndarray, mean_alpha: float) -> np.ndarray:
    """Decays each group's distance to α = 1 at its rate, until the mean α is `mean_alpha`."""
    times = np.geomspace(1e-4, 1e4, 2000)[:, None]
    candidates = 1 - (1 - start) * np.exp(-times * rates)
    return candidates[np.abs(candidates.mean(axis=1) - mean_alpha).argmin()]


ROUTE_FINDERS = {
    "paced": RouteFinder(find_paced_route, default_step_budget=20_000),
    "searched": RouteFinder(find_searched_route, default_step_budget=120_000),
}
