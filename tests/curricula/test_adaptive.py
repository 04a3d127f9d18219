"""The adaptive curriculum, on synthetic rollouts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rjax.curricula.adaptive import AdaptiveCurriculum
from tests.support.curriculum_simulation import find_arrival_iteration, simulate_alphas
from tests.support.transitions import make_partial_transitions


def compute_easy_headway(alpha):
    return 2 - alpha


def simulate_window_lows(curriculum, compute_success_rate, iteration_count=400):
    """Returns `window.low` in each iteration, given `compute_success_rate(alpha, iteration)`."""

    def run_iteration(window, iteration):
        success_rate = compute_success_rate(curriculum.compute_alphas(window, 32), iteration)
        transitions = make_partial_transitions(
            success=jax.random.bernoulli(jax.random.PRNGKey(iteration), success_rate),
            done=jnp.ones(32, bool),
        )
        progress = (iteration + 1) / iteration_count
        return curriculum.update_window(window, transitions, progress), window.low

    _, lows = jax.lax.scan(run_iteration, curriculum.init_window(), jnp.arange(iteration_count))
    return np.asarray(lows)


def test_window_skips_easy_path_after_evaluation():
    alphas = simulate_alphas(AdaptiveCurriculum(), compute_easy_headway)
    assert find_arrival_iteration(alphas) == 4


def test_path_evaluation_is_longer_with_few_environments():
    alphas = simulate_alphas(AdaptiveCurriculum(), compute_easy_headway, env_count=32)
    assert find_arrival_iteration(alphas) == 16


def test_path_evaluation_discounts_headway_by_terminations():
    alphas = simulate_alphas(AdaptiveCurriculum(), compute_easy_headway, max_stable_alpha=0.5)
    assert alphas[4].min() == pytest.approx(0.4, abs=0.01)


def test_window_skips_easy_start_and_traverses_rest_on_schedule():
    alphas = simulate_alphas(
        AdaptiveCurriculum(arrival_fraction=0.5), lambda alpha: jnp.where(alpha < 0.5, 2 - alpha, 0)
    )
    assert alphas[4].min() == pytest.approx(0.4, abs=0.01)
    assert np.diff(alphas[4:, 0]).max() < 0.004
    assert find_arrival_iteration(alphas) == pytest.approx(200, abs=1)


def test_window_accelerates_in_later_easy_range():
    alphas = simulate_alphas(
        AdaptiveCurriculum(arrival_fraction=0.5),
        lambda alpha: jnp.where(abs(alpha - 0.2) < 0.08, 0, 2),
    )
    assert 20 < find_arrival_iteration(alphas) < 100


def test_window_tracks_largest_successful_alpha():
    lows = simulate_window_lows(
        AdaptiveCurriculum(arrival_fraction=0.9, window_width=0.06),
        lambda alpha, iteration: (alpha < 0.1 + iteration / 200).astype(float),
    )
    np.testing.assert_allclose(lows[20:150], 0.1 + np.arange(20, 150) / 200 - 0.03, atol=0.02)


def test_window_retreat_is_bounded_and_window_still_arrives():
    lows = simulate_window_lows(
        AdaptiveCurriculum(arrival_fraction=0.9),
        lambda alpha, iteration: jnp.full_like(alpha, iteration < 20),
    )
    assert lows[20] == pytest.approx(20 * 32 * 0.65e-3, abs=1e-3)
    assert lows[100] == pytest.approx(lows[20] - 0.1, abs=1e-3)
    assert (lows[360:] == 1).all()


@pytest.mark.parametrize("iteration_count", [3, 10, 400])
@pytest.mark.parametrize("env_count", [1, 64])
@pytest.mark.parametrize("headway", [-1.0, 0.0])
def test_window_arrives_on_time_without_positive_headway(iteration_count, env_count, headway):
    alphas = simulate_alphas(
        AdaptiveCurriculum(arrival_fraction=0.5),
        lambda alpha: jnp.full_like(alpha, headway),
        iteration_count,
        env_count,
    )
    assert (alphas[(iteration_count + 1) // 2 :] == 1).all()
    assert np.isfinite(alphas).all()
