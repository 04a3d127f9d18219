"""Control ranges, action scaling, and conversion between the units of two actuators."""

from typing import TYPE_CHECKING, overload

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtTrn

from rjax.errors import InputError
from rjax.morphology.model.layout import HINGE, get_element_name

if TYPE_CHECKING:
    import jax

    from rjax.morphology.model.structure import RobotStructure

type _Array = np.ndarray | jax.Array

DEFAULT_SERVO_SPAN = 0.6  # radians in each direction from the home position


def check_scalar_actuators(model: mujoco.MjModel, robot_name: str) -> None:
    """Raises `InputError` unless each actuator has exactly one control and one force."""
    is_scalar = (model.actuator_ctrlnum == 1) & (model.actuator_outnum == 1)
    if not is_scalar.all():
        actuator_id = int(is_scalar.argmin())
        raise InputError(
            f"'{robot_name}' has an actuator with several inputs or outputs, or with none "
            f"({get_element_name(model, 'actuator', actuator_id)}). rjax needs one control per "
            'actuator, as a <pid> has with input="pos".'
        )


def has_joint_transmission(model: mujoco.MjModel) -> np.ndarray:
    """Returns the `[nu]` mask of the actuators whose `actuator_trnid[:, 0]` is a joint ID."""
    return model.actuator_trntype == mjtTrn.mjTRN_JOINT


def get_actuated_names(model: mujoco.MjModel) -> list[str]:
    """Returns the name of each actuator's joint, or its own name if it does not drive a joint."""
    return [
        get_element_name(model, "joint", model.actuator_trnid[actuator_id, 0])
        if drives_joint
        else get_element_name(model, "actuator", actuator_id)
        for actuator_id, drives_joint in enumerate(has_joint_transmission(model))
    ]


@overload
def action_to_control(action: np.ndarray, bounds: np.ndarray) -> np.ndarray: ...  # type: ignore[overload-overlap]
@overload
def action_to_control(action: _Array, bounds: _Array) -> "jax.Array": ...
def action_to_control(action: _Array, bounds: _Array) -> _Array:
    """Maps `action`, `[..., nu]`, from [-1, 1] to `bounds`, `[..., nu, 2]`, without clipping."""
    low, high = bounds[..., 0], bounds[..., 1]
    return (low + high) / 2 + (high - low) / 2 * action


@overload
def control_to_action(control: np.ndarray, bounds: np.ndarray) -> np.ndarray: ...  # type: ignore[overload-overlap]
@overload
def control_to_action(control: _Array, bounds: _Array) -> "jax.Array": ...
def control_to_action(control: _Array, bounds: _Array) -> _Array:
    """Maps `control`, `[..., nu]`, from `bounds`, `[..., nu, 2]`, to [-1, 1], without clipping."""
    low, high = bounds[..., 0], bounds[..., 1]
    return (2 * control - low - high) / (high - low)


def compute_servo_coefficients(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Returns `(slope, intercept)`, each `[nu]`, of the position servos on hinges.

    The control `slope * angle + intercept` has its setpoint at `angle`. Both coefficients are 0 for
    any other actuator.
    """
    gain = model.actuator_gainprm[:, 0]
    constant_bias, length_bias = model.actuator_biasprm[:, 0], model.actuator_biasprm[:, 1]
    is_servo = (
        has_joint_transmission(model)
        & np.isin(model.actuator_trnid[:, 0], np.flatnonzero(model.jnt_type == HINGE))
        & (model.actuator_gaintype == mjtGain.mjGAIN_FIXED)
        & (model.actuator_biastype == mjtBias.mjBIAS_AFFINE)
        & (model.actuator_dyntype != mjtDyn.mjDYN_INTEGRATOR)
        & (length_bias < 0)
        & (gain != 0)
    )
    scale = np.divide(-1, gain, out=np.zeros(model.nu), where=is_servo)
    return scale * length_bias * model.actuator_gear[:, 0], scale * constant_bias


def has_position_servo(model: mujoco.MjModel) -> bool:
    """Returns whether any hinge is driven by a position servo."""
    slope, _ = compute_servo_coefficients(model)
    return bool(slope.any())


def format_control_range_advice(model: mujoco.MjModel, is_clipped: np.ndarray) -> str:
    """Returns how to widen the bounds of the controls that `is_clipped` [steps, nu] marks."""
    slope, _ = compute_servo_coefficients(model)
    if is_clipped[:, slope != 0].any():
        return "Increase --servo-span, or define `control_bounds` in a custom task."
    return "Define wider `control_bounds` in a custom task."


def get_control_limits(model: mujoco.MjModel) -> np.ndarray:
    """Returns the `[nu, 2]` control ranges, which are infinite for unlimited controls."""
    return np.where(
        model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf]
    )


def compute_control_bounds(
    structure: "RobotStructure", servo_span: float = DEFAULT_SERVO_SPAN
) -> np.ndarray:
    """Returns the `[nu, 2]` controls that correspond to the actions -1 and 1.

    The bounds of a position servo on a hinge are centered on the home position. Their half-width is
    `servo_span` radians, or the distance to the farther control limit if that is smaller. Any other
    actuator uses its control range, or else its force range divided by its gain, or else ±1.
    """
    model = structure.model
    limits = get_control_limits(model)
    gain = model.actuator_gainprm[:, :1]
    is_force_limited = model.actuator_forcelimited[:, None] & (gain != 0)
    force_bounds = np.sort(model.actuator_forcerange / np.where(is_force_limited, gain, 1), axis=1)
    fallback_bounds = np.where(is_force_limited, force_bounds, [-1.0, 1.0])
    bounds = np.where(np.isfinite(limits), limits, fallback_bounds)

    slope, intercept = compute_servo_coefficients(model)
    servo_ids = np.flatnonzero(slope)
    home_angles = structure.home_qpos[model.jnt_qposadr[model.actuator_trnid[servo_ids, 0]]]
    center = (slope[servo_ids] * home_angles + intercept[servo_ids])[:, None]
    max_half_width = np.abs(limits[servo_ids] - center).max(axis=1, initial=0)
    half_width = np.minimum(servo_span * np.abs(slope[servo_ids]), max_half_width)
    bounds[servo_ids] = center + half_width[:, None] * [-1, 1]
    return bounds


def compute_control_map(
    source: "RobotStructure",
    target: "RobotStructure",
    source_actuator_id: int,
    target_actuator_id: int,
    sign: float,
    shift: float,
) -> tuple[float, float]:
    """Returns `(scale, offset)` of the map `target_control = scale * source_control + offset`.

    Two position servos then have the same setpoint. Any other two actuators are at the same
    fraction of their control bounds.

    Args:
        source: The source robot.
        target: The target robot.
        source_actuator_id: An actuator of `source`.
        target_actuator_id: The corresponding actuator of `target`.
        sign: The sign in the joint map `target_position = sign * source_position + shift`.
        shift: The offset in that map.
    """
    source_slope, source_intercept = _get_servo_coefficients(source.model, source_actuator_id)
    target_slope, target_intercept = _get_servo_coefficients(target.model, target_actuator_id)
    if source_slope and target_slope:
        scale = sign * target_slope / source_slope
        offset = target_slope * shift + target_intercept - scale * source_intercept
    else:
        source_bounds = compute_control_bounds(source)[source_actuator_id]
        target_bounds = compute_control_bounds(target)[target_actuator_id]
        direction = (
            sign
            * get_actuator_sign(source.model, source_actuator_id)
            * get_actuator_sign(target.model, target_actuator_id)
        )
        scale = direction * np.ptp(target_bounds) / np.ptp(source_bounds)
        has_servo = source_slope or target_slope
        offset = target_bounds.mean() - scale * source_bounds.mean() if has_servo else 0.0
    # An activation starts at zero in every robot, so a stateful actuator cannot have an offset.
    is_stateless = source.model.actuator_dyntype[source_actuator_id] == mjtDyn.mjDYN_NONE
    return scale, offset if is_stateless else 0.0


def get_actuator_sign(model: mujoco.MjModel, actuator_id: int) -> float:
    """Returns -1 if a larger control decreases the force on the joint or tendon, and else 1."""
    gear, gain = model.actuator_gear[actuator_id, 0], model.actuator_gainprm[actuator_id, 0]
    return np.copysign(1, gear * gain)


def reparameterize_actuators(
    fields: dict[str, np.ndarray],
    length_ratio: np.ndarray,
    length_offset: np.ndarray,
    control_scale: np.ndarray,
    control_offset: np.ndarray,
) -> None:
    """Converts actuator parameters to other length and control units, preserving the dynamics.

    Args:
        fields: The `actuator_*` arrays by `MjModel` field name, for n actuators. Updated in place.
        length_ratio: `[n]`, in `old_length = length_ratio * new_length - length_offset`.
        length_offset: `[n]`, in the same equation.
        control_scale: `[n]`, in `new_control = control_scale * old_control + control_offset`.
        control_offset: `[n]`, in the same equation.
    """
    for parameters in (fields["actuator_gainprm"], fields["actuator_biasprm"]):
        parameters[:, 0] = length_ratio * (parameters[:, 0] - parameters[:, 1] * length_offset)
        parameters[:, 1:3] *= length_ratio[:, None] ** 2
    fields["actuator_gainprm"] /= control_scale[:, None]
    fields["actuator_biasprm"] -= control_offset[:, None] * fields["actuator_gainprm"]
    for name in ("actuator_damping", "actuator_dampingpoly", "actuator_armature"):
        fields[name] = (fields[name].T * length_ratio**2).T
    for name, scale, offset in (
        ("actuator_forcerange", length_ratio, 0),
        ("actuator_ctrlrange", control_scale, control_offset),
        ("actuator_actrange", control_scale, 0),
    ):
        fields[name] = np.sort((fields[name].T * scale + offset).T, axis=1)


def _get_servo_coefficients(model: mujoco.MjModel, actuator_id: int) -> tuple[float, float]:
    slope, intercept = compute_servo_coefficients(model)
    return slope[actuator_id], intercept[actuator_id]
