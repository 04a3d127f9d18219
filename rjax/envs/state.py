"""The pytrees of an `Environment`. Unless noted, the leading axis of each leaf is `envs`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rjax.physics.base import BackendModels, PhysicsState, Stepping
from rjax.tasks.base import TaskMemory
from rjax.tasks.robot_info import RobotInfo


class TermHistory(struct.PyTreeNode):
    """The earlier frames of the observation terms."""

    frames: list[jax.Array]  # for each term: [envs, history_length - 1, size], oldest first
    is_filled: jax.Array  # false until the episode's first step


class EpisodeState(struct.PyTreeNode):
    """The running episodes, without anything that can be recomputed from them."""

    physics: PhysicsState
    memory: TaskMemory
    alpha: jax.Array  # [envs]: the mean over the parameter groups
    step_count: jax.Array  # the steps that count toward the time limit
    randomization_key: jax.Array  # seeds the episode's domain randomization and sensor noise
    history: TermHistory | None = None


class ModelBatch(struct.PyTreeNode):
    """The robot of each environment."""

    robot_info: RobotInfo
    physics: BackendModels
    stepping: Stepping  # shared by the batch


class Observation(struct.PyTreeNode):
    """The inputs of the networks. The policy receives `obs`, and the critic both fields."""

    obs: jax.Array  # [envs, observation_size]
    privileged: jax.Array  # 2α − 1, followed by `Task.hints`


class EnvState(struct.PyTreeNode):
    """The argument and the result of `Environment.step`.

    Attributes:
        episodes: The running episodes.
        models: Their robots, which change only in `reset` and `set_alpha`.
        key: The one PRNG key from which the next automatic reset draws.
        observation: The current observation. After an automatic reset, it is the first one of the
            new episode.
        reward: The task's reward for the last step, even if it is NaN. It is 0 after a divergence.
        terminated: Whether the last step ended the episode by `Verdict.failed` or by divergence,
            so that there is no value to bootstrap from.
        truncated: Whether the last step reached `Task.horizon` without terminating.
        info: Further results of the last step:
            "final_observation", the `Observation` before the automatic reset;
            "headway", the part of the reward that standing still does not earn;
            "diverged", whether the simulation became unstable;
            "metrics", the task's `Verdict.metrics`;
            "restarted", whether the last `reset`, `step` or `set_alpha` began a new episode;
            "success", if `Task.has_success`, whether the episode ended successfully.
    """

    episodes: EpisodeState
    models: ModelBatch
    key: jax.Array
    observation: Observation
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Any]

    @property
    def obs(self) -> jax.Array:
        """The policy's input, as [envs, observation_size]."""
        return self.observation.obs

    @property
    def done(self) -> jax.Array:
        """Whether the last step ended the episode."""
        return self.terminated | self.truncated


def select_episodes(mask: jax.Array, if_true: EpisodeState, if_false: EpisodeState) -> EpisodeState:
    """Returns `if_true` in the environments where `mask` is true, and `if_false` elsewhere."""
    return jax.tree.map(functools.partial(jax.vmap(jnp.where), mask), if_true, if_false)
