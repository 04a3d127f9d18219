"""The fixed-rate curriculum."""

import numpy as np

from rjax.curricula.fixed import FixedCurriculum
from tests.support.curriculum_simulation import find_arrival_iteration, simulate_alphas


def test_fixed_window_is_uniform_and_clipped():
    alphas = simulate_alphas(FixedCurriculum(window_width=0.2, arrival_fraction=0.5))
    np.testing.assert_allclose(alphas[100], np.linspace(0.5, 0.7, 513)[1::2], atol=1e-6)
    assert alphas.max() == 1
    assert find_arrival_iteration(alphas) == 200


def test_fixed_window_of_zero_width_is_naive_progression():
    alphas = simulate_alphas(FixedCurriculum(window_width=0.0, arrival_fraction=0.5))
    np.testing.assert_allclose(alphas[:200].T, np.tile(np.arange(200) / 200, (256, 1)), atol=1e-6)
