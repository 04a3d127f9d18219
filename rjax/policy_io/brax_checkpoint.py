"""Reads the Orbax checkpoints of Brax's PPO and SAC."""

import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rjax.errors import InputError, format_single_line
from rjax.networks.activations import ACTIVATION_FUNCTIONS
from rjax.networks.policy import Policy
from rjax.policy_io.metadata import check_policy_size
from rjax.policy_io.partial_mlp import PartialMlp

_ACTIVATION_NAMES = {"silu": "swish", "gelu": "gelu_tanh", "celu": "elu"}  # where they differ
_LAYER_NORM_EPSILON = 1e-6  # Flax's default


class BraxCheckpoint(NamedTuple):
    act: Callable[[np.ndarray], jax.Array]  # Brax's own deterministic inference
    observation_size: int
    parameter_count: int
    policy: Policy | None  # the same function, if rjax has its activation


def read_brax_checkpoint(directory: Path, name: str) -> BraxCheckpoint:
    """Reads one step's `directory`, or the last step in it. Error messages call it `name`."""
    step_directories = [path for path in directory.iterdir() if path.name.isdecimal()]
    directory = max(step_directories, key=lambda path: int(path.name), default=directory)
    if not (directory / "_METADATA").exists():
        raise InputError(
            f"--policy '{name}' is not a finished run or a Brax checkpoint: it has no policy.onnx, "
            "and no Orbax _METADATA."
        )
    check_policy_size(sum(path.lstat().st_size for path in directory.rglob("*")), name)
    try:
        return _restore_checkpoint(directory.absolute())
    except ImportError:
        raise InputError(
            f"--policy '{name}': Brax checkpoints need the extra: pip install 'rjax[brax]'."
        ) from None
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(
            f"--policy '{name}' cannot be read as a Brax PPO or SAC checkpoint: "
            f"{format_single_line(repr(error))}."
        ) from None


def _restore_checkpoint(directory: Path) -> BraxCheckpoint:
    with contextlib.redirect_stdout(None):  # Brax imports MJX, which prints.
        from brax.training import checkpoint, networks
        from brax.training.acme import running_statistics
        from brax.training.agents.ppo import networks as ppo_networks
        from brax.training.agents.sac import networks as sac_networks

    # Brax's own reader of this file fails on the null initializers that its writer stores.
    is_sac = (directory / "sac_network_config.json").exists()
    config_path = directory / f"{'sac' if is_sac else 'ppo'}_network_config.json"
    config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    factory_arguments = {
        key: value
        for key, value in config.get("network_factory_kwargs", {}).items()
        if "_init" not in key
    }
    activation_name = factory_arguments.get("activation", "silu")
    factory_arguments["activation"] = networks.ACTIVATION[activation_name]
    statistics, params, *_ = checkpoint.load(directory)
    if not config:
        layers = params["params"]
        sizes = [len(layers[f"hidden_{index}"]["bias"]) for index in range(len(layers))]
        *hidden_sizes, output_size = sizes
        config = {"action_size": output_size // 2}  # a mean and a scale for each action
        factory_arguments["policy_hidden_layer_sizes"] = hidden_sizes
    if isinstance(statistics.mean, dict):
        key = factory_arguments.get("policy_obs_key", "state")
        statistics = statistics.replace(mean=statistics.mean[key], std=statistics.std[key])
    observation_size, action_size = len(statistics.mean), config["action_size"]
    mlp = PartialMlp.create(observation_size)
    if config.get("normalize_observations", True):
        factory_arguments["preprocess_observations_fn"] = running_statistics.normalize
        mlp = mlp.normalize(statistics.mean, statistics.std)

    module = sac_networks if is_sac else ppo_networks
    make_networks = module.make_sac_networks if is_sac else module.make_ppo_networks
    network = make_networks(observation_size, action_size, **factory_arguments)
    infer = module.make_inference_fn(network)((statistics, params), deterministic=True)
    activation_name = _ACTIVATION_NAMES.get(activation_name, activation_name)
    policy = None
    if activation_name in ACTIVATION_FUNCTIONS and not factory_arguments.get("mean_clip_scale"):
        policy = _build_policy(mlp, params["params"], activation_name, action_size)
    return BraxCheckpoint(
        act=jax.jit(lambda obs: infer(obs, jax.random.PRNGKey(0))[0]),
        observation_size=observation_size,
        parameter_count=sum(np.size(leaf) for leaf in jax.tree.leaves(params)),
        policy=policy,
    )


def _build_policy(
    mlp: PartialMlp, params: Mapping[str, Any], activation: str, action_size: int
) -> Policy:
    """Appends Brax's policy network to the normalization `mlp`."""
    is_squashed = "MLP_0" not in params  # The distribution "normal" has a separate output layer.
    hidden_params = params if is_squashed else params["MLP_0"]
    layer_count = sum(key.startswith("hidden_") for key in hidden_params)
    layers = [hidden_params[f"hidden_{index}"] for index in range(layer_count)]
    output_layer = layers.pop() if is_squashed else params["Dense_0"]
    for index, layer in enumerate(layers):
        mlp = mlp.apply_dense(layer["kernel"], layer["bias"]).activate(activation)
        if norm := hidden_params.get(f"LayerNorm_{index}"):
            mlp = mlp.standardize(_LAYER_NORM_EPSILON).scale_and_shift(norm["scale"], norm["bias"])
    mlp = mlp.apply_dense(output_layer["kernel"], output_layer["bias"])
    return (mlp.select(np.arange(action_size)).activate("tanh") if is_squashed else mlp).to_policy()
