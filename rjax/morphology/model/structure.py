"""Properties that are inferred from a model: the robot's base, end effector and home pose."""

import dataclasses
import functools

import mujoco
import numpy as np

from rjax.morphology.model import layout
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.morphology.model.layout import FREE, HINGE, SLIDE

HOME_KEYFRAME_NAMES = ("home", "stand", "standing", "default")

_MIN_UPRIGHT_COSINE = 0.7  # between the base's up vectors at `qpos0` and in a keyframe
_MIN_GROUND_NORMAL_Z = 0.9  # A plane with a smaller vertical normal component is a wall.


@dataclasses.dataclass(frozen=True, eq=False)
class RobotStructure:
    """The kinematic structure of the robot in a model that may also contain other objects."""

    model: mujoco.MjModel

    @functools.cached_property
    def joint_ids(self) -> np.ndarray:
        """The joints of the tree with the most actuated joints. The joint count breaks ties."""
        model = self.model
        if not model.njnt:
            return np.zeros(0, int)
        tree_ids = model.body_rootid[model.jnt_bodyid]
        actuated_joint_ids = model.actuator_trnid[has_joint_transmission(model), 0]
        is_actuated = np.isin(np.arange(model.njnt), actuated_joint_ids)
        tree_scores = np.bincount(tree_ids, weights=1 + model.njnt * is_actuated)
        return np.flatnonzero(tree_ids == tree_scores.argmax())

    @functools.cached_property
    def root_joint_ids(self) -> np.ndarray:
        """The joints of a mobile base: one free joint, or two unlimited slides and a hinge.

        It is empty for a fixed base.
        """
        model, joint_ids = self.model, self.joint_ids
        if not len(joint_ids) or model.jnt_type[joint_ids[0]] == FREE:
            return joint_ids[:1]
        is_planar = (
            model.jnt_type[joint_ids[:3]].tolist() == [SLIDE, SLIDE, HINGE]
            and not model.jnt_limited[joint_ids[:2]].any()
        )
        return joint_ids[:3] if is_planar else joint_ids[:0]

    @property
    def is_mobile(self) -> bool:
        """Whether the base is free or planar, as opposed to fixed."""
        return len(self.root_joint_ids) > 0

    @property
    def has_free_base(self) -> bool:
        return len(self.root_joint_ids) == 1

    @property
    def has_planar_base(self) -> bool:
        return len(self.root_joint_ids) == 3

    @property
    def base_body_id(self) -> int:
        """The body of the last root joint, or of the first joint if the base is fixed."""
        if self.is_mobile:
            return int(self.model.jnt_bodyid[self.root_joint_ids[-1]])
        return int(self.model.jnt_bodyid[self.joint_ids[0]]) if len(self.joint_ids) else 0

    @functools.cached_property
    def end_effector_body_id(self) -> int:
        """The farthest body of the rigid link at which the kinematic chain ends or branches."""
        model = self.model
        is_ancestor = layout.compute_ancestor_matrix(layout.compute_joint_parents(model))
        is_ancestor = is_ancestor[np.ix_(self.joint_ids, self.joint_ids)]
        chain_joint_ids = self.joint_ids[(is_ancestor | is_ancestor.T).all(axis=1)]
        if not len(chain_joint_ids):
            return self.base_body_id
        last_body_id = model.jnt_bodyid[chain_joint_ids[-1]]
        link_body_ids = np.flatnonzero(model.body_weldid == last_body_id)
        positions = layout.compute_kinematics(model, model.qpos0).xpos
        distances = np.linalg.norm(positions[link_body_ids] - positions[last_body_id], axis=1)
        return int(link_body_ids[distances.argmax()])

    @functools.cached_property
    def home_keyframe_id(self) -> int | None:
        """The keyframe named in `HOME_KEYFRAME_NAMES`, or else the only one if it is upright."""
        model = self.model
        names = [model.key(key_id).name.lower() for key_id in range(model.nkey)]
        for name in HOME_KEYFRAME_NAMES:
            if name in names:
                return names.index(name)
        if len(names) != 1:
            return None
        cosine = self._compute_up_vector(model.qpos0) @ self._compute_up_vector(model.key_qpos[0])
        return 0 if cosine > _MIN_UPRIGHT_COSINE or not self.is_mobile else None

    @functools.cached_property
    def ground_height(self) -> float | None:
        """The height of the highest static collision surface under the robot, if there is one."""
        model = self.model
        data = layout.compute_kinematics(model, model.qpos0)
        is_static = (model.body_treeid[model.geom_bodyid] < 0) & layout.get_collision_mask(model)
        is_plane = is_static & (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
        faces_up = data.geom_xmat[:, 8] > _MIN_GROUND_NORMAL_Z
        heights = data.geom_xpos[is_plane & faces_up, 2].tolist()
        origin, direction = data.xipos[self.base_body_id] + [0, 0, 0.1], np.array([0, 0, -1.0])
        for geom_id in np.flatnonzero(is_static & ~is_plane).tolist():
            if (distance := _cast_ray(model, data, geom_id, origin, direction)) >= 0:
                heights.append(origin[2] - distance)
        return max(heights, default=None)

    @functools.cached_property
    def home_qpos(self) -> np.ndarray:
        """The home keyframe, or else `qpos0` clipped to the limits and placed on the ground."""
        model = self.model
        if self.home_keyframe_id is not None:
            qpos = model.key_qpos[self.home_keyframe_id].copy()
            mujoco.mj_normalizeQuat(model, qpos)
            return qpos
        qpos = self.clip_to_joint_limits(model.qpos0)
        if self.ground_height is None or not self.is_mobile:
            return qpos
        return self.move_to_height(qpos, self.ground_height)

    def move_to_height(self, qpos: np.ndarray, height: float) -> np.ndarray:
        """Returns a copy of `qpos` in which a mobile robot's lowest point is at `height`."""
        model, root_joint_ids, qpos = self.model, self.root_joint_ids, qpos.copy()
        clearance = self.compute_min_height(qpos) - height
        if self.has_free_base:
            qpos[model.jnt_qposadr[root_joint_ids[0]] + 2] -= clearance
        else:
            data, slide_ids = layout.compute_kinematics(model, qpos), root_joint_ids[:2]
            qpos[model.jnt_qposadr[slide_ids]] -= clearance * data.xaxis[slide_ids, 2]
        return qpos

    @property
    def home_act(self) -> np.ndarray:
        """The actuator activations of the home keyframe, or else zeros, as `[na]`."""
        if self.home_keyframe_id is None:
            return np.zeros(self.model.na)
        return self.model.key_act[self.home_keyframe_id].copy()

    @property
    def mid_range_qpos(self) -> np.ndarray:
        """`home_qpos` with each limited hinge and slide at the center of its range."""
        qpos_indices, ranges = self._get_joint_limits()
        qpos = self.home_qpos.copy()
        qpos[qpos_indices] = ranges.mean(axis=1)
        return qpos

    def clip_to_joint_limits(self, qpos: np.ndarray) -> np.ndarray:
        """Returns a copy of `qpos`, `[nq]`, clipped to the ranges of the hinges and slides."""
        qpos_indices, ranges = self._get_joint_limits()
        qpos = qpos.copy()
        qpos[qpos_indices] = np.clip(qpos[qpos_indices], ranges[:, 0], ranges[:, 1])
        return qpos

    def compute_min_height(self, qpos: np.ndarray) -> float:
        """Returns the lowest z of the robot's collision geoms at `qpos`, or else of its base."""
        model = self.model
        data = layout.compute_kinematics(model, qpos)
        is_robot_geom = model.body_rootid[model.geom_bodyid] == model.body_rootid[self.base_body_id]
        heights = [
            data.geom_xpos[geom_id, 2]
            - _compute_support_distance(model, geom_id, -data.geom_xmat[geom_id, 6:])
            for geom_id in np.flatnonzero(is_robot_geom & layout.get_collision_mask(model)).tolist()
        ]
        return float(min(heights, default=data.xpos[self.base_body_id, 2]))

    def _compute_up_vector(self, qpos: np.ndarray) -> np.ndarray:
        """Returns the world's z axis in the frame of the base."""
        return layout.compute_kinematics(self.model, qpos).xmat[self.base_body_id, 6:].copy()

    def _get_joint_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `qpos` indices and the `[n, 2]` ranges of the limited hinges and slides."""
        model = self.model
        is_limited = model.jnt_limited & np.isin(model.jnt_type, (SLIDE, HINGE))
        return model.jnt_qposadr[is_limited], model.jnt_range[is_limited]


def _cast_ray(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    geom_id: int,
    origin: np.ndarray,
    direction: np.ndarray,
) -> float:
    """Returns the distance along a ray to one geom, or -1 if the ray misses it."""
    geom_type = model.geom_type[geom_id]
    if geom_type == mujoco.mjtGeom.mjGEOM_HFIELD:
        return mujoco.mj_rayHfield(model, data, geom_id, origin, direction)
    if geom_type == mujoco.mjtGeom.mjGEOM_MESH:
        return mujoco.mj_rayMesh(model, data, geom_id, origin, direction)
    position, orientation = data.geom_xpos[geom_id], data.geom_xmat[geom_id]
    return mujoco.mju_rayGeom(
        position, orientation, model.geom_size[geom_id], origin, direction, geom_type
    )


def _compute_support_distance(model: mujoco.MjModel, geom_id: int, direction: np.ndarray) -> float:
    """Returns the extent of a geom along the unit vector `direction`, given in the geom's frame."""
    size = model.geom_size[geom_id]
    x, y, z = np.abs(direction)
    match mujoco.mjtGeom(model.geom_type[geom_id]):
        case mujoco.mjtGeom.mjGEOM_SPHERE:
            return size[0]
        case mujoco.mjtGeom.mjGEOM_CAPSULE:
            return size[0] + z * size[1]
        case mujoco.mjtGeom.mjGEOM_CYLINDER:
            return size[0] * np.hypot(x, y) + z * size[1]
        case mujoco.mjtGeom.mjGEOM_ELLIPSOID:
            return float(np.linalg.norm(size * direction))
        case mujoco.mjtGeom.mjGEOM_MESH:
            return (layout.get_mesh_vertices(model, geom_id) @ direction).max()
    return size @ [x, y, z]
