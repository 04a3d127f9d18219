"""The protocol of every command that has a run directory: prepare, train, evaluate, report."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Self

from rjax.errors import InputError
from rjax.morphology.model.role import Role
from rjax.networks.policy import Policy
from rjax.pipeline.problem import Problem, load_single_robot_problem
from rjax.pipeline.resume import ProgressCallback
from rjax.policy_io.onnx_policy import export_policy
from rjax.reporting.html import Figures
from rjax.reporting.run_report import RunReport, format_duration
from rjax.reporting.tables import format_text_table
from rjax.rollouts.evaluation import EpisodeBatch, format_score
from rjax.runs.config import RunConfig
from rjax.runs.config_file import get_package_versions
from rjax.runs.run_directory import (
    DEMOS_FILE,
    POLICY_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    RunDirectory,
    Summary,
    open_run_directory,
)
from rjax.runs.schema import RUN_FORMAT
from rjax.utils.paths import PathLike
from rjax.utils.redaction import redact_command, redact_path
from rjax.utils.timing import get_command_seconds


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The final scores of a run, and the target's episodes behind them."""

    summary: Summary
    target_episodes: EpisodeBatch


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished run. `print` shows its scores and output files.

    Attributes:
        folder: The run directory.
        summary: The contents of `summary.json`.
    """

    folder: Path
    summary: Summary
    text: str = dataclasses.field(repr=False, compare=False)

    @property
    def policy(self) -> Path:
        """The exported ONNX policy."""
        return self.folder / POLICY_FILE

    @property
    def demos(self) -> Path:
        """The episodes of a plan, as demonstrations."""
        return self.folder / DEMOS_FILE

    @property
    def report(self) -> Path:
        """The self-contained HTML report."""
        return self.folder / REPORT_FILE

    def __str__(self) -> str:
        return self.text


class Job[C: RunConfig, E: Evaluation](abc.ABC):
    """The work of one command on one run directory. Every stage skips what is already on disk."""

    config_class: ClassVar[type]
    output_files: ClassVar[tuple[str, ...]] = (POLICY_FILE, REPORT_FILE)  # printed if they exist

    def __init__(self, run: RunDirectory[C]) -> None:
        self.run, self.config = run, run.config

    @classmethod
    def open(cls, path: PathLike) -> Self:
        return cls(open_run_directory(path, cls.config_class))

    @functools.cached_property
    def problem(self) -> Problem:
        """The robots, the task and the source policy. They are loaded on first use."""
        return self.load_problem()

    def load_problem(self) -> Problem:
        return load_single_robot_problem(self.run)

    def prepare(self, progress: ProgressCallback | None) -> None:  # noqa: B027
        """Creates the files that training starts from."""

    @abc.abstractmethod
    def train(self, progress: ProgressCallback | None) -> None:
        """Runs the main computation to its end, and writes the product."""

    @abc.abstractmethod
    def evaluate(self) -> E:
        """Scores the product in C MuJoCo on the unmodified target."""

    @abc.abstractmethod
    def draw_figures(self, evaluation: E) -> dict[str, Figures]:
        """Returns the figures of the report, by section heading."""

    @abc.abstractmethod
    def get_score_labels(self) -> dict[str, str]:
        """Returns the caption of each key of the summary that is shown as a score."""

    def get_remarks(self, summary: Summary) -> list[str]:
        """Returns a sentence for each unexpected outcome of the run."""
        return []

    def build_table(self, summary: Summary) -> list[dict[str, str]]:
        """Returns the rows of a table of further figures, to show below the scores."""
        return []

    def report(self, evaluation: E) -> RunReport:
        return RunReport(
            config=self.config,
            summary=evaluation.summary,
            scores=self.format_scores(evaluation.summary),
            table=self.build_table(evaluation.summary),
            remarks=self.get_remarks(evaluation.summary),
            sections=self.draw_figures(evaluation),
        )

    def load_policy(self) -> Policy:
        """Returns the best available policy for the target, or raises `InputError`."""
        if policy := self.run.read_policy():
            return policy
        raise InputError(
            f"'{self.run.path}' is not a finished run. Continue it with `rjax resume`."
        )

    def write_policy(self, policy: Policy, **metadata: str) -> None:
        """Exports a policy for the target as `policy.onnx`, with further `metadata`."""
        metadata |= {
            "task": redact_path(self.config.names.task),
            "command": redact_command(self.format_provenance()),
        }
        self.run.write(POLICY_FILE, self.serialize_policy(policy, metadata))

    def serialize_policy(self, policy: Policy, metadata: Mapping[str, str]) -> bytes:
        """Returns the ONNX model of a policy for the target, without any imported critic."""
        env = self.problem.env.make_eval_env(Role.TARGET)
        return export_policy(policy.replace(critic=None), env, metadata)

    def format_provenance(self) -> str:
        """Returns the shell command that reproduces the exported policy."""
        return shlex.join(self.config.format_command())

    def sample_episodes(
        self, episode_count: int | None = None, seed: int | None = None
    ) -> EpisodeBatch:
        """Returns the episodes that `rjax eval` scores. The defaults are those of the run."""
        return self.problem.evaluate(
            self.load_policy(),
            Role.TARGET,
            episode_count or self.config.episode_count,
            self.config.seed if seed is None else seed,
        )

    def iterate_episodes(self) -> Iterator[EpisodeBatch]:
        """Returns the endless sequence of single episodes that `rjax view` shows."""
        policy = self.load_policy()
        return (self.problem.evaluate(policy, Role.TARGET, 1, seed) for seed in itertools.count())

    def make_summary(self, target_episodes: EpisodeBatch) -> Summary:
        """Returns the keys that every `summary.json` has. Those that do not apply are `None`."""
        rows = self.run.read_metrics()
        last_row = rows[-1] if rows else {}
        return {
            "format": RUN_FORMAT,
            "versions": get_package_versions(),
            "backend": self.config.env.backend,
            "env_steps": int(last_row.get("steps", 0)),
            "seconds": round(last_row.get("seconds", 0), 2),
            "alpha": None,
            "measure": "success" if self.problem.env.task.has_success else "return",
            "original_score": None,
            "source_score": None,
            "zero_shot_score": None,
            "target_score": target_episodes.score,
            "kept_expert": False,
            "episodes": len(target_episodes.returns),
            "diverged": int(last_row.get("diverged", 0)),
            "notes": self.config.redacted_notes,
        }

    def format_scores(self, summary: Summary) -> dict[str, str]:
        """Returns the formatted scores of `summary`, by caption."""
        is_success_rate = summary["measure"] == "success"
        return {
            caption: format_score(summary[key], is_success_rate)
            for key, caption in self.get_score_labels().items()
            if summary[key] is not None
        }


def complete_job(job: Job, progress: ProgressCallback | None) -> Result:
    """Runs the remaining stages of `job`. A finished run is left unchanged."""
    if job.run.read_summary() is None:
        with suggest_resume(job.run.path), job.run.lock():
            job.prepare(progress)
            job.train(progress)
            write_results(job)
    summary = job.run.read_summary()
    assert summary is not None
    return Result(job.run.path, summary, _format_result(job, summary))


def write_results(job: Job) -> None:
    """Evaluates a trained job, and writes its report and then its summary."""
    evaluation = job.evaluate()
    report = job.report(evaluation)
    summary = evaluation.summary | {"command_seconds": get_command_seconds()}
    job.run.write(REPORT_FILE, dataclasses.replace(report, summary=summary).render())
    job.run.write(SUMMARY_FILE, json.dumps(summary, indent=2) + "\n")


@contextlib.contextmanager
def suggest_resume(path: Path, *arguments: str) -> Iterator[None]:
    """Attaches the `rjax resume` command to an interrupt or I/O error. The outermost one wins."""
    try:
        yield
    except (KeyboardInterrupt, OSError) as error:
        error.__notes__ = [f"To continue: rjax resume {shlex.join([str(path), *arguments])}"]
        raise


def _format_result(job: Job, summary: Summary) -> str:
    measure = "Success rate" if summary["measure"] == "success" else "Mean return"
    episodes = "1 episode" if summary["episodes"] == 1 else f"{summary['episodes']} episodes"
    output_paths = [job.run.path / name for name in job.output_files]
    table = job.build_table(summary)
    lines = [
        f"{format_duration(summary)}. {measure} of {episodes} in C MuJoCo:",
        *(f"  {caption:30}{score:>10}" for caption, score in job.format_scores(summary).items()),
        *(format_text_table(table, len(table)) if table else []),
        *job.get_remarks(summary),
        *(f"{path.stem:12}{path}" for path in output_paths if path.exists()),
    ]
    return "\n".join(lines)
