"""Capsules and boxes that replace the geoms whose collisions MJX lacks or computes slowly."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation as JaxRotation
from mujoco import mjtGeom
from scipy.spatial.transform import Rotation

from rjax.morphology.model import layout
from rjax.morphology.union.collision_filter import find_collision_candidates
from rjax.physics.base import ModelFields

_PLANE, _HFIELD, _SPHERE, _CAPSULE, _ELLIPSOID, _CYLINDER, _BOX, _MESH = range(8)  # mjtGeom
_GEOMETRY_FIELDS = ("geom_pos", "geom_quat", "geom_size")
_SHRINK_FACTOR = 0.8
_MAX_SHRINK_ITERATIONS = 12
_MAX_PENETRATION = 1e-3  # meters
_MIN_CAPSULE_HALF_LENGTH = 1e-4  # meters


class CollisionProxies:
    """Replaces geoms in a model in place, and converts interpolated model fields to match.

    A mesh that collides only with the ground becomes its bounding box. Any other mesh, and a
    cylinder or an ellipsoid that can collide with a box or a height field, becomes a capsule along
    its longest axis, or a box if it is a flat cylinder. A proxy that penetrates another geom of
    the same robot at `home_qpos` is shrunk.

    Attributes:
        geom_ids: The replaced geoms.
        geom_names: Their names.
    """

    def __init__(self, model: mujoco.MjModel, home_qpos: np.ndarray) -> None:
        collides_with_type = _find_colliding_types(model)
        is_colliding_mesh = (model.geom_type == _MESH) & collides_with_type.any(axis=1)
        is_unsupported = np.isin(model.geom_type, (_ELLIPSOID, _CYLINDER))
        is_unsupported &= collides_with_type[:, (_HFIELD, _BOX)].any(axis=1)
        self.geom_ids = geom_ids = np.flatnonzero(is_colliding_mesh | is_unsupported)
        self.geom_names = [
            layout.get_element_name(model, "geom", geom_id) for geom_id in geom_ids.tolist()
        ]
        if not len(geom_ids):
            return

        self._centers, half_extents = np.split(model.geom_aabb[geom_ids], 2, axis=1)
        is_cylinder = model.geom_type[geom_ids] == _CYLINDER
        collides_only_with_ground = ~collides_with_type[geom_ids, _SPHERE:].any(axis=1)
        is_box = is_colliding_mesh[geom_ids] & collides_only_with_ground
        is_box |= is_cylinder & (half_extents[:, 2] < half_extents[:, 0] / 2)
        long_axes = np.where(is_box | is_cylinder, 2, half_extents.argmax(axis=1))
        z_to_long_axis = np.cross([0, 0, 1], np.eye(3)[long_axes]) * np.pi / 2
        self._local_quats = Rotation.from_rotvec(z_to_long_axis).as_quat()
        self._sizes = np.where(
            is_box[:, None], half_extents, _fit_capsule_sizes(half_extents, long_axes)
        )
        # A proxy scales with the first size parameter of its geom.
        self._inverse_reference_sizes = 1 / model.geom_size[geom_ids, :1]

        model.geom_type[geom_ids] = np.where(is_box, _BOX, _CAPSULE)
        model.geom_dataid[geom_ids] = -1
        model.geom_sameframe[geom_ids] = 0
        self._original_fields = {name: getattr(model, name).copy() for name in _GEOMETRY_FIELDS}
        self._shrink_until_separated(model, home_qpos)

    def convert_fields(self, fields: ModelFields) -> ModelFields:
        """Returns the `fields` of one robot with the poses and sizes of the proxies."""
        geom_ids = self.geom_ids
        if not len(geom_ids) or fields.keys().isdisjoint(_GEOMETRY_FIELDS):
            return fields
        positions, quats, sizes = (
            jnp.asarray(fields.get(name, self._original_fields[name])) for name in _GEOMETRY_FIELDS
        )
        # MuJoCo's quaternions are scalar-first, and SciPy's scalar-last.
        frames = JaxRotation.from_quat(jnp.roll(quats[geom_ids], -1, axis=1))
        proxy_quats = (frames * JaxRotation.from_quat(self._local_quats)).as_quat()
        proxy_sizes = self._sizes * self._inverse_reference_sizes * sizes[geom_ids, :1]
        return fields | {
            "geom_pos": positions.at[geom_ids].add(frames.apply(self._centers)),
            "geom_quat": quats.at[geom_ids].set(jnp.roll(proxy_quats, 1, axis=1)),
            "geom_size": sizes.at[geom_ids].set(proxy_sizes),
        }

    def _shrink_until_separated(self, model: mujoco.MjModel, home_qpos: np.ndarray) -> None:
        """Writes the proxies to `model`, and shrinks those that are in self-collision."""
        for _ in range(_MAX_SHRINK_ITERATIONS):
            with jax.ensure_compile_time_eval():  # A backend may be constructed during tracing.
                fields = self.convert_fields(self._original_fields)
            for name, value in fields.items():
                setattr(model, name, np.asarray(value))
            mujoco.mj_setConst(model, mujoco.MjData(model))
            is_penetrating = np.isin(self.geom_ids, _find_self_collisions(model, home_qpos))
            if not is_penetrating.any():
                return
            self._sizes[is_penetrating] *= _SHRINK_FACTOR


def _find_colliding_types(model: mujoco.MjModel) -> np.ndarray:
    """Returns whether each geom can collide with a geom of each type, as [ngeom, types]."""
    explicit_pairs = zip(model.pair_geom1, model.pair_geom2, strict=True)
    pairs = np.array([*find_collision_candidates(model), *explicit_pairs], int)
    first_geoms, second_geoms = pairs.reshape(-1, 2).T
    collides_with_type = np.zeros((model.ngeom, len(mjtGeom.__members__)), bool)
    collides_with_type[first_geoms, model.geom_type[second_geoms]] = True
    collides_with_type[second_geoms, model.geom_type[first_geoms]] = True
    return collides_with_type


def _fit_capsule_sizes(half_extents: np.ndarray, long_axes: np.ndarray) -> np.ndarray:
    """Returns the `geom_size` [geoms, 3] of capsules in boxes with `half_extents` [geoms, 3]."""
    half_lengths = half_extents[np.arange(len(half_extents)), long_axes]
    radii = (half_extents.sum(axis=1) - half_lengths) / 2
    cylinder_half_lengths = (half_lengths - radii).clip(_MIN_CAPSULE_HALF_LENGTH)
    return np.stack([radii, cylinder_half_lengths, np.zeros_like(radii)], axis=1)


def _find_self_collisions(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """Returns the pairs [pairs, 2] of geoms in one kinematic tree that penetrate at `qpos`."""
    data = layout.compute_kinematics(model, qpos)
    mujoco.mj_collision(model, data)
    pairs = data.contact.geom[data.contact.dist < -_MAX_PENETRATION]
    return pairs[np.ptp(model.body_rootid[model.geom_bodyid[pairs]], axis=1) == 0]
