"""The task `reach`."""

import dataclasses
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.errors import InputError
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.morphology.model.robot import Robot
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task, Verdict
from rjax.tasks.robot_info import ModelIndices, RobotInfo

# The goals in spherical coordinates about the shoulder: the radius in arm lengths, and the azimuth
# from +x and the elevation in radians.
_GOAL_LOW = np.array([0.5, -1.0, 0.0])
_GOAL_HIGH = np.array([0.85, 1.0, 0.9])

# The action range of a motor suffices for this in any pose.
_REQUIRED_ACCELERATION = 15.0  # rad/s²
_REQUIRED_SPEED = 2.0  # rad/s
_STATIC_TORQUE_MARGIN = 1.2
_SAMPLED_POSE_COUNT = 200


@dataclasses.dataclass(frozen=True)
class Reach(Task):
    """An arm moves its end effector to a goal. The memory is the goal, in arm lengths."""

    horizon = 200
    period = 0.01  # At a lower rate, torque control of a light arm is unstable.
    base = "fixed"
    reads = ("xpos",)
    servo_span = 2.0

    def check(self, robot: Robot) -> None:
        if robot.structure.is_mobile:
            raise InputError(f"'{robot.name}' has a mobile base, and this task is for a fixed arm.")
        if not self.measure(robot)["length"] > 1e-3:
            raise InputError(f"'{robot.name}' has no end effector body that its joints translate.")

    def measure(self, robot: Robot) -> dict[str, np.ndarray]:
        """Returns the shoulder's position, the arm's length, and the normalized tip at home."""
        structure = robot.structure
        tip_id = structure.end_effector_body_id
        tip_positions = np.array([data.xpos[tip_id].copy() for data in _sample_poses(robot.model)])
        home_data = layout.compute_kinematics(robot.model, structure.home_qpos)
        anchors = home_data.xanchor[structure.joint_ids[:2]]
        max_distances = np.linalg.norm(tip_positions - anchors[:, None], axis=2).max(axis=1)
        # The shoulder is the second joint, unless that is already close to the end effector.
        shoulder_index = len(anchors) - 1 if max_distances[-1] > max_distances[0] / 2 else 0
        shoulder, length = anchors[shoulder_index], max_distances[shoulder_index].clip(1e-9)
        home_tip = (home_data.xpos[tip_id] - shoulder) / length
        return {"shoulder": shoulder, "length": length, "home_tip": home_tip}

    def control_bounds(self, robot: Robot, servo_span: float) -> np.ndarray:
        """Limits each motor to the torque that it needs, since full torques hinder exploration."""
        model, bounds = robot.model, super().control_bounds(robot, servo_span)
        gains = np.abs(model.actuator_gear[:, 0] * model.actuator_gainprm[:, 0])
        is_motor = has_joint_transmission(model) & (model.actuator_biastype == 0) & (gains > 0)
        motor_dofs = model.jnt_dofadr[model.actuator_trnid[is_motor, 0]]
        limits = (_estimate_required_torques(model)[motor_dofs] / gains[is_motor])[:, None]
        bounds[is_motor] = np.clip(bounds[is_motor], -limits, limits)
        return bounds

    def start(self, robot: RobotInfo, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        pose_key, goal_key = jax.random.split(key)
        radius, azimuth, elevation = jax.random.uniform(
            goal_key, (3,), float, minval=_GOAL_LOW, maxval=_GOAL_HIGH
        )
        direction_xy = jnp.cos(elevation) * jnp.array([jnp.cos(azimuth), jnp.sin(azimuth)])
        qpos, qvel, _ = super().start(robot, pose_key)
        return qpos, qvel, radius * jnp.append(direction_xy, jnp.sin(elevation))

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "joint_pos": len(parts.joint_qpos),
            "joint_vel": len(parts.joint_qvel),
            "goal": 3,
            "goal_error": 3,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: jax.Array) -> jax.Array:
        qpos, qvel = sim.qpos[robot.parts.joint_qpos], sim.qvel[robot.parts.joint_qvel]
        return jnp.concatenate([qpos, qvel, memory, _compute_goal_error(robot, sim, memory)])

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: jax.Array,
    ) -> Verdict:
        reward = _compute_reward(_compute_goal_error(robot, after, memory))
        home_reward = _compute_reward(memory - robot.measures["home_tip"])
        return Verdict(reward, headway=reward - home_reward)


def _compute_goal_error(robot: RobotInfo, sim: PhysicsState, goal: jax.Array) -> jax.Array:
    """Returns the vector from the end effector to the goal, in arm lengths."""
    tip_position = (robot.tip_weights[:, None] * sim.xpos).sum(axis=0)
    return goal - (tip_position - robot.measures["shoulder"]) / robot.measures["length"]


def _compute_reward(goal_error: jax.Array) -> jax.Array:
    distance = jnp.linalg.norm(goal_error)
    return (jnp.exp(-distance / 0.5) + jnp.exp(-distance / 0.1)) / 2


def _estimate_required_torques(model: mujoco.MjModel) -> np.ndarray:
    """Returns the torques [nv] to hold any pose, and reach the required speed and acceleration."""
    diagonal_indices = model.M_rowadr + model.M_rownnz - 1
    inertias, gravity_torques = [], []
    for data in _sample_poses(model):
        inertias.append(data.M[diagonal_indices])
        gravity_torques.append(np.abs(data.qfrc_bias))
    static_torques = np.max(gravity_torques, axis=0) + model.dof_frictionloss
    torques = _STATIC_TORQUE_MARGIN * static_torques + _REQUIRED_SPEED * model.dof_damping
    return torques + _REQUIRED_ACCELERATION * np.mean(inertias, axis=0)


def _sample_poses(model: mujoco.MjModel) -> Iterator[mujoco.MjData]:
    """Yields one reused `MjData` in a fixed sequence of random poses, with zero velocity."""
    rng, data = np.random.default_rng(0), mujoco.MjData(model)
    joint_ids = np.flatnonzero(model.jnt_type >= layout.SLIDE)
    is_hinge = model.jnt_type[joint_ids, None] == layout.HINGE
    default_ranges = np.where(is_hinge, [-np.pi, np.pi], 0.0)
    is_limited = model.jnt_limited[joint_ids, None]
    low, high = np.where(is_limited, model.jnt_range[joint_ids], default_ranges).T
    for _ in range(_SAMPLED_POSE_COUNT):
        data.qpos[model.jnt_qposadr[joint_ids]] = rng.uniform(low, high)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_makeM(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rne(model, data, 0, data.qfrc_bias)
        yield data


REACH = Reach()
