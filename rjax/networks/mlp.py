"""Multilayer perceptrons, as functions of plain arrays."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rjax.networks.activations import TANH, Activation

# "kernel" [inputs, outputs] and "bias" [outputs]. A hidden layer may also have an "activation"
# (tanh without one) and, for LayerNorm, "norm_scale" and "norm_bias" [outputs].
type Layer = dict[str, Any]
type Layers = list[Layer]


def init_mlp(
    key: jax.Array, sizes: Sequence[int], output_scale: float, activation: Activation = TANH
) -> Layers:
    """Returns layers with LeCun uniform kernels and zero biases.

    Args:
        key: The PRNG key.
        sizes: The input size, the hidden layer sizes and the output size.
        output_scale: The factor on the kernel of the last layer.
        activation: The activation of the hidden layers.
    """
    shapes = list(itertools.pairwise(sizes))
    *offsets, weight_count = itertools.accumulate(rows * columns for rows, columns in shapes)
    samples = jnp.split(jax.random.uniform(key, (weight_count,), minval=-1), offsets)
    scales = [1.0] * (len(shapes) - 1) + [output_scale]
    *hidden_layers, output_layer = [
        {
            "kernel": scale * (3 / shape[0]) ** 0.5 * sample.reshape(shape),
            "bias": jnp.zeros(shape[1]),
        }
        for sample, shape, scale in zip(samples, shapes, scales, strict=True)
    ]
    return [*(set_activation(layer, activation) for layer in hidden_layers), output_layer]


def get_activation(layer: Layer) -> Activation:
    """Returns the activation of a hidden layer."""
    return layer.get("activation", TANH)


def set_activation(layer: Layer, activation: Activation) -> Layer:
    """Returns `layer` with `activation`, and with default LayerNorm parameters if it needs any."""
    if activation == TANH:
        return layer
    if activation.layer_norm in ("before", "after"):
        size = len(layer["bias"])
        layer = {
            "norm_scale": np.ones(size, np.float32),
            "norm_bias": np.zeros(size, np.float32),
        } | layer
    return layer | {"activation": activation}


def make_identity_layer(size: int) -> Layer:
    """Returns a linear layer whose `size` outputs equal its inputs."""
    return {"kernel": jnp.eye(size), "bias": jnp.zeros(size)}


def apply_mlp(layers: Layers, inputs: jax.Array) -> jax.Array:
    """Maps `inputs` [..., inputs] to [..., outputs]. The last layer has no activation."""
    return apply_hidden_layers(layers[:-1], inputs) @ layers[-1]["kernel"] + layers[-1]["bias"]


def apply_hidden_layers(layers: Layers, inputs: jax.Array) -> jax.Array:
    """Like `apply_mlp`, but the last of `layers` has its activation too."""
    for layer in layers:
        inputs = get_activation(layer).apply_layer(layer, inputs)
    return inputs


def scale_outputs(layers: Layers, factors: jax.typing.ArrayLike) -> Layers:
    """Returns the network whose outputs are multiplied by `factors` [outputs]."""
    return [*layers[:-1], {name: value * factors for name, value in layers[-1].items()}]
