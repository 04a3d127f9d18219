"""Changes the actuators and the home pose of a robot that already has them."""

import dataclasses

import mujoco
import numpy as np

from rjax.errors import InputError
from rjax.morphology.loaders.urdf import UrdfOptions, build_home_qpos
from rjax.morphology.model import layout, servos
from rjax.morphology.model.robot import Robot


def override_actuators(robot: Robot, actuator_type: str) -> Robot:
    """Returns `robot` with its joint motors as servos, or its joint servos as motors."""
    model = robot.model
    is_motor = _is_motor(model)
    is_servo = _is_plain(model) & (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)
    is_servo &= model.actuator_biasprm[:, 1] < 0
    on_joint = servos.has_scalar_joint(model)
    if not ((is_motor | is_servo) & on_joint).any():
        raise InputError(
            f"--actuators {actuator_type}: '{robot.name}' has no motor or position servo on a "
            "hinge or a slide."
        )
    actuator_ids = np.flatnonzero(on_joint & (is_motor if actuator_type == "servo" else is_servo))
    if not len(actuator_ids):
        return robot
    spec, joint_ids = _copy_spec(robot), model.actuator_trnid[:, 0]
    torque_limits, max_torques = servos.get_torque_limits(model), servos.get_max_torques(model)
    for actuator_id in actuator_ids:
        actuator, max_torque = spec.actuators[actuator_id], max_torques[actuator_id]
        if not 0 < max_torque < np.inf:
            name = layout.get_element_name(model, "joint", joint_ids[actuator_id])
            raise InputError(
                f"--actuators {actuator_type} needs a torque limit, and the joint '{name}' of "
                f"'{robot.name}' has none. Give its actuator a forcerange."
            )
        if actuator_type == "servo":
            joint_id = joint_ids[actuator_id]
            _convert_to_servo(model, actuator, joint_id, max_torque, torque_limits[actuator_id])
        else:
            servos.convert_to_motor(actuator, max_torque, torque_limits[actuator_id])
    note = f"{len(actuator_ids)} actuators become {actuator_type}s with the same torque limits"
    for key, qpos, ctrl in zip(spec.keys, model.key_qpos, model.key_ctrl.copy(), strict=False):
        setpoints = qpos[model.jnt_qposadr[joint_ids[actuator_ids]]]
        ctrl[actuator_ids] = setpoints if actuator_type == "servo" else 0
        key.ctrl = ctrl
    explicit_integrators = (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4)
    if actuator_type == "servo" and spec.option.integrator in explicit_integrators:
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        note += ", and its integrator implicitfast"
    return _replace_spec(robot, spec, f"{note} (--actuators).")


def override_home(robot: Robot, options: UrdfOptions) -> Robot:
    """Returns `robot` with the keyframe or the joint positions of `options.home` as its home."""
    spec, structure = _copy_spec(robot), robot.structure
    home_key = spec.key(options.home)
    if home_key is None:
        qpos = build_home_qpos(structure, options)
        height = structure.compute_min_height(structure.home_qpos)
        key_id = structure.home_keyframe_id
        home_key = spec.add_key() if key_id is None else spec.keys[key_id]
        home_key.qpos = structure.move_to_height(qpos, height)
    home_key.name = ""
    for key in spec.keys:
        if key.name.lower() == "home":
            spec.delete(key)
    home_key.name = "home"
    home_prefix = f"'{robot.name}': its home pose", f"'{robot.name}': it has no keyframe"
    notes = tuple(note for note in robot.notes if not note.startswith(home_prefix))
    robot = dataclasses.replace(robot, notes=notes)
    return _replace_spec(robot, spec, f"its home pose is '{options.home}' (--home).")


def add_control_ranges(robot: Robot) -> Robot:
    """Gives a motor that is limited only by its joint or tendon the equivalent control range."""
    model = robot.model
    gains, gears = model.actuator_gainprm[:, 0], model.actuator_gear[:, 0]
    is_unlimited = ~model.actuator_ctrllimited & ~model.actuator_forcelimited
    joint_limits, control_ranges = servos.get_transmission_limits(model), {}
    for actuator_id in np.flatnonzero(_is_motor(model) & is_unlimited & (gains * gears != 0)):
        force_range = joint_limits[actuator_id] / gears[actuator_id]
        target_id = model.actuator_trnid[actuator_id, 0]
        is_tendon = model.actuator_trntype[actuator_id] == mujoco.mjtTrn.mjTRN_TENDON
        if is_tendon and model.tendon_actfrclimited[target_id]:
            force_range = model.tendon_actfrcrange[target_id]
        if np.isfinite(force_range).all():
            control_ranges[actuator_id] = np.sort(force_range / gains[actuator_id])
    if not control_ranges:
        return robot
    spec = _copy_spec(robot)
    for actuator_id, control_range in control_ranges.items():
        actuator = spec.actuators[actuator_id]
        actuator.ctrllimited, actuator.ctrlrange = True, control_range
    note = f"{len(control_ranges)} motors get the control range of their actuatorfrcrange."
    return _replace_spec(robot, spec, note)


def _is_plain(model: mujoco.MjModel) -> np.ndarray:
    has_fixed_gain = model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED
    return has_fixed_gain & (model.actuator_dyntype == mujoco.mjtDyn.mjDYN_NONE)


def _is_motor(model: mujoco.MjModel) -> np.ndarray:
    return _is_plain(model) & (model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE)


def _convert_to_servo(
    model: mujoco.MjModel,
    actuator: mujoco.MjsActuator,
    joint_id: int,
    max_torque: float,
    torque_range: np.ndarray,
) -> None:
    """Uses the gains of a URDF robot's servos."""
    is_slide = model.jnt_type[joint_id] == layout.SLIDE
    stiffness = servos.compute_default_stiffness(max_torque, is_slide=is_slide)
    inertia = model.dof_M0[model.jnt_dofadr[joint_id]]
    damping = 2 * servos.SERVO_DAMPING_RATIO * np.sqrt(stiffness * inertia)
    servos.convert_to_pd_servo(actuator, stiffness, damping, torque_range)
    if model.jnt_limited[joint_id]:
        actuator.ctrllimited, actuator.ctrlrange = True, model.jnt_range[joint_id]


def _copy_spec(robot: Robot) -> mujoco.MjSpec:
    assert robot.spec is not None, "Call `ensure_spec` first."
    return robot.spec.copy()


def _replace_spec(robot: Robot, spec: mujoco.MjSpec, note: str) -> Robot:
    notes = (*robot.notes, f"'{robot.name}': {note}")
    return dataclasses.replace(robot, spec=spec, model=spec.compile(), notes=notes)
