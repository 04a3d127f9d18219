"""Copies meshes and height fields from a robot to the spec of the union."""

from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rjax.morphology.model import layout
from rjax.morphology.model.robot import Robot

_MESH_ATTRIBUTES = (
    "scale",
    "refpos",
    "refquat",
    "inertia",
    "maxhullvert",
    "content_type",
    "uservert",
    "userface",
)
_SUPPORT_DIRECTIONS = Rotation.create_group("I").apply([1, 2, 4])  # [60, 3], covering the sphere


def filter_visual_meshes(model: mujoco.MjModel, geom_ids: list[int]) -> list[int]:
    """Returns the `geom_ids` of one body without visual meshes, unless all of them are visual."""
    is_physical = layout.get_collision_mask(model) | (model.geom_fluid[:, 0] > 0)
    if not is_physical[geom_ids].any():
        return geom_ids
    is_mesh = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
    return [geom_id for geom_id in geom_ids if is_physical[geom_id] or not is_mesh[geom_id]]


def add_mesh(spec: mujoco.MjSpec, name: str, robot: Robot, geom_id: int) -> bool:
    """Adds the mesh of a geom to `spec`, and returns whether it will compile identically.

    That requires the original mesh definition. Given compiled vertices, MuJoCo recenters them,
    rounds them and merges faces again, which changes the contact points.
    """
    model, mesh_id = robot.model, robot.model.geom_dataid[geom_id]
    vertices = layout.get_mesh_vertices(model, geom_id)
    if not layout.get_collision_mask(model)[geom_id]:
        support_points = vertices[(_SUPPORT_DIRECTIONS @ vertices.T).argmax(axis=1)]
        # Inflation gives a planar mesh the volume that the compiler requires.
        inflated = support_points + 1e-3 * np.ptp(support_points) * _SUPPORT_DIRECTIONS
        spec.add_mesh(name=name, uservert=inflated.ravel())
        return False
    if robot.spec is not None:
        original = robot.spec.meshes[mesh_id]
        path = Path(layout.get_asset_path(model, "mesh", mesh_id)).absolute()
        if not original.file or path.is_file():
            mesh = spec.add_mesh(name=name, file=str(path) if original.file else "")
            for attribute in _MESH_ATTRIBUTES:
                setattr(mesh, attribute, getattr(original, attribute))
            return True
    graph_address = model.mesh_graphadr[mesh_id]
    hull_size = model.mesh_graph[graph_address]
    hull_vertex_ids = model.mesh_graph[graph_address + 2 + hull_size :][:hull_size]
    spec.add_mesh(name=name, uservert=vertices[np.sort(hull_vertex_ids)].ravel())
    return False


def add_height_field(spec: mujoco.MjSpec, name: str, model: mujoco.MjModel, geom_id: int) -> None:
    """Adds the height field of a geom to `spec`."""
    original = model.hfield(model.geom_dataid[geom_id])
    row_count, column_count = original.data.shape
    spec.add_hfield(
        name=name,
        size=original.size,
        nrow=row_count,
        ncol=column_count,
        userdata=original.data.ravel(),
    )
