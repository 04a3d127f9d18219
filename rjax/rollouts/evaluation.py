"""Evaluation of policies over complete episodes."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.envs.environment import Environment
from rjax.envs.state import EnvState, EpisodeState
from rjax.errors import TrainingError
from rjax.networks.policy import Policy
from rjax.rollouts.task_outputs import describe_non_finite_output, find_non_finite_outputs
from rjax.rollouts.unroll import Transition, compute_first_episode_mask, unroll
from rjax.utils.system import FAST_COMPILE_OPTIONS

# A function that JAX need not trace: (observations [envs, size], episodes) -> actions [envs, size]
type HostPolicy = Callable[[np.ndarray, EpisodeState], np.ndarray]
type Segment = tuple[Transition, np.ndarray]  # steps, and `qpos` before each, as [time, envs]

_SEGMENT_LENGTH = 50  # steps between checks of whether all episodes have ended
_EVALUATION_KEY_SALT = 0x5C07E  # separates evaluation episodes from training ones of the same seed


class EpisodeBatch(struct.PyTreeNode):
    """One complete episode of each environment, on the host."""

    transitions: Transition  # [time, envs]; steps beyond `lengths` belong to later episodes
    qpos: np.ndarray  # [time, envs, nq]
    scenery_offsets: np.ndarray  # [envs, bodies, 3]: the displacement of the task's scene bodies

    @classmethod
    def concatenate(cls, batches: Sequence["EpisodeBatch"]) -> "EpisodeBatch":
        """Joins `batches`, which have equal time axes, along the environment axis."""
        segments = [(batch.transitions, batch.qpos) for batch in batches]
        transitions, qpos = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1), *segments)
        return cls(transitions, qpos, np.concatenate([batch.scenery_offsets for batch in batches]))

    def pad_to_length(self, length: int) -> "EpisodeBatch":
        """Returns the batch with its time axis repeated or cut to `length` steps."""
        transitions, qpos = jax.tree.map(
            lambda leaf: np.resize(leaf, (length, *leaf.shape[1:])), (self.transitions, self.qpos)
        )
        return self.replace(transitions=transitions, qpos=qpos)

    @property
    def mask(self) -> np.ndarray:
        """Whether each step belongs to the episode, [time, envs]."""
        return compute_first_episode_mask(np.asarray(self.transitions.done))

    @property
    def lengths(self) -> np.ndarray:
        return self.mask.sum(axis=0)

    @property
    def returns(self) -> np.ndarray:
        return self._sum_over_episodes(self.transitions.reward)

    @property
    def scores(self) -> np.ndarray:
        """Each episode's success as 0 or 1 if the task defines success, or else its return."""
        if self.transitions.success is None:
            return self.returns
        return self._sum_over_episodes(self.transitions.success)

    @property
    def score(self) -> float:
        """The mean of `scores`."""
        return float(self.scores.mean())

    @property
    def median_index(self) -> int:
        """The index of the episode with the median return."""
        return int(np.argsort(self.returns)[len(self.returns) // 2])

    def _sum_over_episodes(self, values: jax.Array) -> np.ndarray:
        return (self.mask * np.asarray(values)).sum(axis=0, dtype=float)


def format_score(score: float, is_success_rate: bool) -> str:
    """Formats a success rate as a percentage, and a return with one decimal."""
    return f"{score:.0%}" if is_success_rate else f"{score:,.1f}"


def evaluate_policy(env: Environment, policy: Policy, alpha: np.ndarray, seed: int) -> EpisodeBatch:
    """Runs one episode for each row of `alpha` [envs], without exploration noise."""
    policy = jax.device_get(policy)

    def iterate_segments(episodes: EpisodeState, key: jax.Array) -> Iterator[Segment]:
        hidden_state = np.zeros((len(alpha), policy.hidden_state_size), episodes.alpha.dtype)
        while True:
            episodes, hidden_state, key, segment = _run_segment(
                env, policy, episodes, hidden_state, key
            )
            yield jax.device_get(segment)

    with env.use_device():
        episodes, key = reset_episodes(env, alpha, seed)
        return _collect_first_episodes(env, episodes, iterate_segments(episodes, key))


def evaluate_host_policy(
    env: Environment, policy: HostPolicy, episode_count: int, seed: int
) -> EpisodeBatch:
    """Runs `policy` from the initial states that `evaluate_policy` has at α = 1 with `seed`."""
    alpha = np.ones(episode_count)
    with env.use_device():
        episodes, _ = reset_episodes(env, alpha, seed)
        return _collect_first_episodes(env, episodes, iterate_host_steps(env, policy, alpha, seed))


def iterate_host_steps(
    env: Environment, policy: HostPolicy, alpha: np.ndarray, seed: int
) -> Iterator[Segment]:
    """Yields segments of one step indefinitely, and calls `policy` once for each."""
    episodes, key = reset_episodes(env, alpha, seed)
    obs = _compute_obs(env, episodes)
    while True:
        action = np.asarray(policy(np.asarray(obs), episodes), np.float32)
        episodes, key, obs, segment = _run_step(env, episodes, action, key)
        yield jax.device_get(segment)


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def reset_episodes(env: Environment, alpha: jax.Array, seed: int) -> tuple[EpisodeState, jax.Array]:
    """Returns the initial states of an evaluation with `seed`, and the key for its steps."""
    key = jax.random.fold_in(jax.random.PRNGKey(seed), _EVALUATION_KEY_SALT)
    reset_key, key = jax.random.split(key)
    return env.reset(reset_key, jnp.asarray(alpha, float)).episodes, key


def _collect_first_episodes(
    env: Environment, initial_episodes: EpisodeState, segments: Iterator[Segment]
) -> EpisodeBatch:
    collected = []
    has_finished = np.zeros(len(initial_episodes.step_count), bool)
    while not has_finished.all():
        transitions, qpos = next(segments)
        if (is_non_finite := find_non_finite_outputs(transitions)).any():
            raise TrainingError(f"{describe_non_finite_output(is_non_finite)} in an evaluation.")
        transitions = transitions.replace(
            next_observation=None, action_mask=None, hidden_state=None
        )
        collected.append((transitions, qpos))
        has_finished |= np.any(transitions.done, axis=0)
    transitions, qpos = jax.tree.map(lambda *leaves: np.concatenate(leaves), *collected)
    scenery_offsets = env.scene_shift_matrix @ np.asarray(initial_episodes.physics.shifts)
    return EpisodeBatch(transitions, qpos, scenery_offsets)


def _get_qpos(state: EnvState, next_state: EnvState) -> jax.Array:
    return state.episodes.physics.qpos


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _run_segment(
    env: Environment,
    policy: Policy,
    episodes: EpisodeState,
    hidden_state: jax.Array,
    key: jax.Array,
) -> tuple[EpisodeState, jax.Array, jax.Array, Segment]:
    key, rollout_key = jax.random.split(key)
    models = env.build_models(episodes.alpha)
    with jax.default_matmul_precision("highest"):
        rollout = unroll(
            env,
            env.make_state(episodes, models, rollout_key),
            lambda state, hidden_state, _: policy.apply(state.obs, hidden_state),
            _SEGMENT_LENGTH,
            key=rollout_key,
            hidden_state=hidden_state,
            record=_get_qpos,
        )
    return rollout.state.episodes, rollout.hidden_state, key, (rollout.transitions, rollout.records)


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _compute_obs(env: Environment, episodes: EpisodeState) -> jax.Array:
    return env.compute_observation(episodes).obs


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _run_step(
    env: Environment, episodes: EpisodeState, action: jax.Array, key: jax.Array
) -> tuple[EpisodeState, jax.Array, jax.Array, Segment]:
    key, rollout_key = jax.random.split(key)
    rollout = unroll(
        env,
        env.make_state(episodes, env.build_models(episodes.alpha), rollout_key),
        lambda _state, hidden_state, _input: (action, hidden_state),
        length=1,
        key=rollout_key,
        record=_get_qpos,
    )
    return rollout.state.episodes, key, rollout.state.obs, (rollout.transitions, rollout.records)
