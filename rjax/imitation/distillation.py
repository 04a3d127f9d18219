"""Distills any function from observations to actions into a `Policy` by DAgger (Ross et al., 2011).

The teacher acts in the first round and the student in the others, so that the teacher labels the
states that the student visits.
"""

import jax
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation import regression
from rjax.networks.architecture import Architecture
from rjax.networks.policy import Policy
from rjax.rollouts.evaluation import HostPolicy, iterate_host_steps

DAGGER_ROUND_COUNT = 6
_MAX_ENV_COUNT = 32
_ACTION_NOISE_STD = 0.1  # in every second environment, so that the teacher shows how to recover
_LABEL_LIMIT = 1.2  # Actions are clipped to ±1, so the size of any excess hardly matters.
# A small data set needs fewer gradient steps per round.
_MIN_UPDATE_COUNT = 1000
_ENV_STEPS_PER_UPDATE = 10
# A wide student needs fewer too. This bounds their product with its largest hidden size.
_MAX_UPDATES_TIMES_WIDTH = 6000 * 128

_apply_policy = jax.jit(Policy.apply)


def distill_policy(
    env: Environment,
    teacher: HostPolicy,
    step_budget: int,
    student: Policy | Architecture,
    seed: int,
    alpha: float = 1,
) -> Policy:
    """Returns a policy that imitates `teacher`, on the host.

    Args:
        env: The environment in which states are collected.
        teacher: Provides the target actions.
        step_budget: The maximum number of environment steps over all rounds.
        student: An untrained policy whose normalization is set, or the architecture of a new MLP.
        seed: The seed of the episodes, the noise and the regression.
        alpha: The robot on which states are collected.
    """
    env_count = min(_MAX_ENV_COUNT, step_budget // DAGGER_ROUND_COUNT)
    round_length = step_budget // DAGGER_ROUND_COUNT // env_count
    total_row_count = DAGGER_ROUND_COUNT * round_length * env_count
    max_update_count = max(step_budget // _ENV_STEPS_PER_UPDATE, _MIN_UPDATE_COUNT)
    if isinstance(student, Architecture):
        width = max(student.hidden_sizes)
        max_update_count = min(max_update_count, _MAX_UPDATES_TIMES_WIDTH // width)
    hidden_state_size = student.hidden_state_size if isinstance(student, Policy) else 0
    label_limit = np.inf if env.task.has_unbounded_actions else _LABEL_LIMIT
    collector = _DaggerCollector(teacher, env_count, hidden_state_size, label_limit, seed)

    steps = iterate_host_steps(env, collector.act, np.full(env_count, float(alpha)), seed + 1)
    for key in jax.random.split(jax.random.PRNGKey(seed), DAGGER_ROUND_COUNT):
        for _ in range(round_length):
            next(steps)
        observations = np.concatenate(collector.observations)
        labels = np.concatenate(collector.labels)
        if isinstance(student, Architecture):
            student = regression.create_student(observations, labels, student, key)
        # Rows are repeated up to the final size, so that all rounds share one compiled program.
        student = collector.student = regression.fit_policy(
            student,
            np.resize(observations, (total_row_count, observations.shape[1])),
            np.resize(labels, (total_row_count, labels.shape[1])),
            key,
            sequence_stride=env_count,
            max_update_count=max_update_count,
        )
    return jax.device_get(student)


class _DaggerCollector:
    """Labels visited states with the teacher's actions, and acts with `student` once it is set."""

    def __init__(
        self,
        teacher: HostPolicy,
        env_count: int,
        hidden_state_size: int,
        label_limit: float,
        seed: int,
    ) -> None:
        self.student: Policy | None = None
        self.observations: list[np.ndarray] = []
        self.labels: list[np.ndarray] = []
        self._teacher = teacher
        self._label_limit = label_limit
        self._hidden_state = np.zeros((env_count, hidden_state_size), np.float32)
        self._is_noisy = np.arange(env_count)[:, None] % 2 == 1
        self._rng = np.random.default_rng(seed)

    def act(self, obs: np.ndarray, episodes: EpisodeState) -> np.ndarray:
        action = self._teacher(obs, episodes).clip(-self._label_limit, self._label_limit)
        self.observations.append(obs)
        self.labels.append(action)
        if self.student is not None:
            self._hidden_state[np.asarray(episodes.step_count) == 0] = 0
            outputs = _apply_policy(self.student, obs, self._hidden_state)
            action, self._hidden_state[:] = jax.device_get(outputs)
        noise = _ACTION_NOISE_STD * self._rng.standard_normal(action.shape)
        return action + noise * self._is_noisy
