"""Proximal policy optimization (Schulman et al., 2017).

The actor's learning rate adapts to keep the KL divergence of each update near `max_kl`. It starts
low for a pretrained policy.
"""

from typing import Any

import jax
import jax.numpy as jnp

from rjax.algorithms.base import ActorParams, Metrics
from rjax.algorithms.on_policy import OnPolicyAlgorithm
from rjax.algorithms.on_policy_state import OnPolicyState, OptimizationInputs
from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.optimizer import OptimizedParams
from rjax.networks.policy import Policy
from rjax.networks.robot_graph import create_graph_policy
from rjax.options import option

NETWORK_NAMES = ("mlp", "graph", "graph++")

_RECURRENT_BPTT_LENGTH = 4
_MAX_LOG_RATIO = 10  # keeps the probability ratio finite
_SKIP_KL_FACTOR = 3  # A minibatch whose KL divergence exceeds this times `max_kl` is skipped.

_ACCELERATOR_UNROLL_LENGTH = 8
_ACCELERATOR_MIN_UPDATE_COUNT = 240
_ACCELERATOR_MIN_ENV_COUNT = 256
_ACCELERATOR_MAX_ENV_COUNT = 8192  # saturates a large GPU
_LARGE_BATCH_ENV_COUNT = 4096

type _ActorCritic = tuple[OptimizedParams, OptimizedParams]


class PPO(OnPolicyAlgorithm):
    """Several epochs of Adam on each rollout, with the clipped surrogate objective."""

    learning_rate: float = option("lr", 1.5e-3, "Learning rate of the policy.", low=0, high=1)
    clip_epsilon: float = option(
        "clip", 0.2, "Clipping range ε of the probability ratio.", low=0, high=1
    )
    network: str = option(
        "network",
        "mlp",
        "Policy network: mlp, graph (NerveNet) or graph++ (recurrent NerveNet).",
        static=True,
    )
    message_round_count: int = option(
        "rounds", 2, "Message-passing rounds per action of a graph.", low=1, high=16, static=True
    )
    has_linear_skip: bool = option(
        "reflexes",
        False,
        "Add a linear skip connection from the inputs to the actions of a graph network.",
        static=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network != "mlp" and (self.hidden_sizes or self.activation or self.has_layer_norm):
            raise InputError(
                "--hidden-sizes, --activation and --layer-norm are for --network mlp, not "
                f"{self.network}, whose size is --width."
            )

    @property
    def is_recurrent(self) -> bool:
        return self.network == "graph++"

    @property
    def bptt_length(self) -> int:
        return _RECURRENT_BPTT_LENGTH if self.is_recurrent else 1

    @classmethod
    def get_accelerator_defaults(
        cls, step_count: int, env_count: int | None = None
    ) -> dict[str, Any]:
        """Selects the largest power of two of environments that leaves enough updates."""
        if not env_count:
            steps_per_env = _ACCELERATOR_UNROLL_LENGTH * _ACCELERATOR_MIN_UPDATE_COUNT
            env_limit = max(int(step_count // steps_per_env), _ACCELERATOR_MIN_ENV_COUNT)
            env_count = min(2 ** (env_limit.bit_length() - 1), _ACCELERATOR_MAX_ENV_COUNT)
        defaults: dict[str, Any] = {"envs": env_count, "unroll": _ACCELERATOR_UNROLL_LENGTH}
        if env_count >= _LARGE_BATCH_ENV_COUNT:
            defaults |= {"minibatches": 16, "lr": 3e-3}
        return defaults

    def validate(
        self, observation_size: int, action_size: int, demonstrations: Demonstrations | None
    ) -> None:
        if self.unroll_length % self.bptt_length:
            raise InputError(
                f"--network graph++ needs an --unroll that is a multiple of {self.bptt_length}, "
                f"not {self.unroll_length}."
            )

    def init_policy(self, env: Environment, key: jax.Array) -> Policy:
        if self.network == "mlp":
            return super().init_policy(env, key)
        return create_graph_policy(
            env,
            key,
            hidden_size=self.hidden_size,
            round_count=1 if self.is_recurrent else self.message_round_count,
            recurrent=self.is_recurrent,
            use_skip_connection=self.has_linear_skip,
        )

    def optimize_networks(
        self, state: OnPolicyState, inputs: OptimizationInputs
    ) -> tuple[OnPolicyState, Metrics]:
        learning_rate = (
            self.learning_rate * state.adaptive_lr_scale * inputs.lr_scale * inputs.is_warmed_up
        )

        def train_on_minibatch(
            networks: _ActorCritic, indices: jax.Array
        ) -> tuple[_ActorCritic, tuple[jax.Array, jax.Array]]:
            actor, critic = networks
            batch = inputs.samples[indices]

            def compute_loss_and_kl(params: ActorParams) -> tuple[jax.Array, jax.Array]:
                distribution = state.compute_distribution(
                    params, batch.inputs, batch.hidden_state, self.bptt_length
                )
                log_ratio = batch.compute_log_ratio(distribution)
                ratio = jnp.exp(jnp.minimum(log_ratio, _MAX_LOG_RATIO))
                clipped_ratio = jnp.clip(ratio, 1 - self.clip_epsilon, 1 + self.clip_epsilon)
                objective = jnp.minimum(
                    ratio * batch.advantage, clipped_ratio * batch.advantage
                ).mean()
                loss = inputs.compute_demonstration_loss(params, indices) - objective
                loss += self.regularization_weight * batch.compute_regularization_loss(distribution)
                return loss, jnp.mean(ratio - 1 - log_ratio)

            gradients, kl = jax.grad(compute_loss_and_kl, has_aux=True)(actor.params)
            if inputs.aggregate_gradients is not None:
                gradients = inputs.aggregate_gradients(gradients)
            is_within_kl_limit = kl < _SKIP_KL_FACTOR * self.max_kl
            actor = actor.apply_gradients(gradients, learning_rate * is_within_kl_limit)
            critic, critic_loss = self.update_critic(
                critic, batch, inputs.lr_scale * state.critic_lr_scale
            )
            return (actor, critic), (kl, critic_loss)

        (actor, critic), (minibatch_kls, critic_losses) = jax.lax.scan(
            train_on_minibatch, (state.actor, state.critic), inputs.minibatch_indices
        )
        kl = minibatch_kls[-self.minibatch_count :].mean()  # of the last epoch
        correction = jnp.clip(self.max_kl / jnp.maximum(kl, 1e-9), 0.1, 2) ** 0.3
        correction = jnp.where(learning_rate > 0, correction, 1)
        adaptive_lr_scale = jnp.clip(state.adaptive_lr_scale * correction, 1e-3, 1)
        state = state.replace(actor=actor, critic=critic, adaptive_lr_scale=adaptive_lr_scale)
        return state, {"kl": kl, "critic_loss": critic_losses.mean(), "lr": learning_rate}
