"""`policy.onnx`: a policy that runs without rjax, and from which rjax can continue training."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from flax.traverse_util import flatten_dict, unflatten_dict
from onnx import helper, numpy_helper

from rjax.envs.environment import Environment
from rjax.errors import InputError, TrainingError
from rjax.morphology.model.actuators import (
    get_actuated_names,
    get_control_limits,
)
from rjax.morphology.model.layout import get_element_name, get_joint_names
from rjax.networks.activations import Activation
from rjax.networks.fusion import FusionBackbone
from rjax.networks.mlp import Layers, apply_mlp
from rjax.networks.nervenet import GraphBackbone
from rjax.networks.normalization import NORMALIZED_INPUT_LIMIT
from rjax.networks.policy import ArrayDict, Policy, PolicyBackbone
from rjax.policy_io.jaxpr_to_onnx import convert_to_onnx_graph
from rjax.policy_io.metadata import (
    METADATA_KEY,
    POLICY_FORMAT_VERSION,
    PolicyMetadata,
    read_onnx_model,
)
from rjax.policy_io.observation_layout import describe_observation, observes_last_action
from rjax.utils.system import FAST_COMPILE_OPTIONS

_OPSET = helper.make_opsetid("", 17)
_CRITIC_PREFIX = "critic_"
_LAYER_KEYS = ("kernel", "bias", "activation", "norm_scale", "norm_bias")
_VERIFICATION_BATCH_SIZE = 64
_VERIFICATION_TOLERANCE = 1e-2  # in units of action


class ModifiedGraphError(InputError):
    """A file has rjax's metadata, but no longer the graph that rjax exported."""


class _BackboneFormat(NamedTuple):
    backbone_class: type[PolicyBackbone]
    attributes: dict[str, str]  # its static fields, by stored name


# By the name that the metadata key "core" stores.
_BACKBONE_FORMATS = {
    "Nerves": _BackboneFormat(
        GraphBackbone,
        {
            "width": "hidden_size",
            "rounds": "round_count",
            "inputs": "node_input_size",
            "outputs": "node_output_size",
            "recurrent": "recurrent",
        },
    ),
    "Fusion": _BackboneFormat(FusionBackbone, {"clipped": "clip_actions"}),
}
_BACKBONE_NAMES = {entry.backbone_class: name for name, entry in _BACKBONE_FORMATS.items()}


def export_policy(policy: Policy, env: Environment, metadata: Mapping[str, object]) -> bytes:
    """Returns a serialized ONNX model from the robot's observation to its `ctrl`.

    If the task has unbounded actions, the model outputs the action itself.

    Args:
        policy: The policy for the robot's own observations and actions.
        env: A single-robot environment.
        metadata: Further entries of the file's metadata.

    Raises:
        TrainingError: If ONNX Runtime does not reproduce the actions of `policy`.
    """
    robot_model, bounds = env.morph.target.robot.model, env.control_bounds
    center, scale = bounds.mean(axis=1), np.diff(bounds)[:, 0] / 2
    arrays, architecture = _flatten_policy(policy), _describe_architecture(policy)
    is_raw = env.task.has_unbounded_actions
    if is_raw:
        architecture["raw_action"] = True
    else:
        low, high = np.clip(bounds.T, *get_control_limits(robot_model).T)
        arrays |= {"scale": scale, "centre": center, "low": low, "high": high}
    initializers = {
        name: np.asarray(value, np.float32)
        for name, value in arrays.items()
        if not isinstance(value, Activation)
    }
    input_sizes, output_sizes = {"obs": policy.observation_size}, {"action": policy.action_size}
    if policy.hidden_state_size:
        input_sizes["state"] = output_sizes["next_state"] = policy.hidden_state_size
    if not is_raw and observes_last_action(env):
        output_sizes["last_action"] = policy.action_size
    if policy.critic:
        output_sizes["value"] = 1
    empty_state = jnp.zeros(0)  # created outside the trace, so that it adds no node to the graph

    def compute_outputs(
        arrays: ArrayDict, obs: jax.Array, hidden_state: jax.Array = empty_state
    ) -> list[jax.Array]:
        traced_policy = _build_policy(arrays, architecture)
        action, hidden_state = traced_policy.apply(obs, hidden_state)
        outputs = {"action": _convert_action(action, arrays), "next_state": hidden_state}
        if "last_action" in output_sizes:
            outputs["last_action"] = jnp.clip(action, -1.0, 1.0)
        if traced_policy.critic:
            outputs["value"] = apply_mlp(traced_policy.critic, traced_policy.normalize(obs))
        return [outputs[name] for name in output_sizes]

    graph = convert_to_onnx_graph(compute_outputs, initializers, input_sizes, output_sizes)
    model = helper.make_model_gen_version(graph, opset_imports=[_OPSET], producer_name="rjax")
    all_metadata = {
        "format": POLICY_FORMAT_VERSION,
        "actuators": [
            get_element_name(robot_model, "actuator", index) for index in range(robot_model.nu)
        ],
        "drives": get_actuated_names(robot_model),
        "joints": get_joint_names(robot_model),
        "action_centre": center.tolist(),
        "action_scale": scale.tolist(),
        "action_spread": np.asarray(policy.get_exploration_scale()).tolist(),
        **architecture,
        **describe_observation(env),
        "control_period": round(env.period, 12),
        **metadata,
    }
    helper.set_model_props(model, {METADATA_KEY: json.dumps(all_metadata)})
    serialized: bytes = model.SerializeToString()
    if not _matches_graph(serialized, policy, initializers):
        raise TrainingError("the actions of the exported policy differ from the trained policy's.")
    return serialized


def load_policy(path: Path, name: str) -> tuple[Policy, np.ndarray]:
    """Returns a policy that rjax exported, and the controls of the actions -1 and 1, [nu, 2].

    Error messages refer to the file as `name`.

    Raises:
        ModifiedGraphError: If the graph does not compute what its weights and metadata describe.
    """
    model, metadata = read_onnx_model(path, name)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"the policy '{name}' has weights that are not finite.")
    try:
        policy = _build_policy(arrays, metadata)
        center = arrays.get("centre", np.array(metadata["action_centre"]))
        scale = arrays.get("scale", np.array(metadata["action_scale"]))
        is_float32 = all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(policy))
        is_unchanged = is_float32 and _matches_graph(model.SerializeToString(), policy, arrays)
    except Exception:  # Any weight may be missing, and ONNX Runtime's errors have no base class.
        is_unchanged = False
    if not is_unchanged:
        raise ModifiedGraphError(
            f"the policy '{name}' has been edited or quantized since rjax exported it. Such a file "
            "can only be the --policy of a new run."
        )
    exploration_scale = np.array(metadata.get("action_spread", np.ones(len(scale))), np.float32)
    bounds = center[:, None] + scale[:, None] * [-1, 1]
    return policy.replace(exploration_scale=exploration_scale), bounds


def _convert_action(action: jax.Array, arrays: ArrayDict) -> jax.Array:
    """Returns the graph's first output: the controls, or `action` itself if it is unbounded."""
    if "centre" not in arrays:
        return action
    return jnp.clip(arrays["centre"] + arrays["scale"] * action, arrays["low"], arrays["high"])


def _flatten_policy(policy: Policy) -> ArrayDict:
    """Returns the arrays and activations of `policy` by name."""
    arrays = {
        f"{prefix}{name}_{index}": value
        for prefix, layers in (("", policy.layers), (_CRITIC_PREFIX, policy.critic or []))
        for index, layer in enumerate(layers)
        for name, value in layer.items()
    }
    if backbone := policy.backbone:
        arrays |= flatten_dict({"weights": backbone.params, "fixed": backbone.constants}, sep="/")
    return arrays | {"mean": policy.mean, "std": policy.std}


def _describe_architecture(policy: Policy) -> PolicyMetadata:
    """Returns the static fields of `policy`, as entries of the metadata."""
    architecture: PolicyMetadata = {"final_tanh": policy.squashed}
    if policy.input_limit != NORMALIZED_INPUT_LIMIT:
        architecture["input_limit"] = None if math.isinf(policy.input_limit) else policy.input_limit
    if activations := {
        name: dataclasses.asdict(value)
        for name, value in _flatten_policy(policy).items()
        if isinstance(value, Activation)
    }:
        architecture["activations"] = activations
    if backbone := policy.backbone:
        name = _BACKBONE_NAMES[type(backbone)]
        fields = {
            stored_name: getattr(backbone, attribute)
            for stored_name, attribute in _BACKBONE_FORMATS[name].attributes.items()
        }
        architecture |= {"core": [name, fields], "state_size": policy.hidden_state_size}
    return architecture


def _build_policy(arrays: ArrayDict, architecture: PolicyMetadata) -> Policy:
    """Inverts `_flatten_policy` and `_describe_architecture`."""
    activations = architecture.get("activations", {})
    arrays = arrays | {name: Activation(**fields) for name, fields in activations.items()}
    backbone = None
    if "core" in architecture:
        name, stored_fields = architecture["core"]
        backbone_class, attributes = _BACKBONE_FORMATS[name]
        fields = {attribute: stored_fields[key] for key, attribute in attributes.items()}
        nested = unflatten_dict(arrays, sep="/")
        backbone = backbone_class(params=nested["weights"], constants=nested["fixed"], **fields)
    return Policy(
        _collect_layers(arrays, prefix=""),
        critic=_collect_layers(arrays, _CRITIC_PREFIX) or None,
        mean=arrays["mean"],
        std=arrays["std"],
        squashed=architecture.get("final_tanh", False),
        backbone=backbone,
        input_limit=architecture.get("input_limit", NORMALIZED_INPUT_LIMIT) or math.inf,
    )


def _collect_layers(arrays: ArrayDict, prefix: str) -> Layers:
    layers: Layers = []
    while f"{prefix}kernel_{len(layers)}" in arrays:
        names = {key: f"{prefix}{key}_{len(layers)}" for key in _LAYER_KEYS}
        layers.append({key: arrays[name] for key, name in names.items() if name in arrays})
    return layers


@jax.jit(compiler_options=FAST_COMPILE_OPTIONS)
def _compute_first_output(
    policy: Policy, arrays: ArrayDict, obs: jax.Array, hidden_state: jax.Array
) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return _convert_action(policy.apply(obs, hidden_state)[0], arrays)


def _matches_graph(serialized: bytes, policy: Policy, arrays: ArrayDict) -> bool:
    """Compares ONNX Runtime with JAX on random inputs. `arrays` are the graph's initializers."""
    shape = (_VERIFICATION_BATCH_SIZE, policy.observation_size + policy.hidden_state_size)
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    obs = np.asarray(policy.mean + policy.std * noise[:, : policy.observation_size], np.float32)
    hidden_state = np.tanh(noise[:, policy.observation_size :])
    conversion = {key: arrays[key] for key in ("centre", "scale", "low", "high") if key in arrays}
    expected = _compute_first_output(
        policy.replace(exploration_scale=None), conversion, obs, hidden_state
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(serialized, options, providers=["CPUExecutionProvider"])
    inputs = {"obs": obs, "state": hidden_state} if policy.hidden_state_size else {"obs": obs}
    errors = np.abs(session.run(None, inputs)[0] - np.asarray(expected))
    return bool((errors <= _VERIFICATION_TOLERANCE * np.abs(arrays.get("scale", 1))).all())
