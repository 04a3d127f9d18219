"""A policy with a closed-form effect on the puck."""

import numpy as np

from rjax.networks.policy import Policy


def make_constant_policy(action):
    """Returns a policy with one input and one output that always takes `action`."""
    layer = {"kernel": np.zeros((1, 1), np.float32), "bias": np.float32([action])}
    return Policy(layers=[layer, layer], mean=np.zeros(1, np.float32), std=np.ones(1, np.float32))
