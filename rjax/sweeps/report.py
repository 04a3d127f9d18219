"""`rjax report`: compares existing runs and sweeps."""

from collections.abc import Sequence

from rjax.errors import InputError
from rjax.options import validate_value
from rjax.reporting.comparison_report import Comparison, write_comparison
from rjax.runs.output_directory import OutputDirectory, reserve_output_directory
from rjax.runs.run_directory import RunDirectory
from rjax.sweeps.directory import Sweep
from rjax.sweeps.grid import REPORT_OPTIONS
from rjax.utils.paths import PathLike


def compare_runs(
    sources: Sequence[RunDirectory | Sweep], out: PathLike | None, threshold: float | None
) -> Comparison:
    """Compares runs and the cells of sweeps, finished or not.

    Args:
        sources: Opened runs and sweeps. A run that occurs twice counts once.
        out: A new or empty directory. The default is a single sweep's own directory, or else a new
            one under `runs/`.
        threshold: The training score for "steps to threshold". A single sweep defaults to its own.
    """
    if not sources:
        raise InputError("there are no runs to compare.")
    if threshold is not None:
        threshold = validate_value(REPORT_OPTIONS["threshold"], threshold)
    sweeps = [source for source in sources if isinstance(source, Sweep)]
    runs: list[RunDirectory] = [
        sweep.get_cell_run(cell) for sweep in sweeps for cell in sweep.cells
    ]
    runs += [source for source in sources if not isinstance(source, Sweep)]
    distinct_runs = {run.path.resolve(): run for run in runs}.values()

    if sweeps and len(sources) == 1:
        (sweep,) = sweeps
        if threshold is None:
            threshold = sweep.threshold
        if out is None:
            with sweep.lock():
                return write_comparison(distinct_runs, sweep.path, threshold)
    with reserve_output_directory(out, "comparison") as path, OutputDirectory(path).create():
        return write_comparison(distinct_runs, path, threshold)
