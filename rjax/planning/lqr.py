"""The linear-quadratic approximation about a nominal trajectory, and its backward pass.

Let z be the deviation of a step's state and action from the nominal trajectory. Then the next state
deviates by F z, and the cost of the step is gᵀz + ½ zᵀH z.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.physics.base import PhysicsState
from rjax.planning.state_vector import flatten_state, perturb_physics
from rjax.planning.trajectories import Trajectories
from rjax.utils.trees import index_tree

# From the index of a step and the unbatched episode after that step to a scalar.
type StepCost = Callable[[jax.Array, EpisodeState], jax.Array]

_PROJECTED_NEWTON_ITERATION_COUNT = 3


class LqrProblem(struct.PyTreeNode):
    """A finite-horizon LQR problem in which every action is limited to [-1, 1]."""

    dynamics: jax.Array  # F: [time, state, state + action]
    gradient: jax.Array  # g: [time, state + action]
    hessian: jax.Array  # H: [time, state + action, state + action]
    nominal_actions: jax.Array  # [time, action]


class LqrSolution(struct.PyTreeNode):
    """The optimal deviation of an action is `feedforward + gains @ state_deviation`."""

    feedforward: jax.Array  # [time, action]
    gains: jax.Array  # [time, action, state]
    action_hessian: jax.Array  # Q_uu: [time, action, action]


class _ValueExpansion(NamedTuple):
    gradient: jax.Array
    hessian: jax.Array


def build_lqr_problem(
    env: Environment,
    nominal: Trajectories,
    jacobians: jax.Array,
    extra_cost: StepCost = lambda *_: jnp.zeros(()),
) -> LqrProblem:
    """Expands the cost to second order about a trajectory.

    The cost is differentiated by JAX through the linearized dynamics. Negative eigenvalues of its
    Hessian are replaced by their absolute values.

    Args:
        env: The environment whose negated reward is the cost.
        nominal: One trajectory, with only the [time] axis.
        jacobians: The linearized dynamics along `nominal`, as [time, output, state + action].
        extra_cost: A term that is added to the cost of each step.
    """
    robot_info = env.compute_robot_info(nominal.episodes.alpha[:1])
    length, state_size = flatten_state(nominal.next_physics).shape

    def compute_reward(episode: EpisodeState, next_physics: PhysicsState) -> jax.Array:
        episodes, next_physics = index_tree((episode, next_physics), jnp.newaxis)
        reward = env.judge(robot_info, episodes, next_physics).reward[0]
        return reward * (episode.step_count < env.task.horizon)

    def compute_cost(deviation: jax.Array, step_index: jax.Array) -> jax.Array:
        step = index_tree(nominal, step_index)
        next_step = index_tree(nominal, jnp.minimum(step_index + 1, length - 1))
        output_deviation = jacobians[step_index] @ deviation
        physics = perturb_physics(step.episodes.physics, deviation[:state_size])
        next_physics = perturb_physics(step.next_physics, output_deviation)
        # The next reward may read derived outputs of this step, such as body positions. They are
        # not part of the state, so their effect on that reward is added to this step's cost.
        derived_only = perturb_physics(step.next_physics, output_deviation.at[:state_size].set(0))
        next_reward = compute_reward(
            next_step.episodes.replace(physics=derived_only), next_step.next_physics
        )
        next_reward *= step_index + 1 < length
        return (
            extra_cost(step_index, next_step.episodes.replace(physics=next_physics))
            - compute_reward(step.episodes.replace(physics=physics), next_physics)
            - next_reward
        )

    deviations, step_indices = jnp.zeros((length, jacobians.shape[-1])), jnp.arange(length)
    gradient = jnp.nan_to_num(jax.vmap(jax.grad(compute_cost))(deviations, step_indices))
    hessian = jnp.nan_to_num(jax.vmap(jax.hessian(compute_cost))(deviations, step_indices))
    eigenvalues, eigenvectors = jnp.linalg.eigh(hessian)
    return LqrProblem(
        dynamics=jacobians[:, :state_size],
        gradient=gradient,
        hessian=eigenvectors * jnp.abs(eigenvalues)[:, None] @ eigenvectors.mT,
        nominal_actions=nominal.transitions.action,
    )


def solve_lqr(problem: LqrProblem) -> LqrSolution:
    """Runs the Riccati recursion. An action that is clamped at its limit gets zero gains."""
    state_size = problem.dynamics.shape[1]
    with jax.default_matmul_precision("highest"):
        final_value = _ValueExpansion(jnp.zeros(state_size), jnp.zeros((state_size, state_size)))
        return jax.lax.scan(_solve_step, final_value, problem, reverse=True)[1]


def _solve_step(
    next_value: _ValueExpansion, step: LqrProblem
) -> tuple[_ValueExpansion, LqrSolution]:
    state_size = step.dynamics.shape[0]
    q_gradient = step.gradient + next_value.gradient @ step.dynamics
    q_hessian = step.hessian + step.dynamics.T @ next_value.hessian @ step.dynamics
    action_gradient, action_hessian = q_gradient[state_size:], q_hessian[state_size:, state_size:]
    low, high = -1 - step.nominal_actions, 1 - step.nominal_actions

    def take_newton_step(feedforward: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        descent = -action_gradient - action_hessian @ feedforward
        is_free = ~((feedforward <= low) & (descent < 0) | (feedforward >= high) & (descent > 0))
        free_hessian = jnp.where(is_free[:, None] & is_free, action_hessian, jnp.eye(len(is_free)))
        cross_hessian = q_hessian[state_size:, :state_size]
        right_hand_sides = jnp.column_stack([descent, -cross_hessian]) * is_free[:, None]
        solutions = jax.scipy.linalg.solve(free_hessian, right_hand_sides, assume_a="pos")
        return (feedforward + solutions[:, 0]).clip(low, high), solutions[:, 1:]

    feedforward, gains_by_iteration = jax.lax.scan(
        take_newton_step, jnp.zeros_like(action_gradient), length=_PROJECTED_NEWTON_ITERATION_COUNT
    )
    gains = gains_by_iteration[-1]
    closed_loop = jnp.vstack([jnp.eye(state_size), gains])  # from the state's deviation to z
    value_hessian = closed_loop.T @ q_hessian @ closed_loop
    value = _ValueExpansion(
        gradient=(q_gradient + q_hessian[:, state_size:] @ feedforward) @ closed_loop,
        hessian=(value_hessian + value_hessian.T) / 2,
    )
    return value, LqrSolution(feedforward, gains, action_hessian)
