"""Resolves a task name: a built-in task, a user's file, or a registered instance.

JAX is imported only when a task is instantiated.
"""

import contextlib
import dataclasses
import functools
import logging
import secrets
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rjax.errors import InputError, format_single_line, get_entry
from rjax.tasks.registry import BUILTIN_TASKS
from rjax.tasks.task_file import TASK_FILE, TRACEBACK_FILE_NAME, TaskFile

if TYPE_CHECKING:
    from rjax.tasks.base import Task

_INSTANCE_PREFIX = "instance:"
_LOGGER = logging.getLogger(__name__)

_registered_tasks: dict[str, "Task"] = {}


def make_task(name: str, reward: str = "dense") -> "Task":
    """Returns the task `name`.

    Args:
        name: A built-in name, `FILE.py`, `FILE.py:CLASS`, or a name from `register_task_instance`.
        reward: "sparse" sets the task's dataclass field `sparse`. "dense" changes nothing.
    """
    is_sparse = get_entry("--reward", reward, {"dense": False, "sparse": True})
    task = _resolve_task(name)
    if not is_sparse:
        return task
    if not dataclasses.is_dataclass(task) or not hasattr(task, "sparse"):
        raise InputError(f"--reward sparse: the task '{name}' has no sparse reward.")
    return dataclasses.replace(task, sparse=True)


def register_task_instance(task: "Task", name: str | None = None) -> str:
    """Makes `task` available to `make_task` in this process, and returns its name.

    Without `name`, a task that is already registered or equals a built-in task keeps that name,
    and any other gets a unique one. A registered name takes precedence over a built-in name.
    """
    from rjax.tasks.base import Task

    if not isinstance(task, Task):
        raise InputError(f"task must be a name, a file or an instance of rjax.Task, not {task!r}.")
    if name is None:
        if existing_name := _find_task_name(task):
            return existing_name
        name = f"{_INSTANCE_PREFIX}{type(task).__name__}:{secrets.token_hex(4)}"
    _registered_tasks[name] = task
    return name


def split_task_file(name: str) -> tuple[str, str] | None:
    """Returns the path and the class name (possibly empty) if `name` refers to a task file."""
    if name.lower().endswith(".py"):
        return name, ""
    path, _, class_name = name.rpartition(":")
    return (path, class_name) if path.lower().endswith(".py") else None


def is_user_task(name: str) -> bool:
    """Returns whether `name` refers to a task file or to a user's `Task` instance."""
    return split_task_file(name) is not None or name.startswith(_INSTANCE_PREFIX)


def announce_task_file(name: str) -> None:
    """Logs that the task file `name` will be executed, unless this process has executed it.

    This is for a file that the user has not named: that of a run directory or a pair file.
    """
    path, _ = split_task_file(name) or ("", "")
    if Path(path).is_file() and TaskFile(Path(path)).find_executed() is None:
        _LOGGER.warning(f"Executing the Python code of the task file '{path}'.")


def collect_task_files(name: str) -> dict[str, bytes]:
    """Returns the files that a run must keep for the task `name`, by path within its directory.

    They are those that the task has used so far. Raises `InputError` if their copy does not load.
    """
    if (file_and_class := split_task_file(name)) is None:
        return {}
    path, class_name = file_and_class
    with attribute_errors_to_task(name):
        files = _execute_task_file(Path(path)).collect_files()
    with tempfile.TemporaryDirectory() as directory:
        for file_name, content in files.items():
            Path(directory, file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, file_name).write_bytes(content)
        try:
            _instantiate_task(_execute_task_file(Path(directory, TASK_FILE)), class_name)
        except Exception as error:  # User code may raise anything.
            raise InputError(
                f"{_format_task_error(error, name, None)} That is in the run's copy, which has "
                "only the files that the task opens with Python in or below its own directory."
            ) from error
    return files


@contextlib.contextmanager
def attribute_errors_to_task(name: str, robot_name: str | None = None) -> Iterator[None]:
    """Converts any exception to an `InputError` if `name` is a user's task.

    The message has the line number in the task's file, and `robot_name`.
    """
    try:
        yield
    except Exception as error:
        if not is_user_task(name):
            raise
        raise InputError(_format_task_error(error, name, robot_name)) from error


def _format_task_error(error: Exception, name: str, robot_name: str | None) -> str:
    if isinstance(error, SyntaxError) and error.filename == TRACEBACK_FILE_NAME:
        line_number, cause = error.lineno, error.msg
    else:
        frames = traceback.extract_tb(error.__traceback__)
        task_frames = [frame for frame in frames if frame.filename == TRACEBACK_FILE_NAME]
        line_number = task_frames[-1].lineno if task_frames else None
        cause = str(error).partition("\n")[0]
    location = f" at line {line_number}" if line_number else ""
    if robot_name:
        location += f" on '{robot_name}'"
    error_type = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"--task '{name}' fails{location}: {error_type}{format_single_line(cause)}."


def _resolve_task(name: str) -> "Task":
    if name in _registered_tasks:
        return _registered_tasks[name]
    if file_and_class := split_task_file(name):
        path, class_name = file_and_class
        if not Path(path).is_file():
            raise InputError(f"--task '{name}': there is no file '{path}'.")
        with attribute_errors_to_task(name):
            return _instantiate_task(_execute_task_file(Path(path)), class_name)
    if name.startswith(_INSTANCE_PREFIX):
        class_name = name.split(":")[1]
        raise InputError(
            f"the task is an instance of the Python class {class_name}, which is not stored in a "
            "run. Pass the instance as task= to the Python function."
        )
    return get_entry("--task", name, BUILTIN_TASKS).load()


def _find_task_name(task: "Task") -> str | None:
    for name, registered_task in _registered_tasks.items():
        if registered_task is task:
            return name
    for name, entry in BUILTIN_TASKS.items():
        is_candidate = entry.module == type(task).__module__ and name not in _registered_tasks
        if is_candidate and entry.load() == task:
            return name
    return None


def _execute_task_file(path: Path) -> TaskFile:
    task_file = TaskFile(path)
    if executed_file := task_file.find_executed():
        return executed_file
    task_file.execute()
    return task_file


@functools.cache  # The same file gives the same instance, which shares its compiled programs.
def _instantiate_task(task_file: TaskFile, class_name: str) -> "Task":
    from rjax.tasks.base import Task

    module = task_file.module
    task_classes = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, Task)
        and value.__module__ == module.__name__
    }
    if not task_classes:
        raise InputError("the file has no subclass of rjax.Task")
    if not class_name and len(task_classes) == 1:
        (class_name,) = task_classes
    return get_entry("class", class_name, task_classes)()
