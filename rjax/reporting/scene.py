"""The geometry and the camera of one rendered frame, without OpenGL."""

import dataclasses
import functools
import math

import mujoco
import numpy as np
from mujoco import mjtGeom

from rjax.morphology.model.layout import compute_kinematics, get_geom_colors, get_mesh_vertices
from rjax.morphology.model.structure import RobotStructure

# An azimuth of 0 looks along +y.
_FRONT_AZIMUTH = math.radians(20)
_SIDE_AZIMUTH = math.radians(75)
_ELEVATION = math.radians(22)

_UNIT_SPHERE_POINTS = np.array(
    [
        [np.cos(azimuth) * np.cos(latitude), np.sin(azimuth) * np.cos(latitude), np.sin(latitude)]
        for azimuth in np.linspace(0, 2 * np.pi, 20, endpoint=False)
        for latitude in np.linspace(-np.pi / 2, np.pi / 2, 10)
    ]
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scene:
    """The visible geoms of a robot in one configuration, and an orthographic camera.

    Attributes:
        geom_points: For each geom, world points [points, 3] whose convex hull approximates it.
        geom_colors: RGB values from 0 to 1, [geoms, 3].
        camera_target: The point on the ground that the camera tracks, [3].
        camera_axes: Unit vectors to the right, up and toward the camera, as rows, [3, 3].
    """

    geom_points: list[np.ndarray]
    geom_colors: np.ndarray
    camera_target: np.ndarray
    camera_axes: np.ndarray

    @classmethod
    def from_qpos(
        cls, structure: RobotStructure, qpos: np.ndarray, body_offsets: np.ndarray | None = None
    ) -> "Scene":
        """Builds the scene of the robot and of all movable or displaced objects.

        Args:
            structure: The robot.
            qpos: The joint positions, [nq].
            body_offsets: The episode's displacement of each child of the world body, [nbody, 3].
        """
        model = structure.model
        data = compute_kinematics(model, qpos)
        colors = get_geom_colors(model)
        root_ids = model.body_rootid[model.geom_bodyid]
        positions = data.geom_xpos + (0 if body_offsets is None else body_offsets[root_ids])

        movable_root_ids = model.body_rootid[[structure.base_body_id, *model.jnt_bodyid]]
        is_foreground = np.isin(root_ids, movable_root_ids) & (root_ids > 0)
        is_foreground |= (positions != data.geom_xpos).any(axis=1)
        is_foreground &= model.geom_type > mjtGeom.mjGEOM_HFIELD.value
        # Transparent geoms are drawn only if there is nothing else to draw.
        is_visible = (colors[:, 3] > 0) | ~colors[is_foreground, 3].any()
        geom_ids = np.flatnonzero(is_foreground & is_visible)

        if structure.is_mobile:
            camera_target = data.xpos[structure.base_body_id] * [1, 1, 0]
            is_swimmer = structure.has_free_base and not model.opt.gravity.any()  # moves along y
            azimuth = _SIDE_AZIMUTH if is_swimmer else _FRONT_AZIMUTH
        else:
            camera_target = np.zeros(3)
            azimuth = _choose_fixed_base_azimuth(structure)
        local_points = _sample_all_geom_points(structure)
        return cls(
            geom_points=[
                local_points[geom_id] @ data.geom_xmat[geom_id].reshape(3, 3).T + positions[geom_id]
                for geom_id in geom_ids.tolist()
            ],
            geom_colors=colors[geom_ids, :3],
            camera_target=camera_target,
            camera_axes=compute_camera_axes(azimuth),
        )

    def project_with_shadows(self) -> np.ndarray:
        """Returns the camera coordinates of the target, all points and their shadows, [n, 2]."""
        points = np.concatenate([self.camera_target[None], *self.geom_points]) - self.camera_target
        return np.concatenate([points, points * [1, 1, 0]]) @ self.camera_axes[:2].T


def compute_camera_axes(azimuth: float) -> np.ndarray:
    """Returns the `camera_axes` of a `Scene` for `azimuth`, in radians."""
    right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    backward = np.array(
        [
            np.sin(azimuth) * np.cos(_ELEVATION),
            -np.cos(azimuth) * np.cos(_ELEVATION),
            np.sin(_ELEVATION),
        ]
    )
    return np.stack([right, np.cross(backward, right), backward])


@functools.lru_cache(maxsize=2)
def _choose_fixed_base_azimuth(structure: RobotStructure) -> float:
    """Chooses the side view if the robot and the movable objects extend mostly along y."""
    model = structure.model
    positions = compute_kinematics(model, structure.home_qpos).xpos[model.body_treeid >= 0]
    x_extent, y_extent = np.ptp(positions[:, :2], axis=0)
    return -_SIDE_AZIMUTH if y_extent > 1.2 * x_extent else _FRONT_AZIMUTH


@functools.lru_cache(maxsize=2)
def _sample_all_geom_points(structure: RobotStructure) -> list[np.ndarray]:
    model = structure.model
    return [_sample_geom_points(model, geom_id) for geom_id in range(model.ngeom)]


def _sample_geom_points(model: mujoco.MjModel, geom_id: int) -> np.ndarray:
    """Returns points [points, 3] in the geom's frame whose convex hull approximates it."""
    size, geom_type = model.geom_size[geom_id], model.geom_type[geom_id]
    cap_offsets = np.sign(_UNIT_SPHERE_POINTS[:, 2:]) * [0, 0, size[1]]
    if geom_type == mjtGeom.mjGEOM_MESH:
        vertices = get_mesh_vertices(model, geom_id)
        return vertices[np.unique((_UNIT_SPHERE_POINTS @ vertices.T).argmax(axis=1))]
    if geom_type == mjtGeom.mjGEOM_SPHERE:
        return _UNIT_SPHERE_POINTS * size[0]
    if geom_type == mjtGeom.mjGEOM_CAPSULE:
        return _UNIT_SPHERE_POINTS * size[0] + cap_offsets
    if geom_type == mjtGeom.mjGEOM_CYLINDER:
        return _UNIT_SPHERE_POINTS * [size[0], size[0], 0] + cap_offsets
    if geom_type == mjtGeom.mjGEOM_ELLIPSOID:
        return _UNIT_SPHERE_POINTS * size
    return np.sign(_UNIT_SPHERE_POINTS) * size
