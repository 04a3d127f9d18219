"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import jax
import jax.numpy as jnp

from rjax.algorithms.base import ActorParams
from rjax.algorithms.off_policy import OffPolicyAlgorithm
from rjax.algorithms.off_policy_state import OffPolicyState
from rjax.networks.distributions import DiagonalGaussian
from rjax.networks.mlp import apply_hidden_layers, apply_mlp
from rjax.networks.policy import Policy
from rjax.options import option

_MIN_LOG_STD = -5.0
_MAX_LOG_STD = 1.0


class SAC(OffPolicyAlgorithm):
    """A tanh-squashed Gaussian policy that maximizes the sum of reward and weighted entropy."""

    target_entropy: float = option(
        "entropy", -1.0, "Target entropy per action of a new policy.", low=-5, high=0.6
    )
    expert_target_entropy: float = option(
        "expert_entropy",
        -0.2,
        "Target entropy per action of an expert, which must explore for a new gait.",
        low=-5,
        high=0.6,
    )
    initial_temperature: float = option(
        "temperature", 0.01, "Initial weight of the entropy.", low=1e-9
    )

    def init_extra_actor_params(self, policy: Policy, is_pretrained: bool) -> ActorParams:
        action_std = self.expert_action_std if is_pretrained else self.initial_action_std
        log_std_layer = {
            "kernel": 0 * policy.layers[-1]["kernel"],
            "bias": jnp.log(action_std * policy.get_exploration_scale()),
        }
        return {"log_std": log_std_layer, "log_temperature": jnp.log(self.initial_temperature)}

    def compute_exploration_action(
        self, state: OffPolicyState, obs: jax.Array, noise: jax.Array
    ) -> jax.Array:
        return _sample_squashed_action(state, state.actor.params, obs, noise)[0]

    def sample_target_action(
        self, state: OffPolicyState, obs: jax.Array, action_mask: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        params = state.actor.params
        noise = jax.random.normal(key, action_mask.shape)
        action, log_prob = _sample_squashed_action(state, params, obs, noise)
        # Relative to its target, the entropy neither rewards nor penalizes the end of an episode.
        excess_entropy = -self._compute_entropy_deficit(state, log_prob, action_mask)
        return action, jnp.exp(params["log_temperature"]) * excess_entropy

    def sample_actor_action(
        self,
        state: OffPolicyState,
        params: ActorParams,
        obs: jax.Array,
        action_mask: jax.Array,
        key: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        noise = jax.random.normal(key, action_mask.shape)
        action, log_prob = _sample_squashed_action(state, params, obs, noise)
        excess_entropy = -self._compute_entropy_deficit(state, log_prob, action_mask).mean()
        temperature = jnp.exp(params["log_temperature"])
        temperature_loss = temperature * jax.lax.stop_gradient(excess_entropy)
        entropy_bonus = jax.lax.stop_gradient(temperature) * excess_entropy
        return action, temperature_loss - entropy_bonus

    def _compute_entropy_deficit(
        self, state: OffPolicyState, log_prob: jax.Array, action_mask: jax.Array
    ) -> jax.Array:
        """Returns the target minus the sampled entropy, summed over the unmasked actions."""
        target = self.target_entropy if state.expert is None else self.expert_target_entropy
        return ((log_prob + target) * action_mask).sum(axis=-1)


def _sample_squashed_action(
    state: OffPolicyState, params: ActorParams, obs: jax.Array, noise: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns actions and the log density of each entry, both [batch, actions]."""
    *hidden_layers, mean_layer = params["layers"]
    features = apply_hidden_layers(hidden_layers, obs)
    distribution = DiagonalGaussian(
        mean=apply_mlp([mean_layer], features),
        log_std=apply_mlp([params["log_std"]], features).clip(_MIN_LOG_STD, _MAX_LOG_STD),
    )
    unsquashed = distribution.sample(noise)
    tanh_input = unsquashed / state.action_limit
    log_tanh_derivative = 2 * (jnp.log(2) - tanh_input - jax.nn.softplus(-2 * tanh_input))
    return state.squash_action(unsquashed), distribution.log_prob(unsquashed) - log_tanh_derivative
