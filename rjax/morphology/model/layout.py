"""Index arithmetic and accessors for the arrays of a compiled `MjModel`."""

from collections.abc import Sequence

import mujoco
import numpy as np

FREE, BALL, SLIDE, HINGE = range(4)  # the values of `mjtJoint`

# For each kind of named element: the prefix of its `MjModel` fields -> its accessor method.
ACCESSOR_BY_PREFIX = {
    "body": "body",
    "geom": "geom",
    "site": "site",
    "tendon": "tendon",
    "actuator": "actuator",
    "jnt": "joint",
    "eq": "equality",
}

_QPOS_WIDTH = {FREE: 7, BALL: 4, SLIDE: 1, HINGE: 1}
_DOF_WIDTH = {FREE: 6, BALL: 3, SLIDE: 1, HINGE: 1}
_DEFAULT_GEOM_RGBA = (0.5, 0.5, 0.5, 1.0)


def get_qpos_indices(model: mujoco.MjModel, joint_id: int) -> np.ndarray:
    """Returns the indices of a joint in `qpos`."""
    return model.jnt_qposadr[joint_id] + np.arange(_QPOS_WIDTH[model.jnt_type[joint_id]])


def get_dof_indices(model: mujoco.MjModel, joint_id: int) -> np.ndarray:
    """Returns the indices of a joint in `qvel`."""
    return model.jnt_dofadr[joint_id] + np.arange(_DOF_WIDTH[model.jnt_type[joint_id]])


def get_wrap_indices(model: mujoco.MjModel, tendon_id: int) -> np.ndarray:
    """Returns the indices of a tendon's path in the `wrap_*` arrays."""
    return model.tendon_adr[tendon_id] + np.arange(model.tendon_num[tendon_id])


def find_nearest_joint(model: mujoco.MjModel, body_id: int) -> int:
    """Returns the last joint on the path from the world to a body, or -1 for a static body."""
    while body_id and not model.body_jntnum[body_id]:
        body_id = model.body_parentid[body_id]
    return int(model.body_jntadr[body_id] + model.body_jntnum[body_id] - 1) if body_id else -1


def compute_joint_parents(model: mujoco.MjModel) -> list[int]:
    """Returns each joint's predecessor on the path from the world, or -1 if it has none."""
    parents = []
    for joint_id, body_id in enumerate(model.jnt_bodyid):
        if joint_id > model.body_jntadr[body_id]:
            parents.append(joint_id - 1)
        else:
            parents.append(find_nearest_joint(model, model.body_parentid[body_id]))
    return parents


def compute_ancestor_matrix(parents: Sequence[int]) -> np.ndarray:
    """Returns the Boolean `[n, n]` matrix whose `[i, j]` is true if i is j or an ancestor of j.

    Args:
        parents: The parent of each of the n nodes of a forest, and -1 for a root.
    """
    is_ancestor = np.eye(len(parents), dtype=bool)
    for node, ancestor in enumerate(parents):
        while ancestor >= 0:
            is_ancestor[ancestor, node] = True
            ancestor = parents[ancestor]
    return is_ancestor


def compute_kinematics(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """Returns a new `MjData` with the forward kinematics at `qpos`, which has shape `[nq]`."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return data


def get_mesh_vertices(model: mujoco.MjModel, geom_id: int) -> np.ndarray:
    """Returns the `[vertices, 3]` vertices of a mesh geom, in the geom's frame."""
    mesh_id = model.geom_dataid[geom_id]
    start = model.mesh_vertadr[mesh_id]
    return model.mesh_vert[start : start + model.mesh_vertnum[mesh_id]]


def get_collision_mask(model: mujoco.MjModel) -> np.ndarray:
    """Returns the `[ngeom]` mask of the geoms that have collision bits or an explicit pair."""
    is_paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
    return is_paired | ((model.geom_contype | model.geom_conaffinity) != 0)


def get_asset_path(model: mujoco.MjModel, prefix: str, index: int) -> str:
    """Returns the path that an asset was read from, or "" if it has no file.

    Args:
        model: The compiled model.
        prefix: The field prefix of the asset type: "mesh", "hfield", "skin" or "tex".
        index: The index of the asset within its type.
    """
    start = getattr(model, f"{prefix}_pathadr")[index]
    return model.paths[start:].partition(b"\0")[0].decode() if start >= 0 else ""


def get_geom_colors(model: mujoco.MjModel) -> np.ndarray:
    """Returns `[ngeom, 4]` RGBA values: the geom's own if set, and otherwise its material's."""
    colors = model.geom_rgba.copy()
    uses_material = (model.geom_matid >= 0) & (colors == _DEFAULT_GEOM_RGBA).all(axis=1)
    colors[uses_material] = model.mat_rgba[model.geom_matid[uses_material]]
    return colors


def get_element_name(model: mujoco.MjModel, kind: str, index: int) -> str:
    """Returns the name of an element, or a label such as "joint 3" if it is unnamed.

    Args:
        model: The compiled model.
        kind: The name of an `MjModel` accessor, such as "body" or "joint".
        index: The ID of the element.
    """
    return getattr(model, kind)(index).name or f"{kind} {index}"


def get_joint_names(model: mujoco.MjModel) -> list[str]:
    """Returns `get_element_name` of every joint."""
    return [get_element_name(model, "joint", joint_id) for joint_id in range(model.njnt)]


def get_field(model: mujoco.MjModel, name: str) -> np.ndarray:
    """Returns a copy of the field `name`, which may be nested, as in "opt.timestep"."""
    group, _, field = name.rpartition(".")
    return np.array(getattr(getattr(model, group) if group else model, field))


def set_field(model: mujoco.MjModel, name: str, value: np.ndarray) -> None:
    """Assigns `value` to the field `name`, which may be nested, as in "opt.timestep"."""
    group, _, field = name.rpartition(".")
    setattr(getattr(model, group) if group else model, field, value)
