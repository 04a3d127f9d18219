"""Transfers that start from a policy of another tool."""

import json

import gymnasium
import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest

import rjax
from rjax.tasks.loading import make_task
from rjax.utils.paths import BUILTIN_EXPERTS
from tests.support.toy_problem import make_puck

SMALL_RUN_OPTIONS = {"envs": 32, "unroll": 8, "episodes": 4, "checkpoints": 1}
UNIT_VELOCITY_TASK_SOURCE = """
import rjax
class Cruise(rjax.Task):
    horizon = 20
    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(-((after.qvel[0] - 1) ** 2))
"""


@pytest.fixture
def transfer_puck(tmp_path):
    """Runs a transfer from a puck whose optimal control is 0.8, in a control range of ±2."""
    task_path = tmp_path / "cruise.py"
    task_path.write_text(UNIT_VELOCITY_TASK_SOURCE)
    source = make_puck(1.25)
    source.actuator_ctrlrange *= 2
    options = SMALL_RUN_OPTIONS | {"task": task_path, "steps": 4000, "width": 8}

    def run_transfer(policy, **extra_options):
        return rjax.transfer(
            source, make_puck(4), policy=policy, out=tmp_path / "run", **options, **extra_options
        )

    return run_transfer


@pytest.mark.parametrize("output", [0.8, 0.4], ids=["control", "action"])
@pytest.mark.slow
def test_policy_function_may_return_controls_or_actions(transfer_puck, output):
    result = transfer_puck(lambda obs: (np.array([output]), None), period=0.06, source_period=0.02)
    assert result.summary["original_score"] == pytest.approx(0, abs=0.01)
    assert result.summary["source_score"] == pytest.approx(0, abs=0.01)
    assert result.summary["env_steps"] == 1000 + 11 * 256
    metadata = json.loads(onnx.load(result.policy).metadata_props[0].value)
    assert metadata["joints"] == ["x"]
    assert metadata["action_scale"] == [1]
    assert metadata["control_period"] == 0.06


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (
            lambda obs: [-0.5],
            r"scores -\d+\.\d on the source .* zero actions score -20\.0\. Likely",
        ),
        (lambda obs: [np.nan], "not finite"),
        (lambda obs: [0, 0], "maps 2 observations to 2 actions"),
        (lambda obs: obs[7], "fails on 2 observations: index 7"),
    ],
)
def test_import_rejects_invalid_policy_before_writing(transfer_puck, tmp_path, policy, message):
    with pytest.raises(rjax.InputError, match=message):
        transfer_puck(policy)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["ant", "humanoid"])
def test_extra_observation_matches_gymnasium(name):
    reference = gymnasium.make(f"{name.title()}-v5").unwrapped
    reference.reset(seed=0)
    for _ in range(30):
        obs = reference.step(np.zeros(reference.model.nu))[0]
    extra_obs = make_task(name).compute_extra_observation(reference.data)
    assert len(extra_obs) == len(obs) - (reference.model.nq - 2 + reference.model.nv)
    np.testing.assert_array_equal(extra_obs, obs[-len(extra_obs) :])
    assert mujoco.mju_norm(reference.data.cfrc_ext.ravel()) > 0


def write_stable_baselines_policy(path):
    """Writes the Ant expert with a batch size of 1, all 105 observations and a value output."""
    model = onnx.load(BUILTIN_EXPERTS["ant"])
    graph, helper, float_type = model.graph, onnx.helper, onnx.TensorProto.FLOAT
    graph.input[0].CopyFrom(helper.make_tensor_value_info("input", float_type, [1, 105]))
    selection = np.eye(105, 27, dtype=np.float32)
    graph.initializer.append(onnx.numpy_helper.from_array(selection, "selection"))
    graph.node.insert(0, helper.make_node("MatMul", ["input", "selection"], ["obs"]))
    graph.node.append(helper.make_node("ReduceSum", ["obs"], ["value"]))
    graph.output.insert(0, helper.make_tensor_value_info("value", float_type, [1, 1]))
    del model.metadata_props[:]
    onnx.save(model, path)


@pytest.mark.slow
def test_import_retains_score_of_onnx_policy_with_extra_observation(tmp_path):
    policy_path = tmp_path / "external.onnx"
    write_stable_baselines_policy(policy_path)
    options = SMALL_RUN_OPTIONS | {"steps": 41_000, "import_steps": 40_000, "episodes": 8}
    result = rjax.transfer("ant-leg-emerge", policy=policy_path, out=tmp_path / "run", **options)
    assert result.summary["original_score"] > 3500
    assert result.summary["source_score"] > 0.8 * result.summary["original_score"]
    assert onnxruntime.InferenceSession(result.policy).get_inputs()[0].shape == ["batch", 35]


@pytest.mark.slow
def test_import_rejects_controls_beyond_servo_span(tmp_path):
    task_path = tmp_path / "bend.py"
    task_path.write_text(UNIT_VELOCITY_TASK_SOURCE.replace("qvel", "qpos"))
    arm = mujoco.MjSpec.from_string("""
      <mujoco><worldbody><body><joint name="j" damping="0.1"/><geom size="0.05"/></body></worldbody>
        <actuator><position joint="j" kp="9" ctrlrange="-2 2"/></actuator></mujoco>""")
    options = SMALL_RUN_OPTIONS | {"task": task_path, "steps": 2000, "out": tmp_path / "run"}
    with pytest.raises(rjax.InputError, match="--servo-span"):
        rjax.transfer(arm, arm, policy=lambda obs: [1.0], **options)
    result = rjax.transfer(arm, arm, policy=lambda obs: [1.0], servo_span=1.5, width=8, **options)
    assert result.summary["original_score"] > -0.2
