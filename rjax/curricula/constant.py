"""The baseline curricula, whose window is constant."""

from typing import ClassVar

import jax.numpy as jnp

from rjax.curricula.base import AlphaWindow, Curriculum


class TargetOnlyCurriculum(Curriculum):
    """Trains at α = 1."""

    uses_intermediate_robots: ClassVar[bool] = False

    def init_window(self) -> AlphaWindow:
        return AlphaWindow(low=jnp.ones(()), width=jnp.zeros(()))


class UniformCurriculum(Curriculum):
    """Trains on α ~ U(0, 1)."""

    def init_window(self) -> AlphaWindow:
        return AlphaWindow(low=jnp.zeros(()), width=jnp.ones(()))
