"""One model field as a function of α."""

import dataclasses
import functools

import numpy as np

from rjax.morphology.interpolation.blending import Array, BlendFunction, lerp


@dataclasses.dataclass(frozen=True)
class FieldInterpolator:
    """Interpolates an array between α = 0 and α = 1.

    With barrier(x) = 1/x − 1, the value is

        blend(start, end, α) + source_barrier · barrier(α) + target_barrier · barrier(1 − α)
        + midpoint_offset · 4α(1 − α).

    A barrier term diverges at one endpoint. It gives the armature that locks a joint, the range of
    a joint that becomes unlimited, and the negative margin of a geom that fades out.
    """

    start: np.ndarray
    end: np.ndarray
    _: dataclasses.KW_ONLY
    blend: BlendFunction = lerp
    source_barrier: np.ndarray | float = 0.0
    target_barrier: np.ndarray | float = 0.0
    midpoint_offset: np.ndarray | float = 0.0

    def with_barriers(self, source: np.ndarray, target: np.ndarray) -> "FieldInterpolator":
        """Returns a copy with these barrier coefficients."""
        return dataclasses.replace(self, source_barrier=source, target_barrier=target)

    @property
    def extra_terms(self) -> tuple[np.ndarray | float, ...]:
        """The coefficients of the terms that are added to the blend."""
        return self.source_barrier, self.target_barrier, self.midpoint_offset

    @functools.cached_property
    def is_varying(self) -> bool:
        """Whether the value depends on α."""
        # Frame conversions add rounding error to arrays, but never to scalars.
        absolute_tolerance = 1e-14 if np.ndim(self.start) else 0.0
        endpoints_match = np.allclose(self.start, self.end, rtol=1e-13, atol=absolute_tolerance)
        return not endpoints_match or any(np.any(term) for term in self.extra_terms)

    def evaluate(self, alpha: Array) -> Array:
        """Returns the value at `alpha`, which is a scalar or broadcasts against `start`."""
        if not self.is_varying:
            return self.start
        value = self.blend(self.start, self.end, alpha)
        for scale, distance in ((self.source_barrier, alpha), (self.target_barrier, 1 - alpha)):
            if np.any(scale):
                value = value + scale * _compute_barrier(distance)
        if np.any(self.midpoint_offset):
            value = value + self.midpoint_offset * 4 * alpha * (1 - alpha)
        return value


def _compute_barrier(distance: Array) -> Array:
    """Returns `1 / distance - 1`, capped at 1e10."""
    # Do not add 1e-10 instead: XLA folds it into the 1 of 1 − α, where float32 rounds it away.
    return (1 - distance) / distance.clip(1e-10)
