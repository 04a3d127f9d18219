"""Compares the training physics with the full model, so that a policy cannot exploit its errors.

A few of the running episodes continue in C MuJoCo with the model file's settings, under the same
exploratory policy. If their reward differs significantly from that of the last rollout, the caller
raises the fidelity level for the rest of the run.
"""

import functools

import jax
import numpy as np

from rjax.algorithms.base import Algorithm, AlgorithmState, Metrics
from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.rollouts.unroll import unroll
from rjax.training.state import TrainState
from rjax.training.step import make_exploration_actor
from rjax.utils.system import FAST_COMPILE_OPTIONS
from rjax.utils.trees import index_tree

_EPISODE_COUNT = 24
_ROLLOUT_LENGTH = 48
_CHECKS_PER_RUN = 6
_MIN_INTERVAL = 64  # iterations between checks
_MAX_INTERVAL = 512
_TERMINATION_PENALTY_STEPS = 25  # A termination counts as the loss of this many steps of reward.
_RELATIVE_TOLERANCE = 0.25  # of the root mean square reward
_STANDARD_ERROR_TOLERANCE = 3  # added to the relative tolerance


def is_fidelity_check_due(previous_iteration: int, iteration: int, iteration_count: int) -> bool:
    """Returns whether to check now: after the first iterations, and then at regular intervals.

    Args:
        previous_iteration: The number of completed iterations at the previous call.
        iteration: The number of completed iterations now.
        iteration_count: The length of the run. Short runs and the last iterations are not checked.
    """
    if iteration_count < _MIN_INTERVAL or iteration + _MIN_INTERVAL // 2 > iteration_count:
        return False
    interval = min(max(iteration_count // _CHECKS_PER_RUN, _MIN_INTERVAL), _MAX_INTERVAL)
    return previous_iteration == 0 or iteration // interval > previous_iteration // interval


def matches_full_fidelity(env: Environment, state: TrainState, last_metrics: Metrics) -> bool:
    """Returns whether the full model reproduces the reward of the last training rollout.

    Args:
        env: The training environment.
        state: The state after that rollout.
        last_metrics: The metrics of its iteration.
    """
    algorithm = state.config.algorithm
    full_env = env.make_full_fidelity_env()
    env_indices = np.linspace(0, algorithm.env_count - 1, _EPISODE_COUNT).round().astype(int)
    episodes, hidden_state = index_tree((state.episodes, state.hidden_state), env_indices)
    with full_env.use_device():
        reward, terminated = jax.device_get(
            _continue_episodes(
                full_env, algorithm, state.algorithm_state, episodes, hidden_state, state.key
            )
        )

    training_reward = last_metrics["reward"]
    training_variance = last_metrics["reward_variance"]
    training_termination_rate = last_metrics["failure_rate"]
    reward_rms = np.sqrt(max(np.mean(reward**2), training_reward**2 + training_variance))
    termination_penalty = _TERMINATION_PENALTY_STEPS * reward_rms
    termination_difference = training_termination_rate - terminated.mean()
    difference = training_reward - reward.mean() - termination_penalty * termination_difference

    # The variance of one episode's mean reward. The training rollout bounds it from below, since
    # it may contain rare rewards that these few episodes missed.
    length = len(reward)
    variance = max(reward.mean(axis=0).var(), training_variance / length)
    variance += termination_penalty**2 * max(terminated.mean(), training_termination_rate) / length
    training_variance_scale = max(length / algorithm.unroll_length, 1) / algorithm.env_count
    standard_error = np.sqrt(variance * (1 / _EPISODE_COUNT + training_variance_scale))
    tolerance = _RELATIVE_TOLERANCE * reward_rms + _STANDARD_ERROR_TOLERANCE * standard_error
    return bool(abs(difference) <= tolerance)


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _continue_episodes(
    env: Environment,
    algorithm: Algorithm,
    algorithm_state: AlgorithmState,
    episodes: EpisodeState,
    hidden_state: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Returns the rewards and terminations of a further rollout, [time, episodes]."""
    models = env.build_models(episodes.alpha, randomization_key=episodes.randomization_key)
    episodes = env.update_kinematics(episodes, models)
    # The reward of a task with a success criterion differs between the stages of an episode.
    length = env.task.horizon if env.task.has_success else _ROLLOUT_LENGTH
    noise_shape = (length, _EPISODE_COUNT, env.action_size)
    transitions = unroll(
        env,
        env.make_state(episodes, models, key),
        make_exploration_actor(algorithm, algorithm_state),
        length,
        key=key,
        hidden_state=hidden_state,
        step_inputs=algorithm.sample_noise(jax.random.fold_in(key, 1), noise_shape),
    ).transitions
    return transitions.reward, transitions.terminated
