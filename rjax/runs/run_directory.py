"""File access for a run directory, which is self-contained and can be moved."""

import csv
import dataclasses
import functools
import io
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rjax.errors import InputError
from rjax.morphology.model.robot import Robot
from rjax.networks.policy import Policy
from rjax.policy_io.onnx_policy import load_policy
from rjax.runs.checkpoints import CheckpointStore
from rjax.runs.config import RunConfig
from rjax.runs.config_file import format_config, read_config
from rjax.runs.output_directory import CONFIG_FILE, SWEEP_FILE, OutputDirectory
from rjax.tasks.task_file import TASK_FILE, TASK_FILES_DIRECTORY
from rjax.utils.paths import PathLike

type MetricsRow = dict[str, float]
type Summary = dict[str, Any]  # the contents of summary.json

SOURCE_FILE = "source.xml"
TARGET_FILE = "target.xml"
MATCH_FILE = "match.json"
ROUTE_FILE = "route.json"
EXPERT_FILE = "expert.onnx"
DEMOS_FILE = "demos.npz"
METRICS_FILE = "metrics.csv"
POLICY_FILE = "policy.onnx"
REPORT_FILE = "report.html"
SUMMARY_FILE = "summary.json"  # written last; marks the run as finished
FAILURE_FILE = "diverged.txt"

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunDirectory[C: RunConfig](OutputDirectory):
    """The path of a run and its parsed `config.toml`."""

    config: C

    @functools.cached_property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints")

    @property
    def has_ended(self) -> bool:
        """Whether the run has finished or its training has diverged."""
        return self.has_file(SUMMARY_FILE) or self.has_file(FAILURE_FILE)

    def has_file(self, name: str) -> bool:
        return (self.path / name).exists()

    def read_policy(self, name: str = POLICY_FILE) -> Policy | None:
        """Returns the policy in the ONNX file `name`, or `None` if the file is absent."""
        path = self.path / name
        return load_policy(path, str(path))[0] if path.exists() else None

    def read_task_files(self) -> dict[str, bytes]:
        """Returns the copies of a user's task file and of the files that it uses, by file name."""
        paths = [self.path / TASK_FILE, *sorted((self.path / TASK_FILES_DIRECTORY).rglob("*"))]
        return {
            path.relative_to(self.path).as_posix(): path.read_bytes()
            for path in paths
            if path.is_file()
        }

    def read_summary(self) -> Summary | None:
        """Returns the summary, or `None` if the run has not finished."""
        path = self.path / SUMMARY_FILE
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError:
            raise InputError(
                f"'{path}' is corrupt. Delete it, and `rjax resume` writes it again."
            ) from None

    def read_metrics(self) -> list[MetricsRow]:
        """Returns the rows of `metrics.csv`, without a last row that is truncated."""
        path = self.path / METRICS_FILE
        if not path.exists():
            return []
        try:
            *lines, unterminated_line = path.read_text(encoding="utf-8-sig").split("\n")
            rows = list(csv.DictReader(lines))
            if not rows:
                _LOGGER.warning(f"'{path}' is truncated, and has no rows.")
            elif unterminated_line:
                _LOGGER.warning(f"'{path}' is truncated. Its incomplete last row is ignored.")
            return [{name: float(value) for name, value in row.items()} for row in rows]
        except (ValueError, TypeError) as error:
            raise InputError(
                f"'{path}' must contain comma-separated numbers, as rjax wrote it: {error}"
            ) from None

    def write_metrics(self, rows: Sequence[MetricsRow]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, rows[-1], lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({name: _format_number(value) for name, value in row.items()})
        self.write(METRICS_FILE, text.getvalue())


def find_config_file(path: PathLike) -> Path:
    """Returns the `config.toml` of the run at `path`, or raises `InputError` if it is no run."""
    if Path(path, SWEEP_FILE).is_file():
        raise InputError(f"'{path}' is a sweep. Its runs are under cells/.")
    if not Path(path, CONFIG_FILE).is_file():
        raise InputError(f"'{path}' is not a run directory: it has no {CONFIG_FILE}.")
    return Path(path, CONFIG_FILE)


def open_run_directory[C: RunConfig](path: PathLike, config_class: type[C]) -> RunDirectory[C]:
    """Opens an existing run of the command that `config_class` belongs to."""
    return RunDirectory(Path(path), read_config(find_config_file(path), config_class))


def create_run_directory[C: RunConfig](
    path: Path, config: C, robots: Mapping[str, Robot], files: Mapping[str, bytes]
) -> RunDirectory[C]:
    """Creates a run in a new or empty directory. `robots` and `files` are keyed by file name."""
    run = RunDirectory(path, config)
    with run.create():
        for name, robot in robots.items():
            robot.save(path / name)
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            run.write(name, content)
        run.write(CONFIG_FILE, format_config(config))
    return run


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.6g}"
