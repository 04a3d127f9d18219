"""Options that have no effect, or that need too much memory."""

import pytest

import rjax
from rjax.design_search.config import DesignSearchConfig
from rjax.pipeline import memory
from rjax.pipeline.unused_options import log_unused_options
from rjax.runs.transfer_config import TransferConfig
from tests.support.toy_problem import Cruise, make_puck

PREFIX = "These options have no effect on this run: "


@pytest.mark.parametrize(
    ("options", "expected_flags"),
    [
        ({"xi": 0.2, "h": 2, "lr": 0.1, "seed": 1, "path": "paced", "capacity": None}, None),
        ({"method": "finetune", "xi": 0.2, "h": 2, "path": "paced"}, "--xi, --h, --path"),
        ({"learner": "sac", "clip": 0.1, "hindsight": 0.5, "lr": 0.1}, "--clip, --hindsight"),
        ({"task": "push", "hindsight": 0.5}, None),
        ({"method": "bc", "lr": 0.1, "width": 8, "learner": "npg"}, "--lr, --learner"),
        (
            {"rounds": 3, "demo_weight": 1, "demo_steps": 500},
            "--rounds, --demo-weight, --demo-steps",
        ),
        ({"method": "dapg", "demo_weight": 1, "demo_steps": 500}, None),
        ({"network": "graph", "rounds": 3, "noise": 1}, "--noise"),
        ({"contacts": 8, "solver_iterations": 2}, "--contacts, --solver-iterations"),
        ({"contacts": 8, "solver_iterations": 2, "backend": "mjx"}, None),
    ],
)
def test_log_unused_options_names_each_in_one_line(caplog, options, expected_flags):
    options = {"task": "ant"} | options
    config = TransferConfig.resolve(options, policy_name="ant", accelerator=False)
    log_unused_options(options, [config])
    assert caplog.messages == ([f"{PREFIX}{expected_flags}."] if expected_flags else [])


def test_log_unused_options_covers_a_design_search(caplog):
    options = {"method": "mlp", "sharing": 0.5, "pruning": False, "candidates": 2, "nodes": 5}
    config = DesignSearchConfig.resolve(options, task_name="dash", has_start_robot=False)
    log_unused_options(options, [config])
    assert caplog.messages == [f"{PREFIX}--sharing, --candidates."]


def test_train_logs_unused_options_before_training(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("rjax.pipeline.job.complete_job", lambda *_: None)
    rjax.train("hopper", task="hopper", out=tmp_path, capacity=5000)
    assert f"{PREFIX}--capacity." in caplog.messages


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"servo_span": 1}, "--servo-span has no effect"),
        ({"push_speed": 1}, "--push-speed has no effect"),
        ({"term_noise": 1}, "--term-noise has no effect"),
        ({"base": "free"}, "--base is only for a URDF"),
        ({"package_root": "."}, "--package-root is only for a URDF"),
    ],
)
def test_train_refuses_option_that_the_robot_or_task_cannot_use(tmp_path, options, cause):
    with pytest.raises(rjax.InputError, match=cause):
        rjax.train(make_puck(2), task=Cruise(), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "argument", "options"),
    [
        (rjax.train, "ant", {"task": "ant", "steps": 1e8}),
        (rjax.transfer, "ant-length-mass", {"steps": 1e8}),
        (rjax.sweep, "ant-length-mass", {"steps": 1e8}),
        (rjax.fuse, "push-3", {"learner": "ppo", "steps": 1e8}),
        (rjax.design, "walker", {"steps": 1e10}),
    ],
)
def test_command_refuses_batch_that_exceeds_the_memory(
    tmp_path, monkeypatch, command, argument, options
):
    monkeypatch.setattr(memory, "get_available_host_bytes", lambda: 4 * 2**30)
    with pytest.raises(rjax.InputError, match=r"--envs 1000000 .* 4\.0 GiB is available"):
        command(argument, envs=1e6, backend="native", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not memory.psutil.LINUX, reason="Only Linux has control groups.")
def test_available_host_bytes_respects_a_container_limit(tmp_path, monkeypatch):
    path = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_FILES", [path])
    path.write_text("max\n")
    assert memory.get_available_host_bytes() > 0
    path.write_text("4096\n")
    assert memory.get_available_host_bytes() == 0
