"""The base of the on-policy algorithms: a Gaussian policy, its critic and the demonstration loss.

Four additions to the standard algorithms support a robot that changes during training:

- The action noise has a lower bound, which rises while the robot changes or terminations are rare.
  A converged expert no longer explores, and would stay stationary once its gait stops working.
- A termination has an extra penalty. A discount of 0.99 covers about 100 steps of the reward that a
  fall loses, whereas the score counts all of them.
- The actions of absent actuators are excluded from the likelihood.
- A pretrained policy is preserved. It has no critic, so the first updates train only the critic,
  and updates of the observation statistics do not change its actions.

With demonstrations, the loss has the term −w · mean log π(a*|s*), where w decays exponentially.
That is DAPG (Rajeswaran et al., 2018).
"""

import abc

import jax
import jax.numpy as jnp
import optax

from rjax.algorithms.base import ActorParams, Algorithm, Metrics, UpdateInputs, compute_lr_scale
from rjax.algorithms.gae import compute_gae
from rjax.algorithms.on_policy_state import (
    DemonstrationLoss,
    OnPolicyState,
    OptimizationInputs,
    SampleBatch,
)
from rjax.envs.state import Observation
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.architecture import Architecture
from rjax.networks.mlp import Layers, apply_mlp, scale_outputs
from rjax.networks.normalization import RunningStatistics, renormalize_mlp
from rjax.networks.optimizer import OptimizedParams
from rjax.networks.policy import Policy
from rjax.options import option
from rjax.rollouts.unroll import Transition
from rjax.tasks.base import Task

_LOWEST_MIN_LOG_STD = -3.0
_MIN_LOG_STD_STEP = 0.05  # per update
_MAX_LOG_STD_DECAY = 1.5  # decrease of the upper bound of log σ over the annealing phase
_EARLY_TERMINATION_RATE = 0.012  # per step; above it, nearly every episode terminates early
_PRETRAINED_SAMPLE_COUNT = 100_000  # weight of a pretrained policy's observation statistics
_PRETRAINED_LR_SCALE = 0.02  # initial `adaptive_lr_scale` of a pretrained policy
_REWARD_AVERAGE_RATE = 0.1


class OnPolicyAlgorithm(Algorithm):
    """A Gaussian policy, with a separate critic that also observes α."""

    epoch_count: int = option(
        "epochs", 4, "Number of passes over each rollout.", low=1, high=1000, static=True
    )
    minibatch_count: int = option(
        "minibatches", 8, "Number of gradient steps per pass.", low=1, high=4096, static=True
    )
    max_kl: float = option("max_kl", 0.05, "Target KL divergence of an update.", low=1e-6)
    gae_lambda: float = option(
        "gae_lambda", 0.85, "λ of generalized advantage estimation.", low=0, high=1
    )
    termination_penalty: float = option(
        "failure_cost", 0.5, "Extra penalty for a failure, in typical state values.", low=0
    )
    max_std_lower_bound: float = option(
        "max_floor", 0.33, "Maximum of the lower bound on the action noise σ.", low=1e-3, high=10
    )
    final_std_lower_bound: float = option(
        "final_floor", 0.1, "Value that --max-floor decays to by the end.", low=1e-3, high=10
    )
    final_std_upper_bound: float = option(
        "final_noise", 10.0, "Upper bound on the action noise σ at the end.", low=1e-3, high=10
    )
    noise_correlation: float = option(
        "noise_memory", 0.0, "Correlation of the action noise between steps.", low=0, high=0.99
    )
    target_termination_rate: float = option(
        "failure_rate",
        3e-4,
        "Failures per step below which the lower bound on σ rises, while α is constant.",
        low=1e-9,
        high=1,
    )

    expert_weight: float = option(
        "expert_weight",
        0.0,
        "Loss weight of the squared difference from the initial policy's actions.",
        low=0,
        static=True,
    )
    smoothness_weight: float = option(
        "smoothness",
        0.0,
        "Loss weight of the squared change of the mean action between consecutive steps.",
        low=0,
        static=True,
    )

    @property
    def regularization_weight(self) -> float:
        return self.expert_weight + self.smoothness_weight

    @property
    def bptt_length(self) -> int:
        """The number of steps of backpropagation through time."""
        return 1

    @abc.abstractmethod
    def optimize_networks(
        self, state: OnPolicyState, inputs: OptimizationInputs
    ) -> tuple[OnPolicyState, Metrics]:
        """Returns the state after training the actor and the critic on one rollout."""

    def init_state(
        self,
        key: jax.Array,
        observation: Observation,
        policy: Policy,
        is_pretrained: bool,
        task: Task,
    ) -> OnPolicyState:
        _, critic_key = jax.random.split(key)
        critic, critic_lr_scale = self._init_critic(critic_key, observation, policy)
        action_std = self.expert_action_std if is_pretrained else self.initial_action_std
        exploration_scale = policy.get_exploration_scale()
        actor_params = {
            "backbone": policy.backbone,
            "layers": scale_outputs(policy.get_unsquashed_layers(), 1 / exploration_scale),
            "log_std": jnp.full(policy.action_size, jnp.log(action_std)),
        }
        sample_count = _PRETRAINED_SAMPLE_COUNT if is_pretrained else 0
        return OnPolicyState(
            actor=OptimizedParams.create(actor_params),
            exploration_scale=exploration_scale,
            critic=OptimizedParams.create(critic),
            critic_lr_scale=critic_lr_scale,
            obs_statistics=RunningStatistics.create(
                policy.mean, policy.std, sample_count, policy.input_limit
            ),
            reward_statistics=RunningStatistics.create(jnp.zeros(()), jnp.ones(()), 0),
            reward_moving_average=jnp.zeros(()),
            min_log_std=jnp.log(self.expert_action_std),
            adaptive_lr_scale=jnp.asarray(_PRETRAINED_LR_SCALE if is_pretrained else 1.0),
            is_pretrained=jnp.asarray(is_pretrained),
            update_count=jnp.zeros((), int),
            expert=policy if is_pretrained and self.expert_weight else None,
        )

    def get_policy(self, state: OnPolicyState) -> Policy:
        return Policy(
            layers=scale_outputs(state.actor.params["layers"], state.exploration_scale),
            mean=state.obs_statistics.mean,
            std=state.obs_statistics.std,
            exploration_scale=state.exploration_scale,
            backbone=state.actor.params["backbone"],
            input_limit=state.obs_statistics.limit,
        )

    def sample_action(
        self, state: OnPolicyState, obs: jax.Array, hidden_state: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        distribution, hidden_state = state.apply_actor(
            state.actor.params, state.normalize_obs(obs), hidden_state
        )
        return state.exploration_scale * distribution.sample(noise), hidden_state

    def sample_noise(self, key: jax.Array, shape: tuple[int, int, int]) -> jax.Array:
        """Returns standard normal noise after a low-pass filter over time."""

        def filter_noise(previous: jax.Array, white: jax.Array) -> tuple[jax.Array, jax.Array]:
            noise = optax.incremental_update(white, previous, 1 - self.noise_correlation)
            return noise, noise

        white_noise = super().sample_noise(key, shape)
        return jax.lax.scan(filter_noise, jnp.zeros(shape[1:]), white_noise)[1]

    def update(
        self, state: OnPolicyState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        transitions = inputs.transitions.replace(reward=inputs.compute_reward(inputs.transitions))
        average_rate = jnp.maximum(1 / (state.update_count + 1), _REWARD_AVERAGE_RATE)
        state = state.replace(
            reward_statistics=state.reward_statistics.update(transitions.reward),
            reward_moving_average=optax.incremental_update(
                transitions.reward.mean(), state.reward_moving_average, average_rate
            ),
        )
        anneal_fraction = self.compute_anneal_fraction(inputs.progress)
        optimization_inputs = OptimizationInputs(
            samples=self._build_samples(state, transitions, inputs),
            minibatch_indices=self._sample_minibatch_indices(key),
            lr_scale=compute_lr_scale(anneal_fraction),
            is_warmed_up=state.update_count >= self.warmup_update_count,
            compute_demonstration_loss=self._make_demonstration_loss(
                state, inputs.demonstrations, key
            ),
            aggregate_gradients=inputs.aggregate_gradients,
        )
        state, metrics = self.optimize_networks(state, optimization_inputs)
        state = _update_obs_statistics(state, transitions.observation.obs)
        state = self._update_noise_bounds(state, inputs, anneal_fraction)
        action_std = jnp.exp(jnp.maximum(state.actor.params["log_std"], state.min_log_std))
        metrics = metrics | {"noise": action_std.mean()}
        return state.replace(update_count=state.update_count + 1), metrics

    def update_critic(
        self, critic: OptimizedParams, batch: SampleBatch, lr_scale: jax.Array
    ) -> tuple[OptimizedParams, jax.Array]:
        """Returns the critic after one gradient step on `batch`, and its loss before the step."""

        def compute_loss(layers: Layers) -> jax.Array:
            return jnp.mean((_compute_value(layers, batch.inputs) - batch.value_target) ** 2)

        loss, gradients = jax.value_and_grad(compute_loss)(critic.params)
        return critic.apply_gradients(gradients, self.critic_learning_rate * lr_scale), loss

    def _init_critic(
        self, key: jax.Array, observation: Observation, policy: Policy
    ) -> tuple[Layers, float]:
        """Returns the critic, and the factor on its learning rate.

        It is the one that was imported with `policy`, unless the options describe another.
        """
        privileged_size = observation.privileged.shape[-1]
        if policy.critic is not None:
            architecture = Architecture.from_layers(policy.critic)
            if self.override_critic(architecture) == architecture:
                first, *others = policy.critic
                kernel = jnp.pad(first["kernel"], ((0, privileged_size), (0, 0)))
                return [first | {"kernel": kernel}, *others], architecture.lr_scale
        hidden_size = self.hidden_size
        if policy.backbone is not None:  # `hidden_size` is then the size of a node's state.
            hidden_size = max(self.hidden_size, Algorithm.hidden_size)
        architecture = self.override_critic(Architecture((hidden_size, hidden_size)))
        input_size = policy.observation_size + privileged_size
        return architecture.init_layers(key, input_size, 1, output_scale=0.1), 1.0

    def _build_samples(
        self, state: OnPolicyState, transitions: Transition, inputs: UpdateInputs
    ) -> SampleBatch:
        """Flattens a rollout. Rewards are scaled so that state values are of order 1."""

        def build_network_inputs(observation: Observation) -> jax.Array:
            obs = state.normalize_obs(observation.obs)
            return jnp.concatenate([obs, observation.privileged], axis=-1)

        network_inputs = build_network_inputs(transitions.observation)
        action = transitions.action / state.exploration_scale
        next_network_inputs = build_network_inputs(transitions.next_observation)
        value = _compute_value(state.critic.params, network_inputs)
        next_value = _compute_value(state.critic.params, next_network_inputs)
        typical_value = jnp.maximum(state.reward_moving_average, 0)
        penalty = self.termination_penalty * typical_value * transitions.terminated
        reward_weight = inputs.compute_reward_weight(transitions.alpha)
        reward = reward_weight * ((1 - self.discount) * transitions.reward - penalty)
        reward /= jnp.hypot(state.reward_statistics.mean, state.reward_statistics.std)
        advantage = compute_gae(
            reward,
            value,
            next_value,
            transitions.terminated,
            transitions.done,
            self.discount,
            self.gae_lambda,
        )

        distribution = state.compute_distribution(
            state.actor.params, network_inputs, transitions.hidden_state
        )
        # The likelihood is that of the white noise, so invert the filter of `sample_noise`.
        noise = action - distribution.mean
        noise_change = noise - jnp.roll(noise, 1, axis=0).at[0].set(0)
        action += self.noise_correlation / (1 - self.noise_correlation) * noise_change
        # Without the barrier, XLA fuses the network into the sum below and is ten times slower.
        log_probs = jax.lax.optimization_barrier(distribution.log_prob(action))
        samples = SampleBatch(
            inputs=network_inputs,
            hidden_state=transitions.hidden_state,
            action=action,
            action_mask=transitions.action_mask,
            log_prob=(log_probs * transitions.action_mask).sum(axis=-1),
            advantage=(advantage - advantage.mean()) / (advantage.std() + 1e-8),
            value_target=value + advantage,
            regularization_target=self._compute_regularization_target(
                state, transitions, distribution.mean
            ),
        )
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), samples)

    def _compute_regularization_target(
        self, state: OnPolicyState, transitions: Transition, mean: jax.Array
    ) -> jax.Array | None:
        """Combines both regularizers into one target for the mean actions [time, envs, actions].

        The gradient of the squared changes between steps pulls each action toward the average of
        its two neighbors, so smoothness needs no second pass through the network. Unlike a reward
        on the action rate, it is not masked by the exploration noise.
        """
        if not self.regularization_weight:
            return None
        changes = jnp.diff(mean, axis=0) * ~transitions.done[:-1, :, None]
        neighbor_mean = mean + jnp.diff(changes, axis=0, prepend=0, append=0) / 2
        expert_mean = mean
        if state.expert is not None:
            assert transitions.hidden_state is not None
            expert_action, _ = state.expert.apply(
                transitions.observation.obs, transitions.hidden_state
            )
            expert_mean = expert_action / state.exploration_scale
        weighted_sum = self.smoothness_weight * neighbor_mean + self.expert_weight * expert_mean
        return weighted_sum / self.regularization_weight

    def _sample_minibatch_indices(self, key: jax.Array) -> jax.Array:
        """Returns the sample indices of each gradient step, [gradient steps, minibatch size].

        A full permutation needs a slow sort. So an epoch permutes only the environments, and
        rotates that order by a random offset for each `bptt_length` time steps. The samples of one
        such sequence stay adjacent.
        """
        sequence_count = max(self.rollout_size // self.minibatch_count // self.bptt_length, 1)
        minibatch_size = sequence_count * self.bptt_length
        used_sample_count = self.rollout_size - self.rollout_size % minibatch_size

        def sample_epoch_indices(epoch_key: jax.Array) -> jax.Array:
            permutation_key, offset_key = jax.random.split(epoch_key)
            offsets = jax.random.randint(
                offset_key, (self.unroll_length // self.bptt_length,), 0, self.env_count
            ).repeat(self.bptt_length)
            env_order = jax.random.permutation(permutation_key, self.env_count)
            env_indices = (env_order[:, None] + offsets) % self.env_count
            indices = env_indices + self.env_count * jnp.arange(self.unroll_length)
            return indices.ravel()[:used_sample_count]

        epoch_keys = jax.random.split(key, self.epoch_count)
        return jax.vmap(sample_epoch_indices)(epoch_keys).reshape(-1, minibatch_size)

    def _make_demonstration_loss(
        self, state: OnPolicyState, demonstrations: Demonstrations | None, key: jax.Array
    ) -> DemonstrationLoss:
        """Returns the DAPG loss, with one random demonstrated step for each rollout sample."""
        if demonstrations is None:
            return lambda params, indices: jnp.zeros(())
        weight = self.compute_demo_weight(state.update_count)
        step_indices = jax.random.randint(
            jax.random.fold_in(key, 1), (self.rollout_size,), 0, len(demonstrations.actions)
        )
        inputs = state.normalize_obs(demonstrations.observations[step_indices])
        actions = demonstrations.actions[step_indices] / state.exploration_scale

        def compute_loss(params: ActorParams, indices: jax.Array) -> jax.Array:
            distribution = state.compute_distribution(params, inputs[indices])
            distribution = distribution.replace(log_std=jax.lax.stop_gradient(distribution.log_std))
            return -weight * distribution.log_prob(actions[indices]).sum(axis=-1).mean()

        return compute_loss

    def _update_noise_bounds(
        self, state: OnPolicyState, inputs: UpdateInputs, anneal_fraction: jax.Array
    ) -> OnPolicyState:
        """Applies the upper bound on σ, and adapts the lower bound to the termination rate.

        The lower bound rises by 5% after a rollout without terminations, and drops by up to 10%.
        It rises regardless while nearly every episode terminates early, since there is no gait to
        preserve, and while α moves, since the changing robot causes the terminations. With little
        noise, the policy would avoid them by staying stationary.
        """
        max_log_std = jnp.log(self.final_std_upper_bound) + _MAX_LOG_STD_DECAY * anneal_fraction
        log_std = jnp.minimum(state.actor.params["log_std"], max_log_std)

        initial_limit = jnp.log(self.max_std_lower_bound)
        final_limit = jnp.log(self.final_std_lower_bound)
        limit = anneal_fraction * initial_limit + (1 - anneal_fraction) * final_limit
        termination_rate = inputs.transitions.terminated.mean()
        direction = jnp.maximum(1 - termination_rate / self.target_termination_rate, -2)
        must_rise = inputs.is_window_moving | (termination_rate > _EARLY_TERMINATION_RATE)
        min_log_std = state.min_log_std + _MIN_LOG_STD_STEP * jnp.where(must_rise, 1, direction)
        min_log_std = jnp.minimum(jnp.maximum(min_log_std, _LOWEST_MIN_LOG_STD), limit)
        return state.replace(
            actor=state.actor.replace(params=state.actor.params | {"log_std": log_std}),
            min_log_std=jnp.minimum(min_log_std, max_log_std),
        )


def _update_obs_statistics(state: OnPolicyState, obs: jax.Array) -> OnPolicyState:
    """Adds `obs` to the statistics, and compensates for that in a pretrained actor.

    A new policy benefits as its inputs become normalized, whereas an expert would lose its gait.
    """
    params = state.actor.params
    obs_statistics = state.obs_statistics.update(obs)
    equivalent_layers = renormalize_mlp(params["layers"], state.obs_statistics, obs_statistics)
    layers = optax.tree.where(state.is_pretrained, equivalent_layers, params["layers"])
    return state.replace(
        actor=state.actor.replace(params=params | {"layers": layers}), obs_statistics=obs_statistics
    )


def _compute_value(layers: Layers, inputs: jax.Array) -> jax.Array:
    return apply_mlp(layers, inputs)[..., 0]
