"""The hidden layers of an MLP, as options describe them."""

import dataclasses
import re

import jax
import numpy as np

from rjax.errors import InputError, get_entry
from rjax.networks.activations import ACTIVATION_FUNCTIONS, TANH, Activation
from rjax.networks.mlp import Layers, get_activation, init_mlp

MAX_HIDDEN_SIZE = 4096
_MAX_HIDDEN_LAYER_COUNT = 16
_REFERENCE_HIDDEN_SIZE = 128  # the largest for which the default learning rates are tuned


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The size of each hidden layer, and the activation of all of them."""

    hidden_sizes: tuple[int, ...]
    activation: Activation = TANH

    @classmethod
    def from_layers(cls, layers: Layers) -> "Architecture":
        """Describes `layers`. A final tanh that was converted to a hidden layer does not count."""
        *hidden, output_size = (len(layer["bias"]) for layer in layers)
        kinds = list(zip(hidden, map(get_activation, layers), strict=False))
        if len(kinds) > 1 and kinds[-1] == (output_size, TANH) != kinds[-2]:
            hidden.pop()
        return cls(tuple(hidden), get_activation(layers[0]))

    def override(
        self,
        hidden_sizes: str | None = None,
        activation: str | None = None,
        layer_norm: bool | None = None,
        flag_prefix: str = "--",
    ) -> "Architecture":
        """Applies the option values that are not `None`. Error messages use `flag_prefix`."""
        sizes, result = self.hidden_sizes, self.activation
        if hidden_sizes is not None:
            sizes = _parse_hidden_sizes(hidden_sizes, f"{flag_prefix}hidden-sizes")
        if activation is not None:
            get_entry(f"{flag_prefix}activation", activation, ACTIVATION_FUNCTIONS)
            result = dataclasses.replace(result, name=activation)
        if layer_norm is not None and layer_norm != bool(result.layer_norm):
            result = Activation(result.name, "before" if layer_norm else None)
        return Architecture(sizes, result)

    def init_layers(
        self, key: jax.Array, input_size: int, output_size: int, output_scale: float
    ) -> Layers:
        """Returns random layers. `output_scale` is the factor on the last kernel."""
        sizes = (input_size, *self.hidden_sizes, output_size)
        return init_mlp(key, sizes, output_scale, self.activation)

    def can_widen_to(self, other: "Architecture") -> bool:
        """Whether added units alone turn this into `other` and leave the function unchanged."""
        return self == other or (
            self.activation == other.activation
            and not self.activation.layer_norm
            and len(self.hidden_sizes) == len(other.hidden_sizes)
            and all(np.less_equal(self.hidden_sizes, other.hidden_sizes))
        )

    @property
    def lr_scale(self) -> float:
        """The factor on a default learning rate that keeps Adam from destroying trained weights."""
        return min(_REFERENCE_HIDDEN_SIZE / max(self.hidden_sizes), 1) ** 2

    def __str__(self) -> str:
        suffix = " and LayerNorm" if self.activation.layer_norm else ""
        return f"{'-'.join(map(str, self.hidden_sizes))} units with {self.activation.name}{suffix}"


def widen_mlp(layers: Layers, hidden_sizes: tuple[int, ...], key: jax.Array) -> Layers:
    """Returns an equivalent network whose leading layers have `hidden_sizes`, on the host.

    An added unit has random incoming weights, and zero weights to the existing units.
    """
    sizes = [len(layers[0]["kernel"]), *(len(layer["bias"]) for layer in layers)]
    sizes[1 : 1 + len(hidden_sizes)] = hidden_sizes
    widened = []
    for layer, random_layer in zip(layers, init_mlp(key, sizes, output_scale=0), strict=True):
        kernel, bias = np.array(random_layer["kernel"]), np.array(random_layer["bias"])
        row_count, column_count = layer["kernel"].shape
        kernel[:, :column_count] = 0
        kernel[:row_count, :column_count], bias[:column_count] = layer["kernel"], layer["bias"]
        widened.append(layer | {"kernel": kernel, "bias": bias})
    return widened


def _parse_hidden_sizes(text: str, flag: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[-,]\s*", text.strip())
    if len(parts) > _MAX_HIDDEN_LAYER_COUNT or not all(
        re.fullmatch(r"\d{1,9}", part) and 1 <= int(part) <= MAX_HIDDEN_SIZE for part in parts
    ):
        raise InputError(
            f"{flag} must be up to {_MAX_HIDDEN_LAYER_COUNT} integers from 1 to "
            f"{MAX_HIDDEN_SIZE:,}, as in 512-256-128, not {text!r}."
        )
    return tuple(map(int, parts))
