"""Behavior cloning."""

import numpy as np
import pytest

from rjax.imitation.cloning import clone_behavior
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.architecture import Architecture


def test_clone_behavior_ignores_constant_inputs_and_explores_unused_actions():
    obs = np.float32(np.random.default_rng(0).normal(size=(200, 2)) * [1, 0])
    demonstrations = Demonstrations(observations=obs, actions=obs / 2, rewards=None, is_last=None)
    policy = clone_behavior(demonstrations, Architecture((16, 16)), seed=0)
    np.testing.assert_allclose(policy(obs), policy(obs + np.array([0, 3])), atol=1e-6)
    assert policy.exploration_scale == pytest.approx([1, 1])
