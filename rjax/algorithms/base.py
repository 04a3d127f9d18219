"""The interface between the training step and an algorithm."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from rjax.algorithms.replay import ReplayBuffer, ReplayTransition
from rjax.envs.environment import Environment
from rjax.envs.state import Observation
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.activations import ACTIVATION_FUNCTIONS
from rjax.networks.architecture import MAX_HIDDEN_SIZE, Architecture
from rjax.networks.policy import Policy
from rjax.options import OptionValues, option
from rjax.rollouts.unroll import Transition
from rjax.tasks.base import Task

type Metrics = dict[str, jax.Array]
type AlgorithmState = Any  # a pytree class that each algorithm defines
# "layers", "backbone" and an algorithm's own entries. The keys are stored in checkpoints, and their
# sort order is the order of the optimizer's flat state.
type ActorParams = dict[str, Any]
type GradientAggregator = Callable[[ActorParams], ActorParams]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UpdateInputs:
    """The inputs of one update.

    Attributes:
        transitions: The last rollout, [time, envs].
        compute_reward_weight: Maps α to the weight of a reward that is earned at that α.
        progress: The fraction of the step budget that is spent.
        replay_buffer: The buffer, including `transitions`, if the algorithm has one.
        reward_function: Maps observations and their successors to rewards that replace the task's.
        is_window_moving: Whether the curriculum is moving toward the target.
        aggregate_gradients: Combines an actor's gradients with those of the other members of a
            population. Only PPO applies it.
    """

    transitions: Transition
    compute_reward_weight: Callable[[jax.Array], jax.Array]
    progress: jax.Array
    demonstrations: Demonstrations | None = None
    replay_buffer: ReplayBuffer | None = None
    reward_function: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    is_window_moving: jax.Array | bool = False
    task: Task | None = None
    aggregate_gradients: GradientAggregator | None = None

    def clip_actions(self, actions: jax.Array) -> jax.Array:
        """Returns `actions` as the environment applies them."""
        limit = 1.0 if self.task is None else self.task.action_limit
        return actions.clip(-limit, limit)

    def compute_reward(self, transitions: Transition | ReplayTransition) -> jax.Array:
        """Returns the unweighted rewards of `transitions`."""
        if self.reward_function is None:
            return transitions.reward
        return self.reward_function(transitions.observation.obs, transitions.next_observation.obs)


class Algorithm(struct.PyTreeNode, abc.ABC):
    """The options of a reinforcement learning algorithm, and pure functions of its state.

    Attributes:
        default_step_budget: The default number of environment steps of a run on a CPU.
        defaults: The defaults of other groups' options that it overrides, by public name.
    """

    default_step_budget: ClassVar[int] = 3_000_000
    defaults: ClassVar[OptionValues] = {}

    env_count: int = option(
        "envs", 256, "Number of parallel environments.", low=1, high=2**20, static=True
    )
    unroll_length: int = option(
        "unroll", 16, "Steps per environment between updates.", low=1, high=4096, static=True
    )
    hidden_size: int = option(
        "width",
        64,
        "Units per hidden layer of a new network. A narrower inherited actor is widened to it.",
        low=1,
        high=MAX_HIDDEN_SIZE,
        static=True,
    )
    hidden_sizes: str | None = option(
        "hidden_sizes",
        None,
        "Units in each hidden layer of the actor, as in 512-256-128. Defaults to those of an "
        "inherited actor, or else to --width twice.",
        static=True,
    )
    activation: str | None = option(
        "activation",
        None,
        f"Activation of the actor: {', '.join(ACTIVATION_FUNCTIONS)}. Defaults to that of an "
        "inherited actor, or else to tanh.",
        static=True,
    )
    has_layer_norm: bool | None = option(
        "layer_norm", None, "Use LayerNorm in the hidden layers of the actor.", static=True
    )
    critic_hidden_sizes: str | None = option(
        "critic_hidden_sizes",
        None,
        "Units in each hidden layer of a critic. Defaults to --width twice, or to --critic-width "
        "twice for an off-policy algorithm.",
        static=True,
    )
    critic_activation: str | None = option(
        "critic_activation",
        None,
        "Activation of a critic. Defaults to tanh, or to relu for an off-policy algorithm.",
        static=True,
    )
    critic_has_layer_norm: bool | None = option(
        "critic_layer_norm",
        None,
        "Use LayerNorm in a critic, as an off-policy algorithm does by default.",
        static=True,
    )
    discount: float = option("discount", 0.99, "Discount factor γ.", low=0, high=0.9999)
    critic_learning_rate: float = option(
        "critic_lr", 2e-3, "Learning rate of the critic.", low=0, high=1
    )
    initial_action_std: float = option(
        "noise", 0.37, "Initial action noise σ of a new policy.", low=1e-3, high=10
    )
    expert_action_std: float = option(
        "expert_noise", 0.15, "Initial action noise σ of an expert.", low=1e-3, high=10
    )
    anneal_phase_fraction: float = option(
        "anneal",
        0.4,
        "Final fraction of the run, in which the learning rates and the action noise decay.",
        low=1e-3,
        high=1,
    )
    warmup_update_count: int = option(
        "warmup", 4, "Number of initial updates that train only the critic.", low=0, high=10**6
    )
    demo_weight: float = option(
        "demo_weight", 0.03, "Initial weight of the demonstration loss.", low=0
    )
    demo_half_life_steps: float = option(
        "demo_half_life", 3e5, "Half-life of --demo-weight, in environment steps.", low=1
    )

    def __post_init__(self) -> None:
        self.override_critic(self.actor_architecture)  # Both raise `InputError` if invalid.

    @property
    def actor_architecture(self) -> Architecture:
        """The hidden layers of a new actor."""
        default = Architecture((self.hidden_size, self.hidden_size))
        return default.override(self.hidden_sizes, self.activation, self.has_layer_norm)

    def override_critic(self, default: Architecture) -> Architecture:
        """Returns `default` with the critic's options applied."""
        values = (self.critic_hidden_sizes, self.critic_activation, self.critic_has_layer_norm)
        return default.override(*values, flag_prefix="--critic-")

    @property
    def rollout_size(self) -> int:
        """The number of environment steps per update."""
        return self.env_count * self.unroll_length

    @classmethod
    def get_accelerator_defaults(
        cls, step_count: int, env_count: int | None = None
    ) -> dict[str, Any]:
        """Returns the defaults that differ on a GPU or TPU, by public option name.

        Args:
            step_count: The step budget of the run.
            env_count: The value of `--envs`, if the user has set it.
        """
        return {}

    def validate(
        self, observation_size: int, action_size: int, demonstrations: Demonstrations | None
    ) -> None:
        """Raises `InputError` if the options do not support these sizes or `demonstrations`."""

    def init_replay_buffer(
        self, env: Environment, observation: Observation, demonstrations: Demonstrations | None
    ) -> ReplayBuffer | None:
        """Returns the buffer that the training step is to fill, if the algorithm needs one."""
        return None

    def estimate_replay_bytes(self, observation_size: int, action_size: int) -> int:
        """Returns the approximate size of the replay buffer."""
        return 0

    def init_policy(self, env: Environment, key: jax.Array) -> Policy:
        """Returns a randomly initialized policy, for a run without an expert."""
        architecture = self.actor_architecture
        layer_sizes = (env.observation_size, *architecture.hidden_sizes, env.action_size)
        return Policy.create(key, layer_sizes, architecture.activation)

    def sample_noise(self, key: jax.Array, shape: tuple[int, int, int]) -> jax.Array:
        """Returns the unscaled exploration noise of a rollout, [time, envs, actions]."""
        return jax.random.normal(key, shape)

    def compute_anneal_fraction(self, progress: jax.Array) -> jax.Array:
        """Returns 1 until the annealing phase, in which it decreases linearly to 0."""
        return jnp.minimum((1 - progress) / self.anneal_phase_fraction, 1)

    def compute_demo_weight(self, update_count: jax.Array) -> jax.Array:
        """Returns the weight of the demonstration loss after `update_count` updates."""
        half_life_count = update_count * (self.rollout_size / self.demo_half_life_steps)
        return self.demo_weight * 0.5**half_life_count

    @abc.abstractmethod
    def init_state(
        self,
        key: jax.Array,
        observation: Observation,
        policy: Policy,
        is_pretrained: bool,
        task: Task,
    ) -> AlgorithmState:
        """Returns the state before the first update.

        Args:
            key: The PRNG key of the critic's parameters.
            observation: A batch of observations, for their shapes.
            policy: The initial policy.
            is_pretrained: Whether `policy` is an expert or a clone, and not randomly initialized.
            task: Determines whether actions are bounded.
        """

    @abc.abstractmethod
    def sample_action(
        self, state: AlgorithmState, obs: jax.Array, hidden_state: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns exploratory actions, [envs, actions], and the next hidden state.

        Args:
            state: The algorithm state.
            obs: The observations, [envs, observations].
            hidden_state: The recurrent state of the policy, [envs, hidden state size].
            noise: One time step of `sample_noise`, [envs, actions].
        """

    @abc.abstractmethod
    def update(
        self, state: AlgorithmState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[AlgorithmState, Metrics]:
        """Returns the state after training on one rollout, and scalar metrics."""

    @abc.abstractmethod
    def get_policy(self, state: AlgorithmState) -> Policy:
        """Returns the current deterministic policy."""


def compute_lr_scale(anneal_fraction: jax.Array) -> jax.Array:
    """Returns the factor on the learning rates, which decays from 1 to 0.1."""
    return 0.1 + 0.9 * anneal_fraction
