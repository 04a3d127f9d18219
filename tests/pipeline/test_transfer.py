"""Whole transfers: their directories, their results, and their recovery from interruptions."""

import errno
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import chex
import gymnasium
import jax
import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest

import rjax
from rjax.jobs import open_job
from rjax.morphology.loaders.load import find_robot_file
from rjax.training.sharding import ShardedTrainer
from rjax.utils.paths import BUILTIN_EXPERTS, ROBOTS_DIRECTORY
from tests.support.marks import mark_slow

PAIR = "ant-leg-emerge"
OPTIONS = {"envs": 32, "unroll": 8, "steps": 256 * 60, "episodes": 2, "checkpoints": 4}
FLAGS = [word for name, value in OPTIONS.items() for word in (f"--{name}", str(value))]
# A shell's background jobs ignore SIGINT, and their children inherit that.
ENABLE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
RJAX_COMMAND = [sys.executable, "-c", f"{ENABLE_SIGINT}; import rjax.__main__"]


class SimulatedCrash(Exception):
    pass


def crash_after(step_count):
    def progress(run, row):
        if row["steps"] > step_count:
            raise SimulatedCrash

    return progress


def compute_gymnasium_returns(policy_path, env_id, episode_count, **env_options):
    env = gymnasium.make(
        env_id, include_cfrc_ext_in_observation=False, contact_cost_weight=0, **env_options
    )
    session, returns = onnxruntime.InferenceSession(policy_path), np.zeros(episode_count)
    for episode in range(episode_count):
        obs, done = env.reset(seed=episode)[0], False
        while not done:
            action = session.run(["action"], {"obs": obs[None].astype(np.float32)})[0][0]
            assert env.action_space.contains(action)
            obs, reward, terminated, truncated, _ = env.step(action)
            returns[episode] += reward
            done = terminated or truncated
    return returns


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return rjax.transfer(PAIR, out=tmp_path_factory.mktemp("run"), tensorboard=True, **OPTIONS)


def assert_same_result(path, finished):
    actual, expected = open_job(path), open_job(finished.folder)
    chex.assert_trees_all_equal(actual.restore_state(), expected.restore_state())
    assert onnx.load(path / "policy.onnx").graph == onnx.load(finished.policy).graph
    actual_rows, expected_rows = (
        [row | {"seconds": 0} for row in job.run.read_metrics()] for job in (actual, expected)
    )
    assert actual_rows == expected_rows


def test_transfer_writes_a_complete_run_directory(finished):
    names = {path.name for path in finished.folder.iterdir()}
    assert names >= {"config.toml", "source.xml", "target.xml", "metrics.csv", "checkpoints"}
    assert names >= {"policy.onnx", "report.html", "summary.json"}
    assert list(finished.folder.glob("tensorboard/events*"))
    config = tomllib.loads((finished.folder / "config.toml").read_text())
    assert config["format"] == 6
    assert config["versions"].keys() == {"rjax", "jax", "mujoco"}
    assert config["versions"]["jax"] == jax.__version__
    assert config["versions"]["mujoco"] == mujoco.__version__
    summary = json.loads((finished.folder / "summary.json").read_text())
    assert summary == finished.summary
    expected = {"format": 6, "backend": "native", "env_steps": OPTIONS["steps"], "alpha": 1}
    assert summary.items() >= expected.items()


def test_exported_policy_scores_in_gymnasium_as_reported(finished):
    xml_file = str(ROBOTS_DIRECTORY / f"{PAIR}.xml")
    expected_returns = compute_gymnasium_returns(finished.policy, "Ant-v5", 9, xml_file=xml_file)
    returns = rjax.eval(finished.folder, episodes=9, seed=5)["returns"]
    assert np.max(expected_returns) == pytest.approx(np.max(returns), rel=0.15)
    assert np.max(expected_returns) > 2000
    assert rjax.eval(finished.folder)["score"] == finished.summary["target_score"]


def test_builtin_experts_score_in_gymnasium():
    excluded = {f"include_{x}_in_observation": False for x in ("cinert", "cvel", "qfrc_actuator")}
    assert np.median(compute_gymnasium_returns(BUILTIN_EXPERTS["ant"], "Ant-v5", 9)) > 4500
    returns = compute_gymnasium_returns(BUILTIN_EXPERTS["humanoid"], "Humanoid-v5", 7, **excluded)
    assert np.median(returns) > 7000


def test_transfer_exports_the_expert_if_training_is_worse(tmp_path):
    destructive_options = {"lr": 1, "max_kl": 1e9, "warmup": 0}
    result = rjax.transfer(PAIR, out=tmp_path, **OPTIONS, **destructive_options)
    assert result.summary["kept_expert"]
    assert result.summary["target_score"] == result.summary["zero_shot_score"]
    assert rjax.eval(tmp_path)["score"] == result.summary["zero_shot_score"]
    result.policy.unlink()
    assert rjax.eval(tmp_path)["score"] < result.summary["zero_shot_score"] / 2


def test_report_is_one_offline_file(finished):
    page = finished.report.read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="([^";]*)', page)
    assert sources.count("data:image/svg+xml") == 3
    assert sources.count("data:image/webp") == 3 + 6
    assert len(sources) == 12
    assert f"rjax transfer {PAIR} " in page
    assert f"{finished.summary['target_score']:,.1f}" in page


def test_transfer_with_other_seed_h_and_xi_compiles_nothing(finished, tmp_path, compilations):
    compilations.clear()
    other = rjax.transfer(PAIR, out=tmp_path, seed=3, h=2, xi=0.3, **OPTIONS)
    assert compilations == []
    assert other.summary["target_score"] != finished.summary["target_score"]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, *mark_slow(signal.SIGINT, signal.SIGTERM)]
)
def test_resume_after_a_signal_gives_the_same_policy(finished, tmp_path, signal_number):
    out = tmp_path / "my run"
    command = [*RJAX_COMMAND, "transfer", PAIR, "--out", out, *FLAGS]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while not any(path.name.isdecimal() for path in out.glob("checkpoints/*")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(signal_number)
    stderr = process.communicate()[1]
    assert not (out / "summary.json").exists()
    if signal_number != signal.SIGKILL:
        assert process.returncode == 128 + signal_number
        assert f"rjax resume {shlex.quote(str(out))}" in stderr
        assert "Traceback" not in stderr
    moved = out.rename(tmp_path / "moved")
    rjax.resume(moved)
    assert_same_result(moved, finished)


@pytest.mark.slow
def test_resume_skips_a_truncated_checkpoint(finished, tmp_path):
    with pytest.raises(SimulatedCrash):
        rjax.transfer(PAIR, out=tmp_path, progress=crash_after(10_000), **OPTIONS)
    assert rjax.eval(tmp_path)["score"] > 0
    last_number = open_job(tmp_path).run.checkpoints.list_numbers()[-1]
    for path in (tmp_path / "checkpoints" / str(last_number)).rglob("*"):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)
    rjax.resume(tmp_path)
    assert_same_result(tmp_path, finished)


@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.7])
@pytest.mark.slow
def test_resume_warns_of_truncated_metrics_and_continues(finished, tmp_path, caplog, kept_fraction):
    with pytest.raises(SimulatedCrash):
        rjax.transfer(PAIR, out=tmp_path, progress=crash_after(10_000), **OPTIONS)
    path = tmp_path / "metrics.csv"
    os.truncate(path, int(kept_fraction * path.stat().st_size))
    result = rjax.resume(tmp_path)
    assert "metrics.csv" in caplog.text
    assert result.summary["env_steps"] == OPTIONS["steps"]
    assert onnx.load(result.policy).graph == onnx.load(finished.policy).graph


@pytest.mark.parametrize("first_failing_write", [4, 9])
@pytest.mark.slow
def test_resume_after_a_full_disk_gives_the_same_policy(
    finished, tmp_path, monkeypatch, first_failing_write
):
    write_numbers = iter(range(1, 100))

    def fsync(file):
        if next(write_numbers) >= first_failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="rjax resume"):
        patch.setattr(os, "fsync", fsync)
        rjax.transfer(PAIR, out=tmp_path, **OPTIONS)
    rjax.resume(tmp_path)
    assert_same_result(tmp_path, finished)


@pytest.mark.slow
def test_nan_update_stops_the_run_and_keeps_its_checkpoints(finished, tmp_path, monkeypatch):
    run_steps = ShardedTrainer.run_steps

    def run_steps_with_nan(trainer):
        state = trainer.device_state
        if state.iteration >= 24:
            algorithm = state.config.algorithm
            algorithm = algorithm.replace(
                critic_learning_rate=algorithm.critic_learning_rate * np.nan
            )
            trainer.device_state = state.replace(config=state.config.replace(algorithm=algorithm))
        return run_steps(trainer)

    with monkeypatch.context() as patch, pytest.raises(rjax.TrainingError, match="NaN"):
        patch.setattr(ShardedTrainer, "run_steps", run_steps_with_nan)
        rjax.transfer(PAIR, out=tmp_path, **OPTIONS)
    assert open_job(tmp_path).run.checkpoints.list_numbers() == [16, 24]
    assert not (tmp_path / "policy.onnx").exists()
    rjax.resume(tmp_path)
    assert_same_result(tmp_path, finished)


def test_corrupt_run_files_are_refused_by_name(finished, tmp_path):
    for name, text, cause in [
        ("summary.json", "", "summary.json' is corrupt"),
        ("config.toml", 'format = 5\ncommand = "train"', "config.toml' is not a valid run"),
        ("config.toml", "format = 7", "has format 7"),
    ]:
        shutil.copytree(finished.folder, tmp_path, dirs_exist_ok=True)
        (tmp_path / name).write_text(text)
        with pytest.raises(rjax.InputError, match=cause):
            rjax.resume(tmp_path)

    shutil.copy(finished.folder / "config.toml", tmp_path)
    text = (finished.folder / "metrics.csv").read_text()
    (tmp_path / "metrics.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert open_job(tmp_path).run.read_metrics() == open_job(finished.folder).run.read_metrics()
    (tmp_path / "metrics.csv").write_text(text.replace(",", ";"))
    with pytest.raises(rjax.InputError, match="must contain comma-separated numbers"):
        rjax.report(tmp_path, out=tmp_path / "report")

    (tmp_path / "policy.onnx").unlink()
    shutil.rmtree(tmp_path / "checkpoints")
    (tmp_path / "checkpoints" / "16").mkdir(parents=True)
    with pytest.raises(rjax.InputError, match="not a finished run"):
        rjax.eval(tmp_path)


def test_run_directory_is_never_overwritten_or_shared(finished, tmp_path):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in finished.folder.rglob("*")}

    expected_times = get_modification_times()
    with pytest.raises(rjax.InputError, match="already contains a run"):
        rjax.transfer(PAIR, out=finished.folder, **OPTIONS)
    assert rjax.resume(finished.folder) == finished
    assert get_modification_times() == expected_times

    with pytest.raises(rjax.InputError, match="another process is running"):
        rjax.transfer(PAIR, out=tmp_path, progress=lambda run, _: rjax.resume(run.path), **OPTIONS)


@pytest.mark.slow
def test_transfer_without_a_policy_trains_the_expert_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    walker = find_robot_file("walker").read_text()
    Path("<b>.xml").write_text(walker.replace("foot_left", "&lt;script>foot"))
    with pytest.raises(SimulatedCrash):
        rjax.transfer("hopper", "<b>.xml", task="walker", progress=crash_after(4000), **OPTIONS)
    Path("<b>.xml").unlink()
    result = rjax.resume("runs/<b>")
    assert result.summary["env_steps"] == OPTIONS["steps"]
    expert_summary = open_job(result.folder / "expert").run.read_summary()
    assert expert_summary["env_steps"] == OPTIONS["steps"] / 2
    assert expert_summary["target_score"] == result.summary["source_score"]
    assert expert_summary["source_score"] is None
    page = result.report.read_text(encoding="utf-8")
    assert "<b>.xml" not in page
    assert "<script>" not in page
    assert "&lt;script&gt;foot_joint" in page
    assert onnxruntime.InferenceSession(result.policy).get_outputs()[0].shape == ["batch", 6]
