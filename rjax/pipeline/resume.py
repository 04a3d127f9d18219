"""The loop that takes runs from their last checkpoints to the end, for every command."""

import abc
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rjax.runs.run_directory import METRICS_FILE, MetricsRow, RunDirectory
from rjax.runs.tensorboard import open_event_writer
from rjax.utils.interrupts import defer_interrupt

type ProgressCallback = Callable[[RunDirectory, MetricsRow], None]
type RowLogger = Callable[[int, MetricsRow], None]  # takes the index of the run, and its new row

MAX_CHECKPOINT_INTERVAL_SECONDS = 300

_LOGGER = logging.getLogger(__name__)


class Position(NamedTuple):
    """The progress of a run, in its own units: updates, generations or episodes."""

    completed: int
    total: int
    checkpoint_count: int  # evenly spaced over `total`
    has_failed: bool = False

    @property
    def is_final(self) -> bool:
        return self.has_failed or self.completed >= self.total

    @property
    def checkpoint_index(self) -> int:
        """The number of evenly spaced checkpoints that are due up to this position."""
        return self.completed * self.checkpoint_count // max(self.total, 1)


class ResumableProcess(abc.ABC):
    """A computation that advances one or more runs. `index` selects one of them."""

    @abc.abstractmethod
    def restore(self) -> None:
        """Loads the last checkpoint of each run, or initializes a run that has none."""

    @abc.abstractmethod
    def get_position(self, index: int) -> Position: ...

    @abc.abstractmethod
    def count_steps(self, index: int) -> int:
        """Returns the `steps` of the last row at the current position. Later rows are dropped."""

    @abc.abstractmethod
    def advance(self, log_row: RowLogger, interrupted: threading.Event) -> None:
        """Does the next unit of work. A row needs `steps` and `score`; the loop adds `seconds`.

        A unit that takes long may raise `KeyboardInterrupt` once `interrupted` is set.
        """

    @abc.abstractmethod
    def save_checkpoint(self, index: int) -> None: ...

    def get_milestone(self, index: int, row: MetricsRow) -> int:
        """Returns a number whose every new maximum triggers an extra checkpoint."""
        return 0

    def get_tensorboard_directory(self, index: int) -> Path | None:
        """Returns where to write TensorBoard events, if the run has them."""
        return None


class RunLogger:
    """Collects the metrics of one run, and decides when to save its checkpoints."""

    def __init__(
        self,
        process: ResumableProcess,
        index: int,
        run: RunDirectory,
        start_time: float,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        self._process, self._index, self._run = process, index, run
        step_count = process.count_steps(index)
        self._rows = [row for row in run.read_metrics() if row["steps"] <= step_count]
        self._saved_position, self._save_time = process.get_position(index), time.monotonic()
        self._saved_milestone = self._get_milestone()
        last_row = self._rows[-1] if self._rows else {"steps": 0, "seconds": 0}
        if last_row["steps"] < step_count:
            _LOGGER.warning(
                f"'{run.path / METRICS_FILE}' lacks the rows from step {last_row['steps']:,.0f} to "
                f"{step_count:,}. The run continues from its checkpoint without them."
            )
        self._start_time = start_time - last_row["seconds"]
        self._log_event = None
        if directory := process.get_tensorboard_directory(index):
            writer = open_event_writer(directory, int(last_row["steps"]))
            self._log_event = exit_stack.enter_context(writer)

    def append_row(self, metrics: MetricsRow) -> MetricsRow:
        """Adds the elapsed time to `metrics`, and logs and returns the row."""
        row = {"steps": metrics["steps"], "seconds": time.monotonic() - self._start_time} | metrics
        self._rows.append(row)
        if self._log_event:
            self._log_event(row)
        return row

    def save_if_due(self, *, force: bool) -> None:
        """Writes the rows and then the checkpoint, so that no checkpoint is ahead of the rows."""
        position, milestone = self._process.get_position(self._index), self._get_milestone()
        if position.completed == self._saved_position.completed:
            return
        if (
            force
            or position.is_final
            or position.checkpoint_index > self._saved_position.checkpoint_index
            or milestone > self._saved_milestone
            or time.monotonic() - self._save_time > MAX_CHECKPOINT_INTERVAL_SECONDS
        ):
            self._run.write_metrics(self._rows)
            self._process.save_checkpoint(self._index)
            self._saved_position, self._save_time = position, time.monotonic()
            self._saved_milestone = max(self._saved_milestone, milestone)

    def _get_milestone(self) -> int:
        return self._process.get_milestone(self._index, self._rows[-1]) if self._rows else 0


def run_resumable(
    process: ResumableProcess, runs: Sequence[RunDirectory], progress: ProgressCallback | None
) -> None:
    """Advances `process` until all of its `runs` have ended.

    On Ctrl-C or SIGTERM, it saves a checkpoint of each run before the signal takes effect.
    """
    start_time = time.monotonic()
    with defer_interrupt():
        process.restore()
    with defer_interrupt() as interrupted, contextlib.ExitStack() as exit_stack:
        loggers = [
            RunLogger(process, index, run, start_time, exit_stack) for index, run in enumerate(runs)
        ]

        def log_row(index: int, metrics: MetricsRow) -> None:
            row = loggers[index].append_row(metrics)
            if progress:
                progress(runs[index], row)

        should_stop = False
        while not should_stop and not _have_all_ended(process, len(runs)):
            process.advance(log_row, interrupted)
            should_stop = interrupted.is_set()
            for logger in loggers:
                logger.save_if_due(force=should_stop)


def _have_all_ended(process: ResumableProcess, run_count: int) -> bool:
    return all(process.get_position(index).is_final for index in range(run_count))
