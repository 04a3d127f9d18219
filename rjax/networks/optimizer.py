"""Adam with gradient clipping, which all algorithms share."""

import jax
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

# It has no learning rate: rates are leaves of the training state, and scale its directions.
_OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(eps=1e-6))


class OptimizedParams(struct.PyTreeNode):
    """Parameters and their optimizer state, which is flattened so that updates need few kernels."""

    params: optax.Params
    optimizer_state: optax.OptState

    @classmethod
    def create(cls, params: optax.Params) -> "OptimizedParams":
        return cls(params, _OPTIMIZER.init(ravel_pytree(params)[0]))

    def apply_gradients(
        self, gradients: optax.Updates, learning_rate: jax.Array | float
    ) -> "OptimizedParams":
        """Takes one descent step. `gradients` has the structure of `params`."""
        flat_gradients, unflatten = ravel_pytree(gradients)
        direction, optimizer_state = _OPTIMIZER.update(flat_gradients, self.optimizer_state)
        params = optax.tree.add_scale(self.params, -learning_rate, unflatten(direction))
        return OptimizedParams(params, optimizer_state)
