"""The fixed-rate curriculum of REvolveR (Liu, Pathak and Kitani, 2022)."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from rjax.curricula.base import AlphaWindow, Curriculum
from rjax.options import option
from rjax.rollouts.unroll import Transition


class FixedCurriculum(Curriculum):
    """Moves the window U(α, α + ξ) at a constant rate. ξ = 0 is the paper's naive progression."""

    uses_route: ClassVar[bool] = True

    window_width: float = option(
        "xi", 0.1, "Width ξ of the window of α values that are trained on.", low=0, high=1
    )
    arrival_fraction: float = option(
        "arrival",
        0.3,
        "Fraction of the run by which the window reaches the target.",
        low=1e-3,
        high=0.95,
    )

    def init_window(self) -> AlphaWindow:
        return AlphaWindow(low=jnp.zeros(()), width=jnp.asarray(self.window_width))

    def update_window(
        self, window: AlphaWindow, transitions: Transition, progress: jax.Array
    ) -> AlphaWindow:
        return window.replace(low=jnp.minimum(progress / self.arrival_fraction, 1))
