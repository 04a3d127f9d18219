"""Orbax checkpoints of a complete state."""

import logging
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from rjax.errors import InputError
from rjax.runs.migrations import extend_format_5_physics, migrate_checkpoint_from_format_5
from rjax.runs.schema import RUN_FORMAT, map_stored_leaves
from rjax.utils.files import check_format_version

_FORMAT_KEY = "format"  # Checkpoints of format 5 do not have it.
_LOGGER = logging.getLogger(__name__)


class CheckpointStore:
    """A directory of numbered checkpoints. Orbax renames each to its number once it is complete."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self._checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())

    def list_numbers(self) -> list[int]:
        """Returns the numbers of the checkpoints in ascending order."""
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())

    def save(self, number: int, state: object) -> None:
        """Saves the pytree `state`, and raises `OSError` if the write fails."""
        for incomplete_path in self.directory.glob("*.orbax-checkpoint-tmp*"):
            shutil.rmtree(incomplete_path)
        arrays = _flatten(jax.device_get(state)) | {_FORMAT_KEY: np.asarray(RUN_FORMAT)}
        try:
            self._checkpointer.save(self.directory / str(number), arrays, force=True)
        except ValueError as error:  # TensorStore reports a full disk as a ValueError.
            cause = str(error).partition(" [")[0].rpartition(": ")[2]
            raise OSError(f"cannot write to '{self.directory}': {cause}") from error

    def restore[T](self, number: int, template: T) -> T | None:
        """Returns a saved state, or `None` if its files are corrupt, as after a power failure.

        Args:
            number: The number of the checkpoint.
            template: Any state of the same run. It supplies the fields that are not stored.

        Raises:
            InputError: If the checkpoint is intact, but has other keys or shapes than `template`.
        """
        path = self.directory / str(number)
        try:
            arrays = self._checkpointer.restore(path)
        except (OSError, ValueError, KeyError):
            _LOGGER.warning(f"Skipping the corrupt checkpoint '{path}'.")
            return None
        template = jax.device_get(template)
        expected_arrays = _flatten(template)
        if _FORMAT_KEY in arrays:
            check_format_version(int(arrays.pop(_FORMAT_KEY)), RUN_FORMAT, file_name=path)
        else:
            arrays = extend_format_5_physics(
                migrate_checkpoint_from_format_5(arrays), expected_arrays
            )
        _check_layout(path, arrays, expected_arrays)
        state = map_stored_leaves(
            lambda name, leaf: np.asarray(arrays[name], np.result_type(leaf)), template
        )
        return jax.tree.map(jnp.asarray, state)

    def restore_latest[T](self, template: T) -> T | None:
        """Returns the state of the last intact checkpoint, or `None` if there is none."""
        for number in reversed(self.list_numbers()):
            if (state := self.restore(number, template)) is not None:
                return state
        return None


def _flatten(state: object) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    map_stored_leaves(lambda name, leaf: arrays.setdefault(name, np.asarray(leaf)), state)
    return arrays


def _check_layout(
    path: Path, actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]
) -> None:
    problems = []
    if unknown_keys := sorted(actual.keys() - expected.keys()):
        problems.append(f"it has the unknown keys {unknown_keys}")
    if missing_keys := sorted(expected.keys() - actual.keys()):
        problems.append(f"it lacks the keys {missing_keys}")
    for name in sorted(actual.keys() & expected.keys()):
        if np.shape(actual[name]) != expected[name].shape:
            shapes = f"{np.shape(actual[name])}, not {expected[name].shape}"
            problems.append(f"'{name}' has the shape {shapes}")
            break
    if problems:
        raise InputError(
            f"the checkpoint '{path}' does not match the run's config.toml, robots and task: "
            f"{'; '.join(problems)}."
        )
