"""Torque limits, and the conversion between torque motors and PD servos."""

import mujoco
import numpy as np

SERVO_DAMPING_RATIO = 0.5
# The position error at which a default servo saturates, in radians and in meters.
_HINGE_SATURATION_ERROR = 0.5
_SLIDE_SATURATION_ERROR = 0.05
_UNLIMITED = np.array([-np.inf, np.inf])


def get_torque_limits(model: mujoco.MjModel) -> np.ndarray:
    """Returns the `[nu, 2]` joint torques that each actuator's force or control range allows."""
    limits = np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, _UNLIMITED)
    is_motor = model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE
    motor_limits = np.sort(model.actuator_gainprm[:, :1] * model.actuator_ctrlrange)
    motor_limits = motor_limits.clip(limits[:, :1], limits[:, 1:])
    limits = np.where((is_motor & model.actuator_ctrllimited)[:, None], motor_limits, limits)
    with np.errstate(invalid="ignore"):  # A site's gear may have no first component.
        return np.sort(model.actuator_gear[:, :1] * limits)


def get_transmission_limits(model: mujoco.MjModel) -> np.ndarray:
    """Returns the `[nu, 2]` torques that the `actuatorfrcrange` of each driven joint allows."""
    limits = np.tile(_UNLIMITED, (model.nu, 1))
    for actuator_id in np.flatnonzero(has_scalar_joint(model)):
        joint_id = model.actuator_trnid[actuator_id, 0]
        if model.jnt_actfrclimited[joint_id]:
            limits[actuator_id] = model.jnt_actfrcrange[joint_id]
    return limits


def get_max_torques(model: mujoco.MjModel) -> np.ndarray:
    """Returns each actuator's largest torque, also within its joint's `actuatorfrcrange`."""
    limits = get_torque_limits(model), get_transmission_limits(model)
    return np.abs(limits).max(axis=2).min(axis=0)


def has_scalar_joint(model: mujoco.MjModel) -> np.ndarray:
    """Returns the `[nu]` mask of the actuators that drive one hinge or slide."""
    joint_types = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
    transmissions = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    scalar_joint_ids = np.flatnonzero(np.isin(model.jnt_type, joint_types))
    drives_joint = np.isin(model.actuator_trntype, transmissions)
    return drives_joint & np.isin(model.actuator_trnid[:, 0], scalar_joint_ids)


def compute_default_stiffness(max_torque: float, *, is_slide: bool) -> float:
    """Returns the kp of a servo whose file states only its torque limit."""
    return max_torque / (_SLIDE_SATURATION_ERROR if is_slide else _HINGE_SATURATION_ERROR)


def convert_to_pd_servo(
    actuator: mujoco.MjsActuator, stiffness: float, damping: float, torque_range: np.ndarray
) -> None:
    """Makes the control of a joint's actuator an unlimited position target, in place."""
    _convert_to_joint_units(actuator, torque_range)
    actuator.gainprm[0], actuator.biastype = stiffness, mujoco.mjtBias.mjBIAS_AFFINE
    actuator.biasprm[:3] = 0, -stiffness, -damping
    actuator.ctrllimited, actuator.ctrlrange = False, (0, 0)


def convert_to_motor(
    actuator: mujoco.MjsActuator, max_torque: float, torque_range: np.ndarray
) -> None:
    """Makes the control of a joint's actuator a torque within `max_torque`, in place."""
    _convert_to_joint_units(actuator, torque_range)
    actuator.gainprm[0], actuator.biastype = 1, mujoco.mjtBias.mjBIAS_NONE
    actuator.biasprm[:3] = 0
    actuator.ctrllimited, actuator.ctrlrange = True, (-max_torque, max_torque)


def _convert_to_joint_units(actuator: mujoco.MjsActuator, torque_range: np.ndarray) -> None:
    # MuJoCo reflects the actuator's own armature and damping by the square of its gear.
    actuator.armature *= actuator.gear[0] ** 2
    actuator.damping *= actuator.gear[0] ** 2
    actuator.gear[0], actuator.inheritrange = 1, 0
    is_limited = bool(np.isfinite(torque_range).all())
    actuator.forcelimited, actuator.forcerange = is_limited, torque_range if is_limited else (0, 0)
