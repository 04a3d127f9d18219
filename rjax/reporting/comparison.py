"""Groups runs by their settings, and ranks the settings by their scores over seeds."""

import dataclasses
import functools
import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rjax.options import OptionValues
from rjax.reporting import statistics
from rjax.reporting.tables import format_number
from rjax.runs.config import RunConfig
from rjax.runs.output_directory import SWEEP_FILE
from rjax.runs.run_directory import SOURCE_FILE, TARGET_FILE, RunDirectory, Summary
from rjax.runs.training_config import ALGORITHM_OPTIONS
from rjax.tasks.loading import split_task_file
from rjax.utils.redaction import redact_path, redact_text

FINISHED, DIVERGED, UNFINISHED = "finished", "diverged", "unfinished"

_DEFAULT_THRESHOLD_FRACTION = 0.75  # of the best setting's final training score
# These options do not affect the expected score.
_IGNORED_OPTIONS = ("seed", "checkpoints", "episodes", "tensorboard")
_LABEL_DIGEST_LENGTH = 6


class LearningCurve(NamedTuple):
    """Columns of `metrics.csv`, each [rows]. `steps` includes the stages before training."""

    steps: np.ndarray
    scores: np.ndarray
    alphas: np.ndarray


@dataclasses.dataclass(frozen=True)
class RunOutcome:
    """The stored results of one run."""

    run: RunDirectory[RunConfig]

    @functools.cached_property
    def summary(self) -> Summary:
        """The contents of `summary.json`, or an empty dict if the run has not finished."""
        return self.run.read_summary() or {}

    @property
    def status(self) -> str:
        if self.summary:
            return FINISHED
        return DIVERGED if self.run.has_ended else UNFINISHED

    @functools.cached_property
    def parameters(self) -> OptionValues:
        """The options and inputs that can affect the expected score."""
        config = self.run.config
        inputs = {
            "task": config.names.task,
            "policy": config.names.policy,
            "source": config.names.source,
            "target": config.names.target,
            "pair": config.names.title,
            "files": self._hash_input_files(),  # Files with equal names may have been edited.
        }
        parameters = config.get_comparison_settings()
        parameters |= {name: value for name, value in inputs.items() if value is not None}
        return {
            name: _redact_parameter(value) if isinstance(value, str) else value
            for name, value in parameters.items()
            if name not in _IGNORED_OPTIONS
        }

    @property
    def problem_names(self) -> tuple[str, ...]:
        """The target, the task and the reward, as the user named them."""
        return tuple(self.parameters[name] for name in ("target", "task", "reward"))

    @functools.cached_property
    def problem_key(self) -> tuple[str, ...]:
        """`problem_names`, with the digest of a file's contents in place of its name."""
        target, task, reward = self.problem_names
        if task_files := self.run.read_task_files():
            _, class_name = split_task_file(self.run.config.env.task.name) or ("", "")
            task = f"{_compute_digest(task_files.values())}:{class_name}"
        return _compute_digest(self._read_robot_files(TARGET_FILE)) or target, task, reward

    @functools.cached_property
    def curve(self) -> LearningCurve:
        rows = self.run.read_metrics()
        return LearningCurve(
            steps=np.array([row["steps"] for row in rows]) + self.run.config.preparation_step_count,
            scores=np.array([row["score"] for row in rows]),
            alphas=np.array([row["alpha"] for row in rows]),
        )

    def compute_steps_to_threshold(self, threshold: float) -> float:
        """Returns the first step count with a training score ≥ `threshold` at α = 1, or `inf`."""
        steps, scores, alphas = self.curve
        return float(steps[(scores >= threshold) & (alphas == 1)].min(initial=math.inf))

    def _hash_input_files(self) -> str | None:
        contents = [*self._read_robot_files(SOURCE_FILE), *self._read_robot_files(TARGET_FILE)]
        digest = _compute_digest([*contents, *self.run.read_task_files().values()])
        return digest[:_LABEL_DIGEST_LENGTH] or None

    def _read_robot_files(self, name: str) -> list[bytes]:
        """Returns the MJCF file `name` and its assets, if they are inputs of the run."""
        if name == TARGET_FILE and self.run.config.command == "design":
            return []
        path = self.run.path / name
        paths = [path, *sorted(path.with_name(f"{path.stem}_assets").rglob("*"))]
        return [path.read_bytes() for path in paths if path.is_file()]


@dataclasses.dataclass(frozen=True)
class Setting:
    """Runs that differ only in their seeds. `parameters` distinguish them from other runs."""

    parameters: OptionValues
    outcomes: Sequence[RunOutcome]

    @property
    def label(self) -> str:
        return format_parameters(self.parameters) or "all runs"

    @property
    def finished_outcomes(self) -> list[RunOutcome]:
        return [outcome for outcome in self.outcomes if outcome.status == FINISHED]

    @property
    def scores(self) -> list[float]:
        return [outcome.summary["target_score"] for outcome in self.finished_outcomes]

    @functools.cached_property
    def score(self) -> float:
        """The interquartile mean of `scores`, or NaN if no run has finished."""
        if not self.scores:
            return math.nan
        return float(statistics.compute_interquartile_mean(self.scores))

    @property
    def curves(self) -> list[LearningCurve]:
        """The nonempty learning curves of the finished runs."""
        return [outcome.curve for outcome in self.finished_outcomes if len(outcome.curve.steps)]

    @property
    def kept_expert_count(self) -> int:
        """The number of runs in which training did not improve on the initial policy."""
        return sum(bool(outcome.summary.get("kept_expert")) for outcome in self.outcomes)

    def count_runs(self, status: str) -> int:
        return sum(outcome.status == status for outcome in self.outcomes)

    def format_row(self, threshold: float) -> dict[str, str]:
        """Returns this setting's row of the comparison table."""
        interval = statistics.compute_confidence_interval(self.scores)
        return {
            "setting": self.label,
            "score": format_number(self.score),
            "95% interval": " to ".join(map(format_number, interval)) if interval else "",
            "runs": self._format_run_counts(),
            "steps to threshold": self._format_steps_to_threshold(threshold),
        }

    def _format_run_counts(self) -> str:
        counts = {
            "kept the expert": self.kept_expert_count,
            DIVERGED: self.count_runs(DIVERGED),
            UNFINISHED: self.count_runs(UNFINISHED),
        }
        details = [f"{count} {label}" for label, count in counts.items() if count]
        return ", ".join([str(len(self.scores)), *details])

    def _format_steps_to_threshold(self, threshold: float) -> str:
        step_counts = [
            outcome.compute_steps_to_threshold(threshold)
            for outcome in self.outcomes
            if outcome.status != UNFINISHED
        ]
        if not step_counts:
            return ""
        median = np.median(step_counts)
        text = f"{median:,.0f}" if median < math.inf else "never"
        reached_count = np.isfinite(step_counts).sum()
        if 0 < reached_count < len(step_counts):
            text += f" ({reached_count} of {len(step_counts)} reached it)"
        return text


@dataclasses.dataclass(frozen=True)
class ComparisonGroup:
    """The settings with one target, task and reward, whose scores are comparable, best first."""

    title: str
    settings: Sequence[Setting]
    threshold: float

    @property
    def best_outcome(self) -> RunOutcome | None:
        """The best run of the best setting, or `None` if no run has finished."""
        outcomes = self.settings[0].finished_outcomes
        return max(outcomes, key=lambda outcome: outcome.summary["target_score"], default=None)

    @property
    def scored_settings(self) -> list[Setting]:
        """The settings with at least one finished run."""
        return [setting for setting in self.settings if setting.scores]

    @functools.cached_property
    def tied_setting_count(self) -> int:
        """The number of other settings over which the best has no significant lead."""
        scores = [setting.scores for setting in self.scored_settings]
        return statistics.find_significant_leads(scores).count(False) if scores else 0

    def format_conclusion(self, format_path: Callable[[Path], str] = str) -> str:
        """Names the best setting and run, and states whether the lead is significant."""
        if self.best_outcome is None:
            return "No run has finished."
        if all(setting.kept_expert_count == len(setting.scores) for setting in self.settings):
            return "No run improved on the initial expert."
        best, *others = self.scored_settings
        text = f"The best run is '{format_path(self.best_outcome.run.path)}'."
        if not others:
            return text
        text = f"The best setting is {best.label}, with {format_number(best.score)}. {text}"
        if all(len(setting.scores) < 2 for setting in self.settings):
            return f"{text} With one seed, the significance of its lead cannot be tested."
        if self.tied_setting_count:
            return (
                f"{text} Its lead is within the noise for {self.tied_setting_count} of the "
                f"{len(others)} other settings."
            )
        return f"{text} Its lead is beyond the noise."

    @property
    def rows(self) -> list[dict[str, str]]:
        return [setting.format_row(self.threshold) for setting in self.settings]


def group_runs(
    runs: Iterable[RunDirectory[RunConfig]], threshold: float | None
) -> list[ComparisonGroup]:
    """Groups `runs` by target, task and reward, and ranks the settings within each group.

    If `threshold` is `None`, each group derives its own from its best setting.
    """
    outcomes_by_problem: dict[tuple[str, ...], list[RunOutcome]] = defaultdict(list)
    all_outcomes = [RunOutcome(run) for run in runs]
    for outcome, key in zip(all_outcomes, _get_problem_keys(all_outcomes), strict=True):
        outcomes_by_problem[key].append(outcome)

    groups = []
    title_counts: Counter[str] = Counter()
    for (_, _, reward), outcomes in outcomes_by_problem.items():
        names = outcomes[0].run.config.names
        title = f"{names.title}, task {redact_path(names.task)}"
        if reward != "dense":
            title += f", {reward}"
        title_counts[title] += 1
        if title_counts[title] > 1:
            title += f" (variant {title_counts[title]}: another robot or task file)"
        settings = sorted(_group_by_setting(outcomes), key=_get_rank_key)
        group_threshold = _compute_default_threshold(settings) if threshold is None else threshold
        groups.append(ComparisonGroup(title, settings, group_threshold))
    return groups


def find_varied_parameters(outcomes: Sequence[RunOutcome]) -> list[str]:
    """Returns the parameters that differ between runs, except as implied by method or learner."""
    parameters_by_variant = defaultdict(list)
    for outcome in outcomes:
        variant = tuple(outcome.parameters.get(name) for name in ("method", "path", "learner"))
        parameters_by_variant[variant].append(outcome.parameters)

    def has_different_values(name: str) -> bool:
        values = [(outcome.parameters.get(name), outcome.run.config) for outcome in outcomes]
        values = [(value, config) for value, config in values if value is not None]
        if len({value for value, _ in values}) < 2:
            return False
        # Algorithms have different defaults, which the user did not choose.
        return name not in ALGORITHM_OPTIONS or any(
            value != config.default_options.get(name) for value, config in values
        )

    def is_partly_set(name: str) -> bool:
        return name != "files" and any(
            len({name in parameters for parameters in variant_parameters}) > 1
            for variant_parameters in parameters_by_variant.values()
        )

    names = dict.fromkeys(name for outcome in outcomes for name in outcome.parameters)
    return [name for name in names if has_different_values(name) or is_partly_set(name)]


def format_parameters(parameters: Mapping[str, object]) -> str:
    """Returns a label such as "h 2.0, xi 0.1"."""
    return ", ".join(f"{name} {value}" for name, value in parameters.items())


def _get_problem_keys(outcomes: Sequence[RunOutcome]) -> list[tuple[str, ...]]:
    """Returns the `problem_key` of each run.

    Within a sweep, equal names are one file. Its cells share a key, although one that has not
    started has no copy, and a swept option such as `--kp` changes the copy.
    """

    def get_scope(outcome: RunOutcome) -> tuple[Path, tuple[str, ...]]:
        path = outcome.run.path.resolve()
        is_cell = (path.parent.parent / SWEEP_FILE).is_file()
        return path.parent if is_cell else path, outcome.problem_names

    keys: dict[object, tuple[str, ...]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: not outcome.run.path.exists()):
        keys.setdefault(get_scope(outcome), outcome.problem_key)
    return [keys[get_scope(outcome)] for outcome in outcomes]


def _compute_digest(contents: Iterable[bytes]) -> str:
    """Returns the SHA-256 of `contents`, or "" if they are empty."""
    content = b"".join(contents)
    return hashlib.sha256(content).hexdigest() if content else ""


def _redact_parameter(value: str) -> str:
    """Redacts each path in `value`. A digest keeps different paths with one file name distinct."""
    redacted_value = redact_text(value, value.split(" + "))  # A fusion has several policies.
    if redacted_value == value:
        return value
    return f"{redacted_value} [{_compute_digest([value.encode()])[:_LABEL_DIGEST_LENGTH]}]"


def _group_by_setting(outcomes: Sequence[RunOutcome]) -> list[Setting]:
    varied_names = find_varied_parameters(outcomes)
    outcomes_by_key = defaultdict(list)
    seed_counts: Counter[object] = Counter()
    for outcome in outcomes:
        parameters = outcome.parameters
        key = tuple((name, parameters[name]) for name in varied_names if name in parameters)
        # A repeated seed is not an independent sample, so it goes into a separate setting.
        seed_counts[key, outcome.run.config.seed] += 1
        repeat_count = seed_counts[key, outcome.run.config.seed]
        if repeat_count > 1:
            key += (("repeat", repeat_count),)
        outcomes_by_key[key].append(outcome)
    return [Setting(dict(key), members) for key, members in outcomes_by_key.items()]


def _get_rank_key(setting: Setting) -> tuple[bool, bool, float]:
    # A score that omits a diverged seed is biased upward, so such settings rank lower.
    return not setting.scores, setting.count_runs(DIVERGED) > 0, -np.nan_to_num(setting.score)


def _compute_default_threshold(ranked_settings: Sequence[Setting]) -> float:
    """Returns 3/4 of the best setting's final training score, to two significant digits.

    If that score is not positive, the fraction is measured from the lowest training score.
    """
    curves = next((setting.curves for setting in ranked_settings if setting.curves), None)
    if curves is None:
        return 0.0
    final_score = np.median([curve.scores[-1] for curve in curves])
    baseline = 0 if final_score > 0 else np.median([curve.scores.min() for curve in curves])
    return float(f"{baseline + _DEFAULT_THRESHOLD_FRACTION * (final_score - baseline):.2g}")
