"""The deterministic policy that every algorithm starts from and returns."""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.networks.activations import TANH, Activation
from rjax.networks.mlp import Layers, apply_mlp, get_activation, init_mlp, make_identity_layer
from rjax.networks.normalization import NORMALIZED_INPUT_LIMIT, normalize_inputs

type ArrayDict = dict[str, Any]  # arrays, in dicts of any depth

_INITIAL_OUTPUT_SCALE = 0.01


class PolicyBackbone(struct.PyTreeNode, abc.ABC):
    """A network that replaces the activation between the two layers of a policy.

    Those layers are then frozen input and output projections. Fields of subclasses are static.
    """

    params: ArrayDict
    constants: ArrayDict  # not trained

    @property
    def hidden_state_size(self) -> int:
        """The size of the recurrent state; 0 for a feedforward network."""
        return 0

    @abc.abstractmethod
    def __call__(self, inputs: jax.Array, hidden_state: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the outputs [..., outputs] and the next hidden state [..., hidden_state_size]."""


def apply_network(
    layers: Layers, backbone: PolicyBackbone | None, inputs: jax.Array, hidden_state: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the unsquashed outputs and the next hidden state, for normalized `inputs`."""
    if backbone is None:
        return apply_mlp(layers, inputs), hidden_state
    input_layer, output_layer = jax.lax.stop_gradient(layers)
    outputs, hidden_state = backbone(apply_mlp([input_layer], inputs), hidden_state)
    return apply_mlp([output_layer], outputs), hidden_state


class Policy(struct.PyTreeNode):
    """A network from observations to actions, whose nominal range is [-1, 1].

    Attributes:
        layers: The MLP or, with a `backbone`, the input and output projections.
        mean: The mean for observation normalization, [observation_size].
        std: The standard deviation for observation normalization, [observation_size].
        exploration_scale: The relative exploration noise of each action, about 1, [action_size].
            `None` means all ones.
        squashed: Whether tanh is applied to the outputs.
        backbone: The network between the two `layers`, if the policy is not an MLP.
        input_limit: The bound on normalized observations; infinite if they are not clipped.
        critic: A value function of the normalized observation that was imported with the policy.
            Its outputs are of order 1.
    """

    layers: Layers
    mean: jax.Array
    std: jax.Array
    exploration_scale: jax.Array | None = None
    squashed: bool = struct.field(default=False, pytree_node=False)
    backbone: PolicyBackbone | None = None
    input_limit: float = struct.field(default=NORMALIZED_INPUT_LIMIT, pytree_node=False)
    critic: Layers | None = None

    @classmethod
    def create(
        cls, key: jax.Array, sizes: Sequence[int], activation: Activation = TANH
    ) -> "Policy":
        """Returns an untrained MLP policy with these layer `sizes`, whose actions are near zero."""
        layers = init_mlp(key, sizes, _INITIAL_OUTPUT_SCALE, activation)
        return cls(layers, mean=jnp.zeros(sizes[0]), std=jnp.ones(sizes[0]))

    @property
    def observation_size(self) -> int:
        return len(self.mean)

    @property
    def action_size(self) -> int:
        return len(self.layers[-1]["bias"])

    @property
    def hidden_state_size(self) -> int:
        """The size of the recurrent state; 0 for a feedforward policy."""
        return self.backbone.hidden_state_size if self.backbone else 0

    def get_exploration_scale(self) -> jax.Array:
        """Returns `exploration_scale`, or ones if it is `None`."""
        if self.exploration_scale is None:
            return jnp.ones(self.action_size)
        return self.exploration_scale

    def get_unsquashed_layers(self) -> Layers:
        """Returns layers that compute the same function without a final tanh."""
        if self.squashed:
            return [*self.layers, make_identity_layer(self.action_size)]
        return self.layers

    def with_final_tanh(self) -> "Policy":
        """Inverts `get_unsquashed_layers` where possible. The function stays the same."""
        *hidden_layers, last = self.layers
        is_squashed = (
            len(hidden_layers) > 1
            and get_activation(hidden_layers[-1]) == TANH
            and last["kernel"].shape == (self.action_size, self.action_size)
            and np.allclose(last["kernel"], np.eye(self.action_size), rtol=0, atol=1e-6)
            and np.allclose(last["bias"], 0, atol=1e-6)
        )
        if self.squashed or not is_squashed:
            return self
        return self.replace(layers=hidden_layers, squashed=True)

    def init_hidden_state(self, batch_size: int) -> jax.Array:
        """Returns the hidden state at the start of an episode, [batch_size, hidden_state_size]."""
        return jnp.zeros((batch_size, self.hidden_state_size))

    def normalize(self, obs: jax.typing.ArrayLike) -> jax.Array:
        """Returns the network's inputs for raw `obs` [..., observation_size]."""
        return normalize_inputs(jnp.asarray(obs), self.mean, self.std, self.input_limit)

    def __call__(self, obs: jax.typing.ArrayLike) -> jax.Array:
        """Maps `obs` [..., observation_size] to the actions of a feedforward policy."""
        return self.act_on_normalized(self.normalize(obs))

    def apply(
        self, obs: jax.typing.ArrayLike, hidden_state: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the actions [..., action_size] and the next hidden state.

        Args:
            obs: Raw observations, [..., observation_size].
            hidden_state: The recurrent state, [..., hidden_state_size].
        """
        return self.apply_normalized(self.normalize(obs), hidden_state)

    def apply_normalized(
        self, inputs: jax.Array, hidden_state: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Like `apply`, for observations that are already normalized."""
        outputs, hidden_state = apply_network(self.layers, self.backbone, inputs, hidden_state)
        return (jnp.tanh(outputs) if self.squashed else outputs), hidden_state

    def act_on_normalized(self, inputs: jax.Array) -> jax.Array:
        """Returns the actions of a feedforward policy for normalized observations."""
        # Not `inputs[..., :0]`: on an empty slice of a concatenation, the optimizer of JAX 0.12
        # aborts silently and leaves a program that cannot call the physics.
        empty_state = jnp.zeros((*inputs.shape[:-1], 0), inputs.dtype)
        return self.apply_normalized(inputs, empty_state)[0]
