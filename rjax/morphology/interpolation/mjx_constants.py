"""`mj_setConst` for MJX: computes the constants that MuJoCo derives from a model at `qpos0`.

They scale the regularization of every constraint, so stale values change the dynamics.
"""

import jax
import jax.numpy as jnp
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtObj

from rjax.morphology.interpolation.mjx_import import mjx
from rjax.morphology.model.layout import BALL, FREE


def compute_derived_constants(model: mjx.Model) -> dict[str, jax.Array]:
    """Returns the derived fields of `model`, by name."""
    with jax.default_matmul_precision("highest"):
        return _compute_inertial_constants(model) | _compute_geom_bounds(model)


def get_transmission_jacobians(data: mjx.Data) -> tuple[jax.Array, jax.Array]:
    """Returns `actuator_moment[nu, nv]` and `ten_J[ntendon, nv]`, which are private in MJX."""
    return data._impl.actuator_moment, data._impl.ten_J


def _compute_inertial_constants(model: mjx.Model) -> dict[str, jax.Array]:
    data = mjx.make_data(model).replace(qpos=model.qpos0)
    for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.crb, mjx.transmission):
        data = stage(model, data)
    mass_diagonal = jnp.diag(mjx.full_m(model, data))  # without tendon armature
    mass_matrix = mjx.full_m(model, mjx.tendon_armature(model, data))
    cholesky_factor = jax.scipy.linalg.cho_factor(mass_matrix)
    inverse_mass = jax.scipy.linalg.cho_solve(cholesky_factor, jnp.eye(model.nv))

    def compute_inverse_weights(jacobian: jax.Array) -> jax.Array:
        """Returns the diagonal of J M⁻¹ Jᵀ for `jacobian[..., nv]`."""
        return jnp.sum(jacobian @ inverse_mass * jacobian, axis=-1)

    body_jacobians = jax.vmap(mjx.jac, (None, None, 0, 0))(
        model, data, data.xipos, jnp.arange(model.nbody)
    )
    body_weights = jnp.stack(
        [
            compute_inverse_weights(jacobian.swapaxes(1, 2)).mean(axis=-1)
            for jacobian in body_jacobians
        ],
        axis=-1,
    )
    actuator_moment, tendon_jacobian = get_transmission_jacobians(data)
    actuator_accelerations = actuator_moment @ inverse_mass
    return {
        "eq_data": _compute_equality_data(model, data),
        "body_subtreemass": _compute_subtree_matrix(model) @ model.body_mass,
        "body_invweight0": body_weights,
        "dof_invweight0": _compute_dof_averaging_matrix(model) @ jnp.diag(inverse_mass),
        "dof_M0": mass_diagonal,
        "tendon_length0": data.ten_length,
        "tendon_invweight0": compute_inverse_weights(tendon_jacobian),
        "actuator_acc0": _compute_safe_norm(actuator_accelerations),
        "stat.meaninertia": mass_diagonal.mean(),
    }


def _compute_equality_data(model: mjx.Model, data: mjx.Data) -> jax.Array:
    """Returns `eq_data`, with the second anchor of each `connect` coincident with the first."""
    rows = np.flatnonzero(
        (model.eq_type == mjtEq.mjEQ_CONNECT) & (model.eq_objtype == mjtObj.mjOBJ_BODY)
    )
    first, second = model.eq_obj1id[rows], model.eq_obj2id[rows]
    point = data.xpos[first] + jnp.einsum("nij,nj->ni", data.xmat[first], model.eq_data[rows, :3])
    anchor = jnp.einsum("nij,ni->nj", data.xmat[second], point - data.xpos[second])
    return jnp.asarray(model.eq_data).at[rows, 3:6].set(anchor)


def _compute_geom_bounds(model: mjx.Model) -> dict[str, jax.Array]:
    """Returns the bounding spheres and boxes. Those of planes and meshes are constant."""
    size = model.geom_size
    radius, half_length = size[:, 0], size[:, 1]
    bounds_by_type = {
        mjtGeom.mjGEOM_SPHERE: (radius, [radius, radius, radius]),
        mjtGeom.mjGEOM_CAPSULE: (radius + half_length, [radius, radius, radius + half_length]),
        mjtGeom.mjGEOM_CYLINDER: (_compute_safe_norm(size[:, :2]), [radius, radius, half_length]),
        mjtGeom.mjGEOM_ELLIPSOID: (size.max(axis=1), list(size.T)),
        mjtGeom.mjGEOM_BOX: (_compute_safe_norm(size), list(size.T)),
    }
    rbound, aabb = model.geom_rbound, model.geom_aabb.reshape(-1, 6)
    for geom_type, (bounding_radius, half_extents) in bounds_by_type.items():
        geom_ids = np.flatnonzero(model.geom_type == geom_type)
        rbound = rbound.at[geom_ids].set(bounding_radius[geom_ids])
        aabb = aabb.at[geom_ids, 3:].set(jnp.stack(half_extents, axis=1)[geom_ids])
    return {"geom_rbound": rbound, "geom_aabb": aabb.reshape(model.geom_aabb.shape)}


def _compute_safe_norm(vectors: jax.Array) -> jax.Array:
    """Returns the norm along the last axis, with a finite gradient at zero."""
    squared_norm = jnp.sum(vectors**2, axis=-1)
    return jnp.sqrt(jnp.where(squared_norm > 0, squared_norm, 1)) * (squared_norm > 0)


def _compute_subtree_matrix(model: mjx.Model) -> np.ndarray:
    """Returns the `[nbody, nbody]` matrix that sums per-body values over each subtree."""
    matrix = np.eye(model.nbody)
    for body_id in range(model.nbody - 1, 0, -1):
        matrix[model.body_parentid[body_id]] += matrix[body_id]
    return matrix


def _compute_dof_averaging_matrix(model: mjx.Model) -> np.ndarray:
    """Returns the `[nv, nv]` matrix that averages each dof triple of the free and ball joints."""
    matrix = np.eye(model.nv)
    for joint_type, address in zip(model.jnt_type, model.jnt_dofadr, strict=True):
        if joint_type in (FREE, BALL):
            matrix[address : address + 3, address : address + 3] = 1 / 3
        if joint_type == FREE:
            matrix[address + 3 : address + 6, address + 3 : address + 6] = 1 / 3
    return matrix
