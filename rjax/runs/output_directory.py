"""Output directories that one process writes, and that stay consistent after a crash."""

import contextlib
import dataclasses
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from rjax.errors import InputError
from rjax.utils.files import write_atomically
from rjax.utils.paths import PathLike

# Each of these is written last when its directory is created, and identifies the directory's kind.
CONFIG_FILE = "config.toml"
SWEEP_FILE = "sweep.toml"
_LOCK_FILE = ".lock"


@dataclasses.dataclass(frozen=True)
class OutputDirectory:
    """A directory that a command creates and fills."""

    path: Path

    @contextlib.contextmanager
    def create(self) -> Iterator[None]:
        """Creates and locks the directory, and removes all new files if the block raises."""
        self.check_available()
        new_directories = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--out '{self.path}' cannot be created: {error.strerror}.") from None
        with self.lock():
            self.check_available()
            try:
                yield
            except BaseException:
                self._remove_contents(new_directories)
                raise

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other processes. The operating system releases the lock if this one dies."""
        try:
            lock = filelock.FileLock(self.path / _LOCK_FILE).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another process is running '{self.path}'.") from None
        with lock:
            yield

    def write(self, name: str, content: str | bytes) -> None:
        """Writes the file `name` atomically."""
        write_atomically(self.path / name, content)

    @contextlib.contextmanager
    def replace_atomically(self) -> Iterator[Path]:
        """Yields a staging path, which replaces this directory when the block succeeds."""
        staging_path = self.path.with_name(f".{self.path.name}.new")
        backup_path = self.path.with_name(f".{self.path.name}.old")
        for path in (staging_path, backup_path):
            shutil.rmtree(path, ignore_errors=True)
        yield staging_path
        if self.path.exists():
            self.path.rename(backup_path)
        staging_path.rename(self.path)
        shutil.rmtree(backup_path, ignore_errors=True)

    def check_available(self) -> None:
        """Raises `InputError` unless the directory is absent or empty."""
        for marker_file, kind in ((CONFIG_FILE, "run"), (SWEEP_FILE, "sweep")):
            if (self.path / marker_file).exists():
                raise InputError(
                    f"--out '{self.path}' already contains a {kind}. Continue it with `rjax "
                    "resume`, or choose another directory."
                )
        for path in (self.path, *self.path.parents):
            if path.is_file():
                raise InputError(f"--out '{self.path}' cannot be created: '{path}' is a file.")
        if self._list_contents():
            raise InputError(f"--out '{self.path}' is not empty. Choose a new directory.")

    def _list_contents(self) -> list[Path]:
        return [path for path in self.path.glob("*") if path.name != _LOCK_FILE]

    def _remove_contents(self, new_directories: list[Path]) -> None:
        for path in self._list_contents():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        with contextlib.suppress(OSError):
            (self.path / _LOCK_FILE).unlink()
            for path in new_directories:
                path.rmdir()


def check_output_path(out: PathLike | None) -> None:
    """Validates `--out`, so that a command can fail before it does any expensive work."""
    if out == "":
        raise InputError("--out is empty.")
    if out is not None:
        OutputDirectory(Path(out)).check_available()


@contextlib.contextmanager
def reserve_output_directory(out: PathLike | None, name: str) -> Iterator[Path]:
    """Yields `out`, or else the first free path of runs/NAME, runs/NAME-2, and so on.

    A default path is created at once, so that concurrent commands get distinct paths. It is removed
    again if the block raises.
    """
    check_output_path(out)
    if out is not None:
        yield Path(out)
        return
    parent_existed = Path("runs").exists()
    path = _create_numbered_directory(name)
    try:
        yield path
    except BaseException:
        with contextlib.suppress(OSError):
            path.rmdir()
            if not parent_existed:
                path.parent.rmdir()
        raise


def _create_numbered_directory(name: str) -> Path:
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(path):
                cause = f"'{error.filename}': {error.strerror}"
                raise InputError(f"'{path}' cannot be created ({cause}). Give --out.") from None
    return path
