"""Training metrics. The keys of a summary are the columns of `metrics.csv`."""

import jax
import jax.numpy as jnp

from rjax.algorithms.base import Metrics
from rjax.rollouts.unroll import Transition
from rjax.tasks.base import Task


def compute_rollout_metrics(transitions: Transition) -> Metrics:
    """Returns scalar statistics of a rollout, [time, envs]."""
    metrics = {
        "alpha": transitions.alpha.min(),
        "reward": transitions.reward.mean(),
        "reward_variance": transitions.reward.var(),
        "failure_rate": transitions.terminated.mean(dtype=float),
    }
    metrics |= {f"task_{name}": values.mean() for name, values in transitions.metrics.items()}
    if transitions.success is not None:
        metrics["success_count"] = transitions.success.sum(dtype=float)
        metrics["episode_count"] = transitions.done.sum(dtype=float)
    return metrics


def summarize_metrics(
    task: Task, mean_metrics: Metrics, last_metrics: Metrics, diverged_count: jax.Array
) -> Metrics:
    """Returns the reported metrics of consecutive iterations.

    Args:
        task: The task, which determines whether the score is a return or a success rate.
        mean_metrics: The means over the iterations.
        last_metrics: The metrics of the last iteration.
        diverged_count: The number of diverged simulations since the start of the run.
    """
    summary = mean_metrics | {
        "alpha": last_metrics["alpha"],
        "grade": last_metrics["grade"],
        "diverged": diverged_count,
    }
    del summary["reward_variance"]  # Only the fidelity check reads it.
    if task.has_success:
        summary["score"] = summary.pop("success_count") / summary.pop("episode_count").clip(1e-9)
    else:
        summary["score"] = compute_expected_return(
            summary["reward"], summary["failure_rate"], task.horizon
        )
    return summary


def compute_expected_return(
    reward: jax.Array, termination_rate: jax.Array, horizon: int
) -> jax.Array:
    """Returns the expected return at a constant `reward` and `termination_rate` per step.

    The returns of completed episodes would lag the policy by up to `horizon` steps per environment.
    """
    termination_rate = jnp.maximum(termination_rate, 1e-9)
    return reward * -jnp.expm1(horizon * jnp.log1p(-termination_rate)) / termination_rate
