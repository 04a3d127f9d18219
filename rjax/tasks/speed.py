"""The tasks of the design search (Wang et al., 2019): maximum speed, with no termination.

Their observations have fixed scales, so that they mean the same on every limb of every design.
"""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp

from rjax.errors import InputError
from rjax.morphology.model.layout import compute_kinematics
from rjax.morphology.model.robot import Robot
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task, Verdict
from rjax.tasks.legged import get_base_orientation
from rjax.tasks.robot_info import ModelIndices, RobotInfo

_MAX_REWARDED_SPEED = 10.0  # m/s
_ACTION_COST = 1e-3


class SpeedTask(Task):
    """The reward is the clipped velocity along one horizontal axis, less an action cost."""

    horizon = 500
    period = 0.04
    reads = ()
    axis: int  # 0 for x, 1 for y
    joint_angle_scale: float  # a typical magnitude, by which the observation is divided
    joint_velocity_scale: float
    base_segment_sizes: ClassVar[Mapping[str, int]]  # of the result of `observe_base`

    @abc.abstractmethod
    def observe_base(self, robot: RobotInfo, sim: PhysicsState) -> list[jax.Array]:
        """Returns the observation terms of the base, each scaled to about [-1, 1]."""

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            **self.base_segment_sizes,
            f"joint_pos / {self.joint_angle_scale:g}": len(parts.joint_qpos),
            f"joint_vel / {self.joint_velocity_scale:g}": len(parts.joint_qvel),
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: None) -> jax.Array:
        angles = sim.qpos[robot.parts.joint_qpos] / self.joint_angle_scale
        velocities = sim.qvel[robot.parts.joint_qvel] / self.joint_velocity_scale
        return jnp.concatenate([*self.observe_base(robot, sim), angles, velocities])

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: None,
    ) -> Verdict:
        displacement = (after.qpos - before.qpos)[robot.parts.horizontal_qpos[self.axis]]
        velocity = (displacement / robot.period).clip(-_MAX_REWARDED_SPEED, _MAX_REWARDED_SPEED)
        return Verdict(velocity - _ACTION_COST * jnp.sum(after.action**2))


@dataclasses.dataclass(frozen=True)
class Dash(SpeedTask):
    """A planar robot moves along x."""

    axis = 0
    base_segment_sizes: ClassVar = {
        "4 * (height - initial_height)": 1,
        "2 * sin(pitch)": 1,
        "cos(pitch)": 1,
        "root_qvel / 2": 3,
    }
    joint_angle_scale = 0.5
    joint_velocity_scale = 5.0

    def check(self, robot: Robot) -> None:
        data = compute_kinematics(robot.model, robot.model.qpos0)
        root_axes = data.xaxis[robot.structure.root_joint_ids]
        slide_axes = sorted(axis.argmax() for axis in root_axes[:2] if axis.max() > 0.999)
        if slide_axes != [0, 2] or abs(root_axes[2, 1]) < 0.999:
            raise InputError(
                f"the joints in '{robot.name}' must begin with slides along x and z, then a "
                "hinge about y, for this task."
            )

    def observe_base(self, robot: RobotInfo, sim: PhysicsState) -> list[jax.Array]:
        parts, displacement = robot.parts, sim.qpos - robot.qpos0
        height, pitch = displacement[parts.vertical_qpos], displacement[parts.root_qpos[-1:]]
        return [4 * height, 2 * jnp.sin(pitch), jnp.cos(pitch), sim.qvel[parts.root_qvel] / 2]


@dataclasses.dataclass(frozen=True)
class Swim(SpeedTask):
    """A free-floating robot moves along y through a fluid."""

    axis = 1
    base_segment_sizes: ClassVar = {"world_y_in_base": 3, "5 * base_lin_vel": 3, "base_ang_vel": 3}
    joint_angle_scale = 0.2
    joint_velocity_scale = 1.0
    floor = False
    base = "free"

    def check(self, robot: Robot) -> None:
        if not robot.structure.has_free_base:
            raise InputError(f"the joints in '{robot.name}' must begin with a free joint to swim.")
        if not (robot.model.opt.density or robot.model.opt.viscosity):
            raise InputError(f"'{robot.name}' has no fluid to swim in: set <option density>.")

    def observe_base(self, robot: RobotInfo, sim: PhysicsState) -> list[jax.Array]:
        """Returns the world's y axis and the linear and angular velocity, in the base frame."""
        rotation = get_base_orientation(robot, sim.qpos).as_matrix()
        root_qvel = sim.qvel[robot.parts.root_qvel]
        linear_velocity = (root_qvel[:3, None] * rotation).sum(axis=0)
        return [rotation[1], 5 * linear_velocity, root_qvel[3:]]


DASH = Dash()
SWIM = Swim()
