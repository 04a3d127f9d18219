"""The state of the on-policy algorithms, and the data of one update."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from rjax.algorithms.base import ActorParams, GradientAggregator
from rjax.networks.distributions import DiagonalGaussian
from rjax.networks.normalization import RunningStatistics
from rjax.networks.optimizer import OptimizedParams
from rjax.networks.policy import Policy, apply_network
from rjax.utils.trees import index_tree

type DemonstrationLoss = Callable[[ActorParams, jax.Array], jax.Array]  # of sample indices


class OnPolicyState(struct.PyTreeNode):
    """A Gaussian actor, a state-value critic and their running statistics.

    Attributes:
        actor: The parameters "backbone", "layers" and "log_std". Its actions are in units of
            `exploration_scale`.
        exploration_scale: The relative noise of each action, [actions].
        critic: The layers of the critic.
        critic_lr_scale: The constant factor on the critic's learning rate.
        reward_moving_average: An exponential moving average of the reward per step.
        min_log_std: The current lower bound of log σ.
        adaptive_lr_scale: The factor on the actor's learning rate that tracks the KL target.
        is_pretrained: Whether training started from an expert or a clone.
        expert: The initial policy, if the loss keeps the actor near it.
    """

    actor: OptimizedParams
    exploration_scale: jax.Array
    critic: OptimizedParams
    critic_lr_scale: float = struct.field(pytree_node=False)
    obs_statistics: RunningStatistics
    reward_statistics: RunningStatistics
    reward_moving_average: jax.Array
    min_log_std: jax.Array
    adaptive_lr_scale: jax.Array
    is_pretrained: jax.Array
    update_count: jax.Array
    expert: Policy | None = None

    def normalize_obs(self, obs: jax.Array) -> jax.Array:
        return self.obs_statistics.normalize(obs)

    def apply_actor(
        self, params: ActorParams, inputs: jax.Array, hidden_state: jax.Array
    ) -> tuple[DiagonalGaussian, jax.Array]:
        """Returns the action distribution and the next hidden state.

        Args:
            params: The actor's parameters.
            inputs: Normalized observations, [..., observations]. Further columns are ignored.
            hidden_state: The recurrent state, [..., hidden state size].
        """
        inputs = inputs[..., : len(self.obs_statistics.mean)]
        mean, hidden_state = apply_network(
            params["layers"], params["backbone"], inputs, hidden_state
        )
        log_std = jnp.maximum(params["log_std"], self.min_log_std)
        return DiagonalGaussian(mean, log_std), hidden_state

    def compute_distribution(
        self,
        params: ActorParams,
        inputs: jax.Array,
        hidden_state: jax.Array | None = None,
        bptt_length: int = 1,
    ) -> DiagonalGaussian:
        """Returns the action distribution of each row of `inputs`.

        Args:
            params: The actor's parameters.
            inputs: As for `apply_actor`.
            hidden_state: The recorded state before each row, or None for a feedforward actor.
            bptt_length: Each group of this many rows is a sequence. The hidden state is recomputed
                along it from the recorded state of its first row.
        """
        if hidden_state is None:
            return self.apply_actor(params, inputs, inputs[..., :0])[0]
        if bptt_length == 1:
            return self.apply_actor(params, inputs, hidden_state)[0]
        means = []
        carry = hidden_state[::bptt_length]
        for offset in range(bptt_length):
            # A recorded state of zero marks the start of an episode.
            continues_episode = (hidden_state[offset::bptt_length, :1] != 0) | (offset == 0)
            distribution, carry = self.apply_actor(
                params, inputs[offset::bptt_length], carry * continues_episode
            )
            means.append(distribution.mean)
        return distribution.replace(mean=jnp.stack(means, 1).reshape(len(inputs), -1))


class SampleBatch(struct.PyTreeNode):
    """The transitions of a rollout with their training targets, [samples].

    Attributes:
        inputs: The normalized observation, followed by the critic's privileged inputs.
        action: In units of `OnPolicyState.exploration_scale`.
        log_prob: Of the unmasked actions, under the policy that sampled them.
        advantage: Standardized over the rollout.
        regularization_target: The action that the regularizers pull the mean toward, if any.
    """

    inputs: jax.Array
    hidden_state: jax.Array | None
    action: jax.Array
    action_mask: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    value_target: jax.Array
    regularization_target: jax.Array | None = None

    def __getitem__(self, indices: jax.Array) -> "SampleBatch":
        return index_tree(self, indices)

    def compute_regularization_loss(self, distribution: DiagonalGaussian) -> jax.Array | float:
        """Returns the mean squared distance of the mean action from `regularization_target`."""
        if self.regularization_target is None:
            return 0.0
        errors = (distribution.mean - self.regularization_target) * self.action_mask
        return (errors**2).sum(axis=-1).mean()

    def compute_log_ratio(self, distribution: DiagonalGaussian) -> jax.Array:
        """Returns the log probability ratio of `distribution` to the sampling policy, [samples]."""
        return (distribution.log_prob(self.action) * self.action_mask).sum(axis=-1) - self.log_prob


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizationInputs:
    """The inputs of `OnPolicyAlgorithm.optimize_networks`.

    Attributes:
        minibatch_indices: Indices into `samples`, [gradient steps, minibatch size].
        lr_scale: The annealing factor on the learning rates.
        is_warmed_up: Whether the critic's warmup is over, so that the actor is trained.
    """

    samples: SampleBatch
    minibatch_indices: jax.Array
    lr_scale: jax.Array
    is_warmed_up: jax.Array
    compute_demonstration_loss: DemonstrationLoss
    aggregate_gradients: GradientAggregator | None
