"""Reads the `model_N.pt` of rsl_rl, which Isaac Lab, mjlab and MuJoCo Playground train with."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rjax.errors import InputError, format_single_line, get_entry
from rjax.networks.activations import ACTIVATION_FUNCTIONS
from rjax.networks.mlp import Layers
from rjax.networks.policy import Policy
from rjax.policy_io.partial_mlp import PartialMlp
from rjax.policy_io.torch_archive import read_torch_archive

type _Arrays = Mapping[str, np.ndarray]

_LOGGER = logging.getLogger(__name__)
_NORMALIZER_EPSILON = 0.01  # rsl_rl adds it to the standard deviation.
_MIN_ACTION_STD = 1e-3
_DEFAULT_ACTIVATION = "elu"
_ACTIVATION_NAMES = {name: name for name in ACTIVATION_FUNCTIONS} | {
    "crelu": "elu",  # CELU with α = 1
    "lrelu": "leaky_relu",
    "identity": "linear",
}
_AGENT_CONFIG_FILE = Path("params/agent.yaml")  # Isaac Lab and mjlab write it.
_KNOWN_KEY_PATTERN = (
    r"(mlp\.\d+\.(weight|bias))|(obs_normalizer\.\w+)|(distribution\.)?(log_)?std\w*"
)


def read_rsl_rl_policy(path: Path, name: str, activation: str | None) -> Policy:
    """Returns the actor, with σ relative to its mean, and with the critic if its inputs fit.

    A checkpoint does not store its activation. That is the one of `params/agent.yaml`, or else
    `activation`, or else rsl_rl's default. Error messages refer to the file as `name`.
    """
    with _open_checkpoint(path, name) as (actor, critic):
        action_std = _get_action_std(actor)
        actor_activation, critic_activation = _find_activations(path, activation)
        policy = _build_mlp(actor, actor_activation).to_policy()
        if action_std.shape != (policy.action_size,):
            raise ValueError(f"it has {action_std.size} σ for {policy.action_size} actions")
        return policy.replace(
            exploration_scale=action_std / action_std.mean(),
            critic=_build_critic(critic, critic_activation, policy),
        )


def read_mean_action_std(path: Path, name: str) -> float:
    """Returns the mean σ of the checkpoint at `path`, to 3 significant digits."""
    with _open_checkpoint(path, name) as (actor, _):
        return float(f"{_get_action_std(actor).mean():.3g}")


@contextlib.contextmanager
def _open_checkpoint(path: Path, name: str) -> Iterator[tuple[_Arrays, _Arrays]]:
    """Yields the actor and the critic. An error in their structure becomes an `InputError`."""
    checkpoint = read_torch_archive(path, name)
    try:
        actor, critic = _split_state_dicts(checkpoint)
        if unknown_keys := [key for key in actor if not re.fullmatch(_KNOWN_KEY_PATTERN, key)]:
            raise ValueError(f"its actor is no plain MLP, since it has '{unknown_keys[0]}'")
        if not all(np.isfinite(array).all() for array in [*actor.values(), *critic.values()]):
            raise ValueError("it has weights that are not finite")
        yield actor, critic
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else format_single_line(error)
        raise InputError(
            f"--policy '{name}' cannot be read as an rsl_rl checkpoint: {reason}. Export the "
            "policy to ONNX."
        ) from None


def _split_state_dicts(checkpoint: Mapping[str, Any]) -> tuple[_Arrays, _Arrays]:
    """Returns the arrays of the actor and of the critic, under the keys of rsl_rl 4 and later."""
    if "actor_state_dict" in checkpoint:
        return checkpoint["actor_state_dict"], checkpoint.get("critic_state_dict", {})
    actor: dict[str, np.ndarray] = {}
    critic: dict[str, np.ndarray] = {}
    for key, array in checkpoint["model_state_dict"].items():
        new_key = re.sub(r"^(actor|critic)_", "", re.sub(r"^(actor|critic)\.", "mlp.", key))
        (critic if key.startswith("critic") else actor)[new_key] = array
    # Before version 3, the runner owned the normalizers.
    for arrays, prefix in ((actor, ""), (critic, "critic_"), (critic, "privileged_")):
        normalizer = checkpoint.get(f"{prefix}obs_norm_state_dict", {})
        arrays.update({f"obs_normalizer.{key}": array for key, array in normalizer.items()})
    return actor, critic


def _get_action_std(actor: _Arrays) -> np.ndarray:
    for key, array in actor.items():
        if match := re.fullmatch(r"(?:distribution\.)?(log_)?std\w*", key):
            action_std = np.asarray(np.exp(array) if match[1] else array, np.float32)
            return action_std.clip(_MIN_ACTION_STD)
    raise ValueError("it has no σ that is independent of the observation")


def _find_activations(path: Path, activation: str | None) -> list[str]:
    """Returns the activation of the actor and that of the critic."""
    config_path = path.parent / _AGENT_CONFIG_FILE
    config = {}
    if config_path.is_file():
        # This loader builds only strings, lists and dictionaries, whatever the tags are.
        config = yaml.load(config_path.read_bytes(), yaml.BaseLoader)
    names = []
    for role in ("actor", "critic"):
        sections = [config.get(key) for key in (role, "policy")]
        stated = [entry.get("activation") for entry in sections if isinstance(entry, dict)]
        names.append(next(filter(None, stated), activation))
    if names[0] is None:
        _LOGGER.warning(
            f"'{path.name}' does not store its activation, and has no {_AGENT_CONFIG_FILE} beside "
            f"it. rsl_rl's default, {_DEFAULT_ACTIVATION}, is assumed; --activation sets another."
        )
    kind = f"activation in '{config_path}'"
    return [get_entry(kind, name or _DEFAULT_ACTIVATION, _ACTIVATION_NAMES) for name in names]


def _build_mlp(arrays: _Arrays, activation: str, policy: Policy | None = None) -> PartialMlp:
    """With `policy`, the result takes its normalized observations instead of raw ones."""
    indices = sorted(int(key.split(".")[1]) for key in arrays if key.endswith(".weight"))
    mlp = PartialMlp.create(arrays[f"mlp.{indices[0]}.weight"].shape[1])
    if policy is not None:
        mlp = mlp.apply_dense(np.diag(policy.std), policy.mean)
    if "obs_normalizer._mean" in arrays:
        std = arrays["obs_normalizer._std"] + _NORMALIZER_EPSILON
        mlp = mlp.normalize(arrays["obs_normalizer._mean"], std)
    for index in indices:
        if index != indices[0]:
            mlp = mlp.activate(activation)
        mlp = mlp.apply_dense(arrays[f"mlp.{index}.weight"].T, arrays[f"mlp.{index}.bias"])
    return mlp


def _build_critic(arrays: _Arrays, activation: str, policy: Policy) -> Layers | None:
    """Returns the critic if it is an MLP with as many inputs as `policy`."""
    is_mlp = bool(arrays) and all(re.fullmatch(_KNOWN_KEY_PATTERN, key) for key in arrays)
    if not is_mlp or arrays["mlp.0.weight"].shape[1] != policy.observation_size:
        return None
    critic = _build_mlp(arrays, activation, policy).to_policy()
    return critic.get_unsquashed_layers() if critic.action_size == 1 else None
