"""Deep deterministic policy gradients (Lillicrap et al., 2016): TD3 without its three additions.

Unlike in the paper, the policy is a moving average of the actor. With a single critic the actor
oscillates, and one iterate can have half the success rate of the average.
"""

from typing import ClassVar

import jax
import numpy as np
import optax

from rjax.algorithms.base import Metrics, UpdateInputs
from rjax.algorithms.off_policy_state import OffPolicyState
from rjax.algorithms.td3 import TD3
from rjax.envs.state import Observation
from rjax.networks.policy import Policy
from rjax.options import override_default
from rjax.tasks.base import Task

_AVERAGED_UPDATE_COUNT = 24
_MAX_NOISE_SCALE = 2.0
_MIN_NOISE_SCALE = 0.1


class DDPG(TD3):
    """One critic, no actor delay and no target smoothing."""

    default_step_budget: ClassVar[int] = 400_000
    critic_count: ClassVar[int] = 1

    actor_delay: int = override_default(TD3, "actor_delay", 1)
    target_noise_std: float = override_default(TD3, "smoothing", 0.0)

    def init_state(
        self,
        key: jax.Array,
        observation: Observation,
        policy: Policy,
        is_pretrained: bool,
        task: Task,
    ) -> OffPolicyState:
        state = super().init_state(key, observation, policy, is_pretrained, task)
        return state.replace(averaged_actor_params=state.actor.params)

    def update(
        self, state: OffPolicyState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        state, metrics = super().update(state, inputs, key)
        averaged_params = optax.incremental_update(
            state.target_actor_params, state.averaged_actor_params, 1 / _AVERAGED_UPDATE_COUNT
        )
        backbone = state.actor.params["backbone"]
        if backbone is not None:  # Rounding errors of the average must not change its constants.
            averaged_backbone = averaged_params["backbone"].replace(constants=backbone.constants)
            averaged_params = averaged_params | {"backbone": averaged_backbone}
        return state.replace(averaged_actor_params=averaged_params), metrics

    def compute_exploration_action(
        self, state: OffPolicyState, obs: jax.Array, noise: jax.Array
    ) -> jax.Array:
        """Scales σ per environment, so that the data has both large and small perturbations."""
        noise_scales = np.geomspace(_MAX_NOISE_SCALE, _MIN_NOISE_SCALE, len(obs), dtype=np.float32)
        return super().compute_exploration_action(
            state.replace(averaged_actor_params=None), obs, noise * noise_scales[:, None]
        )
