"""Edits a robot so that it is controlled as a policy spec says.

The result has one position servo per joint of the spec, in the spec's order; the default pose as
its only keyframe; the action scales as a custom numeric; and sites at the IMU and at the feet.
Its timestep is shortened, if necessary, to divide the control period.
"""

import dataclasses

import mujoco
import numpy as np

from rjax.errors import InputError, make_unknown_name_error
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.morphology.model.feet import find_feet
from rjax.morphology.model.frames import quat_to_rotation, rotation_to_quat
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.servos import convert_to_pd_servo, get_torque_limits
from rjax.tasks.policy_spec import PolicySpec

ACTION_SCALE_NUMERIC = "rjax_action_scale"
IMU_SITE = "rjax_imu"
_FOOT_SITE = "rjax_foot_{}"
_INVISIBLE_SITE_GROUP = 5
_ACTUATOR_ATTRIBUTES = [
    name
    for name, attribute in vars(mujoco.MjsActuator).items()
    if isinstance(attribute, property) and attribute.fset and name not in ("classname", "plugin")
]


def find_joint_actuators(robot: Robot) -> dict[str, int]:
    """Returns the actuator id by joint name, in the order of the actuators.

    Raises:
        InputError: Unless every actuator is a motor or a position servo on its own hinge or slide.
    """
    model, joint_names = robot.model, layout.get_joint_names(robot.model)
    is_plain = has_joint_transmission(model) & (model.actuator_dyntype == mujoco.mjtDyn.mjDYN_NONE)
    is_plain &= model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED
    is_plain &= model.actuator_biastype <= int(mujoco.mjtBias.mjBIAS_AFFINE)
    actuator_ids: dict[str, int] = {}
    for actuator_id, joint_id in enumerate(model.actuator_trnid[:, 0]):
        if (
            not is_plain[actuator_id]
            or model.jnt_type[joint_id] < layout.SLIDE
            or actuator_ids.setdefault(joint_names[joint_id], actuator_id) != actuator_id
        ):
            name = layout.get_element_name(model, "actuator", actuator_id)
            raise InputError(
                f"the task 'velocity' needs one motor or position servo per joint, without "
                f"activation dynamics, and '{name}' of '{robot.name}' is not one."
            )
    return actuator_ids


def make_upright(robot: Robot) -> Robot:
    """Returns `robot` with its base frame aligned with the world, so that it faces along x."""
    assert robot.spec is not None
    spec = robot.spec.copy()
    base = spec.bodies[robot.structure.base_body_id]
    base.quat, base.alt.type = [1, 0, 0, 0], mujoco.mjtOrientation.mjORIENTATION_QUAT
    home_key_id = robot.structure.home_keyframe_id
    if home_key_id is not None:
        qpos = robot.model.key_qpos[home_key_id].copy()
        qpos[3:7] = 1, 0, 0, 0
        spec.keys[home_key_id].qpos = qpos
    return dataclasses.replace(robot, spec=spec, model=spec.compile())


def compute_standing_qpos(robot: Robot, joint_positions: dict[str, float]) -> np.ndarray:
    """Returns the `qpos` of an upright robot on the ground, with other joints at `qpos0`."""
    model, qpos = robot.model, robot.model.qpos0.copy()
    joint_names = layout.get_joint_names(model)
    for name, position in joint_positions.items():
        qpos[model.jnt_qposadr[joint_names.index(name)]] = position
    qpos[3:7] = 1, 0, 0, 0
    qpos[2] += (robot.structure.ground_height or 0.0) - robot.structure.compute_min_height(qpos)
    return qpos


def fit_robot_to_spec(robot: Robot, policy_spec: PolicySpec) -> Robot:
    """Returns the edited copy of `robot`, which has a free base, an `MjSpec` and a floor."""
    assert robot.spec is not None
    actuator_ids = find_joint_actuators(robot)
    for name in policy_spec.joint_names:
        if name not in actuator_ids:
            raise make_unknown_name_error(f"actuated joint of '{robot.name}'", name, actuator_ids)
    spec = robot.spec.copy()
    period = policy_spec.control_period
    spec.option.timestep = period / np.ceil(period / spec.option.timestep - 1e-6)
    _remove_generated_elements(spec)
    _replace_actuators(spec, robot, policy_spec, actuator_ids)
    default_pose = dict(zip(policy_spec.joint_names, policy_spec.default_joint_pos, strict=True))
    home_qpos = compute_standing_qpos(robot, default_pose)
    spec.add_key(name="home", qpos=home_qpos)
    spec.add_numeric(
        name=ACTION_SCALE_NUMERIC, data=policy_spec.action_scale, size=len(default_pose)
    )
    _add_imu_site(spec, robot, policy_spec.imu_site)
    for index, (body_id, position) in enumerate(find_feet(robot, home_qpos)):
        spec.bodies[body_id].add_site(
            name=_FOOT_SITE.format(index), pos=position, group=_INVISIBLE_SITE_GROUP
        )
    return dataclasses.replace(robot, spec=spec, model=spec.compile())


def find_foot_sites(model: mujoco.MjModel) -> np.ndarray:
    """Returns the ids of the foot sites of a fitted robot, or of the union of two."""
    site_ids: list[int] = []
    while (
        site_id := mujoco.mj_name2id(
            model, mujoco.mjtObj.mjOBJ_SITE, _FOOT_SITE.format(len(site_ids))
        )
    ) >= 0:
        site_ids.append(site_id)
    return np.array(site_ids)


def is_on_base(robot: Robot, site_name: str) -> bool:
    """Returns whether `robot` has this site, rigidly attached to its base."""
    model = robot.model
    site_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, site_name)
    return (
        site_id >= 0
        and model.body_weldid[model.site_bodyid[site_id]] == robot.structure.base_body_id
    )


def _remove_generated_elements(spec: mujoco.MjSpec) -> None:
    """The robot may come from an earlier run's directory."""
    elements = (*spec.sites, *spec.numerics, *spec.texts)
    generated = [element for element in elements if element.name.startswith("rjax_")]
    for element in (*spec.keys, *generated):
        spec.delete(element)


def _replace_actuators(
    spec: mujoco.MjSpec, robot: Robot, policy_spec: PolicySpec, actuator_ids: dict[str, int]
) -> None:
    model, originals = robot.model, list(spec.actuators)
    names = [original.name for original in originals]
    for index, original in enumerate(originals):
        original.name = f"rjax_replaced_{index}"
    torque_limits = get_torque_limits(model)
    for index, joint_name in enumerate(policy_spec.joint_names):
        actuator_id, actuator = actuator_ids[joint_name], spec.add_actuator()
        for attribute in _ACTUATOR_ATTRIBUTES:
            if attribute != "name":
                setattr(actuator, attribute, getattr(originals[actuator_id], attribute))
        actuator.name = names[actuator_id]
        actuator.biasprm = model.actuator_biasprm[actuator_id]  # with any `dampratio` resolved
        if policy_spec.stiffness is not None and policy_spec.damping is not None:
            gains = policy_spec.stiffness[index], policy_spec.damping[index]
            convert_to_pd_servo(actuator, *gains, torque_limits[actuator_id])
        elif model.actuator_biastype[actuator_id] == mujoco.mjtBias.mjBIAS_NONE:
            raise InputError(
                f"the joint '{joint_name}' of '{robot.name}' has a torque motor, so the policy "
                "spec needs `stiffness` and `damping`."
            )
    for joint_name, actuator_id in actuator_ids.items():
        if joint_name not in policy_spec.joint_names:
            _replace_with_spring(spec, model, actuator_id, names[actuator_id])
    for original in originals:
        spec.delete(original)
    if policy_spec.stiffness is not None:  # Explicit integration of kd is unstable on light links.
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def _replace_with_spring(
    spec: mujoco.MjSpec, model: mujoco.MjModel, actuator_id: int, name: str
) -> None:
    """Keeps the effect of an actuator that the policy does not drive, whose control stays 0."""
    joint = spec.joints[model.actuator_trnid[actuator_id, 0]]
    if model.actuator_biastype[actuator_id] == mujoco.mjtBias.mjBIAS_AFFINE:
        gear_squared = model.actuator_gear[actuator_id, 0] ** 2
        joint.stiffness[0] -= gear_squared * model.actuator_biasprm[actuator_id, 1]
        joint.damping[0] -= gear_squared * model.actuator_biasprm[actuator_id, 2]
    for sensor in spec.sensors:
        if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR and sensor.objname == name:
            spec.delete(sensor)


def _add_imu_site(spec: mujoco.MjSpec, robot: Robot, site_name: str | None) -> None:
    base_id = robot.structure.base_body_id
    site = spec.bodies[base_id].add_site(name=IMU_SITE, pos=[0, 0, 0], group=_INVISIBLE_SITE_GROUP)
    if site_name is None:
        return
    if not is_on_base(robot, site_name):
        raise InputError(f"imu_site '{site_name}' must be a site on the base of '{robot.name}'.")
    data = layout.compute_kinematics(robot.model, robot.model.qpos0)
    to_base = quat_to_rotation(data.xquat[base_id]).inv()
    site.pos = to_base.apply(data.site(site_name).xpos - data.xpos[base_id])
    site_quat = np.zeros(4)
    mujoco.mju_mat2Quat(site_quat, data.site(site_name).xmat)
    site.quat = rotation_to_quat(to_base * quat_to_rotation(site_quat))
