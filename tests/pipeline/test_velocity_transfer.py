"""From a deployed policy to a deployable one."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import rjax
from rjax.pipeline.velocity.outputs import is_original_better
from rjax.pipeline.velocity.trials import StepRecord, Trials
from rjax.policy_io.policy_specs import format_policy_spec
from tests.support.quadruped import JOINT_NAMES, POLICY_SPEC, make_quadruped_xml


def write_policy(path, observation_size):
    """Writes a random ELU network whose outputs exceed ±1."""
    rng = np.random.default_rng(0)
    arrays = {
        "w0": rng.normal(0, 0.05, (observation_size, 16)),
        "w1": rng.normal(0, 0.05, (16, 8)),
        "b1": np.repeat([-1.5, 1.5], 4),
    }
    nodes = [
        helper.make_node("MatMul", ["obs", "w0"], ["hidden"]),
        helper.make_node("Elu", ["hidden"], ["activated"]),
        helper.make_node("Gemm", ["activated", "w1", "b1"], ["actions"]),
    ]
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, [1, observation_size])],
        [helper.make_tensor_value_info("actions", onnx.TensorProto.FLOAT, [1, 8])],
        [numpy_helper.from_array(np.float32(array), name) for name, array in arrays.items()],
    )
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source.xml").write_text(make_quadruped_xml())
    Path("target.xml").write_text(make_quadruped_xml(1.1, leg_order=("RR", "FL", "RL", "FR")))
    Path("policy_spec.toml").write_text(format_policy_spec(POLICY_SPEC))
    write_policy("policy.onnx", POLICY_SPEC.observation_size)


def run_policy(path, obs):
    return onnxruntime.InferenceSession(path).run(None, {"obs": obs})[0]


def test_transfer_keeps_the_weights_and_the_interface(inputs):
    options = {"envs": 16, "unroll": 8, "steps": 1024, "lr": 0, "episodes": 1, "method": "finetune"}
    result = rjax.transfer(
        "source.xml", "target.xml", task="velocity", policy="policy.onnx", **options
    )
    for obs in np.random.default_rng(1).normal(size=(5, 1, POLICY_SPEC.observation_size)):
        expected = run_policy("policy.onnx", np.float32(obs))
        assert np.abs(expected).max() > 1
        np.testing.assert_allclose(run_policy(result.policy, np.float32(obs)), expected, atol=1e-5)
    spec = tomllib.loads((result.folder / "policy_spec.toml").read_text())
    source_spec = tomllib.loads(Path("policy_spec.toml").read_text())
    assert spec["joint_names"] == list(JOINT_NAMES)
    assert spec["observations"] == source_spec["observations"]
    assert spec["stiffness"] == pytest.approx([40 * 1.1**4] * 8, rel=1e-3)

    locomotion = result.summary["locomotion"]
    assert locomotion.keys() == {"source", "zero_shot", "target"}
    assert locomotion["source"]["falls"] == 0
    assert 0 < locomotion["source"]["pushes_survived"] < locomotion["source"]["push_trials"]
    assert "pushes survived" in str(result)
    assert "Foot contacts" in result.report.read_text()
    assert "task_energy" in (result.folder / "metrics.csv").read_text()
    calibration = json.loads((result.folder / "calibration.json").read_text())
    assert 0.25 < calibration["push_speed"] < 4


def test_policy_of_another_size_is_refused_with_the_list_of_terms(inputs):
    write_policy("policy.onnx", POLICY_SPEC.observation_size + 1)
    with pytest.raises(rjax.InputError, match=r"projected_gravity.*joint_pos_rel"):
        rjax.transfer("source.xml", "target.xml", task="velocity", policy="policy.onnx")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("original_falls", "trained_falls", "trained_reward", "expected"),
    [(0, 9, 2.0, True), (9, 0, 0.5, False), (5, 6, 2.0, False), (6, 5, 0.5, True)],
)
def test_selection_prefers_clearly_fewer_falls_and_then_the_return(
    original_falls, trained_falls, trained_reward, expected
):
    def make_trials(fall_count, reward):
        records = StepRecord(**dict.fromkeys(StepRecord._fields))._replace(
            terminated=(np.arange(96) < fall_count)[None], reward=np.full((1, 96), reward)
        )
        return Trials(None, None, records)

    original, trained = make_trials(original_falls, 1.0), make_trials(trained_falls, trained_reward)
    assert is_original_better(original, trained) == expected
