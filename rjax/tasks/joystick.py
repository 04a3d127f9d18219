"""The task `joystick`."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.errors import InputError
from rjax.morphology.model.robot import Robot
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Verdict
from rjax.tasks.legged import LeggedTask, compute_rotation_from_home, get_base_orientation
from rjax.tasks.robot_info import ModelIndices, RobotInfo

_COMMANDS_PER_EPISODE = 4
_COMMAND_LIMITS = np.array([1.0, 0.5, 1.0])  # forward and lateral in m/s, and yaw in rad/s
_REFERENCE_HEIGHT = 0.3  # in meters: the robot height for which the linear limits apply
_TRACKING_ERROR_SCALE = 0.25  # the squared velocity error at which a tracking term falls to 1/e


class JoystickMemory(struct.PyTreeNode):
    commands: jax.Array  # [commands, 3]: for the whole episode
    step_count: jax.Array


@dataclasses.dataclass(frozen=True)
class Joystick(LeggedTask):
    """Velocity tracking. A command is the base's forward, lateral and yaw velocity."""

    actuators = "servo"

    def check(self, robot: Robot) -> None:
        if not robot.structure.has_free_base:
            raise InputError(
                f"the joints in '{robot.name}' must begin with a free joint for this task."
            )

    def start(
        self, robot: RobotInfo, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, JoystickMemory]:
        pose_key, command_key = jax.random.split(key)
        speed_scale = _compute_speed_scale(robot)
        limits = jnp.array([speed_scale, speed_scale, 1]) * _COMMAND_LIMITS
        commands = limits * jax.random.uniform(
            command_key, (_COMMANDS_PER_EPISODE, 3), minval=-1, maxval=1
        )
        qpos, qvel, _ = super().start(robot, pose_key)
        return qpos, qvel, JoystickMemory(commands=commands, step_count=jnp.zeros((), int))

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "base_lin_vel": 3,
            "base_ang_vel": 3,
            "projected_gravity": 3,
            "joint_pos_rel": len(parts.joint_qpos),
            "joint_vel": len(parts.joint_qvel),
            "last_action": parts.model.nu,
            "velocity_commands": 3,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: JoystickMemory) -> jax.Array:
        return jnp.concatenate(
            [
                *_compute_base_motion(robot, sim),
                (sim.qpos - robot.home)[robot.parts.joint_qpos],
                sim.qvel[robot.parts.joint_qvel],
                sim.action,
                self._get_command(memory),
            ]
        )

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: JoystickMemory,
    ) -> Verdict:
        linear_velocity, angular_velocity, gravity = _compute_base_motion(robot, after)
        command, speed_scale = self._get_command(memory), _compute_speed_scale(robot)

        def compute_tracking_reward(velocity: jax.Array) -> jax.Array:
            error = (velocity - command) ** 2 / _TRACKING_ERROR_SCALE
            return jnp.exp(-error[:2].sum() / speed_scale**2) + 0.5 * jnp.exp(-error[2])

        tracking = compute_tracking_reward(jnp.append(linear_velocity[:2], angular_velocity[2]))
        vertical_cost = 0.5 * (linear_velocity[2] / speed_scale) ** 2
        velocity_cost = vertical_cost + 0.02 * jnp.sum(angular_velocity[:2] ** 2)
        tilt_cost = 2 * jnp.sum(gravity[:2] ** 2)
        action_rate_cost = 0.1 * robot.average_over_actuators((after.action - before.action) ** 2)
        return Verdict(
            # The costs are multiplicative, so the reward stays positive and falling never gains.
            reward=tracking * jnp.exp(-velocity_cost - tilt_cost - action_rate_cost),
            failed=self.has_fallen(robot, after),
            headway=tracking - compute_tracking_reward(jnp.zeros(3)),
            memory=memory.replace(step_count=memory.step_count + 1),
        )

    def _get_command(self, memory: JoystickMemory) -> jax.Array:
        index = memory.step_count * _COMMANDS_PER_EPISODE // self.horizon
        return memory.commands[index % _COMMANDS_PER_EPISODE]


def _compute_speed_scale(robot: RobotInfo) -> jax.Array:
    """Speeds scale with the square root of the height, which keeps the Froude number constant."""
    return jnp.sqrt(robot.measures["height"] / _REFERENCE_HEIGHT)


def _compute_base_motion(
    robot: RobotInfo, sim: PhysicsState
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the base's linear velocity, its angular velocity and the direction of gravity.

    They are in a frame that is fixed to the base, and aligned with the world in the home pose.
    """
    rotation = compute_rotation_from_home(robot, sim).as_matrix()
    root_qvel = sim.qvel[robot.parts.root_qvel]
    angular_velocity = get_base_orientation(robot, robot.home).apply(root_qvel[3:])
    return root_qvel[:3] @ rotation, angular_velocity, -rotation[2]


JOYSTICK = Joystick()
