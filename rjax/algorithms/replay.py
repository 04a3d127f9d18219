"""An on-device replay buffer that records the α of each transition."""

import jax
import jax.numpy as jnp
from flax import struct

from rjax.envs.state import Observation
from rjax.imitation.demonstrations import Demonstrations
from rjax.rollouts.unroll import Transition
from rjax.utils.trees import index_tree


class ReplayTransition(struct.PyTreeNode):
    """The fields of a `Transition` that off-policy algorithms need. `reward` is unweighted."""

    observation: Observation
    action: jax.Array
    reward: jax.Array
    next_observation: Observation
    alpha: jax.Array
    terminated: jax.Array
    action_mask: jax.Array
    step_count: jax.Array | None = None  # only for hindsight relabeling


class ReplayBuffer(struct.PyTreeNode):
    """A ring buffer of transitions, preceded by demonstrations that are never overwritten.

    Attributes:
        storage: The transitions, [demonstration_count + capacity].
        is_filled: Whether each row of `storage` holds a transition.
        write_index: The next row to write, relative to the start of the ring.
        demonstration_count: The number of rows before the ring.
        action_limit: The magnitude to which stored actions are clipped.
    """

    storage: ReplayTransition
    is_filled: jax.Array
    write_index: jax.Array
    demonstration_count: int = struct.field(pytree_node=False)
    action_limit: float = struct.field(default=1.0, pytree_node=False)

    @classmethod
    def create(
        cls,
        capacity: int,
        observation: Observation,
        action_size: int,
        demonstrations: Demonstrations | None,
        stores_step_count: bool = False,
    ) -> "ReplayBuffer":
        """Returns a buffer with an empty ring.

        Args:
            capacity: The number of rows in the ring.
            observation: A batch of observations, for their shapes and dtypes.
            action_size: The number of actions.
            demonstrations: Episodes with rewards, which are stored with α = 1.
            stores_step_count: Whether to support `sample_future_indices`.
        """
        demonstration_count = 0 if demonstrations is None else len(demonstrations.observations)
        row_count = demonstration_count + capacity

        def allocate_rows(batch: jax.Array) -> jax.Array:
            return jnp.zeros((row_count, *batch.shape[1:]), batch.dtype)

        storage = ReplayTransition(
            observation=jax.tree.map(allocate_rows, observation),
            action=jnp.zeros((row_count, action_size)),
            reward=jnp.zeros(row_count),
            next_observation=jax.tree.map(allocate_rows, observation),
            alpha=jnp.zeros(row_count),
            terminated=jnp.zeros(row_count, bool),
            action_mask=jnp.zeros((row_count, action_size), bool),
        )
        is_filled = jnp.zeros(row_count, bool)
        if demonstrations is not None:
            storage = jax.tree.map(
                lambda rows, values: rows.at[:demonstration_count].set(values),
                storage,
                _convert_demonstrations(demonstrations, observation.privileged.shape[-1]),
            )
            is_filled = is_filled.at[:demonstration_count].set(~demonstrations.is_last)
        if stores_step_count:
            storage = storage.replace(step_count=jnp.zeros(row_count, int))
        return cls(
            storage=storage,
            is_filled=is_filled,
            write_index=jnp.zeros((), int),
            demonstration_count=demonstration_count,
        )

    @property
    def capacity(self) -> int:
        """The number of rows in the ring."""
        return len(self.is_filled) - self.demonstration_count

    def __getitem__(self, indices: jax.Array) -> ReplayTransition:
        return index_tree(self.storage, indices)

    def insert(self, transitions: Transition) -> "ReplayBuffer":
        """Returns the buffer with a rollout, [time, envs], in place of its oldest transitions."""
        action = transitions.action.clip(-self.action_limit, self.action_limit)
        new_rows = ReplayTransition(
            observation=transitions.observation,
            action=action * transitions.action_mask,
            reward=transitions.reward,
            next_observation=transitions.next_observation,
            alpha=transitions.alpha,
            terminated=transitions.terminated,
            action_mask=transitions.action_mask,
            step_count=None if self.storage.step_count is None else transitions.step_count,
        )
        row_count = transitions.reward.size
        ring_indices = (self.write_index + jnp.arange(row_count)) % self.capacity
        indices = self.demonstration_count + ring_indices

        def write_rows(rows: jax.Array, values: jax.Array) -> jax.Array:
            values = values.reshape(row_count, *rows.shape[1:])
            return rows.at[indices].set(values, unique_indices=True)

        return self.replace(
            storage=jax.tree.map(write_rows, self.storage, new_rows),
            is_filled=write_rows(self.is_filled, jnp.ones(row_count, bool)),
            write_index=(self.write_index + row_count) % self.capacity,
        )

    def sample_indices(
        self, key: jax.Array, shape: tuple[int, ...], min_alpha: jax.Array
    ) -> jax.Array:
        """Returns row indices of this `shape`, uniform over the rows with α ≥ `min_alpha`."""
        is_eligible = self.is_filled & (self.storage.alpha >= min_alpha)
        (eligible_indices,) = jnp.nonzero(is_eligible, size=len(is_eligible))
        return eligible_indices[jax.random.randint(key, shape, 0, is_eligible.sum())]

    def sample_future_indices(
        self, indices: jax.Array, key: jax.Array, env_count: int, horizon: int
    ) -> jax.Array:
        """Returns for each of `indices` a uniformly sampled row from the rest of its episode.

        An index is returned unchanged if the sampled step is not stored yet, or is past an early
        end of the episode.

        Args:
            indices: Row indices.
            key: A PRNG key.
            env_count: The number of rows between consecutive steps of one environment.
            horizon: The maximum length of an episode.
        """
        step_counts = self.storage.step_count
        assert step_counts is not None
        ring_indices = indices - self.demonstration_count
        step_offsets = jax.random.randint(key, indices.shape, 0, horizon - step_counts[indices])
        row_offsets = step_offsets * env_count
        future_indices = self.demonstration_count + (ring_indices + row_offsets) % self.capacity
        is_stored = row_offsets <= (self.write_index - 1 - ring_indices) % self.capacity
        is_same_episode = step_counts[future_indices] == step_counts[indices] + step_offsets
        is_valid = is_stored & is_same_episode & (ring_indices >= 0)
        return jnp.where(is_valid, future_indices, indices)


def _convert_demonstrations(
    demonstrations: Demonstrations, privileged_size: int
) -> ReplayTransition:
    """Returns transitions at α = 1. Of the privileged inputs, only the first (2α − 1) is known."""
    assert demonstrations.rewards is not None
    row_count = len(demonstrations.observations)
    privileged = jnp.zeros((row_count, privileged_size)).at[:, 0].set(1)
    return ReplayTransition(
        observation=Observation(jnp.asarray(demonstrations.observations), privileged),
        action=jnp.asarray(demonstrations.actions),
        reward=jnp.asarray(demonstrations.rewards),
        next_observation=Observation(demonstrations.next_observations, privileged),
        alpha=jnp.ones(row_count),
        terminated=jnp.zeros(row_count, bool),
        action_mask=jnp.ones(demonstrations.actions.shape, bool),
    )
