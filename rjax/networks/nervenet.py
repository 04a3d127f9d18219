"""NerveNet (Wang et al., 2018) and NerveNet++ (2019): graph networks for any kinematic tree.

Each body is a node with a GRU state. In one message-passing round, a node sends one message to its
parent and one to its children, and updates its state from its own inputs and the received messages.
NerveNet runs several rounds per action from a state that it embeds from the inputs. NerveNet++ runs
one round and carries the state to the next step.

Differences from the papers: every node also receives the global observations, and messages are
small. An optional skip connection adds a linear map of all inputs to the outputs of each node. Its
weights are not shared between nodes, so that two identical limbs quickly learn to alternate.

The names of the Flax parameters seed their initializers, and are stored in files.
"""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct

from rjax.networks.policy import ArrayDict, PolicyBackbone

_MESSAGE_SIZE = 8
_SKIP_KERNEL_NAME = "reflexes"


class Graph(struct.PyTreeNode):
    """A tree. Padding nodes have no edges."""

    adjacency: jax.Array | np.ndarray  # [nodes, nodes]; 1 at [child, parent]
    node_features: jax.Array | np.ndarray  # [nodes, features]

    @classmethod
    def from_constants(cls, constants: ArrayDict) -> "Graph":
        """Inverts `to_constants`."""
        return cls(adjacency=constants["links"], node_features=constants["attributes"])

    def to_constants(self) -> ArrayDict:
        """Returns the graph as `GraphBackbone.constants`, under the stored key names."""
        return {"links": self.adjacency, "attributes": self.node_features}


class NerveNet(nn.Module):
    """Maps inputs and node states, both [..., nodes, size], to the next node states."""

    hidden_size: int
    round_count: int

    @nn.compact
    def __call__(
        self, graph: Graph, inputs: jax.Array, state: jax.Array | None = None
    ) -> jax.Array:
        feature_shape = (*inputs.shape[:-1], graph.node_features.shape[-1])
        inputs = jnp.concatenate([inputs, jnp.broadcast_to(graph.node_features, feature_shape)], -1)
        if state is None:
            state = jnp.tanh(nn.Dense(self.hidden_size, name="embed")(inputs))
        message_layer = nn.Dense(2 * _MESSAGE_SIZE, name="send")
        gate_layer = nn.Dense(2 * self.hidden_size, name="gate")
        candidate_layer = nn.Dense(self.hidden_size, name="propose")
        for _ in range(self.round_count):
            to_children, to_parent = jnp.split(jnp.tanh(message_layer(state)), 2, -1)
            gru_inputs = [
                inputs,
                jnp.einsum("np,...pm->...nm", graph.adjacency, to_children),
                jnp.einsum("cn,...cm->...nm", graph.adjacency, to_parent),
            ]
            gates = nn.sigmoid(gate_layer(jnp.concatenate([*gru_inputs, state], -1)))
            reset_gate, update_gate = jnp.split(gates, 2, -1)
            candidate_inputs = jnp.concatenate([*gru_inputs, reset_gate * state], -1)
            candidate = jnp.tanh(candidate_layer(candidate_inputs))
            state = candidate + update_gate * (state - candidate)
        return state


class _GraphActor(nn.Module):
    """A `NerveNet` with a linear output head that all nodes share."""

    hidden_size: int
    round_count: int
    node_output_size: int

    @nn.compact
    def __call__(
        self, graph: Graph, inputs: jax.Array, state: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        state = NerveNet(self.hidden_size, self.round_count, name="nodes")(graph, inputs, state)
        kernel_init = nn.initializers.normal(0.01 / self.hidden_size**0.5)
        return nn.Dense(self.node_output_size, kernel_init=kernel_init, name="act")(state), state


class GraphBackbone(PolicyBackbone):
    """A NerveNet policy backbone, whose `constants` are `Graph.to_constants()`.

    Its inputs are `node_input_size` values for each node, followed by the global values.
    """

    hidden_size: int = struct.field(pytree_node=False)
    round_count: int = struct.field(pytree_node=False)
    node_input_size: int = struct.field(pytree_node=False)
    node_output_size: int = struct.field(pytree_node=False)
    recurrent: bool = struct.field(pytree_node=False)

    @property
    def node_count(self) -> int:
        return Graph.from_constants(self.constants).adjacency.shape[-1]

    @property
    def hidden_state_size(self) -> int:
        return self.node_count * self.hidden_size if self.recurrent else 0

    def init_params(
        self, key: jax.Array, input_size: int, use_skip_connection: bool
    ) -> "GraphBackbone":
        """Returns the backbone with new parameters. `input_size` counts node and global inputs."""
        arguments = self._make_actor_arguments(
            jnp.zeros((1, input_size)), jnp.zeros((1, self.hidden_state_size))
        )
        params = dict(self._make_actor().init(key, *arguments)["params"])
        if use_skip_connection:
            output_size = self.node_count * self.node_output_size
            params[_SKIP_KERNEL_NAME] = jnp.zeros((input_size, output_size))
        return self.replace(params=params)

    def __call__(self, inputs: jax.Array, hidden_state: jax.Array) -> tuple[jax.Array, jax.Array]:
        batch_shape = inputs.shape[:-1]
        arguments = self._make_actor_arguments(inputs, hidden_state)
        node_outputs, node_states = cast(
            tuple[jax.Array, jax.Array],
            self._make_actor().apply({"params": self.params}, *arguments),
        )
        outputs = node_outputs.reshape(*batch_shape, -1)
        if _SKIP_KERNEL_NAME in self.params:
            outputs += inputs @ self.params[_SKIP_KERNEL_NAME]
        if self.recurrent:
            hidden_state = node_states.reshape(*batch_shape, -1)
        return outputs, hidden_state

    def _make_actor(self) -> _GraphActor:
        return _GraphActor(self.hidden_size, self.round_count, self.node_output_size)

    def _make_actor_arguments(
        self, inputs: jax.Array, hidden_state: jax.Array
    ) -> tuple[Graph, jax.Array, jax.Array | None]:
        """Returns the graph, and the flat inputs and hidden state as [..., nodes, size]."""
        graph = Graph.from_constants(jax.lax.stop_gradient(self.constants))
        node_shape = (*inputs.shape[:-1], self.node_count)
        local_input_count = self.node_count * self.node_input_size
        if local_input_count < inputs.shape[-1]:
            local_inputs, global_inputs = jnp.split(inputs, [local_input_count], -1)
            global_inputs = jnp.broadcast_to(
                global_inputs[..., None, :], (*node_shape, global_inputs.shape[-1])
            )
            inputs = jnp.concatenate([local_inputs.reshape(*node_shape, -1), global_inputs], -1)
        else:
            inputs = inputs.reshape(*node_shape, -1)
        node_states = hidden_state.reshape(*node_shape, -1) if self.recurrent else None
        return graph, inputs, node_states
