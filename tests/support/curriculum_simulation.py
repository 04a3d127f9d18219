"""Runs a curriculum on synthetic rollouts."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.support.transitions import make_partial_transitions


def simulate_alphas(
    curriculum,
    compute_headway=jnp.zeros_like,
    iteration_count=400,
    env_count=256,
    max_stable_alpha=1.1,
):
    """Returns the α of every environment, [iterations, envs].

    The policy earns `compute_headway(alpha)`, and terminates above `max_stable_alpha`.
    """

    def run_iteration(window, iteration):
        alpha = jnp.tile(curriculum.compute_alphas(window, env_count), (16, 1))
        transitions = make_partial_transitions(
            alpha=alpha, headway=compute_headway(alpha), terminated=alpha > max_stable_alpha
        )
        progress = (iteration + 1) / iteration_count
        return curriculum.update_window(window, transitions, progress), alpha[0]

    _, alphas = jax.lax.scan(run_iteration, curriculum.init_window(), jnp.arange(iteration_count))
    return np.asarray(alphas)


def find_arrival_iteration(alphas):
    """Returns the first iteration in which all environments are at α = 1."""
    return np.argmax(alphas.min(axis=1) == 1)
