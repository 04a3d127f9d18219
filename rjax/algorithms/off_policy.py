"""The base of the off-policy algorithms: critics, target networks and the loop over the replay.

The actor's output is squashed by tanh. The critics observe α, and use layer normalization, which
bounds their extrapolation on a robot that changes during training.

An expert has no critic, and may have no tanh. So during the warmup the expert acts, the critics
learn its values, and the actor is trained only to reproduce its actions.
"""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from rjax.algorithms.base import ActorParams, Algorithm, Metrics, UpdateInputs, compute_lr_scale
from rjax.algorithms.hindsight import relabel_goals
from rjax.algorithms.off_policy_state import (
    OffPolicyState,
    compute_q_values,
    compute_unsquashed_action,
)
from rjax.algorithms.ppo import PPO
from rjax.algorithms.replay import ReplayBuffer, ReplayTransition
from rjax.envs.environment import Environment
from rjax.envs.state import Observation
from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.activations import Activation
from rjax.networks.architecture import Architecture
from rjax.networks.mlp import Layers, make_identity_layer, scale_outputs
from rjax.networks.normalization import RunningStatistics
from rjax.networks.optimizer import OptimizedParams
from rjax.networks.policy import Policy
from rjax.options import OptionValues, option, override_default
from rjax.tasks.base import Task
from rjax.tasks.goals import GoalTask

_REWARD_RMS = 0.1  # Rewards are scaled to this root mean square.
_MAX_REPLAY_GIB = 16
_CRITIC_ACTIVATION = Activation("relu", layer_norm="before_bias")
# The actor's bound on a task with unbounded actions. Its tanh is almost linear where they lie.
_UNBOUNDED_ACTION_LIMIT = 20.0


class OffPolicyAlgorithm(Algorithm):
    """An actor that maximizes the minimum of its critics' action values."""

    critic_count: ClassVar[int] = 2
    default_step_budget: ClassVar[int] = 300_000
    # Physics is a small part of the run time, and the buffer would retain coarse physics' errors.
    defaults: ClassVar[OptionValues] = {"coarse": 0.0}

    env_count: int = override_default(Algorithm, "envs", 32)
    unroll_length: int = override_default(Algorithm, "unroll", 8)
    warmup_update_count: int = override_default(Algorithm, "warmup", 32)
    learning_rate: float = override_default(PPO, "lr", 3e-3)
    critic_hidden_size: int = option(
        "critic_width", 128, "Units per hidden layer of a critic.", low=1, high=4096, static=True
    )
    batch_size: int = option(
        "batch", 128, "Transitions per gradient step.", low=1, high=2**16, static=True
    )
    replay_ratio: float = option(
        "replay_ratio", 1.0, "Gradient steps per environment step.", low=1e-6, high=100, static=True
    )
    actor_delay: int = option(
        "actor_delay", 2, "Critic steps per actor step.", low=1, high=100, static=True
    )
    replay_capacity: int = option(
        "capacity", 300_000, "Transitions in the replay buffer.", low=1, high=10**8, static=True
    )
    max_alpha_lag: float = option(
        "staleness", 0.33, "Transitions this far in α behind the window are not replayed.", low=0
    )
    expert_regularization_weight: float = option(
        "anchor", 1.0, "Initial weight of the squared distance to the expert's actions.", low=0
    )
    expert_regularization_half_life_steps: float = option(
        "anchor_half_life", 2e4, "Half-life of --anchor, in environment steps.", low=1
    )
    hindsight_fraction: float = option(
        "hindsight",
        0.8,
        "On a task with goals, the fraction of a batch that is relabeled with a later goal.",
        low=0,
        high=1,
    )
    max_target_value: float = option(
        "max_value", 1e9, "Upper bound on the critics' targets. Use 0 if no reward is positive."
    )
    target_update_rate: float = option(
        "tau", 0.02, "Polyak averaging rate of the target networks per actor step.", low=0, high=1
    )

    @abc.abstractmethod
    def init_extra_actor_params(self, policy: Policy, is_pretrained: bool) -> ActorParams:
        """Returns the actor's initial parameters other than "backbone" and "layers"."""

    @abc.abstractmethod
    def compute_exploration_action(
        self, state: OffPolicyState, obs: jax.Array, noise: jax.Array
    ) -> jax.Array:
        """Returns the actor's exploratory actions, [envs, actions], for normalized `obs`."""

    @abc.abstractmethod
    def sample_target_action(
        self, state: OffPolicyState, obs: jax.Array, action_mask: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the actions of the critics' targets for normalized `obs`, and a value bonus."""

    @abc.abstractmethod
    def sample_actor_action(
        self,
        state: OffPolicyState,
        params: ActorParams,
        obs: jax.Array,
        action_mask: jax.Array,
        key: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the actions of `params` whose value is maximized, and a regularization loss."""

    @classmethod
    def get_accelerator_defaults(
        cls, step_count: int, env_count: int | None = None
    ) -> dict[str, Any]:
        """Selects larger networks and batches, which take almost no extra time there."""
        return {"envs": 128, "critic_width": 256, "batch": 512, "replay_ratio": 0.25}

    def validate(
        self, observation_size: int, action_size: int, demonstrations: Demonstrations | None
    ) -> None:
        if self.replay_capacity < self.rollout_size:
            raise InputError(
                f"--capacity {self.replay_capacity} is less than --envs × --unroll = "
                f"{self.rollout_size}."
            )
        if self.estimate_replay_bytes(observation_size, action_size) > _MAX_REPLAY_GIB * 2**30:
            raise InputError(
                f"--capacity {self.replay_capacity} would take more than {_MAX_REPLAY_GIB} GiB."
            )
        if demonstrations is not None and demonstrations.rewards is None:
            raise InputError("--demos has no 'rewards', which a replay buffer needs.")

    def init_replay_buffer(
        self, env: Environment, observation: Observation, demonstrations: Demonstrations | None
    ) -> ReplayBuffer:
        return ReplayBuffer.create(
            self.replay_capacity,
            observation,
            env.action_size,
            demonstrations,
            stores_step_count=isinstance(env.task, GoalTask),
        ).replace(action_limit=_get_action_limit(env.task))

    def estimate_replay_bytes(self, observation_size: int, action_size: int) -> int:
        return 4 * self.replay_capacity * (2 * observation_size + 2 * action_size + 4)

    def init_state(
        self,
        key: jax.Array,
        observation: Observation,
        policy: Policy,
        is_pretrained: bool,
        task: Task,
    ) -> OffPolicyState:
        if task.has_unbounded_actions:
            policy = policy.replace(layers=policy.get_unsquashed_layers(), squashed=False)
        critic_keys = jax.random.split(key, 3)[-self.critic_count :]
        actor_params = {
            "backbone": policy.backbone,
            "layers": policy.layers,
            **self.init_extra_actor_params(policy, is_pretrained),
        }
        input_size = policy.observation_size + observation.privileged.shape[-1] + policy.action_size
        default_critic = Architecture((self.critic_hidden_size,) * 2, _CRITIC_ACTIVATION)
        critic_params = [
            self.override_critic(default_critic).init_layers(
                critic_key, input_size, 1, output_scale=0.1
            )
            for critic_key in critic_keys
        ]
        return OffPolicyState(
            actor=OptimizedParams.create(actor_params),
            critics=OptimizedParams.create(critic_params),
            target_actor_params=actor_params,
            target_critic_params=critic_params,
            expert=policy.replace(critic=None) if is_pretrained else None,
            obs_statistics=RunningStatistics.create(policy.mean, policy.std, 0, policy.input_limit),
            reward_statistics=RunningStatistics.create(jnp.zeros(()), jnp.ones(()), 0),
            update_count=jnp.zeros((), int),
            action_limit=_get_action_limit(task),
        )

    def get_policy(self, state: OffPolicyState) -> Policy:
        params = state.averaged_actor_params or state.actor.params
        layers, limit = params["layers"], state.action_limit
        if limit != 1:
            identity = make_identity_layer(len(layers[-1]["bias"]))
            layers = scale_outputs([*scale_outputs(layers, 1 / limit), identity], limit)
        return Policy(
            layers=layers,
            mean=state.obs_statistics.mean,
            std=state.obs_statistics.std,
            exploration_scale=None if state.expert is None else state.expert.exploration_scale,
            squashed=limit == 1,
            input_limit=state.obs_statistics.limit,
            backbone=params["backbone"],
        )

    def sample_action(
        self, state: OffPolicyState, obs: jax.Array, hidden_state: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        action = self.compute_exploration_action(state, state.normalize_obs(obs), noise)
        if state.expert is None:
            warmup_action = jax.lax.erf(noise / 2**0.5)  # uniform in [−1, 1]
        else:
            expert_action = state.expert(obs)
            action_std = self.expert_action_std * state.expert.get_exploration_scale()
            warmup_action = expert_action + action_std * noise
        is_warming_up = state.update_count < self.warmup_update_count
        return jnp.where(is_warming_up, warmup_action, action), hidden_state

    def update(
        self, state: OffPolicyState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        assert inputs.replay_buffer is not None
        transitions = inputs.transitions
        reward = inputs.compute_reward(transitions)
        state = state.replace(reward_statistics=state.reward_statistics.update(reward))
        if state.expert is None:
            obs_statistics = state.obs_statistics.update(transitions.observation.obs)
            state = state.replace(obs_statistics=obs_statistics)

        actor_step_count = max(round(self.replay_ratio * reward.size / self.actor_delay), 1)
        index_key, training_key = jax.random.split(key)
        replay_indices = inputs.replay_buffer.sample_indices(
            index_key,
            (actor_step_count, self.actor_delay, self.batch_size),
            min_alpha=transitions.alpha.min() - self.max_alpha_lag,
        )
        lr_scale = compute_lr_scale(self.compute_anneal_fraction(inputs.progress))

        actor_lr = self.learning_rate * lr_scale
        if state.expert is not None and state.expert.backbone is None:
            actor_lr *= Architecture.from_layers(state.expert.layers).lr_scale

        def train_networks(
            carry: OffPolicyState, indices_and_keys: tuple[jax.Array, jax.Array]
        ) -> tuple[OffPolicyState, Metrics]:
            """Takes `actor_delay` critic steps, and one actor step on the last of their batches."""
            indices, keys = indices_and_keys
            for step in range(self.actor_delay):
                # The statistics of `state` are constants of the scan.
                batch = self._prepare_batch(state, inputs, indices[step], keys[step])
                carry, critic_loss = self._update_critics(
                    carry, batch, self.critic_learning_rate * lr_scale, keys[step]
                )
            carry, value = self._update_actor(
                carry, batch, inputs.demonstrations, actor_lr, keys[-1]
            )
            return self._update_targets(carry), {"critic_loss": critic_loss, "value": value}

        step_keys = jax.random.split(training_key, (actor_step_count, self.actor_delay + 1))
        trained_state, metrics = jax.lax.scan(train_networks, state, (replay_indices, step_keys))
        policy = self.get_policy(trained_state)
        action_noise = state.clip_action(transitions.action) - policy(transitions.observation.obs)
        metrics = jax.tree.map(jnp.mean, metrics) | {
            "noise": action_noise.std(where=transitions.action_mask),
            "lr": actor_lr,
        }
        return trained_state.replace(update_count=trained_state.update_count + 1), metrics

    def _prepare_batch(
        self, state: OffPolicyState, inputs: UpdateInputs, indices: jax.Array, key: jax.Array
    ) -> ReplayTransition:
        """Returns replay rows with normalized observations, and weighted and scaled rewards."""
        replay_buffer, task = inputs.replay_buffer, inputs.task
        assert replay_buffer is not None
        batch = replay_buffer[indices]
        reward_rms = jnp.hypot(state.reward_statistics.mean, state.reward_statistics.std)
        if isinstance(task, GoalTask):
            future_indices = replay_buffer.sample_future_indices(
                indices, jax.random.fold_in(key, 1), self.env_count, task.horizon
            )
            future_obs = replay_buffer.storage.next_observation.obs[future_indices]
            batch = relabel_goals(task, batch, future_obs, self.hindsight_fraction)
        reward_weight = inputs.compute_reward_weight(batch.alpha)
        reward = reward_weight * inputs.compute_reward(batch) * _REWARD_RMS / reward_rms
        # Demonstrations lack the privileged inputs other than α, by which a critic could otherwise
        # distinguish them from the policy's transitions.
        is_alpha_input = jnp.arange(batch.observation.privileged.shape[-1]) == 0
        privileged_mask = is_alpha_input | (replay_buffer.demonstration_count == 0)

        def normalize_observation(observation: Observation) -> Observation:
            obs = state.normalize_obs(observation.obs)
            return Observation(obs, observation.privileged * privileged_mask)

        return batch.replace(
            observation=normalize_observation(batch.observation),
            next_observation=normalize_observation(batch.next_observation),
            reward=reward,
        )

    def _update_critics(
        self,
        state: OffPolicyState,
        batch: ReplayTransition,
        learning_rate: jax.Array,
        key: jax.Array,
    ) -> tuple[OffPolicyState, jax.Array]:
        """Returns the state after one gradient step of the critics, and their loss before it."""
        next_action, value_bonus = self.sample_target_action(
            state, batch.next_observation.obs, batch.action_mask, key
        )
        next_q_values = compute_q_values(
            state.target_critic_params, batch.next_observation, next_action * batch.action_mask
        )
        next_value = next_q_values.min(axis=0) + value_bonus
        discount = self.discount * ~batch.terminated
        target = batch.reward + discount * jnp.minimum(next_value, self.max_target_value)

        def compute_loss(critics: list[Layers]) -> jax.Array:
            q_values = compute_q_values(critics, batch.observation, batch.action)
            return jnp.mean((q_values - target) ** 2)

        loss, gradients = jax.value_and_grad(compute_loss)(state.critics.params)
        return state.replace(critics=state.critics.apply_gradients(gradients, learning_rate)), loss

    def _update_actor(
        self,
        state: OffPolicyState,
        batch: ReplayTransition,
        demonstrations: Demonstrations | None,
        learning_rate: jax.Array,
        key: jax.Array,
    ) -> tuple[OffPolicyState, jax.Array]:
        """Returns the state after one gradient step of the actor, and its mean value before it."""
        obs = batch.observation.obs
        is_warmed_up = state.update_count >= self.warmup_update_count

        def compute_loss_and_value(params: ActorParams) -> tuple[jax.Array, jax.Array]:
            action, regularization = self.sample_actor_action(
                state, params, obs, batch.action_mask, key
            )
            q_values = compute_q_values(
                state.critics.params, batch.observation, action * batch.action_mask
            )
            value = q_values.min(axis=0).mean()
            loss = is_warmed_up * (regularization - value)
            if state.expert is not None:
                decay_rate = self.rollout_size / self.expert_regularization_half_life_steps
                decay = 0.5 ** (state.update_count * decay_rate)
                weight = jnp.where(is_warmed_up, self.expert_regularization_weight * decay, 1)
                expert_action = state.expert.act_on_normalized(obs)
                loss += weight * _compute_cloning_loss(state, params, obs, expert_action)
            if demonstrations is not None:
                step_count = len(demonstrations.observations)
                indices = jax.random.randint(key, (self.batch_size,), 0, step_count)
                # This scale makes the squared error a Gaussian negative log-likelihood.
                demo_weight = self.compute_demo_weight(state.update_count)
                weight = demo_weight / (2 * self.expert_action_std**2)
                demo_obs = state.normalize_obs(demonstrations.observations[indices])
                demo_action = demonstrations.actions[indices]
                loss += weight * _compute_cloning_loss(state, params, demo_obs, demo_action)
            return loss, value

        gradients, value = jax.grad(compute_loss_and_value, has_aux=True)(state.actor.params)
        return state.replace(actor=state.actor.apply_gradients(gradients, learning_rate)), value

    def _update_targets(self, state: OffPolicyState) -> OffPolicyState:
        actor_params, critic_params = optax.incremental_update(
            (state.actor.params, state.critics.params),
            (state.target_actor_params, state.target_critic_params),
            self.target_update_rate,
        )
        return state.replace(target_actor_params=actor_params, target_critic_params=critic_params)


def _get_action_limit(task: Task) -> float:
    return _UNBOUNDED_ACTION_LIMIT if task.has_unbounded_actions else 1.0


def _compute_cloning_loss(
    state: OffPolicyState, params: ActorParams, obs: jax.Array, target_action: jax.typing.ArrayLike
) -> jax.Array:
    action = state.squash_action(compute_unsquashed_action(params, obs))
    return ((action - state.clip_action(target_action)) ** 2).sum(axis=-1).mean()
