"""θ(α): evaluates all interpolated fields of the union, for NumPy or JAX values of α."""

import copy
import dataclasses
import functools
from collections.abc import Mapping

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rjax.morphology.interpolation.blending import Array
from rjax.morphology.interpolation.groups import ParameterGroups
from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.interpolation.routes import Route
from rjax.morphology.model.layout import set_field

_TOLERANCE_FIELDS = ("opt.tolerance", "opt.noslip_tolerance")


@dataclasses.dataclass(frozen=True)
class MorphPath:
    """A family of models with one structure. Each `alpha` is a scalar or `[group_count]`.

    Attributes:
        template_model: A model with that structure. Its values of `fields` are placeholders.
        fields: The interpolators by `MjModel` field name. That of `body_inertia` is per unit mass.
        groups: The assignment of parameters to groups.
        route: Maps a scalar α to the α of each group. If None, all groups use the scalar.
    """

    template_model: mujoco.MjModel
    fields: Mapping[str, FieldInterpolator]
    groups: ParameterGroups = dataclasses.field(default_factory=ParameterGroups)
    route: Route | None = None

    def compute_group_alphas(self, alpha: Array) -> Array:
        """Applies `route` to a scalar `alpha`. Without a route, the result stays a scalar."""
        return self.route.evaluate(alpha) if self.route and not alpha.ndim else alpha

    def interpolate(
        self, interpolator: FieldInterpolator, alpha: Array, rows_like: str | None = None
    ) -> Array:
        """Evaluates `interpolator` with the α of each row's group.

        Args:
            interpolator: Any interpolator, not necessarily one of `fields`.
            alpha: A scalar or `[group_count]`.
            rows_like: The field whose rows have the same groups. If None, all rows use the α of
                the base pose.
        """
        alpha = self.compute_group_alphas(alpha)
        if alpha.ndim and interpolator.is_varying:
            alpha = self.groups.compute_row_alphas(alpha, rows_like)
            alpha = alpha.reshape(alpha.shape + (1,) * (np.ndim(interpolator.start) - alpha.ndim))
        return interpolator.evaluate(alpha)

    def compute_field(self, name: str, alpha: Array) -> Array:
        """Returns the value of the `MjModel` field `name`."""
        interpolator, alpha = self.fields[name], self.compute_group_alphas(alpha)
        if name in _TOLERANCE_FIELDS and alpha.ndim and interpolator.is_varying:
            return interpolator.evaluate(alpha).min()  # Any locked joint requires a low tolerance.
        value = self.interpolate(interpolator, alpha, name)
        if name == "body_inertia":
            return value * self.compute_field("body_mass", alpha)[:, None]
        return value

    @functools.cached_property
    def varying_fields(self) -> list[str]:
        """The names of the fields that depend on α."""
        names = [name for name, interpolator in self.fields.items() if interpolator.is_varying]
        if "body_mass" in names and "body_inertia" not in names:
            names.append("body_inertia")
        return names

    def compute_varying_fields(self, alpha: Array) -> dict[str, Array]:
        """Returns the values of `varying_fields`, by name."""
        group_alphas = self.compute_group_alphas(alpha)
        return {name: self.compute_field(name, group_alphas) for name in self.varying_fields}

    def build_model(self, alpha: ArrayLike) -> mujoco.MjModel:
        """Returns a new model at `alpha`, including the constants that MuJoCo derives."""
        model = copy.copy(self.template_model)
        group_alphas = self.compute_group_alphas(np.asarray(alpha, np.float64))
        for name in self.fields:
            set_field(model, name, self.compute_field(name, group_alphas))
        if self.fields:
            mujoco.mj_setConst(model, mujoco.MjData(model))
            model.stat.meaninertia = model.dof_M0.sum() / max(model.nv, 1)
        return model

    @functools.cached_property
    def midpoint_model(self) -> mujoco.MjModel:
        """The model at α = 0.5. It has every feature of either endpoint, such as friction loss."""
        return dataclasses.replace(self, route=None).build_model(0.5)
