"""The feet of an upright robot with a free base."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.optimize import least_squares

from rjax.morphology.model import layout
from rjax.morphology.model.robot import Robot

# As fractions of the base height:
_MAX_FOOT_LEVEL = 0.2  # how far above the lowest foot another may be
_SOLE_THICKNESS = 0.02
_POSE_CHANGE_WEIGHT = 0.03  # per radian


class Foot(NamedTuple):
    body_id: int
    position: np.ndarray  # the center of the sole's geoms, in the body's frame


def find_feet(robot: Robot, qpos: np.ndarray, count: int | None = None) -> list[Foot]:
    """Returns the ends of the limbs that are near the ground at `qpos`, or the `count` lowest.

    They are ordered by their direction from the base, so that they correspond between two robots.
    """
    model, data = robot.model, layout.compute_kinematics(robot.model, qpos)
    is_on_robot = model.body_rootid[model.geom_bodyid] == robot.structure.base_body_id
    geom_ids = np.flatnonzero(layout.get_collision_mask(model) & is_on_robot)
    rotations = data.geom_xmat[geom_ids].reshape(-1, 3, 3)
    box_centers, half_sizes = np.split(model.geom_aabb[geom_ids], 2, axis=1)
    centers = data.geom_xpos[geom_ids] + np.einsum("gij,gj->gi", rotations, box_centers)
    bottoms = centers[:, 2] - np.linalg.norm(rotations[:, 2] * half_sizes, axis=1)
    height = qpos[2] - bottoms.min()

    link_ids = model.body_weldid[model.geom_bodyid[geom_ids]]
    levels = {link_id: bottoms[link_ids == link_id].min() for link_id in link_ids.tolist()}
    for link_id in list(levels):
        while link_id := model.body_parentid[link_id]:
            levels.pop(link_id, None)
    foot_ids = sorted(levels, key=levels.__getitem__)[:count]
    if count is None:
        foot_ids = [i for i in foot_ids if levels[i] < bottoms.min() + _MAX_FOOT_LEVEL * height]

    feet = {}
    for link_id in foot_ids:
        is_sole = (link_ids == link_id) & (bottoms < levels[link_id] + _SOLE_THICKNESS * height)
        center = centers[is_sole].mean(axis=0)
        azimuth = np.arctan2(center[1] - qpos[1], center[0] - qpos[0])
        position = (center - data.xpos[link_id]) @ data.xmat[link_id].reshape(3, 3)
        feet[-azimuth] = Foot(link_id, position)
    return [feet[key] for key in sorted(feet)]


def level_feet(robot: Robot, qpos: np.ndarray, foot_count: int) -> np.ndarray:
    """Returns the nearest pose whose feet are level, and centered under the center of mass.

    A pose whose feet are level already is returned as it is.
    """
    model, feet = robot.model, find_feet(robot, qpos, foot_count)
    indices = model.jnt_qposadr[model.actuator_trnid[:, 0]]

    def compute_offsets(changes: np.ndarray) -> np.ndarray:
        """Returns the feet relative to the center of mass."""
        data = layout.compute_kinematics(model, qpos + np.bincount(indices, changes, model.nq))
        mujoco.mj_comPos(model, data)
        points = [data.xpos[i] + data.xmat[i].reshape(3, 3) @ position for i, position in feet]
        return np.array(points) - data.subtree_com[robot.structure.base_body_id]

    levels = compute_offsets(np.zeros(len(indices)))[:, 2]
    height = abs(levels.mean())
    if np.ptp(levels) < _SOLE_THICKNESS * height:
        return qpos

    def compute_residuals(changes: np.ndarray) -> np.ndarray:
        offsets = compute_offsets(changes)
        errors = np.append(offsets[:, 2] - levels.mean(), offsets[:, :2].mean(axis=0))
        return np.append(errors / height, _POSE_CHANGE_WEIGHT * changes)

    changes = least_squares(compute_residuals, np.zeros(len(indices))).x
    return qpos + np.bincount(indices, changes, model.nq)
