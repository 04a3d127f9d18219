"""Rejects robots with features that the union cannot represent, so that none is dropped."""

from collections.abc import Iterator

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtGeom, mjtTrn, mjtWrap

from rjax.errors import InputError
from rjax.morphology.model.layout import get_element_name
from rjax.morphology.model.robot import Robot

_TRANSMISSION_TYPES = np.array([mjtTrn.mjTRN_JOINT, mjtTrn.mjTRN_TENDON], int)
_DYNAMICS_TYPES = np.array(
    [mjtDyn.mjDYN_NONE, mjtDyn.mjDYN_INTEGRATOR, mjtDyn.mjDYN_FILTER, mjtDyn.mjDYN_FILTEREXACT], int
)
_GAIN_TYPES = np.array([mjtGain.mjGAIN_FIXED, mjtGain.mjGAIN_AFFINE], int)
_BIAS_TYPES = np.array([mjtBias.mjBIAS_NONE, mjtBias.mjBIAS_AFFINE], int)


def check_morphable(robot: Robot) -> None:
    """Raises an `InputError` that names the first unsupported feature of `robot`, if any."""
    if feature := next(_find_unsupported_features(robot.model), None):
        raise InputError(f"'{robot.name}' has {feature}, which rjax cannot morph.")


def _find_unsupported_features(model: mujoco.MjModel) -> Iterator[str]:
    if model.nflex:
        yield "a flex"
    if model.nplugin:
        yield "an engine plugin"

    tendon_ids = np.arange(model.ntendon)
    is_spool_or_capstan = (model.wrap_type == mjtWrap.mjWRAP_SPOOL) | (model.wrap_capstan > 0)
    wound_tendon_ids = np.repeat(tendon_ids, model.tendon_num)[is_spool_or_capstan]
    has_supported_transmission = np.isin(model.actuator_trntype, _TRANSMISSION_TYPES)
    is_motor_or_servo = (
        np.isin(model.actuator_dyntype, _DYNAMICS_TYPES)
        & np.isin(model.actuator_gaintype, _GAIN_TYPES)
        & np.isin(model.actuator_biastype, _BIAS_TYPES)
    )
    feature_masks = (
        ("a plastic spring", "joint", model.jnt_springyield != 0),
        ("a plastic spring", "tendon", model.tendon_springyield != 0),
        ("a signed distance field", "geom", model.geom_type == mjtGeom.mjGEOM_SDF),
        ("a tendon on a spool or a capstan", "tendon", np.isin(tendon_ids, wound_tendon_ids)),
        (
            "an actuator that drives neither a joint nor a tendon",
            "actuator",
            ~has_supported_transmission,
        ),
        ("an actuator that is neither a motor nor a servo", "actuator", ~is_motor_or_servo),
        ("a delayed actuator", "actuator", model.actuator_delay != 0),
    )
    for feature, kind, mask in feature_masks:
        for element_id in np.flatnonzero(mask).tolist():
            yield f"{feature} ({get_element_name(model, kind, element_id)})"
