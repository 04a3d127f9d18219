"""A robot as a tree of joints in world coordinates, independent of its bodies and frames.

The *link* of a joint is the set of bodies that it moves with no other joint in between. Its
*subtree* is the set of all bodies that it moves.
"""

import dataclasses
import functools

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rjax.morphology.model import layout
from rjax.morphology.model.frames import quat_to_rotation
from rjax.morphology.model.layout import BALL, HINGE, SLIDE
from rjax.morphology.model.structure import RobotStructure

_MIN_ARM_JOINT_COUNT = 5
_MIN_FLANGE_RANGE = 3.0  # radians; the jaw of a gripper has a smaller range
# In units of the length scale:
_MIN_LIMB_LENGTH = 0.5
_MAX_FLANGE_COM_OFFSET = 0.02  # from the axis


@dataclasses.dataclass(frozen=True, kw_only=True)
class SkeletonPose:
    """The geometry of the joints at one `qpos`. Arrays are `[njnt, 3]` unless noted."""

    anchors: np.ndarray
    axes: np.ndarray
    link_coms: np.ndarray  # center of mass of each joint's link
    subtree_coms: np.ndarray  # center of mass of each joint's subtree
    body_coms: np.ndarray  # `[nbody, 3]`: center of mass of each body


class Skeleton:
    """The joint tree of one robot.

    Attributes:
        model: The compiled model.
        structure: The structure of `model`.
        parents: The parent of each joint, or -1.
        top_joint_ids: The robot's joints that have no parent. A hand has one for each digit.
        is_ancestor: `[njnt, njnt]`; `[i, j]` is true if i is j or an ancestor of j.
        has_axis: `[njnt]`; whether the joint is a hinge or a slide.
        has_link_mass: `[njnt]`; false for a joint that only carries other joints.
        length_scale: The size of the robot in meters, which normalizes all distances.
        limb_lengths: `[njnt]`; the longest chain below each joint, in units of `length_scale`.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.structure = RobotStructure(model)
        self.parents = layout.compute_joint_parents(model)
        joint_ids = self.structure.joint_ids.tolist()
        self.top_joint_ids = [joint_id for joint_id in joint_ids if self.parents[joint_id] < 0]
        self.is_ancestor = layout.compute_ancestor_matrix(self.parents)
        self.has_axis = np.isin(model.jnt_type, (HINGE, SLIDE))
        self._data = mujoco.MjData(model)

        body_joint_ids = np.array(
            [layout.find_nearest_joint(model, body_id) for body_id in range(model.nbody)]
        )
        link_masses = (np.arange(model.njnt)[:, None] == body_joint_ids) * model.body_mass
        self.has_link_mass = link_masses.any(axis=1)
        own_body_weights = np.eye(model.nbody)[model.jnt_bodyid]
        self._link_weights = _normalize_rows(link_masses, own_body_weights)
        self._subtree_weights = _normalize_rows(self.is_ancestor @ link_masses, own_body_weights)
        self.length_scale, self.limb_lengths = self._compute_lengths()

    @functools.cached_property
    def zero_qpos(self) -> np.ndarray:
        """`home_qpos` with each hinge and slide at `qpos0`, clipped to its range."""
        qpos, indices = self.structure.home_qpos.copy(), self.model.jnt_qposadr[self.has_axis]
        qpos[indices] = self.structure.clip_to_joint_limits(self.model.qpos0)[indices]
        return qpos

    @functools.cached_property
    def is_actuated(self) -> np.ndarray:
        """`[njnt]`; whether an actuator drives the joint through a transmission or a coupling."""
        model, data = self.model, self._data
        self._update_kinematics(self.structure.home_qpos)
        for update in (mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
            update(model, data)
        moment_count = data.moment_rownnz.sum()
        is_nonzero = np.abs(data.actuator_moment[:moment_count]) > 1e-9
        dof_ids = data.moment_colind[:moment_count][is_nonzero]
        is_actuated = np.isin(np.arange(model.njnt), model.dof_jntid[dof_ids])
        is_coupling = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)
        coupled_ids = np.column_stack([model.eq_obj1id, model.eq_obj2id])[is_coupling]
        is_actuated[coupled_ids[is_actuated[coupled_ids].any(axis=1)]] = True
        is_actuated[self.structure.root_joint_ids] = False
        return is_actuated

    @functools.cached_property
    def is_in_limb(self) -> np.ndarray:
        """`[njnt]`; false for the root joints and for those that carry two limbs, as a waist does.

        A branch that is short relative to the robot, such as a finger, is not a limb.
        """
        is_long = self.limb_lengths > _MIN_LIMB_LENGTH
        is_last_long = is_long & (self.is_ancestor[:, is_long].sum(axis=1) == 1)
        is_in_limb = self.is_ancestor[:, is_last_long].sum(axis=1) < 2
        is_in_limb[self.structure.root_joint_ids] = False
        return is_in_limb

    @functools.cached_property
    def flange_joint_id(self) -> int | None:
        """The hinge that spins the tool of a fixed-base arm about its own axis, if there is one."""
        joint_ids = self.structure.joint_ids
        is_related = (self.is_ancestor | self.is_ancestor.T)[np.ix_(joint_ids, joint_ids)]
        chain_ids = joint_ids[is_related.all(axis=1)]
        if self.structure.is_mobile or len(chain_ids) < _MIN_ARM_JOINT_COUNT:
            return None
        pose = self.compute_pose(self.structure.home_qpos)
        offsets = np.linalg.norm(np.cross(pose.subtree_coms - pose.anchors, pose.axes), axis=1)
        ranges = np.where(self.model.jnt_limited, np.ptp(self.model.jnt_range, axis=1), np.inf)
        is_flange = (
            (self.model.jnt_type == HINGE)
            & (ranges > _MIN_FLANGE_RANGE)
            & (offsets < _MAX_FLANGE_COM_OFFSET)
            & (self.limb_lengths < _MIN_LIMB_LENGTH)
        )
        # The last joint of the chain may be the single jaw of a gripper.
        flange_ids = [joint_id for joint_id in chain_ids[-2:].tolist() if is_flange[joint_id]]
        return flange_ids[-1] if flange_ids else None

    def compute_pose(self, qpos: np.ndarray, base_rotation: Rotation | None = None) -> SkeletonPose:
        """Returns the pose at `qpos`, centered, divided by `length_scale` and then rotated.

        The origin is the center of mass of a mobile robot, and the mean top anchor of a fixed one.
        """
        pose = self._compute_world_pose(qpos)
        centers = pose.subtree_coms if self.structure.is_mobile else self._data.xanchor
        origin = centers[self.top_joint_ids].sum(axis=0) / max(len(self.top_joint_ids), 1)
        matrix = np.eye(3) if base_rotation is None else base_rotation.as_matrix()

        def normalize_points(points: np.ndarray) -> np.ndarray:
            return (points - origin) / self.length_scale @ matrix.T

        return SkeletonPose(
            anchors=normalize_points(pose.anchors),
            axes=pose.axes @ matrix.T,
            link_coms=normalize_points(pose.link_coms),
            subtree_coms=normalize_points(pose.subtree_coms),
            body_coms=normalize_points(pose.body_coms),
        )

    def compute_base_orientation(self) -> Rotation:
        """Returns the orientation of the base in the home pose."""
        self._update_kinematics(self.structure.home_qpos)
        return quat_to_rotation(self._data.xquat[self.structure.base_body_id])

    def _update_kinematics(self, qpos: np.ndarray) -> None:
        self._data.qpos = qpos
        mujoco.mj_kinematics(self.model, self._data)

    def _compute_world_pose(self, qpos: np.ndarray) -> SkeletonPose:
        self._update_kinematics(qpos)
        data, joint_types = self._data, self.model.jnt_type[:, None]
        has_link_mass = self.has_link_mass[:, None]
        link_coms = self._link_weights @ data.xipos
        # A model may put a hinge's anchor anywhere on its axis, and a slide's anywhere at all. The
        # canonical anchor is the valid point nearest to the link's center of mass.
        axial_offsets = np.sum((link_coms - data.xanchor) * data.xaxis, axis=1, keepdims=True)
        hinge_anchors = data.xanchor + axial_offsets * data.xaxis * has_link_mass
        other_anchors = np.where(joint_types == BALL, data.xanchor, link_coms)
        anchors = np.where(joint_types == HINGE, hinge_anchors, other_anchors)
        return SkeletonPose(
            anchors=anchors,
            axes=data.xaxis.copy(),
            link_coms=np.where(has_link_mass, link_coms, anchors),
            subtree_coms=self._subtree_weights @ data.xipos,
            body_coms=data.xipos.copy(),
        )

    def _compute_lengths(self) -> tuple[float, np.ndarray]:
        """Returns `length_scale` and `limb_lengths`, which are independent of the pose."""
        pose = self._compute_world_pose(self.structure.home_qpos)
        com_distances = np.linalg.norm(pose.link_coms - pose.anchors, axis=1)
        branch_lengths = [[2 * distance, 0.0] for distance in com_distances]
        for joint_id, parent_id in reversed(list(enumerate(self.parents))):
            if parent_id >= 0:
                link_length = np.linalg.norm(pose.anchors[joint_id] - pose.anchors[parent_id])
                branch_lengths[parent_id].append(link_length + max(branch_lengths[joint_id]))
        two_longest = np.array([sorted(lengths)[-2:] for lengths in branch_lengths]).reshape(-1, 2)
        tree_diameter = two_longest[self.structure.joint_ids].sum(axis=1).max(initial=0)
        length_scale = tree_diameter / (3 if self.structure.is_mobile else 1.5) or 1.0
        return length_scale, two_longest[:, 1] / length_scale


def _normalize_rows(masses: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Scales each row of `masses` to sum to 1. A massless row is taken from `fallback`."""
    total_masses = masses.sum(axis=1, keepdims=True)
    return np.where(total_masses > 0, masses / total_masses.clip(1e-300), fallback)
