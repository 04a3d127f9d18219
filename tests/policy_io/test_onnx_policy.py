"""The exported `policy.onnx`: its graph, its metadata, and reading it back."""

import dataclasses
import json
import math
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import rjax
from rjax.morphology.model.role import Role
from rjax.networks.activations import ACTIVATION_FUNCTIONS, Activation
from rjax.networks.mlp import set_activation
from rjax.networks.policy import Policy
from rjax.policy_io.mlp_import import read_mlp_policy
from rjax.policy_io.observation_layout import describe_observation
from rjax.policy_io.onnx_policy import export_policy, load_policy
from tests.support.onnx_graphs import run_onnx_policy
from tests.support.toy_problem import Cruise, make_cruise_env

RNG = np.random.default_rng(0)
ENV = make_cruise_env().make_eval_env(Role.TARGET)


class UnboundedCruise(Cruise):
    has_unbounded_actions = True


class CruiseWithLastAction(Cruise):
    def observe(self, robot, sim, memory):
        return sim.action

    def control_bounds(self, robot, servo_span):
        return np.array([[-4.0, 4.0]])  # wider than the control range of ±1


def make_layer(input_size, output_size):
    kernel = RNG.standard_normal((input_size, output_size), np.float32) / np.float32(
        input_size**0.5
    )
    return {"kernel": kernel, "bias": RNG.standard_normal(output_size, np.float32) / 4}


def make_policy(layers, **fields):
    return Policy(layers, np.zeros(1, np.float32), np.ones(1, np.float32), **fields)


def test_export_preserves_every_activation_and_unbounded_actions(tmp_path):
    activations = [
        Activation(name, (None, "before", "after")[index % 3])
        for index, name in enumerate(ACTIVATION_FUNCTIONS)
    ]
    hidden_layers = [set_activation(make_layer(6, 6), activation) for activation in activations]
    first = set_activation(make_layer(1, 6), Activation("relu"))
    last = make_layer(6, 1) | {"bias": np.float32([5])}
    critic = [make_layer(1, 3), make_layer(3, 1)]
    policy = make_policy([first, *hidden_layers, last], input_limit=math.inf, critic=critic)
    path, obs = tmp_path / "policy.onnx", np.linspace(-30, 30, 9, dtype=np.float32)[:, None]
    path.write_bytes(export_policy(policy, dataclasses.replace(ENV, task=UnboundedCruise()), {}))

    act = jax.jit(Policy.__call__)
    expected = run_onnx_policy(path, obs)
    np.testing.assert_allclose(act(policy, obs), expected, atol=1e-4)
    np.testing.assert_allclose(act(read_mlp_policy(path, "policy"), obs), expected, atol=1e-4)
    loaded = load_policy(path, "policy")[0].replace(exploration_scale=None)
    jax.tree.map(np.testing.assert_array_equal, loaded, policy)


def test_export_outputs_last_action_if_task_observes_it():
    policy = make_policy([make_layer(1, 6), make_layer(6, 1)])
    policy.layers[-1]["kernel"] *= 3
    obs = np.linspace(-3, 3, 30, dtype=np.float32)[:, None]
    env = dataclasses.replace(ENV, task=CruiseWithLastAction())
    session = onnxruntime.InferenceSession(export_policy(policy, env, {}))
    ctrl, last_action = session.run(["action", "last_action"], {"obs": obs})
    np.testing.assert_allclose(last_action, np.clip(policy(obs), -1, 1), atol=1e-5)
    assert abs(last_action - ctrl / 4).max() > 0.1  # The control alone does not determine it.

    model = onnx.load_model_from_string(export_policy(policy, ENV, {}))
    assert [output.name for output in model.graph.output] == ["action"]
    metadata = json.loads(model.metadata_props[0].value)
    assert metadata["observation"] == [{"name": "observe", "size": 1}]
    assert metadata["home_qpos"] == [0]


@pytest.mark.parametrize(
    ("robot", "task"),
    [
        ("ant", "ant"),
        ("ant", "joystick"),
        ("ant", "run"),
        ("hopper", "hopper"),
        ("cheetah", "dash"),
        (Path(__file__).parents[2] / "robots/design/fish.xml", "swim"),
        ("push-3", "push"),
        ("push-3", "reach"),
        *(("adroit", task) for task in ("door", "hammer", "relocate", "pen")),
    ],
)
def test_observation_layout_covers_observation(robot, task):
    env = rjax.make_env(robot, task=task).make_eval_env(Role.TARGET)
    segments = describe_observation(env)["observation"]
    assert len(segments) > 1
    assert sum(segment["size"] for segment in segments) == env.observation_size
