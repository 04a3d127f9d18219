"""Moves a policy between a robot and the union, by folding maps into its first and last layers."""

import jax
import numpy as np

from rjax.envs.environment import Environment
from rjax.morphology.model.role import Role
from rjax.morphology.union.embedding import AffineMap
from rjax.networks.mlp import Layers
from rjax.networks.policy import Policy
from rjax.policy_transfer.action_map import compute_source_action_map, compute_target_action_map
from rjax.policy_transfer.observation_map import fit_observation_map


def map_policy_to_union(env: Environment, policy: Policy) -> Policy:
    """Returns the source's `policy` for the union. It ignores new inputs; new actions are 0."""
    if env.morph.spec is None:  # a single robot
        return policy
    input_map, typical_input = fit_observation_map(env.make_nominal_env(), Role.SOURCE)
    return remap_policy(policy, input_map, typical_input, compute_source_action_map(env.morph).T)


def map_policy_to_target(env: Environment, policy: Policy) -> Policy:
    """Returns the union's `policy` for the target, on the host.

    The inputs that the target lacks are constant, and become part of the bias.
    """
    policy = jax.device_get(policy)
    if env.morph.spec is None:  # a single robot
        return policy
    input_map, typical_input = fit_observation_map(env.make_nominal_env(), Role.TARGET)
    return remap_policy(policy, input_map, typical_input, compute_target_action_map(env.morph))


def remap_policy(
    policy: Policy, input_map: AffineMap, typical_input: np.ndarray, output_matrix: np.ndarray
) -> Policy:
    """Returns `policy` for other observations and actions, as float32 NumPy arrays.

    Args:
        policy: The policy to convert.
        input_map: Maps a new observation to an observation of `policy`.
        typical_input: A new observation. It gives the mean in directions that `input_map` ignores.
        output_matrix: Maps the actions of `policy` to the new ones, [old actions, new actions].
    """
    matrix = input_map.matrix
    pseudoinverse = np.linalg.pinv(matrix, rtol=1e-6)
    mean = typical_input + pseudoinverse @ (policy.mean - input_map(typical_input))
    std = np.where(matrix.any(axis=0), np.sqrt(pseudoinverse**2 @ policy.std**2), 1)
    normalized_offset = (input_map(mean) - policy.mean) / policy.std
    # An input that is now constant must be clipped as the normalization would have clipped it.
    limit = np.where(matrix.any(axis=1), np.inf, policy.input_limit)

    def remap_inputs(layers: Layers) -> Layers:
        first = layers[0]
        input_layer = first | {
            "kernel": (std[:, None] * matrix.T / policy.std) @ first["kernel"],
            "bias": first["bias"] + normalized_offset.clip(-limit, limit) @ first["kernel"],
        }
        return [input_layer, *layers[1:]]

    *hidden_layers, last = remap_inputs(policy.layers)
    output_layer = {"kernel": last["kernel"] @ output_matrix, "bias": last["bias"] @ output_matrix}
    exploration_scale = np.asarray(policy.get_exploration_scale()) @ np.abs(output_matrix)
    policy = policy.replace(
        layers=[*hidden_layers, output_layer],
        critic=policy.critic and remap_inputs(policy.critic),
        mean=mean,
        std=std,
        exploration_scale=np.where(output_matrix.any(axis=0), exploration_scale, 1),
    )
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), policy)
