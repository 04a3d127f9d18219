"""Simulates and ranks many trajectories from one initial state."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from rjax.envs.environment import Environment
from rjax.envs.state import EnvState, EpisodeState
from rjax.physics.base import FidelityLevel, PhysicsState
from rjax.planning.controller import Array
from rjax.planning.state_vector import flatten_state
from rjax.rollouts.unroll import OnDone, Transition, compute_first_episode_mask, unroll

# From the index of a step and the states as [trajectory, state] to actions as [trajectory, action].
type BatchController = Callable[[jax.Array, jax.Array], Array]


class Trajectories(struct.PyTreeNode):
    """Simulated steps with leading [time, trajectory] axes.

    The simulation continues past the end of an episode. The properties ignore those steps.
    """

    episodes: EpisodeState  # before each step
    next_physics: PhysicsState
    transitions: Transition

    def select(self, index: int) -> "Trajectories":
        """Returns one trajectory, whose leaves have only the [time] axis."""
        return jax.tree.map(lambda leaf: leaf[:, index], self)

    @property
    def states(self) -> jax.Array:
        """The state vector before each step."""
        return flatten_state(self.episodes.physics)

    @property
    def returns(self) -> jax.Array:
        return jnp.where(self._episode_mask, self.transitions.reward, 0).sum(axis=0)

    @property
    def mean_rewards(self) -> jax.Array:
        return self.returns / self._episode_mask.sum(axis=0)

    @property
    def ranking(self) -> jax.Array:
        """The trajectory indices, best first: by the time until a failure, and then by return."""
        steps_after_failure = self._failure_mask.cumsum(axis=0).sum(axis=0)
        return jnp.lexsort((-self.returns, steps_after_failure))

    @property
    def has_failed(self) -> jax.Array:
        return self._failure_mask.any(axis=0)

    @property
    def has_succeeded(self) -> jax.Array:
        """Whether each trajectory ends its episode with a success."""
        success = False if self.transitions.success is None else self.transitions.success
        return (success & self._episode_mask).any(axis=0)

    @property
    def _failure_mask(self) -> jax.Array:
        """The steps that terminate an episode without a success."""
        return self.transitions.terminated & self._episode_mask & ~self.has_succeeded

    @property
    def _episode_mask(self) -> jax.Array:
        return compute_first_episode_mask(self.transitions.done)


def simulate_trajectories(
    env: Environment,
    episode: EpisodeState,
    controller: BatchController,
    *,
    length: int,
    trajectory_count: int,
    level: FidelityLevel = FidelityLevel.FINE,
) -> Trajectories:
    """Simulates `length` steps of `trajectory_count` copies of `episode`, a batch of one."""

    def compute_action(
        state: EnvState, hidden_state: jax.Array, step_index: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        action = controller(step_index, flatten_state(state.episodes.physics))
        return jnp.asarray(action), hidden_state

    episodes = jax.tree.map(lambda leaf: jnp.repeat(leaf, trajectory_count, axis=0), episode)
    unused_key = jax.random.PRNGKey(0)  # No episode is reset.
    rollout = unroll(
        env,
        env.make_state(episodes, env.build_models(episodes.alpha, level), unused_key),
        compute_action,
        length,
        step_inputs=jnp.arange(length),
        on_done=OnDone.CONTINUE,
        record=lambda state, next_state: (state.episodes, next_state.episodes.physics),
    )
    visited_episodes, next_physics = rollout.records
    return Trajectories(visited_episodes, next_physics, rollout.transitions)
