"""The rotations of the source's base under which the two robots are compared."""

import numpy as np
from scipy.spatial.transform import Rotation

from rjax.morphology.matching.skeleton import Skeleton, SkeletonPose

_MIN_ROTATION_DIFFERENCE = 0.02  # radians between two base rotations that are both tried
_MIN_UPRIGHT_COSINE = 0.95  # between the z axes of the base frame and the world
_MIN_DIGIT_COUNT = 3


def compute_default_rotation(source: Skeleton, target: Skeleton) -> Rotation:
    """Returns the yaw that aligns the forward directions of two free bases, or else the identity.

    Forward is the x axis of the base frame, provided that its z axis points up.
    """
    if not (source.structure.has_free_base and target.structure.has_free_base):
        return Rotation.identity()
    frames = [skeleton.compute_base_orientation().as_matrix() for skeleton in (source, target)]
    if min(frame[2, 2] for frame in frames) < _MIN_UPRIGHT_COSINE:
        return Rotation.identity()
    source_yaw, target_yaw = (np.arctan2(frame[1, 0], frame[0, 0]) for frame in frames)
    rotation = Rotation.from_euler("z", target_yaw - source_yaw)
    return rotation if rotation.magnitude() > _MIN_ROTATION_DIFFERENCE else Rotation.identity()


def list_base_rotations(
    source: Skeleton,
    target: Skeleton,
    source_qpos: np.ndarray,
    target_qpos: np.ndarray,
    default_rotation: Rotation,
) -> list[Rotation]:
    """Returns `default_rotation`, and then the distinct alternatives to it.

    These are yaws in steps of 90°, and the rotations that align bases, principal axes or palms.
    """
    rotations = [default_rotation]
    if source.structure.has_planar_base or target.structure.has_planar_base:
        return rotations  # The plane of a planar robot is part of its task.
    source_pose, target_pose = source.compute_pose(source_qpos), target.compute_pose(target_qpos)
    principal_yaw = _compute_principal_yaw(target_pose) - _compute_principal_yaw(source_pose)
    for rotation in (
        *(Rotation.from_euler("z", index * np.pi / 2) for index in range(4)),
        target.compute_base_orientation() * source.compute_base_orientation().inv(),
        Rotation.from_euler("z", principal_yaw),
        Rotation.from_euler("z", principal_yaw + np.pi),
        *_list_palm_rotations(source, target),
    ):
        differences = ((rotation * other.inv()).magnitude() for other in rotations)
        if min(differences) > _MIN_ROTATION_DIFFERENCE:
            rotations.append(rotation)
    return rotations


def _compute_principal_yaw(pose: SkeletonPose) -> float:
    """Returns the direction, modulo π, of the principal horizontal axis of the link positions."""
    complex_positions = pose.link_coms @ [1, 1j, 0]
    return np.angle(np.sum(complex_positions**2)) / 2


def _list_palm_rotations(source: Skeleton, target: Skeleton) -> list[Rotation]:
    """Returns the two rotations that align the fingers of two hands with fixed palms, if any."""
    if min(len(source.top_joint_ids), len(target.top_joint_ids)) < _MIN_DIGIT_COUNT:
        return []
    source_frame, target_frame = _compute_palm_frame(source), _compute_palm_frame(target)
    return [
        target_frame * Rotation.from_euler("x", roll) * source_frame.inv() for roll in (0, np.pi)
    ]


def _compute_palm_frame(skeleton: Skeleton) -> Rotation:
    """Returns a frame with x along the fingers and ±y along the row of knuckles.

    The thumb, which is the digit whose direction deviates most, is excluded.
    """
    pose, joint_ids = skeleton.compute_pose(skeleton.structure.home_qpos), skeleton.top_joint_ids
    directions = (pose.subtree_coms - pose.anchors)[joint_ids]
    thumb_index = np.linalg.norm(directions - directions.mean(axis=0), axis=1).argmax()
    finger_direction = np.delete(directions, thumb_index, axis=0).mean(axis=0)
    knuckles = np.delete(pose.anchors[joint_ids], thumb_index, axis=0)
    knuckle_direction = np.linalg.svd(knuckles - knuckles.mean(axis=0)).Vh[0]
    # Unlike Gram-Schmidt, QR returns an orthonormal basis for degenerate directions too.
    basis, triangle = np.linalg.qr(np.column_stack([finger_direction, knuckle_direction]))
    x_axis, y_axis = basis[:, 0] * np.copysign(1, triangle[0, 0]), basis[:, 1]
    return Rotation.from_matrix(np.column_stack([x_axis, y_axis, np.cross(x_axis, y_axis)]))
