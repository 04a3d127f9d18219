"""Converts the union and its interpolated fields to MJX."""

import copy
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjtSensor, mjtTrn

from rjax.errors import InputError
from rjax.morphology.interpolation.blending import Array
from rjax.morphology.interpolation.mjx_constants import compute_derived_constants
from rjax.morphology.interpolation.mjx_import import mjx

_UNBATCHABLE_FIELDS = (
    "eq_active0",
    "geom_contype",
    "geom_conaffinity",
    "opt.noslip_tolerance",
    "opt.o_margin",
    "opt.o_solref",
    "opt.o_solimp",
    "opt.o_friction",
)
_FOLDED_ATTRIBUTES = ("armature", "damping")
_NET_FORCE_REDUCTION = 3  # in `sensor_intprm[:, 1]` of a contact sensor
_CONTACT_FOUND_ONLY = 1  # in `sensor_intprm[:, 0]`. MJX can return the data of another contact.
_MAX_WARP_SENSOR_TYPE = 30  # MJX passes the set of sensor types to Warp as an int32 bit mask.


def put_model(model: mujoco.MjModel, impl: str = "jax") -> mjx.Model:
    """Calls `mjx.put_model`, substituting the closest solver and integrator that MJX supports."""
    model = copy.copy(model)
    with jax.ensure_compile_time_eval():
        for name, value in fold_actuator_terms(model, {}).items():
            setattr(model, name, np.asarray(value))
    model.actuator_armature[:] = model.actuator_damping[:] = 0
    disable_sensors(model, find_unsupported_sensors(model, impl))
    # These flags only request diagnostics or save time.
    model.opt.enableflags &= ~int(
        mujoco.mjtEnableBit.mjENBL_ENERGY
        | mujoco.mjtEnableBit.mjENBL_FWDINV
        | mujoco.mjtEnableBit.mjENBL_SLEEP
    )
    if model.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT:
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # MJX rejects any nonzero margin on a mesh or height field, although negative ones work.
    margins = {name: getattr(model, name).copy() for name in ("geom_margin", "pair_margin")}
    for name, margin in margins.items():
        setattr(model, name, margin.clip(0))
    try:
        with jax.ensure_compile_time_eval():
            return mjx.put_model(model, impl=impl).replace(**jax.tree.map(jnp.asarray, margins))
    except NotImplementedError as error:
        raise InputError(
            f"MJX cannot simulate this robot: {error} Use --backend native for C MuJoCo."
        ) from None


def find_unsupported_sensors(model: mujoco.MjModel, impl: str) -> np.ndarray:
    """Returns the mask [nsensor] of the sensors that the MJX implementation `impl` lacks."""
    is_unsupported = model.sensor_history[:, 0] > 0
    if impl != "jax":
        return is_unsupported | (model.sensor_type > _MAX_WARP_SENSOR_TYPE)
    is_unsupported |= ~np.isin(model.sensor_type, np.array(list(mjx.SensorType), int))
    geom_or_none = np.array([mujoco.mjtObj.mjOBJ_GEOM, mujoco.mjtObj.mjOBJ_UNKNOWN], int)
    is_geom_contact = (
        np.isin(model.sensor_objtype, geom_or_none)
        & np.isin(model.sensor_reftype, geom_or_none)
        & (model.sensor_intprm[:, 0] == _CONTACT_FOUND_ONLY)
        & (model.sensor_intprm[:, 1] != _NET_FORCE_REDUCTION)
    )
    return is_unsupported | ((model.sensor_type == mjtSensor.mjSENS_CONTACT) & ~is_geom_contact)


def disable_sensors(model: mujoco.MjModel, mask: np.ndarray) -> None:
    """Replaces the sensors in `mask` [nsensor] in place with ones that are never computed."""
    model.sensor_type[mask] = mjtSensor.mjSENS_MAGNETOMETER.value
    model.sensor_needstage[mask] = mujoco.mjtStage.mjSTAGE_NONE.value


def fold_actuator_terms(model: mujoco.MjModel, fields: Mapping[str, Array]) -> dict[str, jax.Array]:
    """Adds each actuator's armature and damping, times gear², to those of its joint or tendon.

    MuJoCo defines them that way, but MJX has no fields for them.

    Args:
        model: Supplies the structure, and the values that `fields` lacks.
        fields: The varying fields of one robot.
    """
    attributes = [name for name in _FOLDED_ATTRIBUTES if getattr(model, f"actuator_{name}").any()]
    folded = {name: jnp.asarray(value) for name, value in fields.items()}
    if not attributes:
        return folded

    def get_value(name: str) -> jax.Array:
        return jnp.asarray(fields.get(name, getattr(model, name)))

    driven_ids = model.actuator_trnid[:, 0]
    joint_types = np.array([mjtTrn.mjTRN_JOINT, mjtTrn.mjTRN_JOINTINPARENT], int)
    drives_joint = np.isin(model.actuator_trntype, joint_types)
    drives_tendon = model.actuator_trntype == mjtTrn.mjTRN_TENDON
    is_driven_by_kind = {
        "dof": drives_joint & (model.dof_jntid[:, None] == driven_ids),
        "tendon": drives_tendon & (np.arange(model.ntendon)[:, None] == driven_ids),
    }
    for attribute in attributes:
        terms = get_value(f"actuator_{attribute}") * get_value("actuator_gear")[:, 0] ** 2
        for kind, is_driven in is_driven_by_kind.items():
            name = f"{kind}_{attribute}"
            folded[name] = get_value(name) + (is_driven * terms).sum(axis=1)
    return folded


def compute_model_updates(model: mjx.Model, fields: Mapping[str, Array]) -> dict[str, jax.Array]:
    """Returns the `fields` that MJX can batch and their derived constants, for `tree_replace`.

    If `fields` already has derived constants, none is computed.
    """
    updates = {
        name: jnp.asarray(value, float)
        for name, value in fields.items()
        if name not in _UNBATCHABLE_FIELDS and hasattr(model, name.partition(".")[0])
    }
    if updates.keys() <= {"opt.timestep"} or "dof_invweight0" in updates:
        return updates
    return updates | compute_derived_constants(model.tree_replace(updates))
