"""Selects a reference trajectory from demonstrations, and measures the distance from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation.demonstrations import Demonstrations
from rjax.planning.controller import Array
from rjax.utils.trees import index_tree

_MIN_RELATIVE_SCALE = 0.2  # of the mean standard deviation of all observations


class ReferenceTrajectory(NamedTuple):
    """A demonstrated episode, resampled to the task's horizon."""

    actions: np.ndarray  # [time, action]
    next_observations: np.ndarray  # [time, observation]


def select_reference(
    env: Environment, episode: EpisodeState, demonstrations: Demonstrations
) -> ReferenceTrajectory:
    """Returns the demonstrated episode whose first observation is nearest to that of `episode`.

    An episode that is longer than the horizon is sped up. A shorter one repeats its last step.
    """
    observations, horizon = demonstrations.observations, env.task.horizon
    last_indices = np.flatnonzero(demonstrations.is_last)
    first_indices = np.append(0, last_indices[:-1] + 1)
    errors = observations[first_indices] - env.compute_observation(episode).obs
    nearest = np.linalg.norm(errors / _compute_scales(observations), axis=1).argmin()
    first_index, last_index = first_indices[nearest], last_indices[nearest]
    speedup = max((last_index + 1 - first_index) / horizon, 1)
    indices = np.minimum(first_index + (speedup * np.arange(horizon + 1)).astype(int), last_index)
    return ReferenceTrajectory(
        actions=np.asarray(demonstrations.actions[indices[:-1]]),
        next_observations=np.asarray(observations[indices[1:]]),
    )


def compute_tracking_cost(
    env: Environment,
    reference_observations: jax.Array | None,
    weight: float,
    step_index: jax.Array,
    episode: EpisodeState,
) -> jax.Array:
    """Returns the weighted mean squared error of the normalized observation.

    Args:
        env: The environment that computes the observation.
        reference_observations: The expected observation after each step, as [time, observation].
            If it is `None`, the cost is 0.
        weight: The factor on the error.
        step_index: The index of the step.
        episode: The unbatched episode after that step.
    """
    if reference_observations is None:
        return jnp.zeros(())
    observation = env.compute_observation(index_tree(episode, jnp.newaxis)).obs[0]
    error = observation - reference_observations[step_index]
    return weight * jnp.mean((error / _compute_scales(reference_observations)) ** 2)


def _compute_scales(observations: Array) -> jax.Array:
    """Returns the standard deviations, with an offset so that no near-constant entry dominates."""
    std = jnp.std(observations, axis=0)
    return std + _MIN_RELATIVE_SCALE * std.mean() + 1e-6
