"""Pairs the geoms, sites, tendons, equalities and actuators of two robots.

Two elements are paired only if they agree in every attribute that cannot be interpolated.
Otherwise one fades out while the other fades in.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtObj, mjtTrn, mjtWrap
from scipy.optimize import linear_sum_assignment

from rjax.morphology.model import layout
from rjax.morphology.model.role import Role
from rjax.morphology.union.embedding import COUNT_FIELDS
from rjax.morphology.union.id_pairs import IdMap, ModelPair

SAME_NAME_COST_FACTOR = 0.3

_KIND_BY_WRAP_TYPE = {
    mjtWrap.mjWRAP_JOINT: "jnt",
    mjtWrap.mjWRAP_SITE: "site",
    mjtWrap.mjWRAP_SPHERE: "geom",
    mjtWrap.mjWRAP_CYLINDER: "geom",
}
_KIND_BY_EQUALITY_TYPE = {mjtEq.mjEQ_JOINT: "jnt", mjtEq.mjEQ_TENDON: "tendon"}
_DISCRETE_ATTRIBUTES = {
    "tendon": ("type", "num", "tensionref"),
    "eq": ("type",),
    "actuator": ("trntype", "dyntype", "actearly", "group"),
}


def pair_elements(
    source_ids: Sequence[int],
    target_ids: Sequence[int],
    get_key: Callable[[Role, int], Hashable],
    compute_cost: Callable[[int, int], float],
) -> IdMap:
    """Returns a maximum matching of minimum cost between elements with equal keys.

    Args:
        source_ids: The elements of the source.
        target_ids: The elements of the target.
        get_key: Maps `(role, id)` to the attributes in which paired elements must agree.
        compute_cost: Maps `(source_id, target_id)` to a cost. Ties preserve the order.
    """
    ids_by_key: dict[Hashable, tuple[list[int], list[int]]] = {}
    for role, ids in zip(Role, (source_ids, target_ids), strict=True):
        for element_id in ids:
            ids_by_key.setdefault(get_key(role, element_id), ([], []))[role].append(element_id)
    matches: IdMap = {}
    for sources, targets in ids_by_key.values():
        costs = np.zeros((len(sources), len(targets)))
        for row, column in np.ndindex(costs.shape):
            tie_breaker = 1e-9 * (row - column) ** 2
            costs[row, column] = compute_cost(sources[row], targets[column]) + tie_breaker
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            matches[sources[row]] = targets[column]
    return matches


def get_geom_key(model: mujoco.MjModel, geom_id: int) -> Hashable:
    """Returns the attributes in which paired geoms must agree."""
    geom_type = model.geom_type[geom_id]
    asset_data = b""
    if geom_type == mjtGeom.mjGEOM_MESH:
        asset_data = layout.get_mesh_vertices(model, geom_id).tobytes()
    elif geom_type == mjtGeom.mjGEOM_HFIELD:
        height_field = model.hfield(model.geom_dataid[geom_id])
        asset_data = height_field.size.tobytes() + height_field.data.tobytes()
    has_standard_solref = model.geom_solref[geom_id, 0] > 0
    return geom_type, asset_data, layout.get_collision_mask(model)[geom_id], has_standard_solref


def get_references(model: mujoco.MjModel, kind: str, element_id: int) -> list[tuple[str, int]]:
    """Returns `(kind, id)` of each element that a "tendon", "eq" or "actuator" refers to."""
    if kind == "actuator":
        drives_tendon = model.actuator_trntype[element_id] == mjtTrn.mjTRN_TENDON
        return [("tendon" if drives_tendon else "jnt", model.actuator_trnid[element_id, 0])]
    if kind == "eq":
        default_kind = "site" if model.eq_objtype[element_id] == mjtObj.mjOBJ_SITE else "body"
        object_kind = _KIND_BY_EQUALITY_TYPE.get(mjtEq(model.eq_type[element_id]), default_kind)
        object_ids = model.eq_obj1id[element_id], model.eq_obj2id[element_id]
        return [(object_kind, object_id) for object_id in object_ids if object_id >= 0]
    return [
        (_KIND_BY_WRAP_TYPE[wrap_type], model.wrap_objid[wrap_id])
        for wrap_id in layout.get_wrap_indices(model, element_id)
        if (wrap_type := mjtWrap(model.wrap_type[wrap_id])) in _KIND_BY_WRAP_TYPE
    ]


def pair_by_references(models: ModelPair, kind: str, matches: Mapping[str, IdMap]) -> IdMap:
    """Pairs the elements of `kind` whose references are paired in `matches`."""
    source, target = models

    def get_key(role: Role, element_id: int) -> Hashable:
        model = models[role]
        references = [
            (other_kind, other_id if role == Role.TARGET else matches[other_kind].get(other_id))
            for other_kind, other_id in get_references(model, kind, element_id)
        ]
        attributes = [
            getattr(model, f"{kind}_{name}")[element_id] for name in _DISCRETE_ATTRIBUTES[kind]
        ]
        return *references, *attributes

    def compute_cost(source_id: int, target_id: int) -> float:
        accessor = layout.ACCESSOR_BY_PREFIX[kind]
        source_name = getattr(source, accessor)(source_id).name
        return float(source_name != getattr(target, accessor)(target_id).name)

    source_ids, target_ids = (range(getattr(model, COUNT_FIELDS[kind])) for model in models)
    return pair_elements(source_ids, target_ids, get_key, compute_cost)
