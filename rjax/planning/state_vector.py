"""Flat vector views of a `PhysicsState`, and finite-difference Jacobians between them.

The *state* is the concatenation of `qpos`, `qvel` and `act`. The *output* of a step is the next
state, followed by every other field of `PhysicsState` that a task can read.
"""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from rjax.envs.environment import Environment
from rjax.physics.base import FidelityLevel, PhysicsState

_STATE_FIELDS = ("qpos", "qvel", "act")
_OUTPUT_FIELDS = (*_STATE_FIELDS, "action", "derived")
# Far above float32 rounding error, and large enough to detect a nearby contact.
_FINITE_DIFFERENCE_STEP = 3e-3


def flatten_state(physics: PhysicsState) -> jax.Array:
    """Returns the state as [..., state]. `physics` may have any leading axes."""
    return jnp.concatenate([getattr(physics, name) for name in _STATE_FIELDS], -1)


def flatten_output(physics: PhysicsState) -> jax.Array:
    """Returns the output vector of one unbatched `physics`."""
    return ravel_pytree([getattr(physics, name) for name in _OUTPUT_FIELDS])[0]


def perturb_physics(physics: PhysicsState, delta: jax.Array) -> PhysicsState:
    """Adds `delta`, a change of the output or of the state, to one unbatched `physics`."""
    output, unflatten = ravel_pytree([getattr(physics, name) for name in _OUTPUT_FIELDS])
    values = unflatten(output.at[: len(delta)].add(delta))
    return physics.replace(**dict(zip(_OUTPUT_FIELDS, values, strict=True)))


def compute_jacobians(env: Environment, physics: PhysicsState, actions: jax.Array) -> jax.Array:
    """Differentiates each step of a trajectory, by finite differences in one batch on any backend.

    Args:
        env: The model of the dynamics.
        physics: The physics before each step, with a leading [time] axis.
        actions: The action of each step, as [time, action].

    Returns:
        The Jacobians as [time, output, state + action].
    """
    states = flatten_state(physics)
    # Actions are perturbed toward 0, so that they stay within their limits.
    directions = jnp.hstack([jnp.ones_like(states), jnp.where(actions > 0, -1, 1)])
    step_sizes = directions * _FINITE_DIFFERENCE_STEP
    length, input_size = step_sizes.shape
    sample_count = input_size + 1  # per time step; the last sample is unperturbed
    deltas = (step_sizes[:, None] * jnp.eye(sample_count, input_size)).reshape(-1, input_size)
    state_deltas, action_deltas = jnp.split(deltas, [states.shape[1]], 1)

    physics, actions = jax.tree.map(
        lambda leaf: jnp.repeat(leaf, sample_count, axis=0), (physics, actions)
    )
    models = env.build_models(jnp.ones(len(deltas)), FidelityLevel.FINE)
    perturbed_physics = jax.vmap(perturb_physics)(physics, state_deltas)
    next_physics = env.simulate(perturbed_physics, models, actions + action_deltas)
    outputs = jax.vmap(flatten_output)(next_physics).reshape(length, sample_count, -1)
    return jnp.nan_to_num((outputs[:, :-1] - outputs[:, -1:]).mT / step_sizes[:, None])
