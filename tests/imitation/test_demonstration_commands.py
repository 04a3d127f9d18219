"""Recording demonstrations, and the commands and methods that learn from them."""

import numpy as np
import onnxruntime
import pytest

import rjax
from rjax.runs.run_directory import DEMOS_FILE
from tests.support.toy_problem import write_pair_files

SMALL_RUN_OPTIONS = {"envs": 32, "unroll": 8, "width": 16, "episodes": 4}

# The reward is nonzero only near a velocity of 1, so it does not guide exploration.
SPARSE_TASK_SOURCE = """
import jax, rjax
class SparseCruise(rjax.Task):
    horizon, period, reads, has_success = 20, 0.04, (), True
    def start(self, robot, key): return robot.qpos0, jax.random.normal(key, (1,)) / 10, None
    def observe(self, robot, sim, memory): return sim.qvel
    def judge(self, robot, before, ctrl, after, memory):
        is_near = abs(after.qvel[0] - 1) < 0.1
        return rjax.Verdict(1.0 * is_near, success=is_near)
"""


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with the pucks, the sparse task and optimal demonstrations of the weak puck."""
    directory = tmp_path_factory.mktemp("inputs")
    write_pair_files(directory)
    (directory / "sparse.py").write_text(SPARSE_TASK_SOURCE)
    statistics = rjax.record(
        directory / "weak.xml",
        policy=lambda obs: [0.8],
        task=str(directory / "sparse.py"),
        out=directory / "demos.npz",
    )
    assert statistics == {"episodes": 25, "steps": 500, "score": 1}
    return directory


def compute_action_at_unit_velocity(result):
    session = onnxruntime.InferenceSession(result.policy)
    return session.run(None, {"obs": np.float32([[1.0]])})[0].item()


def test_record_rejects_existing_file_and_unsuccessful_policy(input_directory):
    robot = input_directory / "weak.xml"
    options = {"task": str(input_directory / "sparse.py"), "policy": lambda obs: [0.0]}
    with pytest.raises(rjax.InputError, match="must be a new file"):
        rjax.record(robot, out=input_directory / "demos.npz", **options)
    with pytest.raises(rjax.InputError, match="succeeds too rarely"):
        rjax.record(robot, out=input_directory / "unsuccessful.npz", **options)
    assert not (input_directory / "unsuccessful.npz").exists()


@pytest.mark.parametrize(("learner", "step_count"), [("ppo", 0), ("npg", 4096), ("sac", 4096)])
@pytest.mark.slow
def test_train_starts_from_cloned_policy(input_directory, tmp_path, learner, step_count):
    result = rjax.train(
        input_directory / "weak.xml",
        task=str(input_directory / "sparse.py"),
        demos=input_directory / "demos.npz",
        learner=learner,
        steps=step_count,
        out=tmp_path,
        **SMALL_RUN_OPTIONS,
    )
    assert result.summary["zero_shot_score"] == result.summary["target_score"] == 1
    assert compute_action_at_unit_velocity(result) == pytest.approx(0.8, abs=0.08)
    assert result.summary["env_steps"] == step_count
    with np.load(tmp_path / DEMOS_FILE) as stored_arrays:
        assert len(stored_arrays["observations"]) == 500


@pytest.mark.parametrize(
    ("method", "expected_action"), [("bc", 0.8), ("soil", 0.25), ("irl", 0.25)]
)
@pytest.mark.slow
def test_transfer_imitates_actions_or_states(input_directory, tmp_path, method, expected_action):
    """The strong puck needs the action 1/4 for the velocity that the weak one has at 0.8."""
    task_path = tmp_path / "zero_reward.py"
    task_path.write_text(SPARSE_TASK_SOURCE.replace("1.0 * is_near", "0.0"))
    result = rjax.transfer(
        input_directory / "weak.xml",
        input_directory / "strong.xml",
        task=str(task_path),
        demos=input_directory / "demos.npz",
        method=method,
        steps=60_000,
        discount=0.5,
        out=tmp_path / "run",
        **SMALL_RUN_OPTIONS,
    )
    assert compute_action_at_unit_velocity(result) == pytest.approx(expected_action, abs=0.04)


def test_sweep_scores_clones_and_validates_each_learner(input_directory, tmp_path):
    robots = input_directory / "weak.xml", input_directory / "weak.xml"
    options = {
        "task": str(input_directory / "sparse.py"),
        "demos": input_directory / "demos.npz",
        **SMALL_RUN_OPTIONS,
    }
    result = rjax.sweep(
        *robots, method="bc", learner="sac", seeds=1, out=tmp_path / "bc", **options
    )
    assert result.summary["target_score"] == 1

    options["demos"] = tmp_path / "without_rewards.npz"
    with np.load(input_directory / "demos.npz") as arrays:
        np.savez(options["demos"], observations=arrays["observations"], actions=arrays["actions"])
    with pytest.raises(rjax.InputError, match="no 'rewards'"):
        rjax.sweep(*robots, method="dapg", learner="ppo,sac", out=tmp_path / "dapg", **options)


def test_transfer_rejects_unused_demonstrations(input_directory):
    with pytest.raises(rjax.InputError, match="--demos is for"):
        rjax.transfer("ant-length-mass", demos=input_directory / "demos.npz")
