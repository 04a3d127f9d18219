"""Chooses the frame of each body of the union, at each endpoint.

The endpoints are exact for any choice, because all attachments are converted to their body's frame.
This choice also keeps the path short: it uses the target's frames, and gives the source frames that
have the same orientation in the aligned pose.
"""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from rjax.morphology.model.frames import quat_to_rotation
from rjax.morphology.model.role import Role
from rjax.morphology.union.alignment import RobotAlignment
from rjax.morphology.union.body_tree import UnionBody


@dataclasses.dataclass(frozen=True)
class BodyFrames:
    """The world poses of the union's bodies at one robot's `qpos0`."""

    origins: np.ndarray  # [nbody, 3]
    rotations: Rotation  # [nbody]

    def to_local(self, body_ids: np.ndarray | np.integer, points: np.ndarray) -> np.ndarray:
        """Transforms world `points[..., 3]` to the frames of `body_ids[...]`."""
        return self.rotations[body_ids].apply(points - self.origins[body_ids], inverse=True)


def compute_body_frames(alignment: RobotAlignment, bodies: list[UnionBody]) -> list[BodyFrames]:
    """Returns the frames for each role."""
    rotations = _compute_rotations(alignment, bodies)
    parents = np.array([max(body.parent, 0) for body in bodies])
    initial_frames, presence_masks = [], []
    for role in Role:
        origins, is_present = _get_initial_origins(alignment, bodies, role)
        initial_frames.append(BodyFrames(origins, rotations[role]))
        presence_masks.append(is_present)
    return [
        _position_absent_bodies(
            initial_frames[role], initial_frames[role.other], parents, presence_masks[role]
        )
        for role in Role
    ]


def compute_subtree_mask(parents: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns whether `mask[nbody]` is true for each body or any of its descendants."""
    subtree_mask = mask.copy()
    for body_id in range(len(parents) - 1, 0, -1):
        subtree_mask[parents[body_id]] |= subtree_mask[body_id]
    return subtree_mask


def _position_absent_bodies(
    frames: BodyFrames, other_frames: BodyFrames, parents: np.ndarray, is_present: np.ndarray
) -> BodyFrames:
    """Returns `frames` with origins for the bodies that only the other robot has."""
    origins = frames.origins.copy()
    has_present_subtree = compute_subtree_mask(parents, is_present)
    for body_id in np.flatnonzero(~is_present).tolist():
        parent = parents[body_id]
        children = np.flatnonzero((parents == body_id) & has_present_subtree)
        other_origin = other_frames.origins[body_id]
        origins[body_id] = origins[parent]
        if len(children) == 1:  # A body within a chain collapses onto its closer neighbor.
            to_parent = other_frames.origins[parent] - other_origin
            to_child = other_frames.origins[children[0]] - other_origin
            if (to_child**2).sum() < (to_parent**2).sum():
                origins[body_id] = frames.origins[children[0]]
        elif has_present_subtree[parent] and not len(children):
            # A whole limb collapses onto its attachment point.
            offset = other_frames.to_local(parent, other_origin)
            origins[body_id] += frames.rotations[parent].apply(offset)
    return BodyFrames(origins, frames.rotations)


def _compute_rotations(alignment: RobotAlignment, bodies: list[UnionBody]) -> list[Rotation]:
    """Returns the world orientations of all bodies at `qpos0`, for each role."""
    # The rotation of each body from `qpos0` to the aligned pose.
    to_aligned = [[alignment.base_rotation], [Rotation.identity()]]
    rotations = [[Rotation.identity()], [Rotation.identity()]]
    for body in bodies[1:]:
        for role in Role:
            rotation = to_aligned[role][body.parent]
            for joint in body.joints:
                if (joint_id := joint[role]) is not None:
                    rotation = rotation * alignment.compute_joint_rotation(role, joint_id)
            to_aligned[role].append(rotation)
        role, body_id = _get_reference_body(alignment, body)
        reference = quat_to_rotation(alignment.reference_data[role].xquat[body_id])
        rotations[role].append(reference)
        rotations[role.other].append(
            to_aligned[role.other][-1].inv() * to_aligned[role][-1] * reference
        )
    return [Rotation.concatenate(rotations[role]) for role in Role]


def _get_reference_body(alignment: RobotAlignment, body: UnionBody) -> tuple[Role, int]:
    """Returns the role and id of the original body that defines the orientation of `body`."""
    for role in (Role.TARGET, Role.SOURCE):
        if (body_id := body.ids[role]) is not None:
            return role, body_id
        if body.joints and (joint_id := body.joints[-1][role]) is not None:
            return role, alignment.models[role].jnt_bodyid[joint_id]
    raise AssertionError("a UnionBody must have an original body or a joint")


def _get_initial_origins(
    alignment: RobotAlignment, bodies: list[UnionBody], role: Role
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `(origins, is_present)` in one robot. An absent body has its parent's origin."""
    data = alignment.reference_data[role]
    origins, is_present = np.zeros((len(bodies), 3)), np.ones(len(bodies), bool)
    for index, body in enumerate(bodies):
        joint_ids = [joint[role] for joint in body.joints if joint[role] is not None]
        if body.ids[role] is not None:
            origins[index] = data.xpos[body.ids[role]]
        elif joint_ids:
            origins[index] = data.xanchor[joint_ids[-1]]
        else:
            origins[index], is_present[index] = origins[body.parent], False
    return origins, is_present
