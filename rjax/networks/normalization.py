"""Input normalization with running statistics."""

import math

import jax
import jax.numpy as jnp
from flax import struct

from rjax.networks.mlp import Layers

NORMALIZED_INPUT_LIMIT = 10.0  # in standard deviations
# Without it, a change of 0.01 in a feature that has been constant would normalize to 10,000.
_VARIANCE_EPSILON = 1e-4
MIN_STD = _VARIANCE_EPSILON**0.5


class RunningStatistics(struct.PyTreeNode):
    """The running mean and variance of `count` samples, and the `limit` on normalized values."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array
    limit: float = struct.field(default=NORMALIZED_INPUT_LIMIT, pytree_node=False)

    @classmethod
    def create(
        cls, mean: jax.Array, std: jax.Array, count: int, limit: float = NORMALIZED_INPUT_LIMIT
    ) -> "RunningStatistics":
        """Returns statistics in which `mean` and `std` have the weight of `count` samples."""
        variance = jnp.maximum(std**2 - _VARIANCE_EPSILON, 0)
        return cls(mean, variance, jnp.asarray(count, float), limit)

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance + _VARIANCE_EPSILON)

    def normalize(self, inputs: jax.Array) -> jax.Array:
        return normalize_inputs(inputs, self.mean, self.std, self.limit)

    def update(self, batch: jax.Array) -> "RunningStatistics":
        """Returns the statistics that include the samples in `batch` [..., *mean.shape]."""
        batch = batch.reshape(-1, *self.mean.shape)
        count = self.count + len(batch)
        mean_shift = batch.mean(axis=0) - self.mean
        batch_weight = len(batch) / count
        previous_term = (1 - batch_weight) * (self.variance + batch_weight * mean_shift**2)
        variance = previous_term + batch_weight * batch.var(axis=0)
        return RunningStatistics(self.mean + batch_weight * mean_shift, variance, count, self.limit)


def normalize_inputs(
    inputs: jax.typing.ArrayLike,
    mean: jax.Array,
    std: jax.Array,
    limit: float = NORMALIZED_INPUT_LIMIT,
) -> jax.Array:
    """Returns `(inputs - mean) / std`, clipped to ±`limit`."""
    normalized = (inputs - mean) / std
    return normalized if math.isinf(limit) else jnp.clip(normalized, -limit, limit)


def renormalize_mlp(layers: Layers, old: RunningStatistics, new: RunningStatistics) -> Layers:
    """Returns the network that computes under `new` statistics what `layers` does under `old`.

    Without this compensation, drifting statistics would degrade a pretrained policy within a few
    updates. The statistics apply to the leading inputs; the weights of any others are unchanged.
    """
    kernel, bias = layers[0]["kernel"], layers[0]["bias"]
    normalized_count = len(old.mean)
    input_layer = layers[0] | {
        "kernel": kernel.at[:normalized_count].multiply((new.std / old.std)[:, None]),
        "bias": bias + (new.mean - old.mean) / old.std @ kernel[:normalized_count],
    }
    return [input_layer, *layers[1:]]
