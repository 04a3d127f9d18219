"""The interface of a curriculum, which selects the α of each training environment."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from rjax.rollouts.unroll import Transition


class AlphaWindow(struct.PyTreeNode):
    """The distribution U(low, low + width) of α, clipped at 1. Subclasses add curriculum state."""

    low: jax.Array
    width: jax.Array


class Curriculum(struct.PyTreeNode, abc.ABC):
    """The options of a curriculum, and pure functions of its window.

    Attributes:
        uses_intermediate_robots: Whether it trains on any robot other than the target.
        uses_route: Whether its window moves along the morph path, so that `--path` applies.
    """

    uses_intermediate_robots: ClassVar[bool] = True
    uses_route: ClassVar[bool] = False

    @abc.abstractmethod
    def init_window(self) -> AlphaWindow:
        """Returns the window of the first iteration."""

    def update_window(
        self, window: AlphaWindow, transitions: Transition, progress: jax.Array
    ) -> AlphaWindow:
        """Returns the window of the next iteration.

        Args:
            window: The window that `transitions` were collected in.
            transitions: The last rollout, [time, envs].
            progress: The fraction of the step budget that is spent, including that rollout.
        """
        return window

    def compute_alphas(self, window: AlphaWindow, env_count: int) -> jax.Array:
        """Returns the α of each environment, [envs], at a fixed relative offset in `window`."""
        return jnp.minimum(window.low + window.width * (jnp.arange(env_count) + 0.5) / env_count, 1)
