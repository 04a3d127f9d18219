"""The training step: one pure function that is compiled once and iterated on the device."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from rjax.algorithms.base import (
    Algorithm,
    AlgorithmState,
    GradientAggregator,
    Metrics,
    UpdateInputs,
)
from rjax.envs.environment import Environment
from rjax.envs.state import EnvState
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.policy import Policy
from rjax.physics.base import FidelityLevel
from rjax.rollouts.task_outputs import OUTPUT_DESCRIPTIONS, find_non_finite_outputs
from rjax.rollouts.unroll import Actor, Transition, unroll
from rjax.tasks.base import Task
from rjax.training.metrics import compute_rollout_metrics, summarize_metrics
from rjax.training.state import TrainConfig, TrainState

ITERATIONS_PER_CALL = 8  # of `run_train_steps`


class _IterationKeys(NamedTuple):
    """The PRNG keys of one iteration, in the order in which `TrainState.key` is split."""

    next_iteration: jax.Array
    set_alpha: jax.Array
    noise: jax.Array
    rollout: jax.Array
    update: jax.Array


class _LoopCarry(NamedTuple):
    state: TrainState
    metric_sums: Metrics
    last_metrics: Metrics


@functools.partial(jax.jit, static_argnums=0)
def init_train_state(
    env: Environment,
    config: TrainConfig,
    expert: Policy | None,
    demonstrations: Demonstrations | None = None,
) -> TrainState:
    """Returns the state before the first iteration.

    Args:
        env: The training environment.
        config: The options of the run.
        expert: The pretrained policy for `env`, or None to initialize one randomly.
        demonstrations: Demonstrations in the observations and actions of `env`.
    """
    algorithm = config.algorithm
    seed_key = jax.random.PRNGKey(config.seed)
    key, reset_key, step_count_key, algorithm_key = jax.random.split(seed_key, 4)
    window = config.curriculum.init_window()
    alpha = config.curriculum.compute_alphas(window, algorithm.env_count)
    robot_info = env.compute_robot_info(alpha)
    # The first `collect_rollout` computes the kinematics, so that no physics is compiled here.
    episodes = env.start_episodes(robot_info, reset_key)
    # Episodes that start together would all be truncated in the same rollout.
    step_count = jax.random.randint(step_count_key, alpha.shape, 0, env.task.horizon)
    if env.task.has_success:
        step_count -= step_count % algorithm.unroll_length
    episodes = episodes.replace(step_count=step_count)

    policy = expert
    if policy is None:
        policy = algorithm.init_policy(env, jax.random.split(algorithm_key)[0])
    observation = env.compute_observation(episodes, robot_info)
    replayed_demonstrations = demonstrations if config.auxiliary.uses_demonstrated_actions else None
    state = TrainState(
        config=config,
        demonstrations=demonstrations,
        algorithm_state=algorithm.init_state(
            algorithm_key, observation, policy, is_pretrained=expert is not None, task=env.task
        ),
        replay_buffer=algorithm.init_replay_buffer(env, observation, replayed_demonstrations),
        auxiliary_state=config.auxiliary.init_state(
            jax.random.fold_in(key, 1), observation.obs.shape[1], env.action_size
        ),
        window=window,
        episodes=episodes,
        hidden_state=jnp.asarray(policy.init_hidden_state(algorithm.env_count)),
        key=key,
        iteration=jnp.zeros((), int),
        diverged_count=jnp.zeros((), int),
        min_fidelity_level=jnp.asarray(FidelityLevel.COARSE, int),
        is_finite=jnp.array(True),
        non_finite_outputs=jnp.zeros(len(OUTPUT_DESCRIPTIONS), bool),
    )
    # A weakly typed leaf would be strongly typed after the first step, and recompile the second.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.result_type(leaf)), state)


def train_step(env: Environment, state: TrainState) -> tuple[TrainState, Metrics]:
    """Runs one iteration: `collect_rollout`, then `update_from_rollout`."""
    state, transitions = collect_rollout(env, state)
    return update_from_rollout(state, transitions, task=env.task)


def collect_rollout(env: Environment, state: TrainState) -> tuple[TrainState, Transition]:
    """Sets the α of each environment from the window, and unrolls the exploratory policy.

    Returns:
        The state with the advanced episodes, and the transitions, [unroll_length, env_count].
    """
    algorithm, episodes = state.config.algorithm, state.episodes
    keys = _split_iteration_key(state.key)
    alpha = state.config.curriculum.compute_alphas(state.window, algorithm.env_count)
    if env.task.has_success:  # Success is a property of a whole episode, which keeps its α.
        alpha = jnp.where(episodes.step_count < algorithm.unroll_length, alpha, episodes.alpha)
    env_state = env.set_alpha(
        env.make_state(episodes, None, keys.set_alpha),
        alpha,
        state.fidelity_level,
        needs_kinematics=state.iteration == 0,
    )
    noise_shape = (algorithm.unroll_length, algorithm.env_count, env.action_size)
    rollout = unroll(
        env,
        env_state,
        make_exploration_actor(algorithm, state.algorithm_state),
        algorithm.unroll_length,
        key=keys.rollout,
        hidden_state=state.hidden_state,
        step_inputs=algorithm.sample_noise(keys.noise, noise_shape),
    )
    state = state.replace(episodes=rollout.state.episodes, hidden_state=rollout.hidden_state)
    return state, rollout.transitions


def make_exploration_actor(algorithm: Algorithm, algorithm_state: AlgorithmState) -> Actor:
    """Returns the exploratory policy for `unroll`. Its step inputs are `sample_noise`."""

    def sample_action(
        env_state: EnvState, hidden_state: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return algorithm.sample_action(algorithm_state, env_state.obs, hidden_state, noise)

    return sample_action


def update_from_rollout(
    state: TrainState,
    transitions: Transition,
    *,
    task: Task | None = None,
    aggregate_gradients: GradientAggregator | None = None,
) -> tuple[TrainState, Metrics]:
    """Trains the auxiliary learner and the algorithm, and updates the window. Runs no physics.

    Args:
        state: The state that `collect_rollout` returned.
        transitions: The rollout that it returned.
        task: The task, which hindsight relabeling needs.
        aggregate_gradients: See `UpdateInputs`.
    """
    config, window = state.config, state.window
    keys = _split_iteration_key(state.key)
    window_alphas = transitions.alpha[0]

    def compute_reward_weight(alpha: jax.Array) -> jax.Array:
        """Returns exp(h·α) over its mean in the window, so that values keep their scale."""
        exponent = config.reward_weight_exponent
        return jnp.exp(exponent * alpha) / jnp.exp(exponent * window_alphas).mean()

    replay_buffer = state.replay_buffer
    if replay_buffer is not None:
        replay_buffer = replay_buffer.insert(transitions)
    covers_whole_path = (window.low == 0) & (window.width >= 1)
    inputs = UpdateInputs(
        transitions=transitions,
        compute_reward_weight=compute_reward_weight,
        progress=state.iteration / config.iteration_count,
        demonstrations=state.demonstrations,
        replay_buffer=replay_buffer,
        is_window_moving=(window.low < 1) & ~covers_whole_path,
        task=task,
        aggregate_gradients=aggregate_gradients,
    )
    auxiliary_state, inputs = config.auxiliary.update(
        state.auxiliary_state, inputs, jax.random.fold_in(keys.update, 2)
    )
    algorithm_state, metrics = config.algorithm.update(state.algorithm_state, inputs, keys.update)

    next_progress = (state.iteration + 1) / config.iteration_count
    is_too_coarse = transitions.diverged.any() & (state.fidelity_level == FidelityLevel.COARSE)
    next_state = state.replace(
        algorithm_state=algorithm_state,
        replay_buffer=replay_buffer,
        auxiliary_state=auxiliary_state,
        window=config.curriculum.update_window(window, transitions, next_progress),
        key=keys.next_iteration,
        iteration=state.iteration + 1,
        diverged_count=state.diverged_count + transitions.diverged.sum(),
        min_fidelity_level=jnp.where(is_too_coarse, FidelityLevel.FINE, state.min_fidelity_level),
        non_finite_outputs=find_non_finite_outputs(transitions),
    )
    metrics = metrics | compute_rollout_metrics(transitions)
    return next_state, metrics | {"grade": state.fidelity_level.astype(float)}


def run_train_steps(env: Environment, state: TrainState) -> tuple[TrainState, Metrics, Metrics]:
    """Runs `ITERATIONS_PER_CALL` iterations, or fewer at the end of the budget.

    If the task or an update produces a NaN or an infinity, the loop stops and returns the state
    from before that iteration, except for `is_finite`, `non_finite_outputs` and `replay_buffer`.

    Returns:
        The state, the summarized metrics of these iterations, and the metrics of the last one.
    """
    run_iteration = jax.jit(functools.partial(train_step, env))  # traced once for both uses
    zero_metrics = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_iteration, state)[1])
    start_iteration = state.iteration
    end_iteration = jnp.minimum(start_iteration + ITERATIONS_PER_CALL, state.config.iteration_count)

    def should_continue(carry: _LoopCarry) -> jax.Array:
        return carry.state.is_finite & (carry.state.iteration < end_iteration)

    def run_checked_iteration(carry: _LoopCarry) -> _LoopCarry:
        next_state, metrics = run_iteration(carry.state)
        learned_values, _ = ravel_pytree((next_state.algorithm_state, next_state.auxiliary_state))
        is_finite = jnp.isfinite(learned_values).all() & ~next_state.non_finite_outputs.any()
        # Selecting between two versions of the large fields would copy them in every iteration.
        accepted = _LoopCarry(
            state=next_state.replace(demonstrations=None, replay_buffer=None),
            metric_sums=optax.tree.add(carry.metric_sums, metrics),
            last_metrics=metrics,
        )
        rejected = carry._replace(
            state=carry.state.replace(demonstrations=None, replay_buffer=None, is_finite=is_finite)
        )
        selected = optax.tree.where(is_finite, accepted, rejected)
        return selected._replace(
            state=selected.state.replace(
                demonstrations=carry.state.demonstrations,
                replay_buffer=next_state.replay_buffer,
                non_finite_outputs=next_state.non_finite_outputs,
            )
        )

    state, metric_sums, last_metrics = jax.lax.while_loop(
        should_continue, run_checked_iteration, _LoopCarry(state, zero_metrics, zero_metrics)
    )
    completed_count = jnp.maximum(state.iteration - start_iteration, 1)
    mean_metrics = optax.tree.scale(1 / completed_count, metric_sums)
    summary = summarize_metrics(env.task, mean_metrics, last_metrics, state.diverged_count)
    return state, summary, last_metrics


def _split_iteration_key(key: jax.Array) -> _IterationKeys:
    return _IterationKeys(*jax.random.split(key, len(_IterationKeys._fields)))
