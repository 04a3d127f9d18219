"""The sparse locomotion reward: 1 for each new milestone along x. The memory is their count."""

import jax
import jax.numpy as jnp

from rjax.tasks.base import Verdict

MILESTONE_SPACING = 3.0  # meters


def compute_milestone_verdict(
    x: jax.Array, milestone_count: jax.Array, terminated: jax.Array
) -> Verdict:
    """Rewards the milestones up to the position `x` that exceed the previous `milestone_count`."""
    new_count = jnp.maximum(milestone_count, x // MILESTONE_SPACING)
    return Verdict(new_count - milestone_count, failed=terminated, memory=new_count)


def compute_milestone_hints(x: jax.Array, milestone_count: jax.Array) -> jax.Array:
    """Returns the progress [1] from the last milestone (-1) to the next (1), for the critic."""
    return jnp.clip(2 * (x[None] / MILESTONE_SPACING - milestone_count) - 1, -3, 1)
