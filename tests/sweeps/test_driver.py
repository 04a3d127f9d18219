"""Sweeps from start to report: batching, shared experts, failures, resuming and Ray."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import rjax
from rjax.options import format_arguments
from rjax.pipeline.single_robot import SingleRobotJob
from rjax.pipeline.transfer import TransferJob
from rjax.training.sharding import ShardedTrainer
from tests.support.sweeps import SMALL_RUN_OPTIONS, read_csv_rows
from tests.support.toy_problem import write_pair_files

# Appended to the task file. The first worker that loads it publishes its PID and blocks.
BLOCK_FIRST_WORKER_SOURCE = """
import os, time
if os.getpid() != {driver_pid}:
    try:
        os.symlink(str(os.getpid()), {pid_link!r})
        time.sleep(100)
    except FileExistsError:
        pass
"""


@pytest.fixture(scope="module")
def pair_path(tmp_path_factory):
    """The pair file of the two pucks, with a trained expert for the source."""
    directory = tmp_path_factory.mktemp("pucks")
    path = write_pair_files(directory)
    rjax.train(
        directory / "weak.xml",
        task=directory / "cruise.py",
        out=directory / "expert",
        **SMALL_RUN_OPTIONS,
    )
    path.write_text(path.read_text() + 'policy = "expert"\n')
    return path


@pytest.fixture
def ray_cluster(monkeypatch, tmp_path):
    """A Ray cluster of two nodes on the loopback interface."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # binds every port to 127.0.0.1
    # Without this file, the head node queries cloud metadata services even with usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    node_options = {
        "num_cpus": 1,
        "num_gpus": 0,
        "node_ip_address": "127.0.0.1",
        "object_store_memory": 10**8,
    }
    cluster = cluster_utils.Cluster(
        initialize_head=True, head_node_args=node_options | {"include_dashboard": False}
    )
    cluster.add_node(**node_options)
    yield cluster
    cluster.shutdown()


def read_metric_values(run_path):
    """Returns the rows of `metrics.csv` as lists, without the elapsed time."""
    rows = TransferJob.open(run_path).run.read_metrics()
    return [[value for name, value in sorted(row.items()) if name != "seconds"] for row in rows]


def get_summary_mtimes(sweep_path):
    return {path: path.stat().st_mtime_ns for path in sweep_path.glob("cells/[0-9]*/summary.json")}


def test_sweep_compiles_once_and_matches_separate_runs(pair_path, tmp_path, compilations):
    grid = {"h": [0, 3], "xi": "0, 0.2", "seeds": 2, "method": "fixed", "chunk": 3}
    comparison = rjax.sweep(
        pair_path, out=tmp_path / "sweep", import_steps=200, **grid, **SMALL_RUN_OPTIONS
    )
    assert [event["fun_name"] for event in compilations].count("jit(train)") == 1
    rows = read_csv_rows(comparison.table)
    assert [(row["h"], row["xi"], row["seed"]) for row in rows] == [
        (h, xi, seed) for h in ("0.0", "3.0") for xi in ("0.0", "0.2") for seed in "01"
    ]
    for row in (rows[0], rows[7]):
        options = SMALL_RUN_OPTIONS | {name: float(row[name]) for name in ("h", "xi", "seed")}
        reference = rjax.transfer(pair_path, out=tmp_path / row["h"], method="fixed", **options)
        # A cell is self-contained, so it still works outside of the sweep's directory.
        cell_path = (comparison.folder / row["run"]).rename(tmp_path / f"moved{row['h']}")
        assert TransferJob.open(cell_path).config == TransferJob.open(reference.folder).config
        np.testing.assert_allclose(
            read_metric_values(cell_path),
            read_metric_values(reference.folder),
            rtol=2e-3,
            atol=1e-5,
        )
        assert rjax.eval(cell_path)["score"] == float(row["target_score"])
        assert (cell_path / "report.html").exists()
    assert comparison.report.read_text(encoding="utf-8").count("data:image/svg+xml") == 2


@pytest.mark.slow
def test_sweep_shares_expert_between_methods_and_merges_equal_cells(tmp_path):
    options = SMALL_RUN_OPTIONS | {"method": "evolve,finetune", "xi": [0.1, 0.2], "lr": [0, 1e-3]}
    comparison = rjax.sweep(write_pair_files(tmp_path), out=tmp_path / "sweep", **options)
    rows = read_csv_rows(comparison.table)
    assert [row["method"] for row in rows] == ["evolve"] * 4 + ["finetune"] * 2
    assert {row["env_steps"] for row in rows} == {str(SMALL_RUN_OPTIONS["steps"])}
    (expert_path,) = comparison.folder.glob("bases/*/expert")
    assert SingleRobotJob.open(expert_path).config.option_values["lr"] == 1.5e-3


def test_sweep_marks_diverged_cell_without_affecting_others(pair_path, tmp_path):
    options = SMALL_RUN_OPTIONS | {"h": [0, 1, 2], "method": "fixed", "chunk": 3}
    reference = rjax.sweep(pair_path, out=tmp_path / "a", **options)
    run_steps = ShardedTrainer.run_steps

    def run_steps_with_nan_in_second_cell(trainer):
        config = trainer.device_state.config
        exponents = config.reward_weight_exponent * np.array([1, np.nan, 1], np.float32)
        config = config.replace(reward_weight_exponent=exponents)
        trainer.device_state = trainer.device_state.replace(config=config)
        return run_steps(trainer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ShardedTrainer, "run_steps", run_steps_with_nan_in_second_cell)
        comparison = rjax.sweep(pair_path, out=tmp_path / "b", **options)
    statuses = [row["status"] for row in read_csv_rows(comparison.table)]
    assert statuses == ["finished", "diverged", "finished"]
    for cell in ("cells/0", "cells/2"):
        expected = read_metric_values(reference.folder / cell)
        assert read_metric_values(comparison.folder / cell) == expected
    assert "1 diverged" in str(comparison)
    assert rjax.resume(comparison.folder).summary == comparison.summary


@pytest.mark.slow
def test_resume_completes_killed_sweep_without_repeating_cells(pair_path, tmp_path):
    out = tmp_path / "sweep"
    command = [sys.executable, "-m", "rjax", "sweep", pair_path, "--out", out]
    options = SMALL_RUN_OPTIONS | {"h": "0,1,2", "seeds": 2, "chunk": 3, "method": "fixed"}
    for name, value in options.items():
        command += format_arguments(name, value)
    process = subprocess.Popen(command)
    while not get_summary_mtimes(out):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    mtimes_before_resume = get_summary_mtimes(out)
    assert "unfinished" in str(rjax.report(out))

    comparison = rjax.resume(out)
    assert 0 < len(mtimes_before_resume) < 6
    assert get_summary_mtimes(out).items() > mtimes_before_resume.items()
    assert comparison.summary["runs"] == {"finished": 6, "diverged": 0, "unfinished": 0}
    with pytest.raises(rjax.InputError, match="already contains a sweep"):
        rjax.sweep(pair_path, out=out)


@pytest.mark.slow
def test_ray_sweep_ends_each_cell_once_after_worker_is_killed(
    pair_path, ray_cluster, tmp_path, caplog
):
    input_directory = Path(shutil.copytree(pair_path.parent, tmp_path / "inputs"))
    pid_link, task_path = tmp_path / "worker_pid", input_directory / "cruise.py"
    task_path.write_text(
        task_path.read_text()
        + BLOCK_FIRST_WORKER_SOURCE.format(driver_pid=os.getpid(), pid_link=str(pid_link))
    )
    ended_counts = []

    def kill_blocked_worker():
        while not pid_link.is_symlink():
            time.sleep(0.05)
        os.kill(int(pid_link.readlink().name), signal.SIGKILL)

    def record_cell_end(ended_count, cell_count):
        ended_counts.append(ended_count)
        if ended_count == 0:
            shutil.rmtree(input_directory)  # Workers must not depend on the user's files.
            threading.Thread(target=kill_blocked_worker, daemon=True).start()

    comparison = rjax.sweep(
        input_directory / pair_path.name,
        out=tmp_path / "sweep",
        ray=ray_cluster.address,
        on_cell_end=record_cell_end,
        h=[0, 1],
        seeds=2,
        method="fixed",
        **SMALL_RUN_OPTIONS,
    )
    assert "A worker died" in caplog.text
    assert ended_counts == [0, 1, 2, 3, 4]
    for row in read_csv_rows(comparison.table):
        assert rjax.eval(comparison.folder / row["run"])["score"] == float(row["target_score"])
