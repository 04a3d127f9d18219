"""The registry of job classes, by the command that `config.toml` names."""

import pkgutil
from pathlib import Path

from rjax.errors import InputError, get_entry
from rjax.pipeline.job import Job
from rjax.runs.config_file import read_command
from rjax.runs.output_directory import SWEEP_FILE
from rjax.runs.run_directory import find_config_file
from rjax.runs.training_config import format_task_name
from rjax.tasks.base import Task
from rjax.tasks.loading import register_task_instance
from rjax.utils.paths import PathLike

# Import paths, so that opening a run imports only the code of its own command.
JOB_CLASSES = {
    "transfer": "rjax.pipeline.transfer:TransferJob",
    "train": "rjax.pipeline.single_robot:SingleRobotJob",
    "fuse": "rjax.fusion.job:FusionJob",
    "design": "rjax.design_search.job:DesignSearchJob",
    "plan": "rjax.planning.job:PlanJob",
}


def open_job(path: PathLike) -> Job:
    """Opens the run at `path` as a job of the command that created it."""
    command = read_command(find_config_file(path))
    job_class: type[Job] = pkgutil.resolve_name(get_entry("command", command, JOB_CLASSES))
    return job_class.open(path)


def is_sweep(path: PathLike) -> bool:
    return Path(path, SWEEP_FILE).exists()


def attach_task_instance(path: PathLike, task: Task | None) -> None:
    """Supplies the `Task` instance of a run or sweep that another process created with one."""
    if task is None:
        return
    # All cells of a sweep have the task of its first base.
    stored_name = open_job(
        Path(path, "bases", "0") if is_sweep(path) else path
    ).config.env.task.name
    class_name = type(task).__name__
    if stored_name == class_name or format_task_name(stored_name) != class_name:
        raise InputError(
            f"'{path}' has the task '{format_task_name(stored_name)}', not an instance of "
            f"{class_name}."
        )
    register_task_instance(task, stored_name)
