"""Loading of policies from other tools."""

import functools
import sys

import jax
import numpy as np
import pytest

from rjax.errors import InputError
from rjax.policy_io.external import load_external_policy


@pytest.mark.parametrize("observation_size", [5, {"state": 5, "privileged": 9}])
@pytest.mark.parametrize("has_config", [True, False])
def test_brax_checkpoint_acts_as_in_brax(tmp_path, observation_size, has_config):
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo import checkpoint, networks

    arguments = {"activation": jax.nn.relu} if has_config else {}
    factory = functools.partial(
        networks.make_ppo_networks, policy_hidden_layer_sizes=(8, 4), **arguments
    )
    network = factory(observation_size, 3, preprocess_observations_fn=running_statistics.normalize)
    key = jax.random.PRNGKey(0)
    obs = jax.tree.map(lambda size: 3 * jax.random.normal(key, (7, size)) + 1, observation_size)
    statistics = running_statistics.init_state(jax.tree.map(lambda batch: batch[0], obs))
    params = (
        running_statistics.update(statistics, obs),
        network.policy_network.init(key),
        network.value_network.init(key),
    )
    config = checkpoint.network_config(observation_size, 3, True, factory)
    checkpoint.save(tmp_path, 100, params, config)
    (tmp_path / "000000000020").mkdir()  # an earlier step, which must be ignored
    if not has_config:
        next(tmp_path.glob("*/ppo_network_config.json")).unlink()

    expected, _ = networks.make_inference_fn(network)(params, deterministic=True)(obs, key)
    policy = load_external_policy(tmp_path, "brax", 3)
    (mlp,) = policy.read_mlps()
    for act in (policy.act, mlp):
        actual = act(obs["state"] if isinstance(obs, dict) else obs)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("distribution_type", ["tanh_normal", "normal"])
def test_brax_sac_checkpoint_keeps_weights(tmp_path, distribution_type):
    from brax.training.acme import running_statistics
    from brax.training.agents.sac import checkpoint, networks

    factory = functools.partial(
        networks.make_sac_networks,
        hidden_layer_sizes=(8, 4),
        policy_network_layer_norm=True,
        distribution_type=distribution_type,
    )
    network, key, rng = factory(5, 3), jax.random.PRNGKey(0), np.random.default_rng(0)
    obs = rng.standard_normal((7, 5), np.float32)
    shapes = jax.eval_shape(network.policy_network.init, key)
    weights = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32) / 2, shapes)
    params = (running_statistics.init_state(obs[0]), weights)
    checkpoint.save(tmp_path, 100, params, checkpoint.network_config(5, 3, False, factory))

    expected, _ = jax.jit(networks.make_inference_fn(network)(params, deterministic=True))(obs, key)
    (mlp,) = load_external_policy(tmp_path, "brax", 3).read_mlps()
    np.testing.assert_allclose(jax.jit(mlp.__call__)(obs), expected, atol=1e-4)


def test_brax_checkpoint_without_brax_names_extra(tmp_path, monkeypatch):
    (tmp_path / "_METADATA").touch()
    monkeypatch.setitem(sys.modules, "brax.training", None)
    with pytest.raises(InputError, match=r"rjax\[brax\]"):
        load_external_policy(tmp_path, "checkpoint", 3)
