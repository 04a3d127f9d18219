"""Reading rsl_rl checkpoints without PyTorch."""

import collections
import io
import os
import pickle
import sys
import types
import zipfile

import numpy as np
import pytest

from rjax.errors import InputError
from rjax.networks.mlp import apply_mlp
from rjax.policy_io.rsl_rl_checkpoint import read_mean_action_std, read_rsl_rl_policy

RNG = np.random.default_rng(0)
OBS = 30 * RNG.standard_normal((8, 5))
ACTION_STD = np.array([0.2, 0.4, 0.9])


@pytest.fixture
def save_checkpoint(tmp_path, monkeypatch):
    """Writes an object as `torch.save` does, with its NumPy arrays as tensors."""
    storage_class = type("FloatStorage", (), {"__module__": "torch"})
    rebuild = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    for value in (storage_class, rebuild):
        monkeypatch.setitem(
            sys.modules, value.__module__, types.SimpleNamespace(**{value.__name__: value})
        )
    storages = []

    class TensorPickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, bytearray):
                return None
            storages.append(value)
            return "storage", storage_class, str(len(storages) - 1), "cuda:0", len(value) // 4

        def reducer_override(self, value):
            if not isinstance(value, np.ndarray):
                return NotImplemented
            array = np.asfortranarray(value, np.float32)
            storage = bytearray(bytes(4) + array.tobytes("F"))  # with an offset of one element
            strides = tuple(stride // 4 for stride in array.strides)
            return rebuild, (storage, 1, array.shape, strides, False, collections.OrderedDict())

    def save(checkpoint):
        path, buffer = tmp_path / "model_9.pt", io.BytesIO()
        TensorPickler(buffer, protocol=2).dump(checkpoint)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model_9/data.pkl", buffer.getvalue())
            for index, storage in enumerate(storages):
                archive.writestr(f"model_9/data/{index}", bytes(storage))
        return path

    return save


def make_network(input_size, output_size):
    """Returns the state dictionaries of an MLP and of its normalizer."""
    shapes = {
        "0.weight": (6, input_size),
        "0.bias": 6,
        "2.weight": (output_size, 6),
        "2.bias": output_size,
    }
    normalizer = {"_mean": RNG.random((1, input_size)), "_std": RNG.random((1, input_size)) + 1}
    return {key: RNG.standard_normal(shape) / 4 for key, shape in shapes.items()}, normalizer


def apply_network(network, activate=lambda x: np.where(x > 0, x, np.expm1(x))):
    weights, normalizer = network
    inputs = (OBS - normalizer["_mean"]) / (normalizer["_std"] + 0.01)
    hidden = activate(inputs @ weights["0.weight"].T + weights["0.bias"])
    return hidden @ weights["2.weight"].T + weights["2.bias"]


def make_checkpoint(version, actor, critic):
    def prefix_keys(prefix, arrays):
        return collections.OrderedDict({f"{prefix}.{key}": array for key, array in arrays.items()})

    if version == 5:
        actor, critic = (
            prefix_keys("mlp", weights) | prefix_keys("obs_normalizer", normalizer)
            for weights, normalizer in (actor, critic)
        )
        actor["distribution.log_std_param"] = np.log(ACTION_STD)
        return {"actor_state_dict": actor, "critic_state_dict": critic, "iter": 9}
    model = prefix_keys("actor", actor[0]) | prefix_keys("critic", critic[0]) | {"std": ACTION_STD}
    if version == 3:
        model |= prefix_keys("actor_obs_normalizer", actor[1])
        return {"model_state_dict": model | prefix_keys("critic_obs_normalizer", critic[1])}
    return {
        "model_state_dict": model,
        "obs_norm_state_dict": actor[1],
        "privileged_obs_norm_state_dict": critic[1],
    }


@pytest.mark.parametrize("version", [2, 3, 5])
def test_checkpoint_keeps_actor_critic_and_std(save_checkpoint, version):
    actor, critic = make_network(5, 3), make_network(5, 1)
    path = save_checkpoint(make_checkpoint(version, actor, critic))
    policy = read_rsl_rl_policy(path, "model", None)
    np.testing.assert_allclose(policy(OBS), apply_network(actor), atol=1e-5)
    values = apply_mlp(policy.critic, policy.normalize(OBS))
    np.testing.assert_allclose(values, apply_network(critic), atol=1e-5)
    action_std = read_mean_action_std(path, "model") * policy.exploration_scale
    np.testing.assert_allclose(action_std, ACTION_STD, rtol=1e-5)


def test_checkpoint_omits_critic_with_other_inputs(save_checkpoint):
    path = save_checkpoint(make_checkpoint(3, make_network(5, 3), make_network(8, 1)))
    assert read_rsl_rl_policy(path, "model", None).critic is None


def test_checkpoint_activation_comes_from_agent_config_or_option(save_checkpoint):
    actor = make_network(5, 3)
    path = save_checkpoint(make_checkpoint(3, actor, make_network(5, 1)))
    policy = read_rsl_rl_policy(path, "model", "tanh")
    np.testing.assert_allclose(policy(OBS), apply_network(actor, np.tanh), atol=1e-5)
    (path.parent / "params").mkdir()
    config = "policy:\n  activation: relu\n  actor_hidden_dims: !!python/tuple [6]"
    (path.parent / "params/agent.yaml").write_text(config)
    policy = read_rsl_rl_policy(path, "model", "tanh")
    np.testing.assert_allclose(policy(OBS), apply_network(actor, lambda x: x.clip(0)), atol=1e-5)


def test_checkpoint_cannot_run_code(save_checkpoint, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(InputError, match=r"is a pickle.*refers to \w+\.mkdir"):
        read_rsl_rl_policy(save_checkpoint({"infos": DirectoryCreator()}), "model", None)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"memory_a.rnn.weight_ih_l0": np.ones((2, 2))}, "no plain MLP.*memory_a"),
        ({"actor.0.bias": np.full(6, np.nan)}, "not finite"),
        ({"std": np.ones(2)}, "2 σ for 3 actions"),
    ],
)
def test_checkpoint_with_unsupported_actor_is_refused(save_checkpoint, entry, message):
    checkpoint = make_checkpoint(3, make_network(5, 3), make_network(5, 1))
    checkpoint["model_state_dict"] |= entry
    with pytest.raises(InputError, match=message):
        read_rsl_rl_policy(save_checkpoint(checkpoint), "model", None)
