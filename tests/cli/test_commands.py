"""The command line, and its handling of bad input."""

import pickle
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from rjax.cli.main import main
from rjax.jobs import open_job
from rjax.morphology.loaders.load import find_robot_file
from rjax.runs.catalog import list_builtins
from rjax.tasks.registry import BUILTIN_TASKS
from rjax.utils.paths import BUILTIN_EXPERTS, ROBOTS_DIRECTORY

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PAIR_FILE = 'source = "ant"\ntarget = "mine.xml"\ntask = "ant"\npolicy = "ant"\n'


@pytest.fixture
def run_rjax(tmp_path, monkeypatch, capfd):
    """Runs a command among valid and invalid files, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    ant = find_robot_file("ant").read_text()
    files = {
        "mine.xml": (ROBOTS_DIRECTORY / "ant-length-mass.xml").read_text(),
        "broken.xml": ant[:900],
        "empty.xml": "",
        "passive.xml": ant[: ant.index("<actuator>")] + "</mujoco>",
        "swapped.xml": ant.replace('joint="hip_1"', 'joint="hip_2"'),
        "sideways.xml": find_robot_file("hopper")
        .read_text()
        .replace('axis="1 0 0"', 'axis="0 1 0"'),
        "invalid.onnx": "not a policy",
        "typo.toml": PAIR_FILE.replace("target", "traget"),
        "half.toml": 'source = "ant"',
        "bare.toml": "source = ant",
        "future.toml": "format = 2\n" + PAIR_FILE,
        "pinned.toml": PAIR_FILE + '[pin]\nhip_1 = "hip_9"',
        "windows.toml": PAIR_FILE.replace("mine.xml", "robots\\new.xml"),
        "params.pkl": "cos\nsystem\n",
        "task.py": "import rjax\nclass Run(rjax.Task):\n"
        "  def judge(self, robot, before, ctrl, after, memory):\n"
        "    return rjax.Verdict(after.xpos[robot.parts.body('trso'), 0])",
        "nan.py": "import rjax\nclass Run(rjax.Task):\n"
        "  def judge(self, *_): return rjax.Verdict(float('nan'))",
        "imports.py": "import my_helpers",
        "typo.py": "import rjax\nclass Run(rjax.Task)",
        "huge.xml": f"<mujoco><worldbody>{'<body><joint/></body>' * 300}</worldbody></mujoco>",
        "notes/todo.txt": "keep me",
    }
    Path("notes").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    Path("params").write_bytes(pickle.dumps({}))
    external = onnx.load(BUILTIN_EXPERTS["ant"])
    del external.metadata_props[:]
    onnx.save(external, "external.onnx")

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["rjax", *shlex.split(line)])
        try:
            main()
            status = 0
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return run_command


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("transfer ant-lenght-mass", "'ant-lenght-mass'. Did you mean 'ant-length-mass'?"),
        ("transfer mine.xml", "'mine.xml' is one robot"),
        ("transfer missing.toml", "no pair file 'missing.toml'"),
        ("transfer typo.toml", "'traget'. Did you mean 'target'?"),
        ("transfer half.toml", "'half.toml' names no target"),
        ("transfer bare.toml", "'bare.toml' cannot be read"),
        ("transfer future.toml", "has format 2"),
        ("transfer ant mine.xml", "--task is missing"),
        ("transfer ant mine.xml --task fly", "--task 'fly'"),
        ("transfer ant ./missing.xml --task ant", "no robot file './missing.xml'"),
        ("transfer ant broken.xml --task ant", "cannot load 'broken.xml'"),
        ("transfer ant empty.xml --task ant", "cannot load 'empty.xml'"),
        ("transfer ant passive.xml --task ant", "'passive.xml' has no actuators"),
        ("transfer ant hopper --task ant", "in 'hopper'"),
        ("transfer ant mine.xml --task humanoid", "starts at a height of 0.75 m"),
        ("transfer ant-length-mass --policy humanoid", "maps 45 observations to 17 actions"),
        ("transfer swapped.xml mine.xml --task ant --policy ant", "in another order"),
        ("train sideways.xml --task hopper", "slides along x and z"),
        ("transfer ant-length-mass --policy ''", "--policy is empty"),
        ("transfer ant-length-mass --policy spider", "--policy 'spider'"),
        ("transfer ant-length-mass --policy invalid.onnx", "'invalid.onnx' cannot be read"),
        ("transfer ant-length-mass --policy params.pkl", "'params.pkl' is a pickle"),
        ("transfer ant-length-mass --policy params", "checkpoint.save"),
        ("transfer hopper walker --task walker --policy external.onnx", "maps 27 observations"),
        ("transfer ant mine.xml --task missing.py:Task", "there is no file 'missing.py'"),
        ("transfer ant mine.xml --task task.py:Runn", "class 'Runn'. Did you mean 'Run'?"),
        ("transfer ant mine.xml --task task.py:Run", "line 4 on 'ant': unknown body 'trso'"),
        ("train ant --task nan.py", "the reward or the state of the first step is not finite"),
        ("train ant --task imports.py", "line 1: ModuleNotFoundError: No module named 'my_h"),
        ("train ant --task typo.py", "fails at line 2: SyntaxError"),
        ("train ant --task joystick --reward sparse", "'joystick' has no sparse reward"),
        ("train hopper --task joystick", "must begin with a free joint"),
        ("train ant --task reach", "has a mobile base"),
        ("train ant --task ant --base flying", "--base 'flying'"),
        (
            "train ant --task ant --package-root missing",
            "--package-root 'missing' is not a directory",
        ),
        ("train ant --task ant --randomize-mass 2", "--randomize-mass must be from 0 to 0.9"),
        ("train huge.xml --task run", "'huge.xml' has 300 joints, and rjax supports at most 256"),
        ("train menagerie:no_such_robot --task run", "no_such_robot"),
        ("match pinned.toml", "'pinned.toml': unknown joint of the target 'hip_9'"),
        ("match windows.toml", "Write paths with /"),
        ("match ant mine.xml --out half.toml", "'half.toml' exists"),
        ("transfer ant-length-mass --policy notes", "'notes' is not a finished run"),
        ("transfer ant-length-mass --xi -0.1", "--xi must be from 0 to 1, not -0.1"),
        ("transfer ant-length-mass --method finetune --xi -1", "--xi must be"),
        ("transfer ant-length-mass --h nan", "--h must be a finite number, not nan"),
        ("transfer ant-length-mass --lr inf", "--lr must be a finite number"),
        ("transfer ant-length-mass --envs 2.5", "--envs must be an integer"),
        ("transfer ant-length-mass --envs 0", "--envs must be"),
        ("transfer ant-length-mass --seed -1", "--seed must be"),
        ("transfer ant-length-mass --steps 100", "--steps 100 is too few"),
        ("transfer ant-length-mass --steps many", "'--steps': 'many'"),
        ("transfer ant-length-mass --expert-steps 5000", "--expert-steps is for"),
        ("transfer ant-length-mass --method unknown", "--method 'unknown'"),
        ("transfer ant-length-mass --learner unknown", "--learner 'unknown'"),
        ("transfer ant-length-mass --backend unknown", "--backend 'unknown'"),
        ("transfer ant-length-mass --reward unknown", "--reward 'unknown'"),
        ("transfer ant-length-mass --stpes 5", "--stpes"),
        ("transfer ant-length-mass --out notes", "--out 'notes' is not empty"),
        ("transfer ant-length-mass --out mine.xml", "--out 'mine.xml' cannot be created"),
        ("train passive.xml --task ant", "'passive.xml' has no actuators"),
        ("resume notes", "'notes' is not a run directory"),
        ("eval missing", "'missing' is not a run directory"),
        ("view missing", "'missing' is not a run directory"),
        ("dance", "'dance'"),
    ],
)
def test_bad_input_prints_one_message_and_creates_no_file(run_rjax, line, cause):
    expected_paths = set(Path().rglob("*"))
    status, stdout, stderr = run_rjax(line)
    assert (status, stdout) == (2, "")
    assert cause in stderr
    assert len(stderr.splitlines()) == 1
    assert set(Path().rglob("*")) == expected_paths


def test_list_shows_the_builtins_and_the_commands_of_the_experts(run_rjax):
    status, stdout, _ = run_rjax("list")
    assert status == 0
    for text in ("ant-leg-emerge", "rjax train ant", "rjax train humanoid", "cheetah"):
        assert text in stdout


def test_list_describes_every_builtin_task():
    assert list_builtins()["tasks"] == {name: e.description for name, e in BUILTIN_TASKS.items()}


@pytest.mark.parametrize("line", ["--help", "list"])
def test_help_and_list_import_neither_jax_nor_mujoco(line):
    command = [sys.executable, "-X", "importtime", "-m", "rjax", line]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {row.rpartition(" ")[2] for row in process.stderr.splitlines()}
    assert imported & {"click", "jax", "mujoco"} == {"click"}


def test_reference_page_matches_the_commands():
    script = runpy.run_path(str(DOCS_DIRECTORY / "make_reference.py"))
    assert script["render_reference"]() == (DOCS_DIRECTORY / "reference.md").read_text(
        encoding="utf-8"
    )


@pytest.mark.slow
def test_transfer_takes_a_builtin_expert_to_a_target_file(run_rjax, monkeypatch):
    line = "transfer ant.xml mine.xml --task ant --policy ant --steps 2e4 --envs 32 --episodes 2"
    status, stdout, stderr = run_rjax(line)
    assert status == 0
    summary = open_job("runs/mine").run.read_summary()
    assert summary["target_score"] > summary["zero_shot_score"]
    for key in ("zero_shot_score", "target_score"):
        assert f"{summary[key]:,.1f}" in stdout
    assert summary["command_seconds"] > summary["seconds"]
    assert f"Finished in {summary['command_seconds']:,.0f} s" in stdout
    assert str(Path("runs/mine/policy.onnx")) in stdout
    assert str(Path("runs/mine/report.html")) in stdout
    assert all(word in stderr for word in ("α", "score", "steps/s", "left"))
    assert f"score {summary['target_score']:,.1f} over 2 episodes" in run_rjax("eval runs/mine")[1]

    assert run_rjax(line)[0] == 0
    assert open_job("runs/mine-2").run.read_summary()["target_score"] == summary["target_score"]

    if sys.platform == "linux":
        monkeypatch.setenv("DISPLAY", "")
        monkeypatch.setenv("WAYLAND_DISPLAY", "")
        status, _, stderr = run_rjax("view runs/mine")
        assert status == 2
        assert "no display" in stderr
