"""MuJoCo's scalar-first quaternions, and the equivalent frames of symmetric shapes."""

import numpy as np
from scipy.spatial.transform import Rotation

_CUBE_ROTATIONS = Rotation.create_group("O")  # the 24 rotations that permute the coordinate axes
_AXIS_PERMUTATIONS = np.abs(_CUBE_ROTATIONS.as_matrix()).argmax(axis=1)


def quat_to_rotation(quat: np.ndarray) -> Rotation:
    """Converts scalar-first quaternions of shape `[4]` or `[n, 4]`."""
    return Rotation.from_quat(quat, scalar_first=True)


def rotation_to_quat(rotation: Rotation) -> np.ndarray:
    """Returns scalar-first quaternions of shape `[4]` or `[n, 4]`."""
    return rotation.as_quat(scalar_first=True)


def align_quat_signs(reference: np.ndarray, quats: np.ndarray) -> np.ndarray:
    """Returns `quats`, `[..., 4]`, negated where the dot product with `reference` is negative."""
    return np.where((reference * quats).sum(axis=-1, keepdims=True) < 0, -quats, quats)


def find_nearest_frame(
    reference: np.ndarray, quat: np.ndarray, extents: np.ndarray, *, is_axisymmetric: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Expresses a shape or an inertia tensor in the equivalent frame nearest to `reference`.

    Args:
        reference: The `[4]` quaternion to approach.
        quat: The `[4]` orientation of the principal axes.
        extents: The `[3]` half-sizes or principal moments along those axes.
        is_axisymmetric: Whether the shape is a capsule or a cylinder, which keeps its z axis, up
            to sign, and its `extents`.

    Returns:
        The new `quat` and `extents`.
    """
    candidates = rotation_to_quat(quat_to_rotation(quat) * _CUBE_ROTATIONS)
    similarities = np.abs(candidates @ reference)
    if is_axisymmetric:
        keeps_z_axis = _AXIS_PERMUTATIONS[:, 2] == 2
        return candidates[np.argmax(similarities * keeps_z_axis)], extents
    best_index = np.argmax(similarities)
    return candidates[best_index], extents[_AXIS_PERMUTATIONS[best_index]]
