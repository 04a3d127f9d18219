"""Files that a release stored must open in every later one. The samples are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import orbax.checkpoint as ocp
import pytest

import rjax
from rjax.design_search.history import SearchHistory
from rjax.jobs import open_job
from rjax.morphology.model.role import Role
from rjax.policy_io.demonstration_files import read_demonstrations
from tests.support.marks import mark_slow

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "samples"
UNFINISHED_RUNS = sorted(path.name for path in (SAMPLE_DIRECTORY / "0.6/unfinished").iterdir())
FAST_RUNS = ["nge", "sac", "train"]
SLOW_RUNS = [name for name in UNFINISHED_RUNS if name not in FAST_RUNS]


@pytest.fixture(autouse=True)
def sample_copy(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE_DIRECTORY / "0.6", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def read_stored_score(path):
    return json.loads(Path(path, "summary.json").read_text())["target_score"]


def read_weights(path):
    tensors = onnx.load(path).graph.initializer
    return {t.name: onnx.numpy_helper.to_array(t) for t in tensors if not t.name.startswith("x")}


def read_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in paths}


def test_pair_file_opens():
    result = rjax.match("pucks.toml")
    assert result.joint_pairs == {"x": "x"}
    model = result.morph.mujoco(0.05)
    assert model.actuator_gear[0, 0] * model.actuator_gainprm[0, 0] == pytest.approx(1.25)


@pytest.mark.parametrize("policy", ["policy.onnx", "sweep/cells/0"])
def test_policy_and_demonstrations_open(policy):
    robot = "weak.xml" if policy == "policy.onnx" else "strong.xml"
    rjax.record(robot, policy=policy, out="again.npz", task="cruise.py", episodes=2)
    env = open_job("plan").problem.env.make_eval_env(Role.TARGET)
    expected_median = np.median(np.load("demos.npz")["actions"])
    for name in ("demos.npz", "again.npz"):
        demonstrations = read_demonstrations(name, env)
        assert demonstrations.is_last.sum() == 2
        if policy == "policy.onnx":
            assert np.median(demonstrations.actions) == pytest.approx(expected_median, abs=0.01)


def test_sweep_resumes_from_the_checkpoint_of_its_cell():
    score, cell = read_stored_score("sweep"), Path("sweep/cells/0")
    assert rjax.eval(cell)["score"] == pytest.approx(score, abs=0.05)
    for name in ("summary.json", "policy.onnx"):
        (cell / name).unlink()
    shutil.rmtree(cell / "checkpoints/32")
    rows = []
    rjax.resume("sweep", progress=lambda run, row: rows.append(row))
    assert [row["steps"] for row in rows] == [24 * 128, 32 * 128]
    assert read_stored_score("sweep") == pytest.approx(score, abs=0.5)


def test_plan_opens():
    assert rjax.eval("plan")["score"] == pytest.approx(read_stored_score("plan"))


def test_design_search_opens():
    history = SearchHistory.read(Path("design/species.json"), 3)
    assert json.loads(history.to_json()) == json.loads(Path("design/species.json").read_text())
    assert rjax.eval("design")["score"] == pytest.approx(read_stored_score("design"), abs=0.5)


def test_report_compares_runs_of_every_command():
    paths = ["sweep", "plan", "design", *(f"unfinished/{name}" for name in UNFINISHED_RUNS)]
    summary = rjax.report(*paths, out="report").summary
    assert summary["runs"] == {"finished": 3, "diverged": 0, "unfinished": len(UNFINISHED_RUNS)}


@pytest.mark.parametrize("name", [*FAST_RUNS, *mark_slow(*SLOW_RUNS)])
def test_unfinished_run_continues_from_its_checkpoint(name):
    path, rows = Path("unfinished", name), []
    last_stored_row = open_job(path).run.read_metrics()[-1]
    result = rjax.resume(path, progress=lambda run, row: rows.append(row))
    assert rows[0]["steps"] > last_stored_row["steps"]
    assert rjax.eval(path)["score"] == result.summary["target_score"]
    actual, expected = read_weights(result.policy), read_weights(f"resumed/{name}.onnx")
    assert actual.keys() == expected.keys()
    for key in expected:  # The tolerance allows for the rounding of other CPUs.
        np.testing.assert_allclose(actual[key], expected[key], rtol=2e-3, atol=2e-3, err_msg=key)


@pytest.mark.parametrize(
    ("old_text", "new_text", "cause"),
    [
        ("\ngae_lambda =", "\nlambda =", r"unknown keys \['lambda'\] and lacks the keys \['gae_l"),
        ("\nclip =", "\n# clip =", r"lacks the keys \['clip'\]"),
        ("\n[names]", "\nextra = 1\n[names]", r"unknown keys \['extra'\]"),
        ("\nwidth = ", "\nwidth = 1", "checkpoint .* has the shape"),
    ],
)
def test_edited_config_is_refused_and_changes_nothing(old_text, new_text, cause):
    path = Path("unfinished/train/config.toml")
    path.write_text(path.read_text().replace(old_text, new_text))
    expected_files = read_files(path.parent)
    with pytest.raises(rjax.InputError, match=cause):
        rjax.resume(path.parent)
    assert read_files(path.parent) == expected_files


def test_checkpoint_with_other_keys_is_refused_and_changes_nothing():
    (path,) = Path("unfinished/train/checkpoints").absolute().iterdir()
    checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())
    arrays = checkpointer.restore(path)
    arrays["step"] = arrays.pop("iteration")
    checkpointer.save(path, arrays, force=True)
    expected_files = read_files("unfinished/train")
    with pytest.raises(rjax.InputError, match=r"unknown keys \['step'\].*lacks the keys \['iter"):
        rjax.resume("unfinished/train")
    assert read_files("unfinished/train") == expected_files


@pytest.mark.parametrize(
    ("name", "cut"), [("plan", "everything"), ("plan", "last row"), ("sweep", "last digit")]
)
def test_resume_warns_of_truncated_metrics_and_counts_all_steps(name, cut, caplog):
    path = Path("sweep/cells/0" if name == "sweep" else name)
    expected_step_count = json.loads((path / "summary.json").read_text())["env_steps"]
    (path / "summary.json").unlink()
    expected_rows, text = open_job(path).run.read_metrics()[:-1], (path / "metrics.csv").read_text()
    lengths = {"everything": 0, "last row": text.rindex("\n", 0, -1) + 1, "last digit": -2}
    (path / "metrics.csv").write_text(text[: lengths[cut]])
    assert rjax.resume(name).summary["env_steps"] == expected_step_count
    assert "metrics.csv' lacks the rows" in caplog.text
    assert open_job(path).run.read_metrics() == ([] if cut == "everything" else expected_rows)
