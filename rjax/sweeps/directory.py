"""The directory of a sweep: `sweep.toml`, the base runs, and one run directory per cell.

Cells with the same robots, task and expert share a *base*: a run directory that is validated and
prepared once, and never trained. A cell is a copy of its base with its own `config.toml`.
"""

import dataclasses
import functools
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import tomli_w

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.model.role import Role
from rjax.options import OptionValues, get_option_fields
from rjax.pipeline.transfer import TransferJob
from rjax.pipeline.transfer_request import TransferRequest, validate_algorithm
from rjax.runs.config_file import format_config
from rjax.runs.output_directory import CONFIG_FILE, SWEEP_FILE, OutputDirectory
from rjax.runs.run_directory import RunDirectory
from rjax.runs.training_config import ALGORITHM_OPTIONS
from rjax.runs.transfer_config import METHOD_OPTIONS, TransferConfig
from rjax.sweeps.grid import SweepOptions
from rjax.tasks.task_file import TASK_FILES_DIRECTORY
from rjax.training.state import TrainConfig
from rjax.utils.files import check_format_version, read_toml
from rjax.utils.paths import PathLike

SWEEP_FORMAT = 1

_BASES_DIRECTORY = "bases"
_CELLS_DIRECTORY = "cells"

_TRAINING_OPTIONS = get_option_fields(TrainConfig) | METHOD_OPTIONS | ALGORITHM_OPTIONS
# The hyperparameters that are array leaves of the training state.
_LEAF_OPTION_NAMES = {
    name for name, field in _TRAINING_OPTIONS.items() if field.metadata["pytree_node"]
} - {"seed"}
# Cells that differ only in these options can share a base.
_CELL_OPTION_NAMES = {
    *_TRAINING_OPTIONS,
    "method",
    "learner",
    "steps",
    "checkpoints",
    "episodes",
    "tensorboard",
} - {"width", "hidden_sizes", "activation", "layer_norm"}  # These shape the base's expert.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One run of a sweep.

    Attributes:
        name: The name of its directory under `cells/`.
        base_name: The name of its base's directory under `bases/`.
        overrides: The options that differ from those of the base, by public name.
    """

    name: str
    base_name: str
    overrides: OptionValues


@dataclasses.dataclass(frozen=True)
class Sweep(OutputDirectory):
    """The path of a sweep and its parsed `sweep.toml`."""

    cells: Sequence[Cell]
    chunk_size: int | None = None
    threshold: float | None = None

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Opens an existing sweep."""
        file_path = Path(path, SWEEP_FILE)
        table = read_toml(file_path)
        check_format_version(table.get("format"), SWEEP_FORMAT, file_name=file_path)
        try:
            _check_keys(table, ("format", "cells", "chunk", "threshold"))
            cells = [_parse_cell(entry) for entry in table["cells"]]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"'{file_path}' is not a valid sweep file: {error}") from None
        return cls(
            Path(path), cells, chunk_size=table.get("chunk"), threshold=table.get("threshold")
        )

    def format_toml(self) -> str:
        """Returns the text of `sweep.toml`."""
        table = {
            "format": SWEEP_FORMAT,
            "chunk": self.chunk_size,
            "threshold": self.threshold,
            "cells": [
                {"name": cell.name, "base": cell.base_name, "options": cell.overrides}
                for cell in self.cells
            ],
        }
        return tomli_w.dumps({key: value for key, value in table.items() if value is not None})

    @functools.cached_property
    def bases(self) -> dict[str, TransferJob]:
        """The job of each base, by name."""
        names = dict.fromkeys(cell.base_name for cell in self.cells)
        return {name: TransferJob.open(self.path / _BASES_DIRECTORY / name) for name in names}

    def get_cell_run(self, cell: Cell) -> RunDirectory[TransferConfig]:
        """Returns the path and the config of `cell`, whose directory may not exist yet."""
        config = self.bases[cell.base_name].config.with_options(cell.overrides)
        return RunDirectory(self.path / _CELLS_DIRECTORY / cell.name, config)

    def open_cell_job(self, cell: Cell) -> TransferJob:
        """Returns the job of `cell`, and creates its directory from its base if necessary."""
        run = self.get_cell_run(cell)
        if not run.path.exists():
            with run.replace_atomically() as staging_path:
                base_path = self.bases[cell.base_name].run.path
                ignore = shutil.ignore_patterns("checkpoints", "tensorboard", ".*")
                shutil.copytree(base_path, staging_path, ignore=ignore)
                if (task_files_path := base_path / TASK_FILES_DIRECTORY).is_dir():
                    # The patterns above do not apply to the names of a user's files.
                    copy_path = staging_path / TASK_FILES_DIRECTORY
                    shutil.copytree(task_files_path, copy_path, dirs_exist_ok=True)
                OutputDirectory(staging_path).write(CONFIG_FILE, format_config(run.config))
        return TransferJob.open(run.path)


def create_sweep(
    path: Path,
    requests: Mapping[str, TransferRequest],
    cell_options: Sequence[OptionValues],
    sweep_options: SweepOptions,
) -> Sweep:
    """Validates every cell, and creates the sweep's directory with its bases.

    Args:
        path: A new or empty directory.
        requests: The robots and the source policy of each pair, by name.
        cell_options: The result of `expand_grid`.
        sweep_options: The options of the sweep itself.
    """
    configs = _resolve_distinct_configs(requests, cell_options)
    swept_names = {
        name
        for name in _LEAF_OPTION_NAMES
        if len({options.get(name) for options in cell_options}) > 1
    }
    name_width = len(str(len(configs) - 1))
    # Each base keeps one source environment, since a new one traces the task to get its sizes.
    bases: dict[tuple[object, ...], tuple[TransferJob, Environment]] = {}
    cells = []
    with OutputDirectory(path).create():
        for index, (pair_name, config) in enumerate(configs):
            request, values = requests[pair_name], config.option_values
            shared_items = [item for item in values.items() if item[0] not in _CELL_OPTION_NAMES]
            base_key = (pair_name, config.needs_expert, *shared_items)
            if base_key not in bases:
                # The base trains or imports the expert with the defaults of swept hyperparameters.
                base_config = request.resolve_config(
                    {name: value for name, value in values.items() if name not in swept_names}
                )
                base_path = path / _BASES_DIRECTORY / str(len(bases))
                base = request.create_job(base_config, base_path)
                bases[base_key] = base, base.problem.env.make_eval_env(Role.SOURCE)
            request.check_memory(config, bases[base_key][0].problem.env)
            cells.append(_make_cell(f"{index:0{name_width}}", config, *bases[base_key]))
        sweep = Sweep(
            path, cells, chunk_size=sweep_options.chunk_size, threshold=sweep_options.threshold
        )
        sweep.write(SWEEP_FILE, sweep.format_toml())
    return sweep


def _resolve_distinct_configs(
    requests: Mapping[str, TransferRequest], cell_options: Sequence[OptionValues]
) -> list[tuple[str, TransferConfig]]:
    """Returns the pair name and the config of each cell.

    Cells that differ only in options which their method does not read are merged.
    """
    configs = {}
    for entry in cell_options:
        options = dict(entry)
        pair_name = options.pop("pair")
        config = requests[pair_name].resolve_config(options)
        configs[pair_name, *config.option_values.items()] = pair_name, config
    return list(configs.values())


def _make_cell(
    name: str, config: TransferConfig, base: TransferJob, source_env: Environment
) -> Cell:
    base_values = base.config.option_values
    overrides = {
        option_name: value
        for option_name, value in config.option_values.items()
        if base_values.get(option_name) != value
    }
    overrides.pop("import_steps", None)  # Only the base knows whether the policy is imported.
    # The import may leave too few steps for this cell, and its algorithm may not be the base's.
    cell_config = base.config.with_options(overrides)
    validate_algorithm(cell_config, source_env, base.problem.demonstrations)
    return Cell(name=name, base_name=base.run.path.name, overrides=overrides)


def _parse_cell(entry: Mapping[str, Any]) -> Cell:
    _check_keys(entry, ("name", "base", "options"))
    cell = Cell(name=entry["name"], base_name=entry["base"], overrides=entry["options"])
    if not (cell.name.isdecimal() and cell.base_name.isdecimal()):
        raise ValueError("the names of cells and bases must be digits")
    return cell


def _check_keys(table: Mapping[str, object], valid_keys: Collection[str]) -> None:
    if unknown_keys := [key for key in table if key not in valid_keys]:
        raise ValueError(f"unknown keys {unknown_keys}")
