"""Task files that import sibling modules and read data files."""

import sys

import pytest

from rjax.errors import InputError
from rjax.tasks.loading import collect_task_files, make_task

TASK_SOURCE = """
from pathlib import Path
import numpy as np
import rjax
import helpers
from library.units import SCALE

class Tuned(rjax.Task):
    horizon = helpers.HORIZON * SCALE
    def judge(self, *_): ...
    def measure(self, robot):
        import late
        return {"gain": np.loadtxt(Path(__file__).parent / "data" / late.NAME)}
"""
USED_FILES = {
    "helpers.py": "from constants import HORIZON",
    "constants.py": "HORIZON = 7",
    "library/units.py": "SCALE = 2",
    "late.py": "NAME = 'gain.txt'",
    "data/gain.txt": "2.5",
}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else content.decode())


def write_task(directory, overrides=None):
    unused_files = {"unused.py": "", "data/private.txt": "", "numpy/notes.txt": ""}
    write_files(directory, {"mine.py": TASK_SOURCE} | USED_FILES | unused_files | (overrides or {}))
    return str(directory / "mine.py")


def test_collect_task_files_returns_only_used_files_whose_copy_works(tmp_path):
    name = write_task(tmp_path / "project")
    assert make_task(name).measure(None) == {"gain": 2.5}
    files = collect_task_files(name)
    assert files.keys() == {"task.py", *(f"task_files/{name}" for name in USED_FILES)}
    assert "helpers" not in sys.modules

    (tmp_path / "project").rename(tmp_path / "moved")
    write_files(tmp_path / "run", files)
    copy = make_task(str(tmp_path / "run/task.py"))
    assert (copy.horizon, copy.measure(None)) == (14, {"gain": 2.5})


def test_make_task_separates_equal_module_names_and_sees_edits(tmp_path):
    first = write_task(tmp_path / "a")
    second = write_task(tmp_path / "b", {"constants.py": "HORIZON = 1"})
    assert (make_task(first).horizon, make_task(second).horizon) == (14, 2)
    assert make_task(first) is make_task(first)
    write_files(tmp_path / "a", {"constants.py": "HORIZON = 50"})
    assert make_task(first).horizon == 100


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ("HORIZON = int(open('horizon.txt').read())", "'horizon.txt' in the working directory"),
        (
            "import pathlib\n"
            "HORIZON = int((pathlib.Path(__file__).parents[1] / 'horizon.txt').read_text())",
            "line 5: FileNotFoundError.* in or below its own directory",
        ),
        ("HORIZON = = 1", r"line 5: SyntaxError: .*constants\.py, line 1"),
    ],
)
def test_collect_task_files_refuses_task_whose_copy_would_fail(
    tmp_path, monkeypatch, constants, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "horizon.txt").write_text("3")
    with pytest.raises(InputError, match=cause):
        collect_task_files(write_task(tmp_path / "project", {"constants.py": constants}))
