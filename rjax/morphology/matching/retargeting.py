"""Pose retargeting, which recovers the offsets between the zero positions of matched joints."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rjax.morphology.matching.skeleton import Skeleton, SkeletonPose
from rjax.morphology.matching.types import JointPairs
from rjax.morphology.model.layout import SLIDE

_ANGLE_GRID = np.linspace(-np.pi, np.pi, 721)
# A point nearer to the axis than this, in units of the length scale, constrains the angle less.
_ANCHOR_LEVER_ARM = 0.15
_COM_LEVER_ARM = 0.3  # Models of one robot agree less on centers of mass than on anchors.
_AXIS_WEIGHT = 3.0
_RANGE_WEIGHT = 0.02
_OFFSET_PENALTY = 0.2  # the cost reduction that justifies a new zero offset, unless it fits exactly


class _AngleConstraint(NamedTuple):
    """A vector that only one hinge rotates, and the rotation that aligns it with the target's."""

    weight: float
    angle: float
    harmonic: int  # 1 for a position; 2 for an axis, which is unsigned and so has a period of π
    is_congruent: bool  # whether the lever arm has the same length in both robots


def retarget_pose(
    source: Skeleton,
    target: Skeleton,
    pairs: JointPairs,
    base_rotation: Rotation,
    source_qpos: np.ndarray,
    target_qpos: np.ndarray,
) -> np.ndarray:
    """Returns the source's `qpos` that resembles the target at `target_qpos`.

    Args:
        source: The robot to pose.
        target: The robot to resemble.
        pairs: The matched joints, which are set one at a time. Parents must precede children.
        base_rotation: The rotation that is applied to the source before the comparison.
        source_qpos: The `[source nq]` initial pose, which unmatched joints keep.
        target_qpos: The `[target nq]` pose of the target.
    """
    source_model, target_model = source.model, target.model
    qpos = source_qpos.copy()
    target_pose = target.compute_pose(target_qpos)
    for source_id, target_id in pairs.items():
        if not source.has_axis[source_id]:
            continue
        source_pose = source.compute_pose(qpos, base_rotation)
        source_index = source_model.jnt_qposadr[source_id]
        target_index = target_model.jnt_qposadr[target_id]
        target_position = target_qpos[target_index]
        sign = np.copysign(1, source_pose.axes[source_id] @ target_pose.axes[target_id])

        # Each estimate assumes that one reference position is the same pose in both robots.
        zero_estimate = source_model.qpos0[source_index] + sign * (
            target_position - target_model.qpos0[target_index]
        )
        range_estimate = None
        if source_model.jnt_limited[source_id] and target_model.jnt_limited[target_id]:
            source_range = source_model.jnt_range[source_id]
            target_range = target_model.jnt_range[target_id]
            range_estimate = source_range.mean() + sign * (target_position - target_range.mean())
            range_width = np.ptp(source_range)
            if abs(range_width - np.ptp(target_range)) < 1e-3 and range_width < np.pi:
                estimates_agree = abs(range_estimate - zero_estimate) < 0.02
                qpos[source_index] = zero_estimate if estimates_agree else range_estimate
                continue
        if source_model.jnt_type[source_id] == SLIDE:
            qpos[source_index] = zero_estimate
            continue
        home_estimate = source.structure.home_qpos[source_index] + sign * (
            target_position - target.structure.home_qpos[target_index]
        )
        qpos[source_index] = _select_hinge_angle(
            _collect_constraints(source, target, pairs, source_id, source_pose, target_pose),
            current_angle=qpos[source_index],
            range_estimate=range_estimate,
            zero_estimate=zero_estimate,
            home_estimate=home_estimate,
        )
    return qpos


def _collect_constraints(
    source: Skeleton,
    target: Skeleton,
    pairs: JointPairs,
    source_id: int,
    source_pose: SkeletonPose,
    target_pose: SkeletonPose,
) -> list[_AngleConstraint]:
    """Returns the constraints on a hinge from its link and its nearest matched descendants."""
    target_id, axis = pairs[source_id], source_pose.axes[source_id]
    source_anchor, target_anchor = source_pose.anchors[source_id], target_pose.anchors[target_id]
    descendant_ids = [
        joint_id
        for joint_id in pairs
        if joint_id != source_id and source.is_ancestor[source_id, joint_id]
    ]
    child_ids = [
        joint_id
        for joint_id in descendant_ids
        if source.is_ancestor[descendant_ids, joint_id].sum() == 1
        and target.is_ancestor[target_id, pairs[joint_id]]
    ]

    constraints = [
        _make_constraint(
            axis,
            source_pose.anchors[child_id] - source_anchor,
            target_pose.anchors[pairs[child_id]] - target_anchor,
            lever_arm=_ANCHOR_LEVER_ARM,
            weight=1,
        )
        for child_id in child_ids
    ]
    if source.has_link_mass[source_id] and target.has_link_mass[target_id]:
        constraints.append(
            _make_constraint(
                axis,
                source_pose.link_coms[source_id] - source_anchor,
                target_pose.link_coms[target_id] - target_anchor,
                lever_arm=_COM_LEVER_ARM,
                weight=0.2 if child_ids else 1.0,
            )
        )
    constraints += [
        _make_constraint(
            axis,
            source_pose.axes[child_id],
            target_pose.axes[pairs[child_id]],
            lever_arm=1,
            weight=_AXIS_WEIGHT / 2,
            harmonic=2,
        )
        for child_id in child_ids
        if source.has_axis[child_id]
    ]
    return constraints


def _make_constraint(
    axis: np.ndarray,
    source_vector: np.ndarray,
    target_vector: np.ndarray,
    *,
    lever_arm: float,
    weight: float,
    harmonic: int = 1,
) -> _AngleConstraint:
    """Compares two vectors in the plane normal to `axis`. Below `lever_arm`, `weight` decays."""
    source_vector = source_vector - axis * (source_vector @ axis)
    target_vector = target_vector - axis * (target_vector @ axis)
    lengths = np.linalg.norm([source_vector, target_vector], axis=1)
    is_congruent = np.ptp(lengths) < 1e-3
    if is_congruent:  # A short lever arm is reliable if both robots have the same one.
        lever_arm = 1e-2
    confidence = min(lengths.prod() / lever_arm**2, 1) ** 2
    normal = np.empty(3)
    mujoco.mju_cross(normal, source_vector, target_vector)  # np.cross is much slower.
    angle = np.arctan2(normal @ axis, source_vector @ target_vector)
    return _AngleConstraint(
        weight=weight * confidence, angle=angle, harmonic=harmonic, is_congruent=is_congruent
    )


def _select_hinge_angle(
    constraints: list[_AngleConstraint],
    *,
    current_angle: float,
    range_estimate: float | None,
    zero_estimate: float,
    home_estimate: float,
) -> float:
    """Returns `zero_estimate` or `home_estimate`, unless another angle fits clearly better."""

    def compute_cost(angles: np.ndarray | float) -> np.ndarray:
        geometric_cost = sum(
            weight * (1 - np.cos(harmonic * (angles - current_angle - angle)))
            for weight, angle, harmonic, _ in constraints
        )
        range_error = np.zeros_like(angles) if range_estimate is None else angles - range_estimate
        return np.asarray(geometric_cost + np.square(range_error) * _RANGE_WEIGHT)

    best_angle = zero_estimate if range_estimate is None else range_estimate
    for grid_scale in (1, 1e-2, 1e-4):  # a coarse-to-fine grid search
        angles = best_angle + grid_scale * _ANGLE_GRID
        tie_breaker = 1e-6 * grid_scale**4 * (angles - zero_estimate) ** 2
        best_angle = angles[np.argmin(compute_cost(angles) + tie_breaker)]
    is_congruent = all(constraint.is_congruent for constraint in constraints)
    if is_congruent and compute_cost(best_angle) < 1e-4:
        return zero_estimate if compute_cost(zero_estimate) < 2e-4 else best_angle
    candidates = (zero_estimate, home_estimate, best_angle)
    penalties = np.array([0, _OFFSET_PENALTY / 2, _OFFSET_PENALTY])
    costs = np.array([compute_cost(angle) for angle in candidates])
    return candidates[int(np.argmin(costs + penalties))]
