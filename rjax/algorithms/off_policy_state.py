"""The state of the off-policy algorithms, and the forward passes of its networks."""

import jax
import jax.numpy as jnp
from flax import struct

from rjax.algorithms.base import ActorParams
from rjax.envs.state import Observation
from rjax.networks.mlp import Layers, apply_mlp
from rjax.networks.normalization import RunningStatistics
from rjax.networks.optimizer import OptimizedParams
from rjax.networks.policy import Policy, apply_network


class OffPolicyState(struct.PyTreeNode):
    """An actor, its action-value critics, their target networks and running statistics.

    Attributes:
        actor: The parameters "backbone" and "layers", and those of `init_extra_actor_params`.
        critics: The layers of each critic.
        expert: The pretrained policy that training started from, if any.
        action_limit: The bound on the magnitude of an action.
        averaged_actor_params: A moving average of the actor. If present, it is the policy.
    """

    actor: OptimizedParams
    critics: OptimizedParams
    target_actor_params: ActorParams
    target_critic_params: list[Layers]
    expert: Policy | None
    obs_statistics: RunningStatistics
    reward_statistics: RunningStatistics
    update_count: jax.Array
    action_limit: float = struct.field(pytree_node=False)
    averaged_actor_params: ActorParams | None = None

    def normalize_obs(self, obs: jax.Array) -> jax.Array:
        return self.obs_statistics.normalize(obs)

    def squash_action(self, unsquashed: jax.Array) -> jax.Array:
        """Maps an actor's outputs to actions within ±`action_limit`, with a slope of 1 at 0."""
        return self.action_limit * jnp.tanh(unsquashed / self.action_limit)

    def clip_action(self, action: jax.typing.ArrayLike) -> jax.Array:
        return jnp.clip(action, -self.action_limit, self.action_limit)


def compute_unsquashed_action(params: ActorParams, obs: jax.Array) -> jax.Array:
    """Returns an actor's outputs before the tanh, [batch, actions], for normalized `obs`."""
    return apply_network(params["layers"], params["backbone"], obs, obs[..., :0])[0]


def compute_q_values(
    critics: list[Layers], observation: Observation, action: jax.Array
) -> jax.Array:
    """Returns the action values, [critics, batch], for a normalized `observation`."""

    inputs = jnp.concatenate([observation.obs, observation.privileged, action], axis=-1)
    return jnp.stack([apply_mlp(layers, inputs)[:, 0] for layers in critics])
