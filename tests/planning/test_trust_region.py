"""The analytic KL divergence of a controller update, against a Monte Carlo estimate."""

import jax
import numpy as np
import pytest

from rjax.planning.controller import FeedbackController, GaussianController
from rjax.planning.lqr import LqrProblem
from rjax.planning.trust_region import solve_trust_region

LENGTH, STATE_SIZE, ACTION_SIZE = 6, 3, 2
PROCESS_NOISE_STD = 0.1


def compute_mean_actions(controller, step_index, states):
    return controller.mean.actions[step_index] + states @ controller.mean.gains[step_index].T


def compute_log_density(controller, step_index, states, actions):
    """Omits the constant term."""
    errors = actions - compute_mean_actions(controller, step_index, states)
    precision = controller.precision[step_index]
    return (np.linalg.slogdet(precision).logabsdet - (errors @ precision * errors).sum(axis=1)) / 2


def test_solve_trust_region_reports_kl_divergence_of_sampled_trajectories():
    rng, input_size = np.random.default_rng(0), STATE_SIZE + ACTION_SIZE
    dynamics = 0.4 * rng.normal(size=(LENGTH, STATE_SIZE, input_size))
    hessian_factors = rng.normal(size=(LENGTH, input_size, input_size))
    problem = LqrProblem(
        dynamics=dynamics,
        gradient=0.3 * rng.normal(size=(LENGTH, input_size)),
        hessian=hessian_factors @ hessian_factors.mT,
        nominal_actions=np.zeros((LENGTH, ACTION_SIZE)),
    )
    old_mean = FeedbackController(
        actions=problem.nominal_actions,
        gains=0.3 * rng.normal(size=(LENGTH, ACTION_SIZE, STATE_SIZE)),
        states=np.zeros((LENGTH, STATE_SIZE)),
    )
    old = GaussianController(old_mean, np.tile(25 * np.eye(ACTION_SIZE), (LENGTH, 1, 1)))
    noise_covariance = np.tile(PROCESS_NOISE_STD**2 * np.eye(STATE_SIZE), (LENGTH, 1, 1))
    result = jax.jit(solve_trust_region)(problem, noise_covariance, old, 0.5)
    new, kl_divergence = jax.device_get(result)

    states, log_ratios = np.zeros((100_000, STATE_SIZE)), []
    for step_index in range(LENGTH):
        covariance = np.linalg.inv(new.precision[step_index])
        noise = rng.multivariate_normal(np.zeros(ACTION_SIZE), covariance, len(states))
        actions = compute_mean_actions(new, step_index, states) + noise
        log_ratios.append(
            compute_log_density(new, step_index, states, actions)
            - compute_log_density(old, step_index, states, actions)
        )
        process_noise = rng.normal(0, PROCESS_NOISE_STD, states.shape)
        states = np.hstack([states, actions]) @ dynamics[step_index].T + process_noise
    assert 0.45 < kl_divergence <= 0.5
    assert np.mean(log_ratios) == pytest.approx(kl_divergence, rel=0.02)
