"""Routes: maps from the scalar α to one α for each parameter group."""

import dataclasses
import fnmatch
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from rjax.errors import InputError
from rjax.morphology.interpolation.blending import Array


class RouteJson(TypedDict):
    """The contents of `route.json`."""

    kind: str
    knots: list[float]
    groups: dict[str, list[float]]


@dataclasses.dataclass(frozen=True)
class Route:
    """A piecewise linear map from the scalar α to the α of each group.

    Attributes:
        kind: The name of the method that produced the route.
        knots: `[knot_count]` scalar α values, increasing from 0 to 1.
        waypoints: `[knot_count, group_count]` group α values at each knot, from all 0 to all 1.
    """

    kind: str
    knots: np.ndarray
    waypoints: np.ndarray

    @classmethod
    def from_stages(
        cls, group_names: Sequence[str], stages: Mapping[str, Sequence[float]]
    ) -> "Route":
        """Returns the route on which each group changes only within its α interval.

        Args:
            group_names: The names of the parameter groups.
            stages: `(start, end)` for each group name or glob pattern. Later patterns override
                earlier ones. Unmatched groups have the interval `(0, 1)`.
        """
        intervals = np.tile([0.0, 1.0], (len(group_names), 1))
        for pattern, interval in stages.items():
            is_match = [
                name == pattern or fnmatch.fnmatchcase(name, pattern) for name in group_names
            ]
            if not any(is_match):
                raise InputError(
                    f"pattern '{pattern}' under [stages] matches no group. "
                    f"Groups: {', '.join(group_names)}."
                )
            intervals[is_match] = interval
        knots = np.unique([0, 1, *intervals.ravel()])
        starts, ends = intervals.T
        return cls("staged", knots, ((knots[:, None] - starts) / (ends - starts)).clip(0, 1))

    def evaluate(self, alpha: Array) -> Array:
        """Returns the `[group_count]` group α values for a NumPy or JAX scalar `alpha`."""
        fractions = ((alpha - self.knots[:-1]) / np.diff(self.knots))[:, None]
        starts, ends = self.waypoints[:-1], self.waypoints[1:]
        # Only one segment contributes, so that a group at α = 0 or 1 has no rounding error.
        is_active = (alpha >= self.knots[:-1]) & ((alpha < self.knots[1:]) | (self.knots[1:] == 1))
        xp = alpha.__array_namespace__()
        segment_values = xp.where(alpha < 1, starts + fractions * (ends - starts), ends)
        return (is_active[:, None] * segment_values).sum(axis=0)

    def to_json(self, group_names: Sequence[str]) -> RouteJson:
        alphas_by_group = dict(zip(group_names, self.waypoints.T.tolist(), strict=True))
        return {"kind": self.kind, "knots": self.knots.tolist(), "groups": alphas_by_group}

    @classmethod
    def from_json(cls, table: RouteJson, group_names: Sequence[str]) -> "Route":
        waypoints = np.array([table["groups"][name] for name in group_names], float).T
        return cls(table["kind"], np.array(table["knots"], float), waypoints)
