"""The training step, with PPO on problems with known optima."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from rjax.curricula.constant import UniformCurriculum
from rjax.curricula.fixed import FixedCurriculum
from rjax.training.step import init_train_state
from tests.support.toy_problem import (
    Cruise,
    make_cruise_env,
    make_train_config,
    run_train_steps,
    train_to_completion,
)


@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_training_learns_optimal_control(backend):
    state, metrics_rows = train_to_completion(make_cruise_env(backend), make_train_config())
    assert state.policy(jnp.ones(1))[0] == pytest.approx(1 / 4, abs=0.03)
    expected_alpha = 7 / 64 / FixedCurriculum().arrival_fraction
    assert metrics_rows[0]["alpha"] == pytest.approx(expected_alpha, abs=0.01)
    assert metrics_rows[-1]["alpha"] == 1


@pytest.mark.parametrize("exponent", [-6.0, 6.0])
def test_reward_weight_shifts_optimum_along_path(exponent):
    """The first observation is independent of the gear g, so the optimum is E[w·g] / E[w·g²]."""
    env = dataclasses.replace(make_cruise_env(), task=Cruise(horizon=1))
    config = make_train_config(UniformCurriculum(), reward_weight_exponent=exponent)
    config = config.replace(algorithm=config.algorithm.replace(discount=0.0))
    state, _ = train_to_completion(env, config)

    alpha = (np.arange(64) + 0.5) / 64
    gear, weights = 1.25 * 3.2**alpha, np.exp(exponent * alpha)
    expected_control = np.average(gear, weights=weights) / np.average(gear**2, weights=weights)
    assert state.policy(jnp.zeros(1))[0] == pytest.approx(expected_control, abs=0.04)


def test_training_does_not_recompile_for_other_hyperparameters(compilations):
    train_to_completion(make_cruise_env(), make_train_config(iteration_count=16))
    compilations.clear()
    config = make_train_config(
        FixedCurriculum(window_width=0.0, arrival_fraction=0.2),
        iteration_count=21,
        reward_weight_exponent=3.0,
        seed=7,
    )
    config = config.replace(algorithm=config.algorithm.replace(learning_rate=1e-4))
    state, _ = train_to_completion(make_cruise_env(), config)
    assert not compilations
    assert state.iteration == 21


def test_mjx_program_has_no_host_callbacks_or_float64():
    env = make_cruise_env("mjx")
    traced = run_train_steps.trace(env, init_train_state(env, make_train_config(), None))
    for platform in ("cpu", "cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "callback" not in program
        assert "f64" not in program
