"""Behavior cloning."""

import jax
import numpy as np

from rjax.imitation import regression
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.architecture import Architecture
from rjax.networks.mlp import scale_outputs
from rjax.networks.policy import Policy

_MIN_ACTION_STD = 0.05
# Without input noise, the policy learns to copy its current joint positions, and stalls.
_INPUT_NOISE_STD = 0.2


def clone_behavior(demonstrations: Demonstrations, architecture: Architecture, seed: int) -> Policy:
    """Fits an MLP policy whose exploration scale is proportional to each action's variation."""
    key = jax.random.PRNGKey(seed)
    observations = np.asarray(demonstrations.observations)
    actions = np.asarray(demonstrations.actions)
    # The entries of parts that the demonstrating robot lacks are constant. As for a mapped expert,
    # such inputs are ignored, and such actions get the largest exploration scale.
    varying_mask = demonstrations.varying_mask
    action_std = actions.std(axis=0).clip(_MIN_ACTION_STD)
    action_std = np.where(actions.any(axis=0), action_std, action_std.max()).astype(np.float32)

    policy = regression.create_student(observations, actions, architecture, key)
    policy = regression.fit_policy(
        policy, observations, actions / action_std, key, _INPUT_NOISE_STD
    )
    input_layer, *other_layers = scale_outputs(policy.layers, action_std)
    input_layer = input_layer | {"kernel": input_layer["kernel"] * varying_mask[:, None]}
    policy = policy.replace(
        layers=[input_layer, *other_layers],
        std=np.where(varying_mask, policy.std, 1).astype(np.float32),
        exploration_scale=action_std / action_std.mean(),
    )
    return jax.device_get(policy)
