"""`report.html` of a run: one self-contained file."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence

from rjax.reporting.html import Figures, render_template
from rjax.reporting.joint_table import JointRow
from rjax.runs.config import RunConfig
from rjax.runs.run_directory import Summary
from rjax.utils.redaction import redact_command, redact_path


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunReport:
    """The contents of a report.

    Attributes:
        scores: Formatted scores, by caption.
        table: Rows of further figures.
        remarks: A sentence for each unexpected outcome.
        sections: Figures, by section heading.
        joint_rows: The joint correspondence, if the run has two robots.
    """

    config: RunConfig
    summary: Summary
    scores: Mapping[str, str]
    table: Sequence[Mapping[str, str]]
    remarks: Sequence[str]
    sections: Mapping[str, Figures]
    joint_rows: Sequence[JointRow] = ()

    def render(self) -> str:
        """Returns the HTML page."""
        return render_template(
            "run",
            report=self,
            config=self.config,
            summary=self.summary,
            duration=format_duration(self.summary),
            command=redact_command(shlex.join(self.config.format_command())),
            options={
                name: redact_path(str(value)) for name, value in self.config.option_values.items()
            },
        )


def format_duration(summary: Summary) -> str:
    """Returns the steps of a run, and the time of the command that finished it if that is known."""
    steps, training = f"{summary['env_steps']:,} steps", f"{summary['seconds']:,.0f} s of training"
    if summary.get("command_seconds") is None:
        return f"{steps} in {training}"
    return f"Finished in {summary['command_seconds']:,.0f} s ({steps}, {training})"
