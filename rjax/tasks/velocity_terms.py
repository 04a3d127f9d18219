"""The observation terms that a policy spec can name, for a robot from `fit_robot_to_spec`."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from rjax.physics.base import PhysicsState
from rjax.tasks.policy_spec import JOINT_TERM_NAMES, PHASE_TERM_NAMES, TermSpec
from rjax.tasks.robot_info import RobotInfo
from rjax.tasks.terms import ObservationTerm

if TYPE_CHECKING:
    from rjax.tasks.velocity import VelocityMemory


def compute_base_rotation(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    """Returns the rotation matrix of the base. `jax.scipy`'s takes many times longer to trace."""
    quat = sim.qpos[robot.parts.root_qpos[3:]]
    w, vector = quat[0], quat[1:]
    skew = jnp.cross(jnp.eye(3), vector)
    matrix = (w**2 - vector @ vector) * jnp.eye(3) + 2 * (vector[:, None] * vector + w * skew)
    return matrix / (quat @ quat)


def compute_base_velocities(robot: RobotInfo, sim: PhysicsState) -> tuple[jax.Array, jax.Array]:
    """Returns the linear and the angular velocity of the base, in its own frame."""
    velocity = sim.qvel[robot.parts.root_qvel]
    return velocity[:3] @ compute_base_rotation(robot, sim), velocity[3:]


def compute_gravity_direction(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    """Returns the unit vector of gravity in the base frame."""
    return -compute_base_rotation(robot, sim)[2]


def get_joint_offsets(robot: RobotInfo, sim: PhysicsState, _: object = None) -> jax.Array:
    """Returns the position of each actuator's joint relative to the default pose."""
    model = robot.parts.model
    return (sim.qpos - robot.home)[model.jnt_qposadr[model.actuator_trnid[:, 0]]]


def get_joint_velocities(robot: RobotInfo, sim: PhysicsState, _: object = None) -> jax.Array:
    """Returns the velocity of each actuator's joint."""
    model = robot.parts.model
    return sim.qvel[model.jnt_dofadr[model.actuator_trnid[:, 0]]]


def _compute_imu_linear_velocity(robot: RobotInfo, sim: PhysicsState, _: object) -> jax.Array:
    linear, angular = compute_base_velocities(robot, sim)
    return (linear + jnp.cross(angular, robot.measures["imu_position"])) @ robot.measures[
        "imu_rotation"
    ]


def _compute_imu_angular_velocity(robot: RobotInfo, sim: PhysicsState, _: object) -> jax.Array:
    return compute_base_velocities(robot, sim)[1] @ robot.measures["imu_rotation"]


def _compute_imu_gravity(robot: RobotInfo, sim: PhysicsState, _: object) -> jax.Array:
    return compute_gravity_direction(robot, sim) @ robot.measures["imu_rotation"]


def _get_command(robot: RobotInfo, sim: PhysicsState, memory: "VelocityMemory") -> jax.Array:
    return memory.command


def _get_last_action(robot: RobotInfo, sim: PhysicsState, _: object) -> jax.Array:
    return sim.action


@dataclasses.dataclass(frozen=True)
class _Phase:
    """A clock signal. It is a dataclass so that equal tasks share their compiled programs."""

    spec: TermSpec

    def __call__(self, robot: RobotInfo, sim: PhysicsState, memory: "VelocityMemory") -> jax.Array:
        assert self.spec.period is not None
        angle = 2 * jnp.pi * (memory.time / self.spec.period + jnp.array(self.spec.offsets))
        return jnp.cos(angle) if self.spec.name == "phase_cos" else jnp.sin(angle)


# The function of each term, and the half-width of its noise in SI units.
_TERMS = {
    "base_lin_vel": (_compute_imu_linear_velocity, 0.1),
    "base_ang_vel": (_compute_imu_angular_velocity, 0.2),
    "projected_gravity": (_compute_imu_gravity, 0.05),
    "velocity_commands": (_get_command, 0.0),
    "joint_pos_rel": (get_joint_offsets, 0.01),
    "joint_vel_rel": (get_joint_velocities, 1.0),
    "last_action": (_get_last_action, 0.0),
}


def make_observation_term(spec: TermSpec) -> ObservationTerm:
    function, noise = (_Phase(spec), 0.0) if spec.name in PHASE_TERM_NAMES else _TERMS[spec.name]
    return ObservationTerm(
        name=spec.name,
        function=function,
        index="actuator" if spec.name in JOINT_TERM_NAMES else None,
        scale=spec.scale,
        clip=spec.clip,
        noise=noise,
        history_length=spec.history_length,
    )
