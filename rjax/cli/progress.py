"""The progress bar."""

import sys
from pathlib import Path
from typing import Self

from tqdm import tqdm

from rjax.runs.run_directory import SUMMARY_FILE, MetricsRow, RunDirectory
from rjax.runs.transfer_config import TransferConfig

_RUN_FORMAT = (
    "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, {remaining} left"
)
_SWEEP_FORMAT = "{desc} {percentage:3.0f}%|{bar}|{postfix}, {remaining} left"
_TRAINING_TIME_FRACTION = 0.9  # of a sweep's cell. The rest is its evaluation.


class ProgressBar:
    """Shows α, the score, the speed and the remaining time on stderr, with one bar per run.

    After the first call of `update_cell_count`, a single bar covers all cells of a sweep.
    """

    def __init__(self) -> None:
        self._run_path: Path | None = None
        self._run_bar: tqdm | None = None
        self._sweep_bar: tqdm | None = None
        self._cell_fractions: dict[Path, float] = {}  # the progress of each running cell
        self._ended_cell_count = 0

    def update_cell_count(self, ended_count: int, total_count: int) -> None:
        if self._sweep_bar is None:
            self._sweep_bar = _create_bar("sweep", total_count, ended_count, _SWEEP_FORMAT)
        self._ended_cell_count = ended_count
        self._cell_fractions = {
            path: fraction
            for path, fraction in self._cell_fractions.items()
            if not (path / SUMMARY_FILE).exists()
        }
        self._refresh_sweep_bar(self._sweep_bar)

    def update_run(self, run: RunDirectory, row: MetricsRow) -> None:
        total = run.config.planned_step_count
        if self._sweep_bar is not None:
            self._cell_fractions[run.path] = _TRAINING_TIME_FRACTION * row["steps"] / total
            self._refresh_sweep_bar(self._sweep_bar)
            return
        score = row["score"]
        status = f"score {score:.2f}" if abs(score) <= 1 else f"score {score:,.1f}"
        if isinstance(run.config, TransferConfig):
            status = f"α {row['alpha']:.2f}, {status}"
        if self._run_bar is None or run.path != self._run_path:
            self._run_path = run.path
            # The bar starts at this row, so that compile time does not lower the displayed speed.
            self._run_bar = _create_bar(run.config.names.title, total, row["steps"], _RUN_FORMAT)
        self._run_bar.set_postfix_str(status, refresh=False)
        self._run_bar.update(row["steps"] - self._run_bar.n)
        if self._run_bar.n >= self._run_bar.total:
            self._run_bar.close()

    def _refresh_sweep_bar(self, bar: tqdm) -> None:
        bar.set_postfix_str(f"{self._ended_cell_count} of {bar.total} cells", refresh=False)
        progress = self._ended_cell_count + sum(self._cell_fractions.values())
        bar.update(min(progress, bar.total) - bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for bar in (self._run_bar, self._sweep_bar):
            if bar is not None:
                bar.close()


def _create_bar(title: str, total: float, initial: float, bar_format: str) -> tqdm:
    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        unit=" steps",
        unit_scale=True,
        bar_format=bar_format,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )
