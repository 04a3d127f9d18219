"""The tables, summary, printed text and report of an analysis."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
from scipy import stats

from rjax.analysis import figures
from rjax.analysis.measurements import ALPHAS, PathMeasurements
from rjax.analysis.slopes import SLOPE_STEP_COUNT, compute_winsorized_mean
from rjax.morphology.morph import Morph
from rjax.reporting.html import render_template
from rjax.reporting.tables import TableRow, format_csv, format_number, format_text_table
from rjax.runs.output_directory import OutputDirectory
from rjax.runs.run_directory import REPORT_FILE, SUMMARY_FILE, Summary
from rjax.runs.schema import RUN_FORMAT

_MAX_PRINTED_GROUP_COUNT = 8
# `breaks_at` is the first α at which the expert has lost this fraction of its score on the source.
_BREAKING_SCORE_FRACTION = 0.5
_SIGNIFICANT_Z_SCORE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Analysis:
    """The result of `rjax.analyze`. `print` shows the ranking of the parameter groups.

    Attributes:
        folder: The output directory.
    """

    folder: Path
    title: str
    morph: Morph
    measurements: PathMeasurements
    elapsed_seconds: float

    @property
    def report(self) -> Path:
        """The self-contained HTML report."""
        return self.folder / REPORT_FILE

    @functools.cached_property
    def groups(self) -> list[TableRow]:
        """The rows of `groups.csv`, with the most negative effect first."""
        effects, slopes = self.measurements.effects, self.measurements.group_slopes
        slope_columns = _summarize_slopes(
            None if slopes is None else np.concatenate(slopes), len(self.morph.groups)
        )
        return [
            {
                "group": self.morph.groups[index],
                "effect": float(effects.return_changes[index]),
                "effect_error": float(effects.standard_errors[index]),
                **slope_columns[index],
            }
            for index in np.argsort(effects.return_changes)
        ]

    @functools.cached_property
    def path(self) -> list[TableRow]:
        """The rows of `path.csv`, one for each α."""
        scores, slopes = self.measurements.expert_scores, self.measurements.path_slopes
        slope_columns = _summarize_slopes(None if slopes is None else slopes.T, len(ALPHAS))
        midpoints = (ALPHAS[1:] + ALPHAS[:-1]) / 2
        dynamics_rates = np.interp(ALPHAS, midpoints, self.measurements.dynamics_rates)
        return [
            {
                "alpha": float(alpha),
                "score": float(scores[index].mean()),
                "score_error": float(stats.sem(scores[index])),
                "dynamics_rate": float(dynamics_rates[index]),
                **slope_columns[index],
            }
            for index, alpha in enumerate(ALPHAS)
        ]

    @property
    def summary(self) -> Summary:
        """The contents of `summary.json`."""
        source_score = self.path[0]["score"]
        max_loss = _BREAKING_SCORE_FRACTION * abs(source_score)
        failed_alphas = [
            row["alpha"] for row in self.path if source_score - row["score"] > max_loss
        ]
        return {
            "format": RUN_FORMAT,
            "backend": "native",
            "seconds": round(self.elapsed_seconds, 2),
            "env_steps": None,
            "alpha": None,
            "target_score": None,
            "source_score": source_score,
            "zero_shot_score": self.path[-1]["score"],
            "breaks_at": failed_alphas[0] if failed_alphas else None,
            "ranking": [row["group"] for row in self.groups],
        }

    @property
    def conclusion(self) -> str:
        """States the expert's scores, and names the group with the most negative effect."""
        summary = self.summary
        text = (
            f"The expert scores {format_number(summary['source_score'])} on the source and "
            f"{format_number(summary['zero_shot_score'])} on the target."
        )
        if summary["breaks_at"] is not None:
            text += f" It has lost half of its score by α = {summary['breaks_at']:g}."
        worst, *others = self.groups
        if worst["effect"] >= -_SIGNIFICANT_Z_SCORE * worst["effect_error"]:
            return f"{text} No group has a significant negative effect."
        tied_count = sum(
            row["effect"] - worst["effect"]
            < _SIGNIFICANT_Z_SCORE * np.hypot(row["effect_error"], worst["effect_error"])
            for row in others
        )
        text += f" The most harmful change is '{worst['group']}'"
        if tied_count:
            text += f", with {tied_count} more within the noise of it"
        return f"{text}."

    @property
    def formatted_groups(self) -> list[dict[str, str]]:
        """The rows of `groups` as text, with their standard errors."""
        formatted_rows = []
        for row in self.groups:
            formatted_row = {
                "group": row["group"],
                "effect": f"{row['effect']:+.1%} ± {row['effect_error']:.1%}",
            }
            if row["slope"] is not None:
                formatted_row["slope"] = f"{row['slope']:+.2g} ± {row['slope_error']:.1g}"
            formatted_rows.append(formatted_row)
        return formatted_rows

    def write_files(self) -> None:
        """Writes the tables, then the report, and the summary last."""
        checkpoint_rows = [
            {"steps": step_count, "alpha": float(alpha), "score": float(score)}
            for step_count, scores in self.measurements.checkpoint_scores.items()
            for alpha, score in zip(ALPHAS, scores, strict=True)
        ]
        directory = OutputDirectory(self.folder)
        directory.write("groups.csv", format_csv(self.groups))
        directory.write("path.csv", format_csv(self.path))
        if checkpoint_rows:
            directory.write("checkpoints.csv", format_csv(checkpoint_rows))
        robot_images = figures.render_effects(self.morph, self.measurements.effects.return_changes)
        report = render_template(
            "analysis",
            analysis=self,
            slope_step_count=SLOPE_STEP_COUNT,
            path_figures=figures.plot_metrics_by_alpha(self.path, checkpoint_rows),
            effect_figures=figures.plot_effects(self.groups) | robot_images,
        )
        directory.write(REPORT_FILE, report)
        directory.write(SUMMARY_FILE, json.dumps(self.summary, indent=2) + "\n")

    def __str__(self) -> str:
        table = format_text_table(self.formatted_groups, _MAX_PRINTED_GROUP_COUNT)
        return "\n".join([self.conclusion, *table, f"report  {self.report}"])


def _summarize_slopes(slopes: np.ndarray | None, row_count: int) -> list[TableRow]:
    """Returns the `slope` and `slope_error` columns for `slopes` [samples, row_count]."""
    if slopes is None:
        return [{"slope": None, "slope_error": None} for _ in range(row_count)]
    means, errors = compute_winsorized_mean(slopes)
    return [
        {"slope": float(mean), "slope_error": float(error)}
        for mean, error in zip(means, errors, strict=True)
    ]
