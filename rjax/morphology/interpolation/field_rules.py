"""Chooses how each field of the union model is interpolated between its values at α = 0 and 1."""

import dataclasses

import mujoco
import numpy as np

from rjax.morphology.interpolation import blending
from rjax.morphology.interpolation.blending import Array
from rjax.morphology.interpolation.contacts import (
    add_margin_barriers,
    convert_solref_to_direct,
    unify_solref_formats,
)
from rjax.morphology.interpolation.endpoints import QUATERNION_FIELDS, TERRAIN_GEOM_TYPES
from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import compute_control_bounds
from rjax.morphology.model.role import Role
from rjax.morphology.union.embedding import EmbeddingPair, RobotEmbedding
from rjax.morphology.union.fields import KIND_BY_FIELD, FieldValues

type _Interpolators = dict[str, FieldInterpolator]

_CONTINUOUS_OPTIONS = (
    "opt.timestep",
    "opt.gravity",
    "opt.wind",
    "opt.magnetic",
    "opt.density",
    "opt.viscosity",
    "opt.impratio",
    "opt.tolerance",
    "opt.ls_tolerance",
    "opt.noslip_tolerance",
    "opt.o_margin",
    "opt.o_solref",
    "opt.o_solimp",
    "opt.o_friction",
)
_TERRAIN_BARRIER_DEPTH = 0.01  # meters


def build_field_interpolators(
    union_model: mujoco.MjModel, embeddings: EmbeddingPair, start: FieldValues, end: FieldValues
) -> _Interpolators:
    """Returns the interpolators of all fields except `pair_*`, given their endpoint values."""
    source, target = embeddings
    fields = {name: FieldInterpolator(start[name], end[name]) for name in KIND_BY_FIELD}
    for name in (*QUATERNION_FIELDS, "jnt_axis"):
        fields[name] = dataclasses.replace(fields[name], blend=blending.slerp)
    for name in ("dof_armature", "dof_damping"):
        fields[name] = dataclasses.replace(fields[name], blend=blending.blend_geometric)
    for name in KIND_BY_FIELD:
        if "solref" in name and name != "geom_solref":  # Paired geoms have the same format.
            fields[name] = unify_solref_formats(fields[name], embeddings)
        if name.endswith("range"):
            fields[name] = _relax_limits(name, fields[name], union_model, embeddings)
    for name in _CONTINUOUS_OPTIONS:
        fields[name] = FieldInterpolator(
            layout.get_field(source.robot.model, name), layout.get_field(target.robot.model, name)
        )
    _interpolate_masses(fields, union_model)
    _shrink_unmatched_geoms(fields, union_model, embeddings)
    _lock_absent_joints(fields, embeddings)
    _soften_equalities(fields, embeddings)
    _interpolate_actuator_force_scales(fields, embeddings)
    return fields


def _relax_limits(
    name: str, limits: FieldInterpolator, union_model: mujoco.MjModel, embeddings: EmbeddingPair
) -> FieldInterpolator:
    """Widens the range field `name` without bound toward an endpoint that lacks the limit."""
    kind, flag_field = KIND_BY_FIELD[name], name.replace("range", "limited")

    def find_unlimited_rows(embedding: RobotEmbedding) -> np.ndarray:
        # Absent elements keep their limits, except for tendons, whose limits would exert force.
        is_limited = np.full(len(limits.start), kind != "tendon")
        is_limited[embedding.ids[kind]] = getattr(embedding.robot.model, flag_field)
        return (getattr(union_model, flag_field) & ~is_limited)[:, None]

    is_source_unlimited, is_target_unlimited = map(find_unlimited_rows, embeddings)
    start = np.where(is_source_unlimited, limits.end, limits.start)
    end = np.where(is_target_unlimited, limits.start, limits.end)
    half_widths = np.diff(start, axis=1) * [-0.5, 0.5]
    return FieldInterpolator(start, end).with_barriers(
        half_widths * is_source_unlimited, half_widths * is_target_unlimited
    )


def _interpolate_masses(fields: _Interpolators, union_model: mujoco.MjModel) -> None:
    """Blends each link's mass geometrically, and its bodies' mass fractions linearly."""
    is_same_link = union_model.body_weldid[:, None] == union_model.body_weldid
    mass, inertia = fields["body_mass"], fields["body_inertia"]
    start_link_mass, end_link_mass = is_same_link @ mass.start, is_same_link @ mass.end
    is_shared_link = (start_link_mass > 0) & (end_link_mass > 0)
    start_scale = np.where(is_shared_link, start_link_mass, 1)
    end_scale = np.where(is_shared_link, end_link_mass, 1)

    def blend_masses(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
        scale = blending.blend_geometric(start_scale, end_scale, alpha)
        return scale * blending.lerp(start / start_scale, end / end_scale, alpha)

    fields["body_mass"] = dataclasses.replace(mass, blend=blend_masses)

    # Inertia is stored per unit mass, so that a link's shape and mass can change independently.
    start_inertia = inertia.start / np.where(mass.start > 0, mass.start, 1)[:, None]
    end_inertia = inertia.end / np.where(mass.end > 0, mass.end, 1)[:, None]
    fields["body_inertia"] = FieldInterpolator(
        np.where(is_shared_link[:, None] & (start_inertia == 0), end_inertia, start_inertia),
        np.where(is_shared_link[:, None] & (end_inertia == 0), start_inertia, end_inertia),
    )


def _shrink_unmatched_geoms(
    fields: _Interpolators, union_model: mujoco.MjModel, embeddings: EmbeddingPair
) -> None:
    """Shrinks the geoms that one robot lacks, and disables their contacts toward that endpoint.

    Geoms on a new limb grow linearly with it. Geoms on a shared link are close to full size at
    α = 0.5, so that a foot that changes its geom type always has a collision shape.
    """
    source, target = embeddings
    weld_ids = union_model.body_weldid
    shared_link_ids = np.intersect1d(
        weld_ids[source.present["body"]], weld_ids[target.present["body"]]
    )
    is_unmatched = source.present["geom"] != target.present["geom"]
    is_replaced = is_unmatched & np.isin(weld_ids[union_model.geom_bodyid], shared_link_ids)

    def blend_sizes(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
        replaced_part = is_replaced[:, None] * blending.blend_toward_maximum(start, end, alpha)
        return replaced_part + ~is_replaced[:, None] * blending.lerp(start, end, alpha)

    size = fields["geom_size"] = dataclasses.replace(fields["geom_size"], blend=blend_sizes)
    radii = np.maximum(size.start, size.end)[:, 0]
    is_terrain = np.isin(union_model.geom_type, TERRAIN_GEOM_TYPES)
    depths = np.where(is_terrain, _TERRAIN_BARRIER_DEPTH, radii / 10)
    add_margin_barriers(
        fields, "geom", depths * ~source.present["geom"], depths * ~target.present["geom"]
    )
    for name in ("geom_contype", "geom_conaffinity"):  # Endpoints skip absent geoms, for speed.
        masks = getattr(union_model, name).astype(float)
        fields[name] = FieldInterpolator(
            masks * source.present["geom"],
            masks * target.present["geom"],
            blend=blending.blend_flags,
        )


def _lock_absent_joints(fields: _Interpolators, embeddings: EmbeddingPair) -> None:
    """Adds the armature I · (1/p − 1) to each joint that one robot lacks.

    I is the joint's effective inertia and p is α or 1 − α, so its inverse inertia is proportional
    to p. The solvers divide their convergence criterion by the trace of the mass matrix, so the
    tolerance is divided by the factor by which the armature increases the trace.
    """
    source, target = embeddings
    inertia = np.zeros(len(source.present["dof"]))
    for embedding in embeddings:
        inertia[embedding.ids["dof"]] = 1 / embedding.robot.model.dof_invweight0
    source_armature = inertia * ~source.present["dof"]
    target_armature = inertia * ~target.present["dof"]
    fields["dof_armature"] = fields["dof_armature"].with_barriers(source_armature, target_armature)
    if not (source_armature.any() or target_armature.any()):
        return
    trace = FieldInterpolator(source.robot.model.dof_M0.sum(), target.robot.model.dof_M0.sum())
    locked_trace = trace.with_barriers(source_armature.sum(), target_armature.sum())
    names = ["opt.tolerance"]
    if any(embedding.robot.model.opt.noslip_iterations for embedding in embeddings):
        names.append("opt.noslip_tolerance")
    for name in names:
        fields[name] = _scale_by_ratio(fields[name], trace, locked_trace)


def _scale_by_ratio(
    value: FieldInterpolator, numerator: FieldInterpolator, denominator: FieldInterpolator
) -> FieldInterpolator:
    def evaluate(alpha: Array) -> Array:
        return value.evaluate(alpha) * numerator.evaluate(alpha) / denominator.evaluate(alpha)

    return FieldInterpolator(
        evaluate(np.float64(0)),
        evaluate(np.float64(1)),
        blend=lambda _start, _end, alpha: evaluate(alpha),
    )


def _soften_equalities(fields: _Interpolators, embeddings: EmbeddingPair) -> None:
    """Takes the stiffness, damping and impedance of an equality to 0 where it is inactive."""
    solref = [fields["eq_solref"].start, fields["eq_solref"].end]
    solimp = [fields["eq_solimp"].start, fields["eq_solimp"].end]
    is_active = np.zeros((len(Role), len(solref[Role.SOURCE])), bool)
    for role in Role:
        is_active[role, embeddings[role].ids["eq"]] = embeddings[role].robot.model.eq_active0
    is_switching = (is_active[Role.SOURCE] != is_active[Role.TARGET])[:, None]
    is_impedance_column = np.arange(mujoco.mjNIMP) < 2
    for role in Role:
        is_row_active = is_active[role][:, None]
        direct_solref = convert_solref_to_direct(solref[role], embeddings[role].robot.model)
        solref[role] = np.where(is_switching, direct_solref * is_row_active, solref[role])
        is_disabled = is_switching & ~is_row_active & is_impedance_column
        solimp[role] = np.where(is_disabled, mujoco.mjMINIMP, solimp[role])
    fields["eq_solref"] = FieldInterpolator(*solref)
    fields["eq_solimp"] = FieldInterpolator(*solimp)
    if is_switching.any():
        start, end = is_active.astype(float)
        fields["eq_active0"] = FieldInterpolator(start, end, blend=blending.blend_flags)


def _interpolate_actuator_force_scales(fields: _Interpolators, embeddings: EmbeddingPair) -> None:
    """Makes each actuator's force scale, its gain times its control range, change geometrically."""

    def compute_force_scales(gainprm: np.ndarray, embedding: RobotEmbedding) -> np.ndarray:
        control_widths = np.diff(compute_control_bounds(embedding.robot.structure))
        return (np.abs(gainprm[:, :1]) * np.abs(embedding.ctrl.matrix)) @ control_widths

    source, target = embeddings
    start = compute_force_scales(fields["actuator_gainprm"].start, source)
    end = compute_force_scales(fields["actuator_gainprm"].end, target)
    ratio = np.divide(end, start, out=np.ones_like(start), where=start * end > 0)
    blend = blending.make_exponential_blend(ratio)
    for name in ("actuator_gainprm", "actuator_biasprm", "actuator_forcerange"):
        fields[name] = dataclasses.replace(fields[name], blend=blend)
