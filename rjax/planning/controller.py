"""Time-varying linear controllers, and smooth exploration noise for them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy.interpolate import CubicSpline

from rjax.envs.state import EpisodeState
from rjax.planning.state_vector import flatten_state

type Array = jax.Array | np.ndarray


class Controller(struct.PyTreeNode):
    """An open-loop sequence of actions."""

    actions: Array  # [time, action]

    def __call__(self, step_index: int | jax.Array, state: Array) -> Array:
        """Returns the action in [-1, 1] for one state vector."""
        return self.actions[step_index].clip(-1, 1)


class FeedbackController(Controller):
    """At step t, the action is `actions[t] + gains[t] @ (state - states[t])`, clipped to ±1."""

    gains: Array  # [time, action, state]
    states: Array  # [time, state]

    @classmethod
    def with_zero_gains(cls, actions: np.ndarray, episode: EpisodeState) -> "FeedbackController":
        """Returns a controller whose reference states all equal the state of `episode`."""
        states = np.repeat(np.asarray(flatten_state(episode.physics)), len(actions), axis=0)
        return cls(actions, np.zeros((*actions.shape, states.shape[1]), states.dtype), states)

    def __call__(self, step_index: int | jax.Array, state: Array) -> Array:
        feedback = self.gains[step_index] @ (state - self.states[step_index])
        return (self.actions[step_index] + feedback).clip(-1, 1)


class GaussianController(struct.PyTreeNode):
    """A time-varying linear-Gaussian controller."""

    mean: FeedbackController
    precision: Array  # [time, action, action]


def sample_spline_noise(
    key: jax.Array, shape: tuple[int, int, int], knot_spacing: float
) -> jax.Array:
    """Samples natural cubic splines whose value at every step is standard normal.

    Args:
        key: A PRNG key.
        shape: The shape of the result: [time, sample, action].
        knot_spacing: The maximum number of steps between two knots.
    """
    length, sample_count, action_size = shape
    interval_count = int(np.clip(np.ceil(length / knot_spacing), 1, length))
    knots = np.linspace(0, length, interval_count + 1)
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(np.arange(length))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    return jnp.tensordot(basis, jax.random.normal(key, (len(knots), sample_count, action_size)), 1)
