"""Demonstration files: rjax's `.npz` format, and Minari datasets."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError, format_single_line
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.model.actuators import control_to_action, format_control_range_advice
from rjax.utils.files import check_format_version

DEMONSTRATIONS_FORMAT_VERSION = 1
MAX_STEP_COUNT = 1_000_000
MINARI_PREFIX = "minari:"

_MAX_UNCOMPRESSED_BYTES = 2**31
_ARRAY_NAMES = ("format", "observations", "actions", "controls", "rewards", "episode_lengths")
_OUT_OF_RANGE_ACTION = 1.5
_MAX_OUT_OF_RANGE_FRACTION = 0.2
_MIN_CONVENTION_DIFFERENCE = 0.05  # between a value as an action and as a control
_SATURATION_TOLERANCE = 1e-5

type _Arrays = Mapping[str, np.ndarray]  # by the names in `_ARRAY_NAMES`


def read_demonstrations(name: str, env: Environment) -> Demonstrations:
    """Reads demonstrations, and validates them for the single-robot `env`.

    `name` is an `.npz` file, `minari:ID`, or the directory of a Minari dataset.
    """
    try:
        is_minari = name.startswith(MINARI_PREFIX) or Path(name).is_dir()
        arrays = _read_minari_dataset(name) if is_minari else _read_npz_file(Path(name))
        return _build_demonstrations(arrays, env)
    except InputError as error:
        raise InputError(f"--demos '{name}': {error}") from None


def serialize_demonstrations(demonstrations: Demonstrations) -> bytes:
    """Returns the contents of an `.npz` file."""
    arrays: dict[str, Any] = {
        "format": DEMONSTRATIONS_FORMAT_VERSION,
        "episode_lengths": np.diff(np.flatnonzero(demonstrations.is_last), prepend=-1),
        "observations": demonstrations.observations,
        "actions": demonstrations.actions,
    }
    if demonstrations.rewards is not None:
        arrays["rewards"] = demonstrations.rewards
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def check_episode_count(count: int, env: Environment) -> None:
    """Raises `InputError` if `count` episodes could exceed the size limit of a file."""
    if count * env.task.horizon > MAX_STEP_COUNT:
        raise InputError(f"--episodes {count} could be more than {MAX_STEP_COUNT:,} steps.")


def _read_npz_file(path: Path) -> _Arrays:
    if not path.is_file():
        raise InputError(
            f"there is no such file. For a Minari dataset, pass {MINARI_PREFIX}ID or its directory."
        )
    if not path.stat().st_size:
        raise InputError("the file is empty.")
    if not zipfile.is_zipfile(path):
        raise InputError("it is not a complete .npz file. Write one with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if sum(entry.file_size for entry in archive.zip.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise InputError("its uncompressed size exceeds 2 GiB.")
            if "observations" not in archive:
                names = ", ".join(archive) or "nothing"
                raise InputError(f"it has no 'observations', but only: {names}.")
            return {name: np.asarray(archive[name]) for name in _ARRAY_NAMES if name in archive}
    except InputError:  # a subclass of ValueError
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise InputError(
                "it contains Python objects, which rjax does not unpickle. Join the episodes with "
                "numpy.concatenate, and add their episode_lengths."
            ) from None
        raise InputError(f"it cannot be read: {format_single_line(error)}.") from None


def _read_minari_dataset(name: str) -> _Arrays:
    try:
        import minari
        from gymnasium.spaces import Box
        from minari.dataset.minari_storage import MinariStorage
        from minari.storage.datasets_root_dir import get_dataset_path
    except ImportError:
        raise InputError("Minari datasets need the extra: pip install 'rjax[minari]'.") from None
    if name.startswith(MINARI_PREFIX):
        directory = get_dataset_path(name.removeprefix(MINARI_PREFIX))
    else:
        directory = Path(name)
    if (directory / "data").is_dir():
        directory /= "data"
    if not (directory / "metadata.json").is_file():
        raise InputError(
            f"there is no Minari dataset at '{directory}'. `minari download` fetches one."
        )
    try:
        # Without stored spaces, Minari would import and run the environment that the dataset names.
        metadata = MinariStorage.read_raw_metadata(directory)
        if "observation_space" not in metadata or "action_space" not in metadata:
            raise ValueError("its metadata lacks observation_space or action_space")
        dataset = minari.MinariDataset(directory)
        action_space = dataset.action_space
        if not isinstance(dataset.observation_space, Box) or not isinstance(action_space, Box):
            raise ValueError("its observations and actions must be flat arrays")
        _check_step_count(dataset.total_steps)
        episodes = list(dataset.iterate_episodes())
    except InputError:  # a subclass of ValueError
        raise
    except (ValueError, OSError, KeyError, ImportError) as error:
        raise InputError(
            f"it cannot be read as a Minari dataset: {format_single_line(error)}."
        ) from None
    is_normalized = np.allclose([action_space.low + 1, action_space.high - 1], 0)
    action_key = "actions" if is_normalized else "controls"
    return {
        "observations": np.concatenate([episode.observations for episode in episodes]),
        action_key: np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "episode_lengths": np.array([len(episode) for episode in episodes]),
    }


def _build_demonstrations(arrays: _Arrays, env: Environment) -> Demonstrations:
    for key, array in arrays.items():
        _check_finite_numbers(key, array)
    version = arrays.get("format", np.array(DEMONSTRATIONS_FORMAT_VERSION)).tolist()
    check_format_version(version, DEMONSTRATIONS_FORMAT_VERSION, file_name="format")
    if ("actions" in arrays) == ("controls" in arrays):
        raise InputError("it must have either 'actions' (from −1 to 1) or 'controls'.")
    action_key = "actions" if "actions" in arrays else "controls"
    step_count = len(np.atleast_1d(arrays[action_key]))
    _check_step_count(step_count)
    _check_shape(arrays, "observations", env.accepted_observation_sizes, env)
    _check_shape(arrays, action_key, [env.action_size], env)

    lengths = arrays.get("episode_lengths", np.array([step_count])).ravel()
    if lengths.sum() != step_count or (lengths < 1).any() or (lengths % 1).any():
        raise InputError(
            "'episode_lengths' must be positive integers that add up to the "
            f"{step_count:,} {action_key}."
        )
    episode_ends = lengths.cumsum().astype(int)
    observations = arrays["observations"]
    if len(observations) == step_count + len(lengths):  # Final observations are included.
        observations = np.delete(observations, episode_ends + np.arange(len(lengths)), axis=0)
    rewards = arrays["rewards"].astype(np.float32).ravel() if "rewards" in arrays else None
    for key, rows in (("observations", observations), ("rewards", rewards)):
        if rows is not None and len(rows) != step_count:
            raise InputError(f"it has {len(rows):,} {key} for {step_count:,} {action_key}.")
    actions = _convert_to_actions(arrays[action_key], action_key, env)
    return Demonstrations(
        observations=observations[:, : env.observation_size].astype(np.float32),
        actions=actions.astype(np.float32),
        rewards=rewards,
        is_last=np.isin(np.arange(step_count), episode_ends - 1),
    )


def _check_finite_numbers(key: str, array: np.ndarray) -> None:
    if array.dtype.kind not in "fiu":
        raise InputError(f"'{key}' must hold numbers, not {array.dtype.name}.")
    is_finite = np.abs(array) <= np.finfo(np.float32).max
    if not is_finite.all():
        row = np.argwhere(~np.atleast_1d(is_finite))[0, 0]
        raise InputError(f"'{key}' has a NaN or an infinity in row {row}.")


def _check_step_count(step_count: int) -> None:
    if not step_count:
        raise InputError("it has no steps.")
    if step_count > MAX_STEP_COUNT:
        raise InputError(
            f"it has {step_count:,} steps, but rjax accepts at most {MAX_STEP_COUNT:,}."
        )


def _check_shape(arrays: _Arrays, key: str, row_sizes: list[int], env: Environment) -> None:
    shape = arrays[key].shape
    if len(shape) != 2 or shape[1] not in row_sizes:
        raise InputError(
            f"'{key}' has the shape {list(shape)}, but this task on "
            f"'{env.morph.target.robot.name}' needs [steps, {' or '.join(map(str, row_sizes))}]."
        )


def _convert_to_actions(values: np.ndarray, action_key: str, env: Environment) -> np.ndarray:
    """Returns the task's actions. Raises `InputError` if `action_key` evidently mislabels them."""
    holds_actions = action_key == "actions"
    converted = control_to_action(values, env.control_bounds)
    actions = values if holds_actions else converted
    if env.task.has_unbounded_actions:
        return actions
    is_out_of_range = np.abs(actions) > _OUT_OF_RANGE_ACTION
    out_of_range_fraction = is_out_of_range.mean()
    if out_of_range_fraction > _MAX_OUT_OF_RANGE_FRACTION:
        advice = (
            "Save the robot's ctrl as 'controls'."
            if holds_actions
            else format_control_range_advice(env.morph.target.robot.model, is_out_of_range)
        )
        raise InputError(
            f"{out_of_range_fraction:.0%} of its {action_key} are far outside the task's range. "
            f"{advice}"
        )
    if (
        holds_actions
        and np.abs(converted - values).max() > _MIN_CONVENTION_DIFFERENCE
        and abs(np.abs(converted).max() - 1) < _SATURATION_TOLERANCE
        and 1 - np.abs(values).max() > _SATURATION_TOLERANCE
    ):
        raise InputError(
            "its 'actions' saturate at the robot's control limits instead of ±1. Save the robot's "
            "ctrl as 'controls'."
        )
    return actions.clip(-1, 1)
