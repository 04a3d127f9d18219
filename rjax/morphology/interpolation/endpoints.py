"""Computes the union's field values at α = 0 and α = 1.

The union keeps the elements that a robot lacks, but they have no effect at that robot's endpoint:

- a body has no mass, and does not change the poses of its children;
- a geom is shrunk to a point;
- a joint rests at the other robot's aligned pose;
- a tendon or an actuator exerts no force.
"""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom

from rjax.morphology.model import layout
from rjax.morphology.model.frames import align_quat_signs, find_nearest_frame
from rjax.morphology.model.role import Role
from rjax.morphology.union.body_frames import compute_subtree_mask
from rjax.morphology.union.embedding import EmbeddingPair, RobotEmbedding
from rjax.morphology.union.fields import (
    DAMPER_ATTRIBUTES,
    KIND_BY_FIELD,
    SPRING_ATTRIBUTES,
    FieldValues,
)

QUATERNION_FIELDS = [name for name in KIND_BY_FIELD if name.endswith("quat")]
TERRAIN_GEOM_TYPES = np.array([mjtGeom.mjGEOM_PLANE, mjtGeom.mjGEOM_HFIELD], int)

_ZERO_IF_ABSENT = {
    "body": ("mass", "inertia", "ipos"),
    "dof": ("frictionloss",),
    "geom": ("adhesion", "fluid"),
    "tendon": ("frictionloss", *SPRING_ATTRIBUTES, *DAMPER_ATTRIBUTES),
    "actuator": ("gainprm", "biasprm", "forcerange", *DAMPER_ATTRIBUTES),
}
_ABSENT_GEOM_SCALE = 1e-3
# The distance from a locked joint to each limit, as a fraction of its original range:
_LIMB_LIMIT_CLEARANCE = 0.05  # the minimum, within a limb that the robot lacks
_WELDED_LIMIT_CLEARANCE = 0.005  # the exact value, if the joint moves bodies that the robot has


def compute_endpoint_values(
    union_model: mujoco.MjModel,
    embeddings: EmbeddingPair,
    robot_values: Sequence[FieldValues],
    aligned_qpos: tuple[np.ndarray, np.ndarray],
) -> tuple[FieldValues, FieldValues]:
    """Returns the values of the fields in `KIND_BY_FIELD` at α = 0 and α = 1.

    Args:
        union_model: The compiled union.
        embeddings: The embeddings of both robots.
        robot_values: For each role, the values from `embed_robot`.
        aligned_qpos: For each role, the aligned pose in that robot's coordinates.
    """
    endpoints = []
    for role in Role:
        other = role.other
        values = _fill_absent_rows(
            union_model, embeddings[role], robot_values[role], robot_values[other]
        )
        rest_qpos = embeddings[other].qpos(aligned_qpos[other])
        _set_locked_joint_positions(union_model, embeddings[role], values, rest_qpos)
        endpoints.append(values)
    start, end = endpoints
    _align_symmetric_frames(union_model, start, end)
    _align_quaternion_signs(union_model, start, end)
    return start, end


def _fill_absent_rows(
    union_model: mujoco.MjModel,
    embedding: RobotEmbedding,
    robot_values: FieldValues,
    other_values: FieldValues,
) -> FieldValues:
    """Returns `robot_values` with inactive copies of the other robot's unmatched elements."""
    is_absent = {kind: ~is_present for kind, is_present in embedding.present.items()}
    values = {name: robot_values[name].copy() for name in KIND_BY_FIELD}
    for name, kind in KIND_BY_FIELD.items():
        stays_zero = name.removeprefix(f"{kind}_") in _ZERO_IF_ABSENT.get(kind, ())
        if not stays_zero and name not in ("body_pos", "body_quat"):
            values[name][is_absent[kind]] = other_values[name][is_absent[kind]]
    values["body_iquat"][~values["body_iquat"].any(axis=1)] = [1, 0, 0, 0]
    values["jnt_pos"][is_absent["jnt"] & is_absent["body"][union_model.jnt_bodyid]] = 0

    # A new body on an existing link only gains mass. A new link also grows from a point.
    weld_ids = union_model.body_weldid
    is_on_new_link = ~np.isin(weld_ids, weld_ids[embedding.present["body"]])
    extends_link = is_absent["body"] & ~is_on_new_link
    values["body_ipos"][extends_link] = other_values["body_ipos"][extends_link]
    values["geom_pos"][is_on_new_link[union_model.geom_bodyid]] = 0
    values["geom_size"][is_absent["geom"] & _get_scalable_mask(union_model)] *= _ABSENT_GEOM_SCALE
    values["geom_rgba"][is_absent["geom"], 3] = 0
    return values


def _set_locked_joint_positions(
    union_model: mujoco.MjModel,
    embedding: RobotEmbedding,
    values: FieldValues,
    rest_qpos: np.ndarray,
) -> None:
    """Sets `qpos0` of the joints that the robot lacks, with ranges that exert no force there."""
    moves_present_body = compute_subtree_mask(union_model.body_parentid, embedding.present["body"])
    for joint_id in np.flatnonzero(~embedding.present["jnt"]).tolist():
        qpos_ids = layout.get_qpos_indices(union_model, joint_id)
        body_id = union_model.jnt_bodyid[joint_id]
        if union_model.jnt_type[joint_id] == layout.FREE:
            values["qpos0"][qpos_ids] = [
                *values["body_pos"][body_id],
                *values["body_quat"][body_id],
            ]
        elif len(qpos_ids) == 1:
            rest = values["qpos0"][qpos_ids[0]] = rest_qpos[qpos_ids[0]]
            margin = values["jnt_margin"][joint_id]
            low, high = values["jnt_range"][joint_id]
            clearance = margin + _LIMB_LIMIT_CLEARANCE * (high - low)
            low, high = min(low, rest - clearance), max(high, rest + clearance)
            if moves_present_body[body_id]:
                # Armature alone would not support a static load until α reaches the endpoint.
                clearance = margin + _WELDED_LIMIT_CLEARANCE * (high - low)
                low, high = rest - clearance, rest + clearance
            values["jnt_range"][joint_id] = low, high


def _align_symmetric_frames(
    union_model: mujoco.MjModel, start: FieldValues, end: FieldValues
) -> None:
    """Relabels the axes of the inertias and geoms in `end` to minimize rotation from `start`."""
    for body_id in np.flatnonzero(_find_changed_rows(start["body_iquat"], end["body_iquat"])):
        end["body_iquat"][body_id], end["body_inertia"][body_id] = find_nearest_frame(
            start["body_iquat"][body_id], end["body_iquat"][body_id], end["body_inertia"][body_id]
        )
    is_rotated = _find_changed_rows(start["geom_quat"], end["geom_quat"])
    for geom_id in np.flatnonzero(is_rotated & _get_scalable_mask(union_model)):
        end["geom_quat"][geom_id], end["geom_size"][geom_id] = find_nearest_frame(
            start["geom_quat"][geom_id],
            end["geom_quat"][geom_id],
            end["geom_size"][geom_id],
            is_axisymmetric=not end["geom_size"][geom_id, 2],
        )


def _align_quaternion_signs(
    union_model: mujoco.MjModel, start: FieldValues, end: FieldValues
) -> None:
    """Negates quaternions in `start` where needed for interpolation to take the shorter arc."""
    for name in QUATERNION_FIELDS:
        start[name] = align_quat_signs(end[name], start[name])
    is_weld = union_model.eq_type == mjtEq.mjEQ_WELD
    start["eq_data"][is_weld, 6:10] = align_quat_signs(
        end["eq_data"][is_weld, 6:10], start["eq_data"][is_weld, 6:10]
    )
    for address in union_model.jnt_qposadr[union_model.jnt_type == layout.FREE]:
        quat = slice(address + 3, address + 7)
        start["qpos0"][quat] = align_quat_signs(end["qpos0"][quat], start["qpos0"][quat])


def _get_scalable_mask(union_model: mujoco.MjModel) -> np.ndarray:
    """Returns a mask of the geoms whose shape is determined by `geom_size`."""
    is_mesh = union_model.geom_type == mjtGeom.mjGEOM_MESH
    return ~(is_mesh | np.isin(union_model.geom_type, TERRAIN_GEOM_TYPES))


def _find_changed_rows(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.abs(start - end).max(axis=1, initial=0) > 1e-14
