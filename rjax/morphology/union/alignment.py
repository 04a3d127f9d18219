"""The geometry of a joint match: a common pose of two robots, and their joint signs and zeros."""

import dataclasses
import functools

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rjax.morphology.matching import Match
from rjax.morphology.matching.skeleton import Skeleton, SkeletonPose
from rjax.morphology.model import layout
from rjax.morphology.model.frames import quat_to_rotation
from rjax.morphology.model.layout import FREE, HINGE, SLIDE
from rjax.morphology.model.role import Role
from rjax.morphology.union.id_pairs import IdPair, ModelPair, get_owner, get_present_ids

_ZERO_OFFSET_TOLERANCE = 0.05  # radians


@dataclasses.dataclass(frozen=True, eq=False)
class RobotAlignment:
    """Two models and their joint match. Every tuple is indexed by `Role`.

    The *aligned pose* is the pair of configurations in which the robots are most similar.
    """

    models: ModelPair
    match: Match

    @functools.cached_property
    def base_rotation(self) -> Rotation:
        """The rotation that aligns the source with the target."""
        return quat_to_rotation(np.array(self.match.turn))

    @functools.cached_property
    def aligned_qpos(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.match.pose), self._skeletons[Role.TARGET].structure.home_qpos

    @functools.cached_property
    def aligned_poses(self) -> tuple[SkeletonPose, SkeletonPose]:
        source, target = self._skeletons
        source_qpos, target_qpos = self.aligned_qpos
        return (
            source.compute_pose(source_qpos, self.base_rotation),
            target.compute_pose(target_qpos),
        )

    @functools.cached_property
    def reference_data(self) -> tuple[mujoco.MjData, ...]:
        """The forward kinematics of each robot at its `qpos0`."""
        return tuple(layout.compute_kinematics(model, model.qpos0) for model in self.models)

    def get_joint_type(self, joint: IdPair) -> int:
        role, joint_id = get_present_ids(joint)[0]
        return int(self.models[role].jnt_type[joint_id])

    def get_joint_sign(self, source_joint: int, target_joint: int) -> float:
        """Returns −1 for two hinges or slides with opposite directions, and otherwise 1."""
        if self.models[Role.SOURCE].jnt_type[source_joint] not in (HINGE, SLIDE):
            return 1.0
        source_pose, target_pose = self.aligned_poses
        has_opposite_axes = source_pose.axes[source_joint] @ target_pose.axes[target_joint] < 0
        return -1.0 if has_opposite_axes != (source_joint in self.match.inverted) else 1.0

    def has_zero_offset(self, joint: IdPair) -> bool:
        """Returns whether `joint` is a hinge whose `qpos0` is a different pose in each robot.

        In a robot that lacks the joint, it is locked at the aligned pose.
        """
        if self.get_joint_type(joint) != HINGE:
            return False
        source_id, target_id = joint
        if source_id is None or target_id is None:
            offset = self._get_displacement(*get_owner(joint))
        else:
            sign = self.get_joint_sign(source_id, target_id)
            source_angle = self._get_displacement(Role.SOURCE, source_id)
            offset = source_angle * sign - self._get_displacement(Role.TARGET, target_id)
        return abs(offset) > _ZERO_OFFSET_TOLERANCE

    def is_anchor_at_origin(self, joint: IdPair, body: IdPair) -> bool:
        """Returns whether `joint` is at the origin of `body` in each robot that has both."""
        return all(
            np.allclose(data.xanchor[joint_id], data.xpos[body_id], atol=1e-6)
            for data, joint_id, body_id in zip(self.reference_data, joint, body, strict=True)
            if joint_id is not None and body_id is not None
        )

    def compute_joint_rotation(self, role: Role, joint_id: int) -> Rotation:
        """Returns a joint's rotation from `qpos0` to the aligned pose, in world axes at `qpos0`."""
        model, data = self.models[role], self.reference_data[role]
        joint_type = model.jnt_type[joint_id]
        if joint_type in (HINGE, SLIDE):
            angle = self._get_displacement(role, joint_id) if joint_type == HINGE else 0.0
            return Rotation.from_rotvec(angle * data.xaxis[joint_id])
        body_frame = quat_to_rotation(data.xquat[model.jnt_bodyid[joint_id]])
        quat_indices = layout.get_qpos_indices(model, joint_id)[-4:]
        rotation = quat_to_rotation(self.aligned_qpos[role][quat_indices])
        return (rotation if joint_type == FREE else body_frame * rotation) * body_frame.inv()

    def _get_displacement(self, role: Role, joint_id: int) -> float:
        """Returns the displacement of a hinge or slide from `qpos0` to the aligned pose."""
        model = self.models[role]
        return float((self.aligned_qpos[role] - model.qpos0)[model.jnt_qposadr[joint_id]])

    @functools.cached_property
    def _skeletons(self) -> tuple[Skeleton, Skeleton]:
        return Skeleton(self.models[Role.SOURCE]), Skeleton(self.models[Role.TARGET])
