"""Jitted environment methods, whose compiled programs are shared between tests."""

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment

KEY = jax.random.PRNGKey(0)

reset_env = jax.jit(Environment.reset, static_argnums=0)
step_env = jax.jit(Environment.step, static_argnums=0)
set_env_alpha = jax.jit(Environment.set_alpha, static_argnums=0)


def replace_physics(state, **fields):
    """Returns `state` with `fields` of its `PhysicsState` replaced, broadcast over the batch."""
    physics = state.episodes.physics
    fields = {
        name: jnp.broadcast_to(value, getattr(physics, name).shape)
        for name, value in fields.items()
    }
    return state.replace(episodes=state.episodes.replace(physics=physics.replace(**fields)))


def take_first_step(env, alpha, action=0.0, **physics_fields):
    """Resets `env`, overrides `physics_fields`, and returns the states before and after a step."""
    return jax.device_get(_take_first_step(env, np.array(alpha, float), action, physics_fields))


@jax.jit(static_argnums=0)
def _take_first_step(env, alpha, action, physics_fields):
    state = replace_physics(env.reset(KEY, alpha), **physics_fields)
    episodes = env.update_kinematics(state.episodes, state.models)
    state = env.make_state(episodes, state.models, KEY)
    return state, env.step(state, jnp.full((len(alpha), env.action_size), action))
