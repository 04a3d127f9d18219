"""The observation of a task with named terms, for one unbatched episode."""

import jax
import jax.numpy as jnp

from rjax.envs.randomization import RandomizationOptions
from rjax.envs.state import EpisodeState, TermHistory
from rjax.errors import InputError
from rjax.tasks.base import Task
from rjax.tasks.robot_info import RobotInfo
from rjax.tasks.terms import ObservationTerm, flatten_history


def compute_term_frames(
    task: Task, randomization: RandomizationOptions, robot: RobotInfo, episode: EpisodeState
) -> list[jax.Array]:
    """Returns the current value of each term, [size]. An indexed entry fades with its presence."""
    key, step_count = episode.randomization_key, episode.step_count
    physics = randomization.add_sensor_noise(episode.physics, key, step_count)
    values = [
        jnp.asarray(term.function(robot, physics, episode.memory), float) for term in task.terms
    ]
    noises = randomization.sample_term_noise(key, step_count, [value.size for value in values])
    frames = []
    for term, value, noise in zip(task.terms, values, noises, strict=True):
        frame = value.ravel() + term.noise * noise
        if term.clip is not None:
            frame = frame.clip(*term.clip)
        frames.append(frame * jnp.asarray(term.scale) * _get_presence(term, robot, len(frame)))
    return frames


def make_empty_history(task: Task, frames: list[jax.Array]) -> TermHistory | None:
    """Returns the history at the start of an episode, or `None` if no term has one."""
    if all(term.history_length == 1 for term in task.terms):
        return None
    shapes = [
        (term.history_length - 1, len(frame))
        for term, frame in zip(task.terms, frames, strict=True)
    ]
    return TermHistory(frames=[jnp.zeros(shape) for shape in shapes], is_filled=jnp.zeros((), bool))


def assemble_observation(
    task: Task, history: TermHistory | None, frames: list[jax.Array]
) -> jax.Array:
    """Returns the flat observation of the earlier and the current `frames`."""
    return flatten_history(_append_frames(history, frames), task.history_layout)


def advance_history(history: TermHistory, frames: list[jax.Array]) -> TermHistory:
    """Returns `history` with the current `frames`, and without the oldest."""
    stacks = _append_frames(history, frames)
    return TermHistory(frames=[stack[1:] for stack in stacks], is_filled=jnp.ones((), bool))


def _append_frames(history: TermHistory | None, frames: list[jax.Array]) -> list[jax.Array]:
    """In an episode's first step, the current frame stands for the whole history."""
    if history is None:
        return [frame[None] for frame in frames]
    return [
        jnp.vstack([jnp.where(history.is_filled, earlier, frame), frame])
        for earlier, frame in zip(history.frames, frames, strict=True)
    ]


def _get_presence(term: ObservationTerm, robot: RobotInfo, size: int) -> jax.Array | float:
    if term.index is None:
        return 1.0
    is_joint_term = term.index == "joint"
    presence = (
        robot.dof_presence[robot.parts.joint_qvel] if is_joint_term else robot.actuator_presence
    )
    if size != len(presence):
        raise InputError(
            f"the term '{term.name}' has {size} entries; expected one per {term.index}: "
            f"{len(presence)}"
        )
    return presence
