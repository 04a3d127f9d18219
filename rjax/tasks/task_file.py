"""Executes a user's task file, and records the modules and data files beside it that it uses.

Each task file has a private package for its sibling modules, so that equal module names of two
tasks do not collide, and `sys.path` is unchanged.
"""

import ast
import builtins
import functools
import importlib.abc
import importlib.machinery
import importlib.util
import itertools
import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rjax.errors import InputError

# The names of a run's copies of a task file and of the files that it uses.
TASK_FILE = "task.py"
TASK_FILES_DIRECTORY = "task_files"
TRACEBACK_FILE_NAME = "<task>"  # under which a task file is compiled

_OWNER_VARIABLE = "__rjax_task_file__"  # in the globals of a task file and its sibling modules
# These modules read files for their own purposes while a task's code calls them.
_LIBRARY_READERS = ("importlib._bootstrap", "linecache", "jax._src.compilation_cache")

_package_numbers = itertools.count()
_executed_files: list["TaskFile"] = []


class TaskFile(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A task file, and the importer of its sibling modules.

    Attributes:
        directory: The directory of its sibling modules and data files. It is that of `__file__`.
        module: The module, which is empty until `execute` is called.
    """

    def __init__(self, path: Path) -> None:
        path = path.resolve()
        if path.name == TASK_FILE and path.with_name(TASK_FILES_DIRECTORY).is_dir():
            self.directory = path.with_name(TASK_FILES_DIRECTORY)
        else:
            self.directory = path.parent
        self.module = types.ModuleType(f"rjax_task_{next(_package_numbers)}")
        self._name, self._source = path.name, path.read_bytes()
        self._file_versions: dict[Path, tuple[int, int] | None] = {}  # of the files that it used
        self._relative_paths: list[str] = []  # that it opened in the working directory

    def find_executed(self) -> "TaskFile | None":
        """Returns an equivalent file that this process has executed, and whose inputs are current.

        Reusing it reuses its task instances, and so their compiled programs.
        """
        for other in _executed_files:
            if other._source != self._source:
                continue
            if other._is_self_contained and self._is_self_contained:
                return other
            versions = other._file_versions
            is_current = all(_get_version(path) == version for path, version in versions.items())
            if other.directory == self.directory and is_current:
                return other
        return None

    def execute(self) -> None:
        _install_audit_hook()
        self.module.__file__ = str(self.directory / self._name)
        self.module.__path__ = [str(self.directory)]
        sys.modules[self.module.__name__] = self.module  # `dataclasses` looks up a class's module.
        sys.meta_path.insert(0, self)
        importlib.machinery.PathFinder.invalidate_caches()
        self._execute_source(self._source, TRACEBACK_FILE_NAME, self.module)
        _executed_files.append(self)

    def collect_files(self) -> dict[str, bytes]:
        """Returns the file and all that it has used so far, by path within a run directory."""
        if self._relative_paths:
            path = self._relative_paths[0]
            raise InputError(
                f"it opens '{path}' in the working directory, where a resumed run would not find "
                f"it. Keep the file beside the task, and open Path(__file__).parent / '{path}'"
            )
        return {TASK_FILE: self._source} | {
            (TASK_FILES_DIRECTORY / path.relative_to(self.directory)).as_posix(): path.read_bytes()
            for path in self._file_versions
        }

    def record_read(self, name: str) -> None:
        """Records that the task's code has opened the file `name` for reading."""
        path = Path(os.path.normpath(Path(name).absolute()))
        # A project directory may contain the virtual environment.
        is_installed = path.is_relative_to(sys.prefix) and Path(sys.prefix).is_relative_to(
            self.directory
        )
        if is_installed or not path.is_file():
            return
        if not Path(name).is_absolute():
            self._relative_paths.append(name)
        elif path.is_relative_to(self.directory):
            self._file_versions.setdefault(path, _get_version(path))

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith(f"{self.module.__name__}."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(fullname, path)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = self
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        path = str(module.__file__)
        self.record_read(path)
        self._execute_source(Path(path).read_bytes(), path, module)

    @functools.cached_property
    def _is_self_contained(self) -> bool:
        """Whether the source has no means to refer to `directory`."""
        for node in ast.walk(ast.parse(self._source, TRACEBACK_FILE_NAME)):
            match node:
                case ast.Name(id="__file__"):
                    return False
                case ast.Import(names) if any(self._is_sibling(alias.name) for alias in names):
                    return False
                case ast.ImportFrom(name, _, level) if level or self._is_sibling(name or ""):
                    return False
        return not self._relative_paths

    def _is_sibling(self, module_name: str) -> bool:
        """As for a script, a directory without `__init__.py` does not hide an installed package."""
        name = module_name.partition(".")[0]
        path = self.directory / name
        if name in ("rjax", Path(self._name).stem):
            return False
        if path.with_name(f"{name}.py").is_file() or (path / "__init__.py").is_file():
            return True
        if not path.is_dir():
            return False
        installed_spec = importlib.util.find_spec(name)
        return installed_spec is None or installed_spec.origin is None

    def _execute_source(self, source: bytes, file_name: str, module: types.ModuleType) -> None:
        namespace = vars(module)
        namespace["__builtins__"] = vars(builtins) | {"__import__": self._import_module}
        namespace[_OWNER_VARIABLE] = self
        exec(compile(source, file_name, "exec"), namespace)

    def _import_module(
        self,
        name: str,
        globals: dict[str, object] | None = None,
        locals: dict[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> types.ModuleType:
        """Replaces `__import__` in the task's code."""
        if level or not self._is_sibling(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        package_name = self.module.__name__
        module = builtins.__import__(f"{package_name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package_name}.{name.partition('.')[0]}"]


def _get_version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


@functools.cache  # A hook cannot be removed.
def _install_audit_hook() -> None:
    sys.addaudithook(_record_open_event)


def _record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Attributes a file that is opened for reading to the innermost task file on the stack."""
    if event != "open":
        return
    path, _, flags = arguments
    if isinstance(path, int) or flags & (os.O_WRONLY | os.O_RDWR):
        return
    frame = sys._getframe().f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith(_LIBRARY_READERS):
        if task_file := frame.f_globals.get(_OWNER_VARIABLE):
            task_file.record_read(os.fsdecode(path))
            return
        frame = frame.f_back
