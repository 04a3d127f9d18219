"""One policy on top of several frozen source policies, after Deep Model Fusion (Wang et al., 2019).

The paper's exact architecture is unknown to us, so this one is our own. A trainable MLP receives
the observation, and the last hidden layer and the action of each source. It outputs a weight for
each source and a residual. The action is the weighted mean of the source actions plus the residual.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.networks.architecture import Architecture
from rjax.networks.mlp import (
    Layer,
    Layers,
    apply_hidden_layers,
    apply_mlp,
    make_identity_layer,
)
from rjax.networks.normalization import RunningStatistics, renormalize_mlp
from rjax.networks.policy import Policy, PolicyBackbone

_INITIAL_LOGIT_MARGIN = 3.0  # of the best source over the others
_MIN_SOURCE_WEIGHT = 1e-6


class FusionBackbone(PolicyBackbone):
    """`constants` holds the layers of each source, renormalized for the fused policy's inputs."""

    # False if the source actions are blended before their final tanh.
    clip_actions: bool = struct.field(pytree_node=False)

    def __call__(self, inputs: jax.Array, hidden_state: jax.Array) -> tuple[jax.Array, jax.Array]:
        features, actions = [inputs], []
        for index in range(len(self.constants)):
            source_layers = _layers_from_dict(jax.lax.stop_gradient(self.constants[str(index)]))
            activations = apply_hidden_layers(source_layers[:-1], inputs)
            action = apply_mlp(source_layers[-1:], activations)
            if self.clip_actions:
                action = action.clip(-1, 1)
            actions.append(action)
            features += [activations / 2, action]
        outputs = apply_mlp(_layers_from_dict(self.params), jnp.concatenate(features, -1))
        action_size = actions[0].shape[-1]
        residual, *logits = jnp.split(outputs, action_size + np.arange(len(actions)), -1)
        weights = [jax.nn.sigmoid(logit) + _MIN_SOURCE_WEIGHT for logit in logits]
        weighted_sum = sum(weight * action for weight, action in zip(weights, actions, strict=True))
        return residual + weighted_sum / sum(weights), hidden_state


def fuse_policies(
    sources: Sequence[Policy],
    best_index: int,
    squash: bool,
    architecture: Architecture,
    key: jax.Array,
) -> Policy:
    """Returns an untrained fusion of `sources` that acts almost like `sources[best_index]`.

    Args:
        sources: MLP policies with the same observation and action sizes.
        best_index: The source that initially dominates, and whose normalization is used.
        squash: Whether to blend before the final tanh. Ignored unless all sources are squashed.
        architecture: The hidden layers of the trainable MLP.
        key: The PRNG key for its parameters.
    """
    best = sources[best_index]
    squash = squash and all(source.squashed for source in sources)
    fused_statistics = RunningStatistics.create(best.mean, best.std, 0)
    constants = {}
    feature_count = best.observation_size
    for index, source in enumerate(sources):
        layers = source.layers if squash else source.get_unsquashed_layers()
        layers = jax.tree.map(jnp.asarray, layers)
        statistics = RunningStatistics.create(source.mean, source.std, 0)
        layers = renormalize_mlp(layers, statistics, fused_statistics)
        constants[str(index)] = _layers_to_dict(layers)
        feature_count += len(layers[-1]["kernel"]) + best.action_size

    output_size = best.action_size + len(sources)
    trainable_layers = architecture.init_layers(key, feature_count, output_size, output_scale=0.01)
    logits = np.where(np.arange(len(sources)) == best_index, 0, -_INITIAL_LOGIT_MARGIN)
    trainable_layers[-1]["bias"] = jnp.append(jnp.zeros(best.action_size), logits)
    backbone = FusionBackbone(
        params=_layers_to_dict(trainable_layers), constants=constants, clip_actions=not squash
    )
    projections = [
        make_identity_layer(best.observation_size),
        make_identity_layer(best.action_size),
    ]
    input_limit = max(source.input_limit for source in sources)
    return best.replace(
        layers=projections, squashed=squash, backbone=backbone, input_limit=input_limit, critic=None
    )


def _layers_to_dict(layers: Layers) -> dict[str, Layer]:
    return {str(index): layer for index, layer in enumerate(layers)}


def _layers_from_dict(layers: dict[str, Layer]) -> Layers:
    return [layers[str(index)] for index in range(len(layers))]
