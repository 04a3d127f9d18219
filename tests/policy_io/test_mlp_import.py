"""Reading MLPs from ONNX graphs, against ONNX Runtime."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from rjax.errors import InputError
from rjax.networks.activations import Activation
from rjax.networks.architecture import Architecture
from rjax.policy_io.mlp_import import read_mlp_policy
from rjax.policy_io.source import PolicySource
from tests.support.onnx_graphs import run_onnx_policy, write_onnx_policy

RNG = np.random.default_rng(0)
OBS = 3 * RNG.standard_normal((32, 5), np.float32)
SHAPES = {"w1": (5, 7), "b1": 7, "gamma": 7, "beta": 7, "w2": (4, 7), "b2": 4, "mean": 5}
ARRAYS = {name: RNG.standard_normal(shape) / 2 for name, shape in SHAPES.items()} | {
    "std": np.array([0.5, 2, -1, 0.1, 3]),
    "scale": np.array([0.5, -2, 1, 3]),
    "order": np.array([4, 2, 0, 1, 3]),
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "minus_two": -2.0,
    "two": 2.0,
    "root_two": 2**0.5,
    "epsilon": 1e-3,
}
STANDARDIZE = """
    m = ReduceMean<axes = [-1]>(h)  c = Sub(h, m)  p = Pow(c, two)  v = ReduceMean<axes = [-1]>(p)
    e = Add(v, epsilon)  s = Sqrt(e)  n = Div(c, s)"""


def write_mlp(
    directory, first="x = Identity(obs)", hidden="a = Relu(h)", last="action = Identity(y)", size=4
):
    body = f"""{first}  z = MatMul(x, w1)  h = Add(z, b1)  {hidden}
        y = Gemm<transB = 1>(a, w2, b2)  {last}"""
    return write_onnx_policy(directory / "policy.onnx", body, (5, size), opset=17, **ARRAYS)


def read_verified_policy(path):
    policy = read_mlp_policy(path, "policy")
    np.testing.assert_allclose(policy(OBS), run_onnx_policy(path, OBS), atol=1e-5, rtol=1e-5)
    return policy


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [
        ("a = Elu(h)", Activation("elu")),
        ("a = Max(h, zero)", Activation("relu")),
        ("a = LeakyRelu(h)", Activation("leaky_relu")),
        ("s = Sigmoid(h)  a = Mul(s, h)", Activation("swish")),
        ("s = Softplus(h)  t = Tanh(s)  a = Mul(h, t)", Activation("mish")),
        (
            "d = Div(h, root_two)  e = Erf(d)  f = Add(e, one)  g = Mul(h, f)  a = Mul(g, half)",
            Activation("gelu"),
        ),
        ("n = LayerNormalization(h, gamma, beta)  a = Elu(n)", Activation("elu", "before")),
        ("r = Relu(h)  a = LayerNormalization(r, gamma, beta)", Activation("relu", "after")),
        (f"{STANDARDIZE}  g = Mul(n, gamma)  a = Tanh(g)", Activation("tanh", "before", 1e-3)),
    ],
)
def test_read_mlp_policy_identifies_activation(tmp_path, hidden, expected):
    policy = read_verified_policy(write_mlp(tmp_path, hidden=hidden))
    assert Architecture.from_layers(policy.layers) == Architecture((7,), expected)


@pytest.mark.parametrize(
    ("first", "expected_limit"),
    [
        ("o = Sub(obs, mean)  x = Div(o, std)", math.inf),
        ("o = Sub(obs, mean)  d = Div(o, std)  x = Clip(d, minus_two, two)", 2),
        ("o = Sub(obs, mean)  d = Div(o, std)  u = Max(d, minus_two)  x = Min(u, two)", 2),
    ],
)
def test_read_mlp_policy_keeps_normalizer(tmp_path, first, expected_limit):
    policy = read_verified_policy(write_mlp(tmp_path, first=first))
    np.testing.assert_allclose([policy.mean, policy.std], [ARRAYS["mean"], abs(ARRAYS["std"])])
    assert policy.input_limit == expected_limit


@pytest.mark.parametrize(
    "parts",
    [
        {"first": "g = Gather<axis = 1>(obs, order)  x = Clip(g, minus_two, one)"},
        {"first": "c = Clip(obs, minus_two, two)  x = Div(c, std)"},
        {"first": "x = Min(obs, one)"},
        {"last": "l, r = Split<axis = -1>(y)  action = Tanh(r)", "size": 2},
        {"last": "t = Tanh(y)  action = Mul(t, scale)"},
        {"last": "c = Clip(y, minus_two, half)  action = Mul(c, scale)"},
    ],
)
def test_read_mlp_policy_folds_input_and_output_operators(tmp_path, parts):
    assert read_verified_policy(write_mlp(tmp_path, **parts)).squashed == ("size" in parts)


@pytest.mark.parametrize(
    "hidden",
    ["a = Sin(h)", "a = LeakyRelu<alpha = 0.2>(h)", "r = Relu(h)  a = Add(r, z)", "a = Softmax(h)"],
)
def test_read_mlp_policy_returns_none_for_other_graphs(tmp_path, hidden):
    assert read_mlp_policy(write_mlp(tmp_path, hidden=hidden), "policy") is None


def test_read_mlp_policy_reads_external_data(tmp_path):
    path, data_path = write_mlp(tmp_path), tmp_path / "weights"
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0
    )
    read_verified_policy(path)
    os.truncate(data_path, 5 * 2**30)
    with pytest.raises(InputError, match="'policy' has 5,120 MiB"):
        read_mlp_policy(path, "policy")
    data_path.unlink()
    with pytest.raises(InputError, match=r"cannot be read as ONNX.*weights"):
        read_mlp_policy(path, "policy")


def test_policy_source_refuses_large_file_by_its_size(tmp_path):
    path = write_mlp(tmp_path)
    os.truncate(path, 5 * 2**30)
    for argument in (path, tmp_path):
        with pytest.raises(InputError, match="5,120 MiB; the limit is 512 MiB"):
            PolicySource.resolve(argument)


@pytest.mark.skipif("RJAX_SHARED_DATA" not in os.environ, reason="needs published policies")
def test_read_mlp_policy_reads_published_policies():
    paths = sorted(Path(os.environ["RJAX_SHARED_DATA"]).glob("policies/*/*.onnx"))
    assert len(paths) >= 4
    for path in paths:
        policy = read_mlp_policy(path, path.name)
        assert Architecture.from_layers(policy.layers).hidden_sizes == (512, 256, 128)
        obs = policy.mean + policy.std * RNG.uniform(-0.5, 0.5, (16, policy.observation_size))
        np.testing.assert_allclose(policy(obs), run_onnx_policy(path, obs), atol=1e-5, rtol=0)
