"""The CSV table, HTML report, summary and printed text of a comparison of runs."""

import dataclasses
import functools
import json
import math
import numbers
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rjax.reporting import charts, statistics
from rjax.reporting.comparison import (
    DIVERGED,
    FINISHED,
    UNFINISHED,
    ComparisonGroup,
    RunOutcome,
    Setting,
    find_varied_parameters,
    format_parameters,
    group_runs,
)
from rjax.reporting.html import Figures, make_svg_url, render_template
from rjax.reporting.tables import TableRow, format_csv, format_number, format_text_table
from rjax.runs.config import RunConfig
from rjax.runs.output_directory import OutputDirectory
from rjax.runs.run_directory import REPORT_FILE, SUMMARY_FILE, RunDirectory, Summary
from rjax.runs.schema import RUN_FORMAT
from rjax.utils.redaction import redact_path

_RESULTS_FILE = "results.csv"
# Limits per comparison group.
_MAX_CURVE_COUNT = 8
_MAX_HEAT_MAP_COUNT = 6
_MAX_PRINTED_ROW_COUNT = 12

_PREFERRED_HEAT_MAP_AXES = ("h", "xi")
_AXIS_LABELS = {"xi": "ξ"}
# Columns of results.csv: parameters that it always has, and entries of each run's summary.
_FIXED_PARAMETER_COLUMNS = ("pair", "method", "h", "xi")
_SUMMARY_COLUMNS = (
    "env_steps",
    "seconds",
    "source_score",
    "zero_shot_score",
    "target_score",
    "kept_expert",
)
# The entries that summary.json copies from the best run's summary.
_BEST_RUN_KEYS = ("backend", "seconds", "alpha", "source_score", "zero_shot_score", "target_score")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `rjax.sweep` and `rjax.report`. `print` shows the table of settings.

    Attributes:
        folder: The output directory.
        groups: The ranked settings for each combination of target, task and reward.
    """

    folder: Path
    groups: Sequence[ComparisonGroup]

    @property
    def table(self) -> Path:
        """The CSV file with one row per run."""
        return self.folder / _RESULTS_FILE

    @property
    def report(self) -> Path:
        """The self-contained HTML report."""
        return self.folder / REPORT_FILE

    @property
    def best(self) -> Path | None:
        """The directory of the best setting's best run, in the first group."""
        outcome = self.groups[0].best_outcome
        return outcome.run.path if outcome else None

    @property
    def summary(self) -> Summary:
        """The contents of `summary.json`. Its scores are those of the run `best`."""
        first_group = self.groups[0]
        best = first_group.best_outcome
        outcomes = [outcome for outcome, _ in _list_outcomes(self.groups)]
        return {
            "format": RUN_FORMAT,
            "env_steps": sum(outcome.summary.get("env_steps", 0) for outcome in outcomes),
            **{key: best.summary.get(key) if best else None for key in _BEST_RUN_KEYS},
            "runs": {
                status: sum(outcome.status == status for outcome in outcomes)
                for status in (FINISHED, DIVERGED, UNFINISHED)
            },
            "best_setting": dict(first_group.settings[0].parameters) if best else None,
            "best_run": _format_relative_path(best.run.path, self.folder) if best else None,
            "within_noise": first_group.tied_setting_count > 0 if best else None,
        }

    def __str__(self) -> str:
        lines = []
        for group in self.groups:
            lines.append(f"{group.title}; the threshold is {format_number(group.threshold)}")
            lines += format_text_table(group.rows, _MAX_PRINTED_ROW_COUNT)
            lines += [group.format_conclusion(), ""]
        return "\n".join([*lines, f"table   {self.table}", f"report  {self.report}"])


def write_comparison(
    runs: Iterable[RunDirectory[RunConfig]], directory: Path, threshold: float | None
) -> Comparison:
    """Compares `runs`, and writes the table, the report and the summary into `directory`.

    `threshold` is the training score for "steps to threshold", or `None` for the default.
    """
    comparison = Comparison(directory, group_runs(runs, threshold))
    sections = [
        (group, _plot_heat_maps(group) | _plot_learning_curves(group))
        for group in comparison.groups
    ]
    files = {
        _RESULTS_FILE: format_csv(_build_result_rows(comparison)),
        REPORT_FILE: render_template(
            "comparison",
            title=redact_path(str(directory.resolve())),
            sections=sections,
            format_path=functools.partial(_format_relative_path, start=directory),
        ),
        SUMMARY_FILE: json.dumps(comparison.summary, indent=2) + "\n",
    }
    for name, content in files.items():
        OutputDirectory(directory).write(name, content)
    return comparison


def _list_outcomes(groups: Sequence[ComparisonGroup]) -> list[tuple[RunOutcome, float]]:
    """Returns every run with the threshold of its group."""
    return [
        (outcome, group.threshold)
        for group in groups
        for setting in group.settings
        for outcome in setting.outcomes
    ]


def _format_relative_path(path: Path, start: Path) -> str:
    """Returns a redacted path from `start` to `path`, which never spells out an absolute one."""
    path, start = path.resolve(), start.resolve()
    if path.parts[:2] != start.parts[:2]:  # The relative path would pass through the root.
        return redact_path("/".join(["...", *path.parts[2:][-2:]]))
    return redact_path(Path(os.path.relpath(path, start)).as_posix())


def _build_result_rows(comparison: Comparison) -> list[TableRow]:
    entries = _list_outcomes(comparison.groups)
    varied_names = find_varied_parameters([outcome for outcome, _ in entries])
    parameter_columns = [*_FIXED_PARAMETER_COLUMNS, *varied_names]
    rows = []
    for outcome, threshold in sorted(entries, key=lambda entry: entry[0].run.path):
        step_count = outcome.compute_steps_to_threshold(threshold)
        rows.append(
            {
                "run": _format_relative_path(outcome.run.path, comparison.folder),
                "status": outcome.status,
                **{column: outcome.parameters.get(column) for column in parameter_columns},
                "seed": outcome.run.config.seed,
                **{column: outcome.summary.get(column) for column in _SUMMARY_COLUMNS},
                "threshold": threshold,
                "steps_to_threshold": int(step_count) if step_count < math.inf else None,
            }
        )
    return rows


def _plot_heat_maps(group: ComparisonGroup) -> Figures:
    """Plots the score over two numeric parameters, for each combination of the other ones."""
    numeric_names = dict.fromkeys(
        name
        for setting in group.settings
        for name, value in setting.parameters.items()
        if isinstance(value, numbers.Real) and name != "repeat"
    )
    if len(numeric_names) < 2:
        return {}
    y_name, x_name, *_ = sorted(
        numeric_names, key=lambda name: name not in _PREFERRED_HEAT_MAP_AXES
    )

    slices: dict[str, list[Setting]] = defaultdict(list)
    for setting in group.scored_settings:
        if x_name in setting.parameters and y_name in setting.parameters:
            other_parameters = dict(setting.parameters)
            del other_parameters[x_name], other_parameters[y_name]
            slices[format_parameters(other_parameters)].append(setting)
    if len(slices) > _MAX_HEAT_MAP_COUNT and max(map(len, slices.values())) == 1:
        # In a random search every setting is its own slice, so all share one plot.
        slices = {"": [settings[0] for settings in slices.values()]}

    figures = {}
    for label, settings in list(slices.items())[:_MAX_HEAT_MAP_COUNT]:
        svg = charts.plot_heat_map(
            x=[setting.parameters[x_name] for setting in settings],
            y=[setting.parameters[y_name] for setting in settings],
            values=[setting.score for setting in settings],
            x_label=_AXIS_LABELS.get(x_name, x_name),
            y_label=_AXIS_LABELS.get(y_name, y_name),
            format_value=format_number,
        )
        figures[f"Score {label}".strip()] = make_svg_url(svg)
    return figures


def _plot_learning_curves(group: ComparisonGroup) -> Figures:
    bands = {}
    for setting in group.settings[:_MAX_CURVE_COUNT]:
        if curves := setting.curves:
            steps = curves[0].steps
            scores = np.array([np.interp(steps, curve.steps, curve.scores) for curve in curves])
            bands[setting.label] = charts.Band(
                x=steps,
                y=statistics.compute_interquartile_mean(scores, axis=0),
                low=scores.min(axis=0),
                high=scores.max(axis=0),
            )
    if not bands:
        return {}
    svg = charts.plot_bands(bands, "steps", "score", {"threshold": group.threshold})
    return {"Training scores of the best settings, with the range over seeds": make_svg_url(svg)}
