"""The KL-constrained update of a linear-Gaussian controller.

Minimizing the cost c subject to KL(new ‖ old) ≤ ε is an LQR problem with the cost
c / η − log p_old(action | state), for the smallest dual variable η that satisfies the constraint.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rjax.planning.controller import FeedbackController, GaussianController
from rjax.planning.lqr import LqrProblem, LqrSolution, solve_lqr

_BISECTION_COUNT = 10
_LOG_ETA_RANGE = (-14.0, 14.0)


class _BisectionState(NamedTuple):
    low: jax.Array  # log η
    high: jax.Array
    solution: LqrSolution  # the last one that satisfied the constraint
    kl_divergence: jax.Array


class _Gaussian(NamedTuple):
    mean: jax.Array
    covariance: jax.Array


def solve_trust_region(
    problem: LqrProblem,
    noise_covariance: jax.Array,
    old_controller: GaussianController,
    max_kl: jax.Array | float,
) -> tuple[GaussianController, jax.Array]:
    """Returns the best controller within `max_kl` of `old_controller`, and its KL divergence.

    Args:
        problem: The dynamics and the cost about a nominal trajectory.
        noise_covariance: The process noise, as [time, state, state].
        old_controller: A controller whose reference is the same nominal trajectory.
        max_kl: The bound on KL(new ‖ old), averaged over the time steps and over the states that
            the new controller visits.
    """
    old_gains, old_precision = jnp.asarray(old_controller.mean.gains), old_controller.precision
    length, action_size, state_size = old_gains.shape
    identity = jnp.broadcast_to(jnp.eye(action_size), (length, action_size, action_size))
    # From z to the difference between the action and the old controller's mean.
    action_error_map = jnp.concatenate([-old_gains, identity], 2)
    penalty_hessian = action_error_map.mT @ old_precision @ action_error_map  # of −log p_old

    def propagate_step(
        state: _Gaussian, inputs: tuple[LqrSolution, jax.Array, jax.Array, jax.Array]
    ) -> tuple[_Gaussian, jax.Array]:
        """Returns the distribution of the next state, and the expectation of zᵀ `penalty` z."""
        solution, dynamics, process_noise, penalty = inputs
        closed_loop = jnp.vstack([jnp.eye(state_size), solution.gains])
        mean = (closed_loop @ state.mean).at[state_size:].add(solution.feedforward)
        covariance = closed_loop @ state.covariance @ closed_loop.T
        action_covariance = jnp.linalg.inv(solution.action_hessian)
        covariance = covariance.at[state_size:, state_size:].add(action_covariance)
        next_state = _Gaussian(dynamics @ mean, dynamics @ covariance @ dynamics.T + process_noise)
        return next_state, mean @ penalty @ mean + (penalty * covariance).sum()

    def compute_kl_divergence(solution: LqrSolution) -> jax.Array:
        initial_state = _Gaussian(jnp.zeros(state_size), jnp.zeros((state_size, state_size)))
        inputs = solution, problem.dynamics, noise_covariance, penalty_hessian
        _, squared_errors = jax.lax.scan(propagate_step, initial_state, inputs)
        new_log_det = jnp.linalg.slogdet(solution.action_hessian).logabsdet
        old_log_det = jnp.linalg.slogdet(old_precision).logabsdet
        return (squared_errors + new_log_det - old_log_det - action_size).mean() / 2

    def bisect_interval(state: _BisectionState, _: None) -> tuple[_BisectionState, None]:
        log_eta = (state.low + state.high) / 2
        inverse_eta = jnp.exp(-log_eta)
        penalized_problem = problem.replace(
            gradient=problem.gradient * inverse_eta,
            hessian=problem.hessian * inverse_eta + penalty_hessian,
        )
        solution = solve_lqr(penalized_problem)
        kl_divergence = compute_kl_divergence(solution)
        if_feasible = state._replace(high=log_eta, solution=solution, kl_divergence=kl_divergence)
        if_infeasible = state._replace(low=log_eta)
        select_leaf = functools.partial(jnp.where, kl_divergence <= max_kl)
        return jax.tree.map(select_leaf, if_feasible, if_infeasible), None

    low, high = jnp.array(_LOG_ETA_RANGE)
    unchanged = LqrSolution(jnp.zeros((length, action_size)), old_gains, jnp.asarray(old_precision))
    initial_state = _BisectionState(low, high, unchanged, kl_divergence=jnp.zeros(()))
    with jax.default_matmul_precision("highest"):
        result, _ = jax.lax.scan(bisect_interval, initial_state, length=_BISECTION_COUNT)
    mean = FeedbackController(
        actions=problem.nominal_actions + result.solution.feedforward,
        gains=result.solution.gains,
        states=old_controller.mean.states,
    )
    return GaussianController(mean, precision=result.solution.action_hessian), result.kl_divergence
