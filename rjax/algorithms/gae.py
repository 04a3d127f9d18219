"""Generalized advantage estimation (Schulman et al., 2016)."""

import jax
import jax.numpy as jnp


def compute_gae(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    done: jax.Array,
    discount: float,
    gae_lambda: float,
) -> jax.Array:
    """Returns the advantage of each step. All arrays have the shape [time, envs].

    Args:
        reward: The reward of each step.
        value: The value of the observation before each step.
        next_value: The value of the observation after each step, before any reset.
        terminated: Whether the step ended its episode without bootstrapping from `next_value`.
        done: Whether the step ended its episode, by termination or truncation.
        discount: The discount factor γ.
        gae_lambda: The decay λ of later TD errors.
    """
    td_errors = reward + discount * next_value * ~terminated - value

    def accumulate_advantage(
        next_advantage: jax.Array, step: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        td_error, is_done = step
        advantage = td_error + discount * gae_lambda * ~is_done * next_advantage
        return advantage, advantage

    _, advantages = jax.lax.scan(
        accumulate_advantage, jnp.zeros_like(td_errors[0]), (td_errors, done), reverse=True
    )
    return advantages
