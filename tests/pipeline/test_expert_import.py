"""The import of a source policy: exact copies, their verification, and other architectures."""

import jax
import numpy as np
import onnx
import pytest

from rjax.errors import InputError
from rjax.morphology.model.role import Role
from rjax.networks.activations import Activation
from rjax.networks.architecture import Architecture
from rjax.pipeline.expert_import import import_expert
from rjax.policy_io.onnx_policy import load_policy
from rjax.policy_io.source import PolicySource
from rjax.runs.transfer_config import TransferConfig
from tests.support.onnx_graphs import run_onnx_policy, write_onnx_policy
from tests.support.toy_problem import make_cruise_env

ENV = make_cruise_env().make_eval_env(Role.SOURCE)  # Its optimal control is 0.8.
OBS = np.linspace(0, 1, 5, dtype=np.float32)[:, None]
RNG = np.random.default_rng(0)
ARRAYS = {
    "std": np.array([0.002]),  # so that inputs exceed 10, and running statistics cannot hold it
    "w1": RNG.standard_normal((1, 6)) / 500,
    "w2": RNG.standard_normal((6, 1)) / 20,
    "b2": np.array([0.8]),
    "limit": 0.7,
}


def write_policy(directory, last="Identity(y)"):
    body = f"""x = Div(obs, std)  h = MatMul(x, w1)  a = Elu(h)  y = Gemm(a, w2, b2)
        action = {last}"""
    return write_onnx_policy(directory / "external.onnx", body, (1, 1), **ARRAYS)


def import_policy(path, **options):
    options = {"task": "run", "steps": 8000, "episodes": 4} | options
    config = TransferConfig.resolve(options, policy_name="policy", accelerator=False)
    return import_expert(PolicySource.resolve(path), ENV, config, compares_with_zero_actions=True)


def assert_copies_weights(expert, path):
    assert expert.config.import_step_count is None
    actions = jax.jit(expert.policy.__call__)(OBS)
    np.testing.assert_allclose(actions, run_onnx_policy(path, OBS), atol=1e-5)


@pytest.mark.parametrize("last", ["Identity(y)", "Min(y, limit)"])
def test_import_copies_weights_without_distillation(tmp_path, last):
    path = write_policy(tmp_path, last=last)
    expert = import_policy(path)
    assert_copies_weights(expert, path)
    (tmp_path / "expert.onnx").write_bytes(expert.file_contents)
    assert_copies_weights(expert, tmp_path / "expert.onnx")


@pytest.mark.parametrize(("width", "expected_size"), [(64, 6), (9, 9), (4, 6)])
def test_width_widens_inherited_actor_or_is_noted(tmp_path, width, expected_size):
    path = write_policy(tmp_path)
    expert = import_policy(path, width=width)
    assert_copies_weights(expert, path)
    assert Architecture.from_layers(expert.policy.layers).hidden_sizes == (expected_size,)
    assert any("keeps its 6 units with elu" in note for note in expert.config.notes) == (width == 4)


def test_import_distills_into_another_architecture(tmp_path):
    path = write_policy(tmp_path)
    expert = import_policy(path, hidden_sizes="8-8", activation="relu")
    assert expert.config.import_step_count == 2000
    assert Architecture.from_layers(expert.policy.layers) == Architecture(
        (8, 8), Activation("relu")
    )
    np.testing.assert_allclose(expert.policy(OBS[-1:]), run_onnx_policy(path, OBS[-1:]), atol=0.02)


def scale_output(graph):
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.9), "factor"))
    graph.node[-1].op_type = "Mul"
    graph.node[-1].input.append("factor")


def quantize_kernel(graph):
    (kernel,) = (tensor for tensor in graph.initializer if tensor.name == "kernel_1")
    values = np.round(onnx.numpy_helper.to_array(kernel) / 0.01).astype(np.int8)
    kernel.CopyFrom(onnx.numpy_helper.from_array(values, "quantized"))
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.01), "step"))
    node = onnx.helper.make_node("DequantizeLinear", ["quantized", "step"], ["kernel_1"])
    graph.node.insert(0, node)


@pytest.mark.parametrize("edit_graph", [scale_output, quantize_kernel])
def test_import_follows_edited_graph_of_own_export(tmp_path, edit_graph):
    model = onnx.load_model_from_string(import_policy(write_policy(tmp_path)).file_contents)
    edit_graph(model.graph)
    onnx.save(model, path := tmp_path / "edited.onnx")
    assert_copies_weights(import_policy(path), path)
    with pytest.raises(InputError, match="edited or quantized"):
        load_policy(path, "edited")
