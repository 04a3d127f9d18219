"""Derivatives with respect to α through MJX. All functions compose with `jit` and `vmap`.

An α is a scalar or has one value for each of `morph.groups`, and its shape is appended to the shape
of a derivative. Forward-mode differentiation is used, because it supports MJX's solver at any
number of iterations.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from rjax.envs.environment import Environment
from rjax.envs.state import EnvState
from rjax.morphology.interpolation.mjx_import import mjx
from rjax.morphology.morph import Morph
from rjax.rollouts.probes import compute_bootstrapped_return

__all__ = ["next_state", "return_derivative", "short_return", "state_derivative"]


def next_state(
    morph: Morph,
    alpha: jax.Array,
    qpos: jax.Array,
    qvel: jax.Array,
    ctrl: jax.Array,
    steps: int = 1,
) -> tuple[jax.Array, jax.Array]:
    """Simulates the robot at `alpha` with its own solver options, and returns `(qpos, qvel)`.

    Args:
        morph: The path between the two robots.
        alpha: A scalar or [groups].
        qpos: The positions in the union model, [nq].
        qvel: The velocities in the union model, [nv].
        ctrl: The controls, which are constant over all steps, [nu].
        steps: The number of physics steps.
    """
    model = morph.at(alpha)
    data = mjx.make_data(model)

    def step(_: jax.Array, state: dict[str, jax.Array]) -> dict[str, jax.Array]:
        next_data = mjx.step(model, data.replace(ctrl=jnp.asarray(ctrl, float), **state))
        return {name: getattr(next_data, name) for name in state}

    state = {"qpos": jnp.asarray(qpos, float), "qvel": jnp.asarray(qvel, float), "act": data.act}
    with jax.default_matmul_precision("highest"):
        state = jax.lax.fori_loop(0, steps, step, state)
    return state["qpos"], state["qvel"]


def state_derivative(
    morph: Morph,
    alpha: jax.Array,
    qpos: jax.Array,
    qvel: jax.Array,
    ctrl: jax.Array,
    steps: int = 1,
) -> tuple[jax.Array, jax.Array]:
    """Returns the derivatives of `next_state`: [nq, *alpha.shape] and [nv, *alpha.shape]."""
    differentiate = jax.jacfwd(lambda alpha: next_state(morph, alpha, qpos, qvel, ctrl, steps))
    return differentiate(_clip_to_interior(alpha))


def short_return(
    env: Environment,
    policy: Callable[[jax.Array], jax.Array],
    critic: Callable[[jax.Array], jax.Array],
    alpha: jax.Array,
    episodes: EnvState,
    steps: int,
    discount: float,
) -> jax.Array:
    """Returns each episode's discounted n-step return, bootstrapped with `critic`, [envs].

    Args:
        env: The environment. It must use the `mjx` backend to be differentiated.
        policy: Maps observations [envs, observation_size] to actions [envs, action_size].
        critic: Maps observations to values [envs].
        alpha: The robot on which each episode continues, [envs] or [envs, groups].
        episodes: The initial state, from `env.reset` or `env.step`.
        steps: The number of environment steps, n.
        discount: The discount factor γ.
    """
    return compute_bootstrapped_return(
        env, policy, critic, alpha, episodes.episodes, steps, discount
    )


def return_derivative(
    env: Environment,
    policy: Callable[[jax.Array], jax.Array],
    critic: Callable[[jax.Array], jax.Array],
    alpha: jax.Array,
    episodes: EnvState,
    steps: int,
    discount: float,
) -> jax.Array:
    """Returns the derivative of each episode's `short_return` with respect to its own α."""

    # Episodes are independent, so one offset for all of them yields every derivative.
    def compute_returns(offset: jax.Array) -> jax.Array:
        offset_alpha = _clip_to_interior(alpha) + offset
        return short_return(env, policy, critic, offset_alpha, episodes, steps, discount)

    return jax.jacfwd(compute_returns)(jnp.zeros(alpha.shape[1:]))


def _clip_to_interior(alpha: jax.typing.ArrayLike) -> jax.Array:
    """Moves α off 0 and 1, where absent joints are fully locked, for a one-sided derivative."""
    alpha = jnp.asarray(alpha, float)
    margin = jnp.finfo(alpha.dtype).eps ** 0.5
    return alpha.clip(margin, 1 - margin)
