"""The nonlinearities of hidden layers."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp

ACTIVATION_FUNCTIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "swish": jax.nn.swish,
    "gelu": lambda inputs: inputs * (1 + jax.lax.erf(inputs * 0.5**0.5)) / 2,
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "leaky_relu": jax.nn.leaky_relu,
    "mish": jax.nn.mish,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "linear": lambda inputs: inputs,
}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Activation:
    """The nonlinearity of a hidden layer. It is a pytree node without leaves.

    Attributes:
        name: A key of `ACTIVATION_FUNCTIONS`.
        layer_norm: Where LayerNorm is applied, if at all: "before" or "after" that function, with
            the layer's "norm_scale" and "norm_bias", or "before_bias", without parameters.
        epsilon: What LayerNorm adds to the variance.
    """

    name: str = "tanh"
    layer_norm: Literal["before", "after", "before_bias"] | None = None
    epsilon: float = 1e-5

    def apply_layer(self, layer: Mapping[str, jax.Array], inputs: jax.Array) -> jax.Array:
        """Returns the outputs [..., outputs] of the hidden `layer` for `inputs` [..., inputs]."""
        values = inputs @ layer["kernel"]
        if self.layer_norm == "before_bias":
            values = jax.nn.standardize(values, epsilon=self.epsilon)
        values += layer["bias"]
        if self.layer_norm == "before":
            values = self._apply_layer_norm(values, layer)
        values = ACTIVATION_FUNCTIONS[self.name](values)
        return self._apply_layer_norm(values, layer) if self.layer_norm == "after" else values

    def _apply_layer_norm(self, inputs: jax.Array, layer: Mapping[str, jax.Array]) -> jax.Array:
        centered = inputs - inputs.mean(axis=-1, keepdims=True)
        variance = (centered * centered).mean(axis=-1, keepdims=True)
        standardized = centered / jnp.sqrt(variance + self.epsilon)
        return standardized * layer["norm_scale"] + layer["norm_bias"]


TANH = Activation()
