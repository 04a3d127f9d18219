"""Hindsight experience replay (Andrychowicz et al., 2017)."""

import jax
import jax.numpy as jnp

from rjax.algorithms.replay import ReplayTransition
from rjax.envs.state import Observation
from rjax.tasks.goals import GoalTask


def relabel_goals(
    task: GoalTask, batch: ReplayTransition, future_obs: jax.Array, relabel_fraction: float
) -> ReplayTransition:
    """Replaces the goals of the first rows of `batch`, and recomputes their rewards.

    Args:
        task: The task that defines goals and rewards.
        batch: Transitions with unnormalized observations, [batch].
        future_obs: For each row, a later observation of the same episode, [batch, observations].
            The goal that it has achieved is the new goal.
        relabel_fraction: The fraction of the rows to relabel.
    """
    is_relabeled = jnp.arange(len(future_obs)) < relabel_fraction * len(future_obs)

    def relabel_observation(observation: Observation) -> Observation:
        relabeled_obs = jax.vmap(task.relabel)(observation.obs, future_obs)
        obs = jnp.where(is_relabeled[:, None], relabeled_obs, observation.obs)
        return observation.replace(obs=obs)

    observation = relabel_observation(batch.observation)
    next_observation = relabel_observation(batch.next_observation)
    relabeled_reward, _ = jax.vmap(task.appraise)(next_observation.obs)
    return batch.replace(
        observation=observation,
        next_observation=next_observation,
        reward=jnp.where(is_relabeled, relabeled_reward, batch.reward),
    )
