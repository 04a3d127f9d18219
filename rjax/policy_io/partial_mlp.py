"""Folds a sequence of affine maps, activations, LayerNorms and clips into a `Policy`."""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from rjax.networks.activations import Activation
from rjax.networks.mlp import Layer, get_activation, set_activation
from rjax.networks.policy import Policy

_LARGEST_BOUND = 1e6  # replaces an infinite bound of a clip that becomes a layer


class _Normalizer(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    limit: float


class _LayerNorm(NamedTuple):
    epsilon: float
    scale: np.ndarray
    bias: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class PartialMlp:
    """A function of the observation: `normalizer`, the hidden `layers`, and pending operations.

    Those are an affine map in float64, followed by `layer_norm` or by a clip to `bounds` [2, size].
    Until there is a `normalizer`, the pending operations act on the raw observation. Every method
    returns the function with one more operation at its end.
    """

    kernel: np.ndarray
    bias: np.ndarray
    normalizer: _Normalizer | None = None
    layers: tuple[Layer, ...] = ()
    layer_norm: _LayerNorm | None = None
    bounds: np.ndarray | None = None

    @classmethod
    def create(cls, observation_size: int) -> Self:
        return cls(np.eye(observation_size), np.zeros(observation_size))

    @property
    def size(self) -> int:
        return len(self.bias)

    def scale_and_shift(self, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Self:
        """Appends `x * scale + shift`, for scalars or arrays [size]."""
        scale, shift = np.ravel(scale).astype(float), np.ravel(shift).astype(float)
        if norm := self.layer_norm:
            norm = norm._replace(scale=norm.scale * scale, bias=norm.bias * scale + shift)
            return dataclasses.replace(self, layer_norm=norm)
        bounds = None if self.bounds is None else np.sort(self.bounds * scale + shift, axis=0)
        kernel, bias = self.kernel * scale, self.bias * scale + shift
        return dataclasses.replace(self, kernel=kernel, bias=bias, bounds=bounds)

    def normalize(self, mean: ArrayLike, std: ArrayLike) -> Self:
        """Appends `(x - mean) / std`."""
        return self.scale_and_shift(shift=np.negative(mean)).scale_and_shift(1 / np.float64(std))  # type: ignore[arg-type]

    def apply_dense(self, kernel: np.ndarray, bias: ArrayLike = 0.0) -> Self:
        """Appends `x @ kernel + bias`."""
        mlp = self._flush()
        bias = mlp.bias @ kernel + np.ravel(bias)
        return dataclasses.replace(mlp, kernel=mlp.kernel @ kernel, bias=bias)

    def select(self, indices: np.ndarray) -> Self:
        """Appends `x[indices]`."""
        mlp = self._flush() if self.layer_norm else self
        bounds = None if mlp.bounds is None else mlp.bounds[:, indices]
        kernel, bias = mlp.kernel[:, indices], mlp.bias[indices]
        return dataclasses.replace(mlp, kernel=kernel, bias=bias, bounds=bounds)

    def clip(self, low: ArrayLike = -_LARGEST_BOUND, high: ArrayLike = _LARGEST_BOUND) -> Self:
        mlp = self._flush() if self.layer_norm else self
        bounds = mlp.bounds
        if bounds is None:
            bounds = np.outer([-_LARGEST_BOUND, _LARGEST_BOUND], np.ones(self.size))
        return dataclasses.replace(mlp, bounds=bounds.clip(np.ravel(low), np.ravel(high)))

    def activate(self, name: str) -> Self:
        """Appends the function `ACTIVATION_FUNCTIONS[name]`."""
        mlp = self if self.layer_norm else self._flush()
        layer: Layer = {"kernel": mlp.kernel, "bias": mlp.bias}
        activation = Activation(name)
        if norm := mlp.layer_norm:
            layer |= {"norm_scale": norm.scale, "norm_bias": norm.bias}
            activation = Activation(name, "before", norm.epsilon)
        layers = (*mlp.layers, set_activation(layer, activation))
        return dataclasses.replace(self.create(self.size), normalizer=mlp.normalizer, layers=layers)

    def standardize(self, epsilon: float) -> Self:
        """Appends a LayerNorm without scale and bias."""
        mlp = self._flush()
        if mlp._follows_activation() and not get_activation(mlp.layers[-1]).layer_norm:
            activation = Activation(get_activation(mlp.layers[-1]).name, "after", epsilon)
            layers = (*mlp.layers[:-1], set_activation(mlp.layers[-1], activation))
            return dataclasses.replace(mlp, layers=layers)
        norm = _LayerNorm(epsilon, np.ones(self.size), np.zeros(self.size))
        return dataclasses.replace(mlp, layer_norm=norm)

    def to_policy(self) -> Policy:
        """Returns the function, with float32 NumPy arrays and at least one hidden layer."""
        mlp = self._flush()
        if not mlp.layers:
            mlp = mlp.activate("linear")
        assert mlp.normalizer is not None
        mean, std, limit = mlp.normalizer
        layers = [*mlp.layers, {"kernel": mlp.kernel, "bias": mlp.bias}]
        policy = Policy(layers, mean, std, input_limit=limit).with_final_tanh()  # type: ignore[arg-type]
        return jax.tree.map(lambda array: np.asarray(array, np.float32), policy)

    def _follows_activation(self) -> bool:
        is_identity = np.array_equal(self.kernel, np.eye(self.size)) and not self.bias.any()
        return bool(self.layers) and is_identity

    def _flush(self) -> Self:
        """Returns the same function with a normalizer, and with only an affine map pending."""
        mlp = self if self.normalizer else self._extract_normalizer()
        if mlp.layer_norm:
            return mlp.activate("linear")
        if mlp.bounds is None:
            return mlp
        # clip(x, low, high) = relu(x) - relu(-x) + relu(low - x) - relu(x - high)
        (low, high), identity = mlp.bounds, np.eye(self.size)
        return (
            dataclasses.replace(mlp, bounds=None)
            .apply_dense(np.kron([1, -1, -1, 1], identity), np.r_[0 * low, 0 * low, low, -high])
            .activate("relu")
            .apply_dense(np.kron([1, -1, 1, -1], identity).T)
        )

    def _extract_normalizer(self) -> Self:
        """Moves the pending operations into the normalizer, if they are elementwise."""
        scale, input_size = np.diag(self.kernel), len(self.kernel)
        low, high = np.outer([-1, 1], np.ones(self.size)) if self.bounds is None else self.bounds
        center, half_width = (high + low) / 2, (high - low) / 2
        is_elementwise = np.array_equal(self.kernel, np.diag(scale)) and scale.all()
        if not is_elementwise or not np.all((half_width > 0) & (abs(center) <= half_width / 2)):
            identity = _Normalizer(np.zeros(input_size), np.ones(input_size), math.inf)
            return dataclasses.replace(self, normalizer=identity)
        limit = float(np.median(half_width))
        unit = half_width / limit
        normalizer = _Normalizer(
            mean=(center - self.bias) / scale,
            std=unit / abs(scale),
            limit=math.inf if self.bounds is None else limit,
        )
        kernel = np.diag(np.sign(scale) * unit)
        return type(self)(kernel, bias=center, normalizer=normalizer)
