"""Migrations from earlier run formats. They work in memory, and leave the files unchanged."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

# Format 5 stored these constant values for the single-robot commands, which do not read them.
_FORMAT_5_UNUSED_OPTIONS = {"train": ("method", "path", "h"), "fuse": ("method", "path", "h")}
# The options that format 6 added, with the values that reproduce the behavior of format 5.
OPTIONS_ADDED_IN_FORMAT_6 = {
    "randomize_damping": 0.0,
    "randomize_armature": 0.0,
    "randomize_com": 0.0,
    "latency": 0.0,
    "push_interval": 0.0,
    "term_noise": 0.0,
    "expert_weight": 0.0,
    "smoothness": 0.0,
}
_FORMAT_5_ADAM_PREFIX = "-moments-1-"
# A design search of format 5 also stored its hyperparameters, which `config.toml` has.
_FORMAT_5_HYPERPARAMETER_PREFIX = "population-recipe-"


def migrate_options_from_format_5(command: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the [options] of a format 5 `config.toml` as format 6 has them."""
    unused_names = _FORMAT_5_UNUSED_OPTIONS.get(command, ())
    used_values = {name: value for name, value in values.items() if name not in unused_names}
    return OPTIONS_ADDED_IN_FORMAT_6 | used_values


def migrate_checkpoint_from_format_5(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Splits each of Adam's moments, one flat vector in format 5, into one array per parameter."""
    migrated = {}
    for name, array in arrays.items():
        if name.startswith(_FORMAT_5_HYPERPARAMETER_PREFIX):
            continue
        owner, separator, moment = name.rpartition(_FORMAT_5_ADAM_PREFIX)
        if not separator:
            migrated[name] = array
        elif moment == "count":
            migrated[f"{owner}-adam_count"] = array
        else:
            prefix = f"{owner}-params-"
            paths = [key.removeprefix(prefix) for key in arrays if key.startswith(prefix)]
            paths.sort(key=_get_format_5_position)
            batch_size = math.prod(array.shape[:-1])
            sizes = [arrays[prefix + path].size // batch_size for path in paths]
            segments = np.split(array, np.cumsum(sizes)[:-1], axis=-1)
            for path, segment in zip(paths, segments, strict=False):
                migrated[f"{owner}-adam_{moment}-{path}"] = segment
    return migrated


def extend_format_5_physics(
    arrays: Mapping[str, np.ndarray], initial_arrays: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Adds the extra physics state, and the union's sensors that follow its touch sensors.

    Args:
        arrays: A checkpoint of format 5.
        initial_arrays: The checkpoint of the run's initial state, which supplies the new values.
    """
    extended = dict(arrays)
    for name, initial in initial_arrays.items():
        if name.endswith(("-sim-extra_state", "-sim-derived-sensordata")):
            stored = arrays.get(name, initial[..., :0])
            if stored.shape[:-1] == initial.shape[:-1]:
                extended[name] = np.concatenate([stored, initial[..., stored.shape[-1] :]], axis=-1)
    return extended


def _get_format_5_position(path: str) -> list[str]:
    """Returns the sort key of a parameter in a flat moment vector of format 5.

    List indices sort numerically and dictionary keys alphabetically. A backbone ("core") has only
    dictionaries, and its "weights" precede its "fixed" arrays.
    """
    segments = path.split("-")
    if segments[0] == "core":
        return ["core", "0" if segments[1] == "weights" else "1", *segments[2:]]
    return [segment.zfill(9) if segment.isdecimal() else segment for segment in segments]
