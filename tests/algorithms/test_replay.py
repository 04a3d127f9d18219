"""The replay buffer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rjax.algorithms.replay import ReplayBuffer
from rjax.envs.state import Observation
from rjax.imitation.demonstrations import Demonstrations
from tests.support.transitions import make_partial_transitions

SAMPLE_COUNT = 9000


def make_rollout(alpha):
    """Returns four transitions whose reward equals `alpha`."""
    values = jnp.full((2, 2), alpha)
    observation = Observation(values[..., None], values[..., None])
    return make_partial_transitions(
        observation=observation,
        action=values[..., None],
        reward=values,
        next_observation=observation,
        alpha=values,
        terminated=jnp.zeros((2, 2), bool),
        action_mask=jnp.ones((2, 2, 1), bool),
    )


@pytest.mark.parametrize(
    ("min_alpha", "row_counts_by_reward"),
    [(0, {0.125: 2, 0.25: 4, 0.5: 4, 7: 1, 8: 1}), (0.3, {0.5: 4, 7: 1, 8: 1})],
)
def test_replay_buffer_keeps_demonstrations_and_skips_low_alpha(min_alpha, row_counts_by_reward):
    ones = jnp.ones((3, 1))
    demonstrations = Demonstrations(
        observations=ones,
        actions=ones,
        rewards=jnp.array([7.0, 8, 9]),
        is_last=jnp.array([False, False, True]),
    )
    buffer = ReplayBuffer.create(10, Observation(ones, ones), 1, demonstrations)
    for alpha in (0.0, 0.125, 0.25, 0.5):
        buffer = buffer.insert(make_rollout(alpha))

    indices = buffer.sample_indices(jax.random.PRNGKey(0), (SAMPLE_COUNT,), min_alpha)
    rewards, sample_counts = np.unique(buffer[indices].reward, return_counts=True)
    assert rewards.tolist() == list(row_counts_by_reward)
    row_counts = np.array(list(row_counts_by_reward.values()))
    np.testing.assert_allclose(
        sample_counts / SAMPLE_COUNT, row_counts / row_counts.sum(), atol=0.02
    )
