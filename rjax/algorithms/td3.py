"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018)."""

import jax
import jax.numpy as jnp

from rjax.algorithms.base import ActorParams
from rjax.algorithms.off_policy import OffPolicyAlgorithm
from rjax.algorithms.off_policy_state import OffPolicyState, compute_unsquashed_action
from rjax.networks.policy import Policy
from rjax.options import option, override_default

_TARGET_NOISE_LIMIT = 2.5  # in standard deviations
# Outputs beyond the threshold are penalized, because the gradient of tanh vanishes there.
_SATURATION_THRESHOLD = 2.0
_SATURATION_PENALTY = 1e-2


class TD3(OffPolicyAlgorithm):
    """A deterministic policy that explores with additive Gaussian noise."""

    initial_action_std: float = override_default(OffPolicyAlgorithm, "noise", 0.15)
    target_noise_std: float = option(
        "smoothing", 0.2, "Noise σ on the actions in the critics' targets.", low=0, high=1
    )
    action_penalty: float = option(
        "effort", 0.0, "Weight of the mean squared action in the actor's loss.", low=0
    )

    def init_extra_actor_params(self, policy: Policy, is_pretrained: bool) -> ActorParams:
        return {}

    def compute_exploration_action(
        self, state: OffPolicyState, obs: jax.Array, noise: jax.Array
    ) -> jax.Array:
        action = self.get_policy(state).act_on_normalized(obs)
        if state.expert is None:
            return action + self.initial_action_std * noise
        return action + self.expert_action_std * state.expert.get_exploration_scale() * noise

    def sample_target_action(
        self, state: OffPolicyState, obs: jax.Array, action_mask: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        action = state.squash_action(compute_unsquashed_action(state.target_actor_params, obs))
        noise = jax.random.normal(key, action.shape).clip(-_TARGET_NOISE_LIMIT, _TARGET_NOISE_LIMIT)
        noise_std = self.target_noise_std * self.get_policy(state).get_exploration_scale()
        return state.clip_action(action + noise_std * noise), jnp.zeros(())

    def sample_actor_action(
        self,
        state: OffPolicyState,
        params: ActorParams,
        obs: jax.Array,
        action_mask: jax.Array,
        key: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        unsquashed = compute_unsquashed_action(params, obs)
        action = state.squash_action(unsquashed)
        saturation = jax.nn.relu(abs(unsquashed) / state.action_limit - _SATURATION_THRESHOLD)
        penalty = _SATURATION_PENALTY * saturation**2 + self.action_penalty * action**2
        return action, jnp.mean(penalty)
