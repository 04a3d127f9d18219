"""The configuration and the state of training.

Every numeric option that does not determine a shape is an array leaf of `TrainState`. So changing
one does not recompile, and a batch of runs is a `vmap` of the training step.
"""

import jax
import jax.numpy as jnp
from flax import struct

from rjax.algorithms.base import Algorithm, AlgorithmState
from rjax.algorithms.replay import ReplayBuffer
from rjax.curricula.auxiliary import AuxiliaryLearner, AuxiliaryState, NoAuxiliaryLearner
from rjax.curricula.base import AlphaWindow, Curriculum
from rjax.envs.state import EpisodeState
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.policy import Policy
from rjax.options import option
from rjax.physics.base import FidelityLevel


class TrainConfig(struct.PyTreeNode):
    """The options that the training step reads. An iteration is one rollout and one update."""

    algorithm: Algorithm
    curriculum: Curriculum
    iteration_count: int
    auxiliary: AuxiliaryLearner = struct.field(default_factory=NoAuxiliaryLearner)
    seed: int = option("seed", 0, "Seed of all random number generators.", low=0, high=2**31 - 1)
    reward_weight_exponent: float = option(
        "h", 1.0, "Exponent h of the reward weight exp(h·α).", low=-50, high=50
    )
    coarse_fraction: float = option(
        "coarse", 0.9, "Initial fraction of the run that uses coarse physics.", low=0, high=1
    )


class TrainState(struct.PyTreeNode):
    """Everything that is needed to continue training.

    Attributes:
        hidden_state: The recurrent state of the policy, [envs, hidden state size].
        iteration: The number of completed iterations.
        diverged_count: The number of simulations that have diverged.
        min_fidelity_level: A lower bound of `fidelity_level`. It rises after a divergence or a
            failed fidelity check.
        is_finite: False once an update has produced a NaN or an infinity. The other fields, except
            `replay_buffer`, are then from before that update.
        non_finite_outputs: The result of `find_non_finite_outputs` for the last rollout. If any is
            true, the task is the reason why `is_finite` is false.
    """

    config: TrainConfig
    demonstrations: Demonstrations | None
    algorithm_state: AlgorithmState
    replay_buffer: ReplayBuffer | None
    auxiliary_state: AuxiliaryState
    window: AlphaWindow
    episodes: EpisodeState
    hidden_state: jax.Array
    key: jax.Array
    iteration: jax.Array
    diverged_count: jax.Array
    min_fidelity_level: jax.Array
    is_finite: jax.Array
    non_finite_outputs: jax.Array

    @property
    def fidelity_level(self) -> jax.Array:
        """The `FidelityLevel` of the next rollout."""
        is_fine_phase = self.iteration / self.config.iteration_count >= self.config.coarse_fraction
        scheduled_level = jnp.where(is_fine_phase, FidelityLevel.FINE, FidelityLevel.COARSE)
        return jnp.maximum(self.min_fidelity_level, scheduled_level)

    @property
    def policy(self) -> Policy:
        """The current deterministic policy, for the training environment."""
        return self.config.algorithm.get_policy(self.algorithm_state)
