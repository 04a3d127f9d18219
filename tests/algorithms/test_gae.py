"""Generalized advantage estimation."""

import jax.numpy as jnp
import numpy as np

from rjax.algorithms.gae import compute_gae


def test_compute_gae_bootstraps_at_truncation_but_not_at_termination():
    ones = jnp.ones((3, 2))
    done = jnp.array([[False, False], [True, True], [False, False]])
    advantages = compute_gae(
        reward=ones,
        value=2 * ones,
        next_value=10 * ones,
        terminated=done & jnp.array([False, True]),
        done=done,
        discount=0.5,
        gae_lambda=0.5,
    )
    np.testing.assert_allclose(advantages, [[4 + 4 / 4, 4 - 1 / 4], [4, -1], [4, 4]])
