"""Derives the policy spec of a robot that has none: its joints, default pose and PD gains."""

import dataclasses
import fnmatch
import logging
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from rjax.errors import InputError
from rjax.morphology.matching import Match
from rjax.morphology.model import layout
from rjax.morphology.model.feet import find_feet, level_feet
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.model.servos import get_max_torques
from rjax.morphology.union.alignment import RobotAlignment
from rjax.tasks.policy_spec import PolicySpec
from rjax.tasks.spec_fitting import (
    compute_standing_qpos,
    find_joint_actuators,
    is_on_base,
)
from rjax.tasks.velocity import Velocity

type JointValues = dict[str, float]  # by joint name

_DEFAULT_ACTION_SCALE = 0.3
_SATURATION_ERROR = 0.67  # radians; a default kp reaches the torque limit no earlier than this
_DAMPING_TIME_FRACTION = 0.12  # a default kd / kp, in units of √(height / g)
_POSE_TOLERANCE = 1e-3
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SpecOverrides:
    """The values of `--kp`, `--kd` and `--home`."""

    stiffness: str | None = None
    damping: str | None = None
    home: str | None = None


def make_default_spec(robot: Robot, task: Velocity, overrides: SpecOverrides) -> PolicySpec:
    """Returns a spec for training without a source policy.

    A torque motor gets kp = mass × g × base height, within what its torque limit suggests.
    """
    joint_names = list(find_joint_actuators(robot))
    pose = _override_pose(robot, _read_pose(robot, robot.structure.home_qpos), overrides.home)
    mass, height = _measure_size(robot, pose)
    stiffness = np.minimum(mass * 9.81 * height, get_max_torques(robot.model) / _SATURATION_ERROR)
    damping = _DAMPING_TIME_FRACTION * np.sqrt(height / 9.81) * stiffness
    gains = dict(zip(joint_names, np.column_stack([stiffness, damping]), strict=True))
    file_gains = _read_servo_gains(robot)
    spec = PolicySpec(
        control_period=task.period,
        joint_names=tuple(joint_names),
        default_joint_pos=_to_tuple(pose, joint_names),
        action_scale=(_DEFAULT_ACTION_SCALE,) * len(joint_names),
        command_ranges=task.command_ranges,
        history_layout=task.history_layout,
        observations=task.observations,
    )
    return _with_gains(spec, robot, gains | file_gains, overrides)


def derive_target_spec(
    source: Robot, source_spec: PolicySpec, target: Robot, match: Match, overrides: SpecOverrides
) -> PolicySpec:
    """Returns the source's interface on the target's joints.

    The pose and the gains come from the target's file, or else from the source by dynamic
    similarity. Where the target's file only repeats a value of the source's file that `source_spec`
    overrides, the spec's value applies to the target too.

    Args:
        source: The source as its file defines it, not yet fitted to `source_spec`.
        target: The target, likewise.
        match: The joint match of the two.
    """
    alignment = RobotAlignment((source.model, target.model), match)
    source_names, target_names = (layout.get_joint_names(each.model) for each in (source, target))
    actuated_names = find_joint_actuators(target)
    matched_names = {source_names[s]: target_names[t] for s, t in match.joints.items()}
    # The index in `source_spec` of each matched target joint. They keep the source policy's order.
    spec_indices = {
        matched_names[name]: index
        for index, name in enumerate(source_spec.joint_names)
        if matched_names.get(name) in actuated_names
    }
    if not spec_indices:
        raise InputError(
            f"no actuated joint of '{target.name}' matches a joint of the policy spec."
        )
    ignored_names = {matched_names.get(name) for name in find_joint_actuators(source)}
    joint_names = [*spec_indices, *(n for n in actuated_names if n not in ignored_names)]

    source_pose = dict(zip(source_spec.joint_names, source_spec.default_joint_pos, strict=True))
    pose = _override_pose(
        target, _choose_pose(source, source_pose, target, alignment), overrides.home
    )
    mass_ratio, length_ratio = np.divide(
        _measure_size(target, pose), _measure_size(source, source_pose)
    )
    gain_factors = mass_ratio * length_ratio ** np.array([1, 1.5])
    source_gains = _get_effective_gains(source, source_spec)
    gains = _inherit_rows(source_gains * gain_factors, spec_indices, joint_names)
    source_file_gains = _read_servo_gains(source)
    for name, file_gains in _read_servo_gains(target).items():
        source_name = source_spec.joint_names[spec_indices[name]] if name in spec_indices else ""
        is_repeated = np.allclose(file_gains, source_file_gains.get(source_name, np.nan))
        is_overridden = is_repeated and source_spec.stiffness is not None
        gains[name] = source_gains[spec_indices[name]] if is_overridden else file_gains

    scales = _inherit_rows(np.array(source_spec.action_scale), spec_indices, joint_names)
    imu_site = source_spec.imu_site
    if imu_site and not is_on_base(target, imu_site):
        _LOGGER.warning(
            f"'{target.name}' has no site '{imu_site}' on its base, so the result observes in the "
            "base frame."
        )
        imu_site = None
    spec = dataclasses.replace(
        source_spec,
        joint_names=tuple(joint_names),
        default_joint_pos=_to_tuple(pose, joint_names),
        action_scale=_to_tuple(scales, joint_names),
        imu_site=imu_site,
    )
    return _with_gains(
        spec, target, gains, overrides, is_explicit=source_spec.stiffness is not None
    )


def _choose_pose(
    source: Robot, source_pose: JointValues, target: Robot, alignment: RobotAlignment
) -> JointValues:
    """Returns the target's home keyframe if it has its own, and otherwise the source's pose."""
    file_pose = _read_pose(target, target.structure.home_qpos)
    source_file_pose = _map_pose(_read_pose(source, source.structure.home_qpos), alignment)
    repeats_source = all(
        abs(file_pose.get(name, position) - position) < _POSE_TOLERANCE
        for name, position in source_file_pose.items()
    )
    if target.structure.home_keyframe_id is not None and not repeats_source:
        return file_pose
    qpos = compute_standing_qpos(target, file_pose | _map_pose(source_pose, alignment))
    foot_count = len(find_feet(source, compute_standing_qpos(source, source_pose)))
    qpos = level_feet(target, qpos, foot_count)
    return _read_pose(target, target.structure.clip_to_joint_limits(qpos))


def _map_pose(source_pose: JointValues, alignment: RobotAlignment) -> JointValues:
    """Expresses the source's joint positions in the signs and zeros of the target's joints."""
    source_model, target_model = alignment.models
    source_names, target_names = map(layout.get_joint_names, alignment.models)
    pose = {}
    for source_id, target_id in alignment.match.joints.items():
        if source_names[source_id] not in source_pose:
            continue
        sign = alignment.get_joint_sign(source_id, target_id)
        source_zero = source_model.qpos0[source_model.jnt_qposadr[source_id]]
        target_zero = target_model.qpos0[target_model.jnt_qposadr[target_id]]
        if alignment.has_zero_offset((source_id, target_id)):
            source_zero = alignment.aligned_qpos[Role.SOURCE][source_model.jnt_qposadr[source_id]]
            target_zero = alignment.aligned_qpos[Role.TARGET][target_model.jnt_qposadr[target_id]]
        displacement = source_pose[source_names[source_id]] - source_zero
        pose[target_names[target_id]] = target_zero + sign * displacement
    return pose


def _read_pose(robot: Robot, qpos: np.ndarray) -> JointValues:
    """Returns the positions of the actuated joints in `qpos`."""
    joint_ids = robot.model.actuator_trnid[:, 0]
    return dict(
        zip(find_joint_actuators(robot), qpos[robot.model.jnt_qposadr[joint_ids]], strict=True)
    )


def _override_pose(robot: Robot, pose: JointValues, home: str | None) -> JointValues:
    if home is None:
        return pose
    key_id = mujoco.mj_name2id(robot.model, mujoco.mjtObj.mjOBJ_KEY, home)
    if key_id >= 0:
        return _read_pose(robot, robot.model.key_qpos[key_id])
    return pose | _parse_joint_values("--home", home, list(pose))


def _measure_size(robot: Robot, pose: JointValues) -> tuple[float, float]:
    """Returns the mass, and the height of the base when standing in `pose`."""
    height = compute_standing_qpos(robot, pose)[2] - (robot.structure.ground_height or 0.0)
    return robot.model.body_subtreemass[robot.structure.base_body_id], height


def _read_servo_gains(robot: Robot) -> dict[str, np.ndarray]:
    """Returns [kp, kd] at the joint for each position servo of the file, by joint name."""
    model = robot.model
    gains = -model.actuator_biasprm[:, 1:3] * model.actuator_gear[:, :1] ** 2 + 0.0
    is_servo = (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE) & (gains[:, 0] > 0)
    return {name: gains[i] for name, i in find_joint_actuators(robot).items() if is_servo[i]}


def _get_effective_gains(robot: Robot, spec: PolicySpec) -> np.ndarray:
    """Returns [joints, (kp, kd)]. Files with servos often model kd as joint damping."""
    if spec.stiffness is not None:
        return np.column_stack([spec.stiffness, spec.damping])
    file_gains, model = _read_servo_gains(robot), robot.model
    return np.array(
        [file_gains[name] + [0, model.joint(name).damping[0]] for name in spec.joint_names]
    )


def _inherit_rows(
    rows: np.ndarray, indices: Mapping[str, int], joint_names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Returns each joint's row of `rows`. An unmatched joint gets their median."""
    median = np.median(rows, axis=0)
    return {name: rows[indices[name]] if name in indices else median for name in joint_names}


def _with_gains(
    spec: PolicySpec,
    robot: Robot,
    gains: Mapping[str, np.ndarray],
    overrides: SpecOverrides,
    *,
    is_explicit: bool = False,
) -> PolicySpec:
    """States `gains` in `spec`, unless the file's `ctrl` is already a position target with them."""
    model, names = robot.model, spec.joint_names
    takes_positions = (model.actuator_gear[:, 0] == 1) & (
        model.actuator_gainprm[:, 0] == -model.actuator_biasprm[:, 1]
    )
    if takes_positions.all() and not (is_explicit or overrides.stiffness or overrides.damping):
        return dataclasses.replace(spec, stiffness=None, damping=None)
    stiffness = {name: gains[name][0] for name in names}
    damping = {name: gains[name][1] for name in names}
    stiffness |= _parse_joint_values("--kp", overrides.stiffness, names)
    damping |= _parse_joint_values("--kd", overrides.damping, names)
    if min(stiffness.values()) <= 0 or min(damping.values()) < 0:
        raise InputError("--kp must be positive, and --kd must not be negative.")
    return dataclasses.replace(
        spec, stiffness=_to_tuple(stiffness, names), damping=_to_tuple(damping, names)
    )


def _parse_joint_values(flag: str, text: str | None, joint_names: Sequence[str]) -> JointValues:
    """Parses one number for all joints, or entries such as "*hip*=60,*knee*=80"."""
    values: dict[str, float] = {}
    for entry in filter(str.strip, (text or "").split(",")):
        pattern, _, number = entry.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = np.nan
        if not np.isfinite(value) or (not pattern and "," in (text or "")):
            raise InputError(f"{flag} '{text}' must have the form '40' or '*hip*=60,*knee*=80'.")
        if not (names := fnmatch.filter(joint_names, pattern.strip() or "*")):
            raise InputError(f"{flag}: '{pattern}' matches no joint of: {', '.join(joint_names)}.")
        values |= dict.fromkeys(names, value)
    return values


def _to_tuple(values: Mapping[str, float | np.ndarray], names: Sequence[str]) -> tuple[float, ...]:
    return tuple(float(f"{float(values[name]):.5g}") + 0.0 for name in names)
