"""NPG, SAC and TD3 on a problem with a known optimum. The tests share compiled programs."""

import jax
import jax.numpy as jnp
import pytest

from rjax.algorithms.npg import NPG
from rjax.algorithms.sac import SAC
from rjax.algorithms.td3 import TD3
from rjax.networks.policy import Policy
from rjax.training.step import init_train_state
from tests.support.toy_problem import (
    make_cruise_env,
    make_train_config,
    run_train_steps,
    train_to_completion,
)

ON_POLICY_OPTIONS = {"env_count": 64, "unroll_length": 8, "hidden_size": 16, "discount": 0.5}
OFF_POLICY_OPTIONS = {
    "env_count": 16,
    "unroll_length": 4,
    "hidden_size": 16,
    "discount": 0.5,
    "critic_hidden_size": 32,
    "batch_size": 32,
    "replay_capacity": 1000,
}
ALGORITHMS = {
    "npg": NPG(**ON_POLICY_OPTIONS),
    "npg_correlated_noise": NPG(
        noise_correlation=0.5, final_std_upper_bound=0.05, **ON_POLICY_OPTIONS
    ),
    "sac": SAC(target_entropy=-2.0, **OFF_POLICY_OPTIONS),
    "td3": TD3(target_noise_std=0.05, **OFF_POLICY_OPTIONS),
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "native") for name in ALGORITHMS]
    + [pytest.param("sac", "mjx", marks=pytest.mark.slow)],
)
def test_algorithm_learns_optimal_control(name, backend):
    config = make_train_config(iteration_count=96).replace(algorithm=ALGORITHMS[name])
    state, _ = train_to_completion(make_cruise_env(backend), config)
    assert state.policy(jnp.ones(1))[0] == pytest.approx(1 / 4, abs=0.04)


def test_npg_step_has_target_kl_divergence():
    algorithm = ALGORITHMS["npg"].replace(fisher_damping=1e-4, max_kl=0.002)
    config = make_train_config(iteration_count=64).replace(algorithm=algorithm)
    _, metrics_rows = train_to_completion(make_cruise_env(), config)
    assert metrics_rows[1]["kl"] == pytest.approx(0.0018, abs=0.00021)


@pytest.mark.parametrize("name", ["npg", "sac"])
@pytest.mark.parametrize("squashed", [False, True])
def test_algorithm_reproduces_expert_after_warmup(name, squashed):
    expert = Policy.create(jax.random.PRNGKey(0), (1, 16, 16, 1)).replace(squashed=squashed)
    expert.layers[-1]["bias"] += 0.7
    algorithm = ALGORITHMS[name].replace(warmup_update_count=8)
    config = make_train_config(iteration_count=8).replace(algorithm=algorithm)
    env = make_cruise_env()
    state, _, _ = run_train_steps(env, init_train_state(env, config, expert))
    assert state.policy(jnp.ones(1))[0] == pytest.approx(expert(jnp.ones(1)).item(), abs=0.02)
