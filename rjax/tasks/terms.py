"""Named observation terms, from which the environment assembles a task's observation."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from rjax.physics.base import PhysicsState
from rjax.tasks.policy_spec import HistoryLayout, Interval
from rjax.tasks.robot_info import RobotInfo


@dataclasses.dataclass(frozen=True)
class ObservationTerm:
    """One named part of an observation. Noise is added first, then it is clipped and scaled.

    Attributes:
        function: Maps `(robot, sim, memory)` to a flat array.
        index: What the entries belong to: "joint" for one per entry of `robot.parts.joint_qvel`,
            "actuator" for one per actuator, or `None` if both robots have the same entries. An
            indexed entry changes its sign with its joint, so a position must be relative to home.
        scale: One factor, or for a term without an index, one per entry.
        noise: The half-width of uniform noise in training, before `--term-noise` scales it.
        history_length: The number of consecutive frames that the policy observes.
    """

    name: str
    function: Callable[[RobotInfo, PhysicsState, Any], jax.Array]
    index: Literal["joint", "actuator"] | None = None
    scale: float | tuple[float, ...] = 1.0
    clip: Interval | None = None
    noise: float = 0.0
    history_length: int = 1


def flatten_history(
    histories: Sequence[jax.Array | np.ndarray], layout: HistoryLayout
) -> jax.Array:
    """Returns the observation from each term's frames [history_length, size], oldest first.

    The layouts other than "by_term" need equal history lengths.
    """
    if layout == "by_term":
        return jnp.concatenate([history.ravel() for history in histories])
    frames = jnp.concatenate(histories, axis=1)
    return (frames[::-1] if layout == "by_time_newest_first" else frames).ravel()
