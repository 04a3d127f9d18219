"""Starts and resumes sweeps."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from rjax.errors import InputError
from rjax.morphology.loaders.load import RobotLike
from rjax.options import OptionValues
from rjax.pipeline.job import suggest_resume
from rjax.pipeline.resume import ProgressCallback
from rjax.pipeline.training_job import PolicyTrainingJob
from rjax.pipeline.transfer import TransferJob
from rjax.pipeline.transfer_request import TransferRequest
from rjax.pipeline.unused_options import log_unused_options
from rjax.policy_io.source import PolicyLike
from rjax.reporting.comparison_report import Comparison, write_comparison
from rjax.runs.output_directory import check_output_path, reserve_output_directory
from rjax.runs.pair_file import Pair, is_pair_name
from rjax.runs.run_directory import FAILURE_FILE
from rjax.sweeps.chunks import JobOpener, complete_group, group_by_program
from rjax.sweeps.directory import Cell, Sweep, create_sweep
from rjax.sweeps.grid import DEFAULT_CHECKPOINT_COUNT, expand_grid, split_sweep_options
from rjax.utils.paths import PathLike

if TYPE_CHECKING:
    from rjax.sweeps.cluster import Cluster

type CellProgressCallback = Callable[[int, int], None]  # takes the ended and the total cell count


def start_sweep(
    source: RobotLike | Sequence[PathLike],
    target: RobotLike | None,
    policy: PolicyLike | None,
    out: PathLike | None,
    ray_address: str | None,
    options: OptionValues,
    progress: ProgressCallback | None,
    on_cell_end: CellProgressCallback | None,
) -> Comparison:
    """Creates a sweep, and trains and compares its cells. See `rjax.sweep` for the arguments."""
    given = {name: value for name, value in options.items() if value is not None}
    sweep_options, axes = split_sweep_options({"checkpoints": DEFAULT_CHECKPOINT_COUNT} | given)
    pairs = _parse_pairs(source, target)
    cell_options = expand_grid(list(pairs), axes, sweep_options)
    check_output_path(out)
    with _connect_if_requested(ray_address) as cluster:
        accelerator = cluster.has_accelerator if cluster else None
        with reserve_output_directory(out, f"{Path(next(iter(pairs))).stem}-sweep") as path:
            requests = {
                name: TransferRequest.from_arguments(pair, policy, accelerator)
                for name, pair in pairs.items()
            }
            sweep = create_sweep(path, requests, cell_options, sweep_options)
        log_unused_options(
            {name: value for name, value in given.items() if name in axes},
            [sweep.get_cell_run(cell).config for cell in sweep.cells],
        )
        return _SweepRunner(sweep, cluster, progress).complete(on_cell_end)


def resume_sweep(
    directory: PathLike,
    ray_address: str | None,
    progress: ProgressCallback | None,
    on_cell_end: CellProgressCallback | None,
) -> Comparison:
    """Trains the cells of an existing sweep that have not ended, and compares all cells."""
    sweep = Sweep.open(directory)
    with _connect_if_requested(ray_address) as cluster:
        return _SweepRunner(sweep, cluster, progress).complete(on_cell_end)


class _SweepRunner:
    """Runs the remaining work of a sweep, on `cluster` or else in this process."""

    def __init__(
        self, sweep: Sweep, cluster: "Cluster | None", progress: ProgressCallback | None
    ) -> None:
        self._sweep, self._cluster, self._progress = sweep, cluster, progress

    def complete(self, on_cell_end: CellProgressCallback | None) -> Comparison:
        sweep = self._sweep
        resume_arguments = ["--ray", self._cluster.address] if self._cluster else []
        with sweep.lock(), suggest_resume(sweep.path, *resume_arguments):
            pending_cells = [cell for cell in sweep.cells if not sweep.get_cell_run(cell).has_ended]
            pending_cells = self._prepare_bases(pending_cells)
            cell_count = len(sweep.cells)
            ended_count = cell_count - len(pending_cells)
            if on_cell_end:
                on_cell_end(ended_count, cell_count)
            for _ in self._complete_groups(group_by_program(sweep, pending_cells)):
                ended_count += 1
                if on_cell_end:
                    on_cell_end(ended_count, cell_count)
            runs = [sweep.get_cell_run(cell) for cell in sweep.cells]
            return write_comparison(runs, sweep.path, sweep.threshold)

    def _prepare_bases(self, cells: Sequence[Cell]) -> list[Cell]:
        """Prepares the bases of `cells`, and returns the cells that can train.

        The others are marked as failed, because the training of their expert diverged.
        """
        bases = {cell.base_name: self._sweep.bases[cell.base_name] for cell in cells}
        failed_base_names = self._train_experts(bases)
        for cell in cells:
            if cell.base_name in failed_base_names:
                run = self._sweep.open_cell_job(cell).run
                run.write(FAILURE_FILE, "The training of the source's expert diverged.\n")
        for name, base in bases.items():
            if name not in failed_base_names:
                base.prepare(self._progress)
        return [cell for cell in cells if cell.base_name not in failed_base_names]

    def _train_experts(self, bases: dict[str, TransferJob]) -> set[str]:
        """Trains the experts that `bases` need, and returns the names of the bases that failed."""
        expert_runs = {
            name: base.open_expert_job().run
            for name, base in bases.items()
            if base.config.expert_step_count
        }
        groups: list[list[JobOpener]] = [
            [bases[name].open_expert_job] for name, run in expert_runs.items() if not run.has_ended
        ]
        list(self._complete_groups(groups))
        return {name for name, run in expert_runs.items() if not run.read_summary()}

    def _complete_groups(self, groups: list[list[JobOpener]]) -> Iterator[PolicyTrainingJob]:
        if self._cluster:
            yield from self._cluster.complete_groups(groups, self._sweep.chunk_size)
        else:
            for group in groups:
                yield from complete_group(group, self._sweep.chunk_size, self._progress)


def _connect_if_requested(
    ray_address: str | None,
) -> contextlib.AbstractContextManager["Cluster | None"]:
    if ray_address is None:
        return contextlib.nullcontext()
    from rjax.sweeps.cluster import connect_to_cluster  # Ray is an optional dependency.

    return connect_to_cluster(ray_address)


def _parse_pairs(
    source: RobotLike | Sequence[PathLike], target: RobotLike | None
) -> dict[str, Pair]:
    """Returns pairs by name, from two robots, one pair, or a list or comma-separated pairs."""
    if target is not None:
        name = os.fspath(target) if isinstance(target, str | os.PathLike) else "robot"
        if is_pair_name(name):
            raise InputError(f"'{name}' is a pair. Separate pairs with commas and no spaces.")
        return {name: Pair.from_arguments(cast(RobotLike, source), target)}
    if isinstance(source, str) and not Path(source).exists():
        source = [name.strip() for name in source.split(",") if name.strip()]
    entries = source if isinstance(source, list | tuple) else [source]
    pairs = [Pair.from_arguments(entry, None) for entry in entries]
    return {str(pair.name): pair for pair in pairs}
