"""The interface of a model that is trained alongside the policy and changes its update inputs."""

import abc
from typing import ClassVar

import jax
from flax import struct

from rjax.algorithms.base import UpdateInputs
from rjax.networks.optimizer import OptimizedParams

type AuxiliaryState = OptimizedParams | None


class AuxiliaryLearner(struct.PyTreeNode, abc.ABC):
    """The options of an auxiliary model, and pure functions of its state.

    Attributes:
        uses_demonstrated_actions: Whether training may read the actions of any demonstrations, or
            only their observations.
    """

    uses_demonstrated_actions: ClassVar[bool] = True

    @abc.abstractmethod
    def init_state(self, key: jax.Array, observation_size: int, action_size: int) -> AuxiliaryState:
        """Returns the untrained model."""

    @abc.abstractmethod
    def update(
        self, state: AuxiliaryState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[AuxiliaryState, UpdateInputs]:
        """Trains the model on a rollout, and returns it with the inputs for the algorithm."""


class NoAuxiliaryLearner(AuxiliaryLearner):
    """Has no model, and passes the update inputs through."""

    def init_state(self, key: jax.Array, observation_size: int, action_size: int) -> None:
        return None

    def update(
        self, state: AuxiliaryState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[AuxiliaryState, UpdateInputs]:
        return state, inputs
