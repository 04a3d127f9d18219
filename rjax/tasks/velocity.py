"""The task `velocity`: a legged robot tracks commanded base velocities, as deployed policies do.

The reward is a tracking term times a factor (1 + (cost / reference)²)^(-weight / 2) for each cost.
It is positive, so early termination lowers the return. It is flat below the reference, so standing
still gains little. Most references are the source policy's own mean costs, in units that are
independent of the robot's size, so the weights need no tuning for each robot.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.errors import InputError
from rjax.morphology.model.frames import quat_to_rotation
from rjax.morphology.model.layout import compute_kinematics
from rjax.morphology.model.robot import Robot
from rjax.options import OptionValues
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task, Verdict
from rjax.tasks.policy_spec import HistoryLayout, Interval, TermSpec
from rjax.tasks.robot_info import RobotInfo
from rjax.tasks.spec_fitting import ACTION_SCALE_NUMERIC, IMU_SITE, find_foot_sites
from rjax.tasks.terms import ObservationTerm
from rjax.tasks.velocity_terms import (
    compute_base_velocities,
    compute_gravity_direction,
    get_joint_offsets,
    get_joint_velocities,
    make_observation_term,
)

_GRAVITY = 9.81
_MIN_TILT_COSINE = 0.5
_MIN_HEIGHT_RATIO = 0.5
_CONTACT_HEIGHT_RATIO = 0.02  # A foot below this fraction of the base height is in contact.
_MAX_STANCE_SWING_RATIO = 4.0  # A longer stance has a cost, unless the command is to stand.
_SOFT_LIMIT_MARGIN = 0.025  # of a joint's range, at each end
_COMMAND_SECONDS = 4.0  # the mean duration of a command
_STANDING_PROBABILITY = 0.1
_ZERO_AXIS_PROBABILITY = 0.3
_MAX_STANDING_COMMAND = 0.05
_VELOCITY_FILTER_SECONDS = 0.25
_INSTANT_ERROR_SCALE = 0.5  # in m/s and rad/s
_FILTERED_ERROR_SCALE = 0.2
_YAW_WEIGHT = 0.4
_ALIVE_REWARD = 0.2

_PPO_DEFAULTS = {
    "discount": 0.97,
    "gae_lambda": 0.9,
    "epochs": 3,
    "minibatches": 4,
    "width": 128,
    "max_kl": 0.02,
    "lr": 5e-4,
    "critic_lr": 1e-3,
    "warmup": 8,
    "expert_noise": 0.2,
    "max_floor": 0.2,
    "final_floor": 0.08,
    "final_noise": 0.1,
    "expert_weight": 0.02,
    "smoothness": 0.25,
}
_DEFAULTS = {
    "episodes": 10,
    "randomize_mass": 0.1,
    "randomize_com": 0.01,
    "randomize_friction": 0.3,
    "randomize_gain": 0.1,
    "randomize_damping": 0.2,
    "randomize_armature": 0.2,
    "latency": 0.005,
    "term_noise": 1.0,
    "push_interval": 3.0,
}


@dataclasses.dataclass(frozen=True)
class GaitCosts:
    """One number for each cost: its weight, or its reference level."""

    action_rate: float
    energy: float
    slip: float
    clearance: float
    air_time: float
    stance_time: float
    standing: float
    posture: float
    tilt: float
    base_motion: float
    joint_limits: float


@dataclasses.dataclass(frozen=True)
class GaitCalibration:
    """How the source policy moves. The defaults, for training without one, are a trot's.

    Attributes:
        swing_height: The mean height of a moving foot, as a fraction of the base height h.
        swing_duration: The mean duration of a swing, in units of √(h / g).
        push_speed: The largest push in training, in m/s.
        reference_costs: The mean of each cost.
    """

    swing_height: float = 0.2
    swing_duration: float = 1.3
    push_speed: float = 2.0
    reference_costs: GaitCosts = GaitCosts(
        action_rate=0.005,
        energy=0.3,
        slip=0.005,
        clearance=0.02,
        air_time=0.01,
        stance_time=0.02,
        standing=0.01,
        posture=0.03,
        tilt=0.003,
        base_motion=0.02,
        joint_limits=0.01,
    )


DEFAULT_WEIGHTS = GaitCosts(
    action_rate=0.04,
    energy=0.04,
    slip=0.015,
    clearance=0.03,
    air_time=0.015,
    stance_time=0.05,
    standing=0.03,
    posture=0.04,
    tilt=0.015,
    base_motion=0.02,
    joint_limits=0.05,
)
COST_NAMES = tuple(field.name for field in dataclasses.fields(GaitCosts))
DEFAULT_OBSERVATIONS = tuple(
    TermSpec(name=name)
    for name in (
        "base_lin_vel",
        "base_ang_vel",
        "projected_gravity",
        "joint_pos_rel",
        "joint_vel_rel",
        "last_action",
        "velocity_commands",
    )
)


class VelocityMemory(struct.PyTreeNode):
    """The state of an episode.

    Attributes:
        command: The forward speed, the lateral speed and the yaw rate.
        command_time_left: Seconds until the next command is drawn with `key`.
        filtered_velocity: The three commanded velocities after a low-pass filter.
        air_time: Seconds since each foot last touched the ground.
        stance_time: Seconds since each foot's last touchdown.
    """

    key: jax.Array
    time: jax.Array
    command: jax.Array
    command_time_left: jax.Array
    filtered_velocity: jax.Array
    air_time: jax.Array
    stance_time: jax.Array


@dataclasses.dataclass(frozen=True)
class Velocity(Task):
    """Its robots come from `fit_robot_to_spec`, so an action is a deployed policy's raw output."""

    observations: tuple[TermSpec, ...] = DEFAULT_OBSERVATIONS
    history_layout: HistoryLayout = "by_term"
    command_ranges: tuple[Interval, Interval, Interval] = ((-1.0, 1.0), (-0.5, 0.5), (-1.0, 1.0))
    period: float = 0.02
    horizon: int = 500
    weights: GaitCosts = DEFAULT_WEIGHTS
    calibration: GaitCalibration = GaitCalibration()

    base = "free"
    actuators = "motor"  # They keep a URDF's effort limits, and get their PD gains from the spec.
    reads = ("site_xpos", "qfrc_actuator")
    has_unbounded_actions = True
    default_step_budget = 2_000_000
    metric_names = ("linear_tracking", "yaw_tracking", *COST_NAMES)

    @functools.cached_property
    def terms(self) -> tuple[ObservationTerm, ...]:  # type: ignore[override]
        return tuple(map(make_observation_term, self.observations))

    @property
    def push_speed(self) -> float:  # type: ignore[override]
        return self.calibration.push_speed

    def get_option_defaults(self, algorithm_name: str) -> OptionValues:
        return _DEFAULTS | _PPO_DEFAULTS if algorithm_name == "ppo" else _DEFAULTS

    def check(self, robot: Robot) -> None:
        if not robot.structure.has_free_base:
            raise InputError(
                f"the joints in '{robot.name}' must begin with a free joint for this task."
            )

    def measure(self, robot: Robot) -> dict[str, Any]:
        model, structure = robot.model, robot.structure
        ground, imu = structure.ground_height or 0.0, model.site(IMU_SITE)
        home_site_positions = compute_kinematics(model, structure.home_qpos).site_xpos
        return {
            "ground": ground,
            "height": structure.home_qpos[2] - ground,
            "mass": model.body_subtreemass[structure.base_body_id],
            "foot_levels": home_site_positions[find_foot_sites(model), 2],
            "imu_position": imu.pos,
            "imu_rotation": quat_to_rotation(imu.quat).as_matrix(),
        }

    def control_bounds(self, robot: Robot, servo_span: float) -> np.ndarray:
        model = robot.model
        default_pose = robot.structure.home_qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]]
        return default_pose[:, None] + np.outer(model.numeric(ACTION_SCALE_NUMERIC).data, [-1, 1])

    def start(
        self, robot: RobotInfo, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, VelocityMemory]:
        pose_key, command_key = jax.random.split(key)
        qpos, qvel, _ = super().start(robot, pose_key)
        memory = VelocityMemory(
            key=command_key,
            time=jnp.zeros(()),
            command=jnp.zeros(3),
            command_time_left=jnp.zeros(()),
            filtered_velocity=jnp.zeros(3),
            air_time=jnp.zeros_like(robot.measures["foot_levels"]),
            stance_time=jnp.zeros_like(robot.measures["foot_levels"]),
        )
        return qpos, qvel, self._update_command(memory)

    def hints(self, robot: RobotInfo, sim: PhysicsState, memory: VelocityMemory) -> jax.Array:
        height = robot.measures["height"]
        return jnp.concatenate(
            [
                compute_base_velocities(robot, sim)[0],
                2 * (memory.filtered_velocity - memory.command),
                5 * compute_foot_heights(robot, sim),
                3 * memory.air_time.clip(max=1),
                memory.stance_time.clip(max=1),
                5 * (_get_base_height(robot, sim)[None] / height - 1),
            ]
        )

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: VelocityMemory,
    ) -> Verdict:
        velocity = compute_commanded_velocities(robot, after)
        filter_rate = robot.period / _VELOCITY_FILTER_SECONDS
        filtered = memory.filtered_velocity + filter_rate * (velocity - memory.filtered_velocity)
        linear_tracking, yaw_tracking = _compute_tracking(memory.command, velocity, filtered)
        tracking = linear_tracking + _YAW_WEIGHT * yaw_tracking
        idle_linear, idle_yaw = _compute_tracking(memory.command, jnp.zeros(3), jnp.zeros(3))

        costs = self._compute_costs(robot, before, after, memory)
        references = self.calibration.reference_costs
        penalty = sum(
            getattr(self.weights, name) * jnp.log1p((cost / getattr(references, name)) ** 2) / 2
            for name, cost in costs.items()
        )
        has_contact = compute_foot_contacts(robot, after)
        next_memory = memory.replace(
            time=memory.time + robot.period,
            command_time_left=memory.command_time_left - robot.period,
            filtered_velocity=filtered,
            air_time=jnp.where(has_contact, 0, memory.air_time + robot.period),
            stance_time=jnp.where(has_contact, memory.stance_time + robot.period, 0),
        )
        return Verdict(
            reward=(_ALIVE_REWARD + tracking) * jnp.exp(-penalty),
            failed=_has_fallen(robot, after),
            headway=tracking - (idle_linear + _YAW_WEIGHT * idle_yaw),
            memory=self._update_command(next_memory),
            metrics={"linear_tracking": linear_tracking, "yaw_tracking": yaw_tracking, **costs},
        )

    def _update_command(self, memory: VelocityMemory) -> VelocityMemory:
        """Draws the next command if the current one has expired."""
        key, draw_key = jax.random.split(memory.key)
        fractions, zero_draws, (standing_draw, duration_draw) = jnp.split(
            jax.random.uniform(draw_key, (8,)), [3, 6]
        )
        low, high = np.transpose(self.command_ranges)
        is_zero = (zero_draws < _ZERO_AXIS_PROBABILITY) | (standing_draw < _STANDING_PROBABILITY)
        command = jnp.where(is_zero, 0, low + fractions * (high - low))
        has_expired = memory.command_time_left <= 0
        duration = _COMMAND_SECONDS * (0.5 + duration_draw)
        return memory.replace(
            key=key,
            command=jnp.where(has_expired, command, memory.command),
            command_time_left=jnp.where(has_expired, duration, memory.command_time_left),
        )

    def _compute_costs(
        self, robot: RobotInfo, before: PhysicsState, after: PhysicsState, memory: VelocityMemory
    ) -> dict[str, jax.Array]:
        """Lengths are in base heights h, times in √(h / g), and angles in radians."""
        height, average = robot.measures["height"], robot.average_over_actuators
        time_unit = jnp.sqrt(height / _GRAVITY)
        speed_unit = height / time_unit
        linear, angular = compute_base_velocities(robot, after)
        is_standing = jnp.abs(memory.command).max() < _MAX_STANDING_COMMAND

        foot_speeds = compute_foot_speeds(robot, before, after) / speed_unit
        has_contact = compute_foot_contacts(robot, after)
        height_errors = jnp.abs(compute_foot_heights(robot, after) - self.calibration.swing_height)
        has_landed = has_contact & (memory.air_time > 0)
        swing_seconds = time_unit * self.calibration.swing_duration
        swing_deficits = jax.nn.relu(1 - memory.air_time / swing_seconds)
        stance_excesses = (memory.stance_time / (_MAX_STANCE_SWING_RATIO * swing_seconds) - 1).clip(
            0, 1
        )
        return {
            "action_rate": average(compute_target_changes(robot, before, after) ** 2),
            "energy": compute_power(after) / (robot.measures["mass"] * _GRAVITY * speed_unit),
            "slip": jnp.mean(has_contact * foot_speeds**2),
            "clearance": jnp.mean(height_errors * foot_speeds),
            "air_time": jnp.mean(has_landed * swing_deficits),
            "stance_time": ~is_standing * jnp.mean(stance_excesses),
            "standing": is_standing
            * average((get_joint_velocities(robot, after) * time_unit) ** 2),
            "posture": average(get_joint_offsets(robot, after) ** 2),
            "tilt": jnp.sum(compute_gravity_direction(robot, after)[:2] ** 2),
            "base_motion": (linear[2] / speed_unit) ** 2 + jnp.sum((angular[:2] * time_unit) ** 2),
            "joint_limits": _compute_limit_violation(robot, after),
        }


def compute_commanded_velocities(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    """Returns the forward speed, the lateral speed and the yaw rate, in the base frame."""
    linear, angular = compute_base_velocities(robot, sim)
    return jnp.append(linear[:2], angular[2])


def compute_foot_heights(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    """Returns how far each foot is above its standing level, in base heights."""
    levels = sim.site_xpos[find_foot_sites(robot.parts.model), 2]
    return (levels - robot.measures["foot_levels"]) / robot.measures["height"]


def compute_foot_contacts(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    return compute_foot_heights(robot, sim) < _CONTACT_HEIGHT_RATIO


def compute_foot_speeds(robot: RobotInfo, before: PhysicsState, after: PhysicsState) -> jax.Array:
    """Returns the horizontal speed of each foot, in m/s."""
    displacements = (after.site_xpos - before.site_xpos)[find_foot_sites(robot.parts.model), :2]
    return jnp.sqrt(jnp.sum(displacements**2, axis=1) + 1e-12) / robot.period


def compute_target_changes(
    robot: RobotInfo, before: PhysicsState, after: PhysicsState
) -> jax.Array:
    """Returns the change of each position target between two actions, in radians."""
    return (after.action - before.action) * jnp.diff(robot.control_bounds)[:, 0] / 2


def compute_power(sim: PhysicsState) -> jax.Array:
    """Returns the sum of the actuators' absolute mechanical power, in watts."""
    return jnp.abs(sim.qfrc_actuator * sim.qvel).sum()


def _compute_tracking(
    command: jax.Array, velocity: jax.Array, filtered_velocity: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the rewards, from 0 to 1, for the linear velocity and for the yaw rate.

    A wide kernel on the instantaneous error gives immediate credit. A sharp one on the filtered
    error removes the steady-state error without penalizing the oscillation of the gait.
    """

    def compute_errors(values: jax.Array) -> jax.Array:
        squares = (values - command) ** 2
        return jnp.sqrt(jnp.array([squares[:2].sum(), squares[2]]) + 1e-12)

    instant = jnp.exp(-((compute_errors(velocity) / _INSTANT_ERROR_SCALE) ** 2))
    steady = jnp.exp(-compute_errors(filtered_velocity) / _FILTERED_ERROR_SCALE)
    linear, yaw = (instant + 2 * steady) / 3
    return linear, yaw


def _compute_limit_violation(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    model = robot.parts.model
    joint_ids = model.actuator_trnid[:, 0]
    low, high = robot.joint_ranges[joint_ids].T
    position, margin = (
        sim.qpos[model.jnt_qposadr[joint_ids]],
        _SOFT_LIMIT_MARGIN * (high - low).clip(max=2 * np.pi),
    )
    violations = jax.nn.relu(low + margin - position) + jax.nn.relu(position - high + margin)
    return jnp.sum(violations * model.jnt_limited[joint_ids] * robot.actuator_presence)


def _get_base_height(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    return sim.qpos[robot.parts.root_qpos[2]] - robot.measures["ground"]


def _has_fallen(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    is_tilted = -compute_gravity_direction(robot, sim)[2] < _MIN_TILT_COSINE
    return is_tilted | (_get_base_height(robot, sim) < _MIN_HEIGHT_RATIO * robot.measures["height"])


VELOCITY = Velocity()
