"""Short rollouts of a feedforward policy that measure how a morph's robots differ."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EnvState, EpisodeState
from rjax.networks.policy import Policy
from rjax.physics.base import FidelityLevel
from rjax.rollouts.unroll import Actor, OnDone, Transition, compute_first_episode_mask, unroll
from rjax.utils.system import FAST_COMPILE_OPTIONS

type ObservationFunction = Callable[[jax.Array], jax.Array]  # takes [envs, observation_size]

# How `estimate_dynamics_change_rates` divides the steps of each interval between two knots.
_STEPS_PER_SAMPLE = 24
_MIN_SAMPLE_COUNT = 2
_MAX_SAMPLE_COUNT = 64


@dataclasses.dataclass(frozen=True)
class GroupEffects:
    """The effect of changing each parameter group on the return of a short episode."""

    return_changes: np.ndarray  # [groups]
    standard_errors: np.ndarray  # [groups]
    intercept: float  # of the linear fit: the unchanged robot's return only if changes are small


@functools.partial(jax.jit, static_argnums=(0, 4), compiler_options=FAST_COMPILE_OPTIONS)
def rollout_policy(
    env: Environment,
    policy: Policy,
    alpha: jax.Array,
    key: jax.Array,
    length: int,
    noise_std: float | jax.Array = 0,
) -> tuple[EpisodeState, Transition]:
    """Resets one environment for each row of `alpha`, and takes `length` steps.

    `noise_std`, a scalar or [action_size], scales Gaussian action noise. Returns the final episode
    states and the transitions [length, envs].
    """
    reset_key, noise_key, rollout_key = jax.random.split(key, 3)
    state = _reset_with_fine_models(env, alpha, reset_key)
    noise = noise_std * jax.random.normal(noise_key, (length, len(alpha), env.action_size))

    def act(
        state: EnvState, hidden_state: jax.Array, step_noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return policy(state.obs) + step_noise, hidden_state

    rollout = unroll(env, state, act, length, key=rollout_key, step_inputs=noise)
    return rollout.state.episodes, rollout.transitions


@functools.partial(jax.jit, static_argnums=(0, 4), compiler_options=FAST_COMPILE_OPTIONS)
def compute_first_episode_returns(
    env: Environment, policy: Policy, alpha: jax.Array, key: jax.Array, length: int
) -> jax.Array:
    """Returns the first-episode returns [envs] of `rollout_policy` without noise.

    Finished environments are not simulated, which requires the native backend.
    """
    reset_key, _, _ = jax.random.split(key, 3)
    state = _reset_with_fine_models(env, alpha, reset_key)
    transitions = unroll(env, state, _make_actor(policy), length, on_done=OnDone.SKIP).transitions
    mask = compute_first_episode_mask(transitions.done)
    return jnp.where(mask, transitions.reward, 0).sum(axis=0)


def compute_bootstrapped_return(
    env: Environment,
    policy: ObservationFunction,
    critic: ObservationFunction,
    alpha: jax.Array,
    episodes: EpisodeState,
    length: int,
    discount: float,
) -> jax.Array:
    """Returns each episode's discounted n-step return, [envs].

    Args:
        env: The environment.
        policy: Maps observations to actions [envs, action_size].
        critic: Maps observations to values [envs], which estimate the return after the last step.
        alpha: The robot on which each episode continues, [envs] or [envs, groups].
        episodes: The initial states.
        length: The number of steps, n.
        discount: The discount factor γ.
    """
    key = jax.random.PRNGKey(0)
    models = env.build_models(alpha, FidelityLevel.FINE)
    state = env.make_state(env.update_kinematics(episodes, models), models, key)
    transitions = unroll(env, state, _make_actor(policy), length, key=key).transitions

    is_last_step = transitions.done | (jnp.arange(length) == length - 1)[:, None]
    next_values = jax.vmap(critic)(transitions.next_observation.obs)
    bootstrap = jnp.where(is_last_step & ~transitions.terminated, discount * next_values, 0)
    discounts = discount ** jnp.arange(length)[:, None]
    mask = compute_first_episode_mask(transitions.done)
    return jnp.where(mask, discounts * (transitions.reward + bootstrap), 0).sum(axis=0)


def estimate_dynamics_change_rates(
    env: Environment, policy: Policy, knots: np.ndarray, step_budget: int, seed: int
) -> np.ndarray:
    """Returns how fast the dynamics change with α between consecutive `knots`, [knots - 1].

    The robots at both ends of an interval take the same action from the same state, which `policy`
    reached on the first robot. The rate is the distance between their next velocities per unit of
    α, relative to the mean velocity change in one step. About `step_budget` steps are simulated.
    """
    interval_budget = step_budget // (len(knots) - 1)
    sample_count = interval_budget // _STEPS_PER_SAMPLE
    sample_count = min(max(sample_count, _MIN_SAMPLE_COUNT), _MAX_SAMPLE_COUNT)
    length = max(interval_budget // sample_count - 2, 1)  # The comparison takes 2 more steps.
    start_alpha = np.repeat(knots[:-1], sample_count)
    end_alpha = np.repeat(knots[1:], sample_count)
    episodes, _ = rollout_policy(env, policy, start_alpha, jax.random.PRNGKey(seed), length)
    next_qvel = np.asarray(_compute_next_qvel(env, policy, episodes, start_alpha))

    def compute_mean_distance(other_qvel: jax.Array) -> np.ndarray:
        distances = np.nan_to_num(np.linalg.norm(next_qvel - np.asarray(other_qvel), axis=1))
        return distances.reshape(-1, sample_count).mean(axis=1)

    robot_difference = compute_mean_distance(_compute_next_qvel(env, policy, episodes, end_alpha))
    step_change = compute_mean_distance(episodes.physics.qvel)
    return robot_difference / np.diff(knots) / max(step_change.mean(), 1e-12)


def estimate_group_effects(
    env: Environment,
    policy: Policy,
    endpoints: tuple[np.ndarray, np.ndarray],
    episode_count: int,
    length: int,
    seed: int,
) -> GroupEffects:
    """Changes random subsets of the parameter groups, and regresses the return on the subset.

    The fraction of changed groups is uniform, so each group is sampled both alone and with others.

    Args:
        env: An environment on the native backend.
        policy: The policy for the union.
        endpoints: The unchanged and the changed α of each group, both [groups].
        episode_count: The number of sampled robots.
        length: The maximum number of steps per episode.
        seed: The seed of the subsets and the initial states.
    """
    unchanged_alpha, changed_alpha = endpoints
    rng, group_count = np.random.default_rng(seed), len(unchanged_alpha)
    draws = rng.uniform(size=(episode_count, group_count))
    is_changed = draws < rng.uniform(size=(episode_count, 1))
    alpha = np.where(is_changed, changed_alpha, unchanged_alpha)
    key = jax.random.PRNGKey(seed)
    returns = np.asarray(compute_first_episode_returns(env, policy, alpha, key, length))

    # Least squares, with heteroskedasticity-consistent (HC1) standard errors.
    design_matrix = np.column_stack([np.ones(episode_count), is_changed])
    pseudoinverse = np.linalg.pinv(design_matrix)
    coefficients = pseudoinverse @ returns
    degrees_of_freedom = max(episode_count - group_count - 1, 1)
    variances = (returns - design_matrix @ coefficients) ** 2 * episode_count / degrees_of_freedom
    return GroupEffects(
        return_changes=coefficients[1:],
        standard_errors=np.sqrt(pseudoinverse**2 @ variances)[1:],
        intercept=float(coefficients[0]),
    )


def _make_actor(policy: ObservationFunction) -> Actor:
    return lambda state, hidden_state, _: (policy(state.obs), hidden_state)


def _reset_with_fine_models(env: Environment, alpha: jax.Array, key: jax.Array) -> EnvState:
    """Returns the initial states of the full-fidelity robots, to be stepped at the FINE level."""
    episodes = env.reset(key, alpha).episodes
    return env.make_state(episodes, env.build_models(alpha, FidelityLevel.FINE), key)


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _compute_next_qvel(
    env: Environment, policy: Policy, episodes: EpisodeState, alpha: jax.Array
) -> jax.Array:
    action = policy(env.compute_observation(episodes).obs)
    models = env.build_models(alpha, FidelityLevel.FINE)
    return env.simulate(episodes.physics, models, action).qvel
