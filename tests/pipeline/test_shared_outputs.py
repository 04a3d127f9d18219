"""What a run copies from the user's machine, and what its shareable files disclose."""

import logging
import shutil
from pathlib import Path

import pytest

import rjax
from rjax.policy_io.metadata import read_policy_metadata
from rjax.tasks import task_file
from rjax.utils.redaction import redact_command, redact_path, redact_text
from tests.support.sweeps import SMALL_RUN_OPTIONS
from tests.support.toy_problem import CRUISE_TASK_SOURCE, write_pair_files

USER_NAME = "o'hara smith"
TASK_WITH_FILES = f"""{CRUISE_TASK_SOURCE}
    def measure(self, robot):
        import pathlib, helpers
        return {{"goal": float((pathlib.Path(__file__).parent / helpers.NAME).read_text())}}
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    path = tmp_path / USER_NAME
    path.mkdir()
    monkeypatch.setattr(Path, "home", lambda: path)
    return path


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("/data/robots/arm.xml", "arm.xml"),
        ("C:\\Users\\me\\task.py:Walk", "task.py:Walk"),
        (f"/home/{USER_NAME}/", "~"),
        (f"../../home/{USER_NAME}/runs/a", "~/runs/a"),
        ("runs/expert", "runs/expert"),
        ("menagerie:unitree_go2", "menagerie:unitree_go2"),
        ("0.001", "0.001"),
    ],
)
def test_redact_path_removes_absolute_directories_and_the_user_name(home, value, expected):
    assert redact_path(value) == expected


def test_redaction_keeps_the_rest_of_notes_and_commands():
    note = "'/a/b.urdf': the robot's 2 m/s limit and its file's mesh '/a/c d/e.stl' are dropped."
    expected = "'b.urdf': the robot's 2 m/s limit and its file's mesh 'e.stl' are dropped."
    assert redact_text(note) == expected
    command = "rjax train '/a b/c d.xml' --lr 0.1 && rjax transfer /a/p.toml"
    assert redact_command(command) == "rjax train 'c d.xml' --lr 0.1 && rjax transfer p.toml"


def test_sweep_is_self_contained_and_discloses_no_path(home, tmp_path, monkeypatch, caplog):
    pair_path = write_pair_files(home)
    (home / "cruise.py").write_text(TASK_WITH_FILES)
    (home / "helpers.py").write_text("NAME = '.goal'")
    (home / ".goal").write_text("1")
    result = rjax.sweep(pair_path, out=home / "sweep", seeds=1, **SMALL_RUN_OPTIONS)
    assert f"Executing the Python code of the task file '{home / 'cruise.py'}'" in caplog.text
    comparison = rjax.report(result.best, result.best / "expert", out=tmp_path / "comparison")

    names = ("policy.onnx", "report.html", "results.csv", "summary.json")
    shared_paths = [path for name in names for path in tmp_path.rglob(name)]
    assert {result.best / "policy.onnx", result.report, comparison.table} <= set(shared_paths)
    for path in shared_paths:
        for private_text in ("hara smith", str(tmp_path)):
            assert private_text.encode() not in path.read_bytes(), path
    command = read_policy_metadata(result.best / "policy.onnx")["command"]
    assert command.startswith("rjax transfer pucks.toml --task cruise.py ")

    cell = result.best.rename(tmp_path / "cell")
    shutil.rmtree(home)
    copied_names = {path.name for path in (cell / "task_files").iterdir()}
    assert copied_names == {"helpers.py", ".goal"}
    monkeypatch.setattr(task_file, "_executed_files", [])  # as in a new process
    caplog.clear()
    assert rjax.eval(cell)["score"] == result.summary["target_score"]
    message = f"Executing the Python code of the task file '{cell / 'task.py'}'."
    assert caplog.record_tuples[0][1:] == (logging.WARNING, message)


def test_match_executes_only_a_task_file_that_the_user_names(tmp_path, caplog):
    pair_path, marker_path = write_pair_files(tmp_path), tmp_path / "executed"
    task_path = tmp_path / "cruise.py"
    task_path.write_text(f"{CRUISE_TASK_SOURCE}\nopen({str(marker_path)!r}, 'w').close()")
    assert rjax.match(pair_path).joint_pairs == {"x": "x"}
    assert not marker_path.exists()
    assert "cruise.py' is not executed" in caplog.text
    rjax.match(pair_path, task=task_path)
    assert marker_path.exists()
