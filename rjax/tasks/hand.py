"""The Hand Manipulation Suite (Rajeswaran et al., 2018), for the Adroit hand and the gripper.

The observations and initial states are those of gymnasium-robotics. The rewards and the success
criteria are the paper's. A sparse reward is the dense reward without its shaping terms.
"""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from jax.numpy.linalg import norm

from rjax.errors import InputError
from rjax.morphology.model.actuators import get_control_limits
from rjax.morphology.model.robot import Robot
from rjax.options import OptionValues
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task, Verdict
from rjax.tasks.robot_info import ModelIndices, RobotInfo

_OBJECT_JOINTS = ("OBJTx", "OBJTy", "OBJTz", "OBJRx", "OBJRy", "OBJRz")

_OPTION_DEFAULTS = {
    "episodes": 100,
    "arrival": 0.8,
    "xi": 0.06,
    "expert_noise": 0.2,
    "max_floor": 0.2,
    "final_floor": 0.05,
    "final_noise": 0.05,
}
_ON_POLICY_DEFAULTS = {
    "envs": 32,
    "discount": 0.995,
    "gae_lambda": 0.97,
    "warmup": 2,
    "noise_memory": 0.8,
}
_ALGORITHM_DEFAULTS = {
    "ppo": _ON_POLICY_DEFAULTS,
    "npg": _ON_POLICY_DEFAULTS | {"damping": 0.5, "max_kl": 0.08},
}


class HandMemory(struct.PyTreeNode):
    scene_parameters: jax.Array  # the episode's sample from `scene_parameter_ranges`
    steps_at_goal: jax.Array


class RewardTerms(struct.PyTreeNode):
    sparse: jax.Array
    shaping: jax.Array
    is_at_goal: jax.Array
    terminated: jax.Array | bool = False


@dataclasses.dataclass(frozen=True)
class HandManipulation(Task):
    """An episode is a success after more than `success_step_threshold` steps at the goal."""

    sparse: bool = False

    horizon = 200
    period = 0.01
    floor = False
    has_success = True
    default_algorithm = "npg"
    success_step_threshold: ClassVar[int] = 25
    scene_parameter_ranges: ClassVar[list[tuple[float, float]]]  # sampled uniformly per episode
    shifted_body: ClassVar[str | None] = None  # the body whose position is randomized
    required_sites: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def compute_reward_terms(
        self, robot: RobotInfo, sim: PhysicsState, scene_parameters: jax.Array
    ) -> RewardTerms:
        """Returns the reward terms for a step that leads to `sim`."""

    def check(self, robot: Robot) -> None:
        for site in self.required_sites:
            if mujoco.mj_name2id(robot.model, mujoco.mjtObj.mjOBJ_SITE, site) < 0:
                raise InputError(
                    f"'{robot.name}' has no site {site}. This task needs a scene like that of "
                    f"adroit/{type(self).__name__.lower()}."
                )

    def measure(self, robot: Robot) -> dict[str, np.ndarray]:
        if self.shifted_body is None:
            return {}
        return {"unshifted_position": robot.model.body(self.shifted_body).pos}

    def control_bounds(self, robot: Robot, servo_span: float) -> np.ndarray:
        limits = get_control_limits(robot.model)
        return np.where(np.isfinite(limits), limits, super().control_bounds(robot, servo_span))

    def get_option_defaults(self, algorithm_name: str) -> OptionValues:
        if algorithm_name not in _ALGORITHM_DEFAULTS:
            return _OPTION_DEFAULTS
        # Bootstrapping within an episode is inaccurate, so a rollout covers whole episodes.
        return {**_OPTION_DEFAULTS, **_ALGORITHM_DEFAULTS[algorithm_name], "unroll": self.horizon}

    def start(self, robot: RobotInfo, key: jax.Array) -> tuple[jax.Array, jax.Array, HandMemory]:
        low, high = np.transpose(self.scene_parameter_ranges)
        memory = HandMemory(
            scene_parameters=jax.random.uniform(key, low.shape, float, minval=low, maxval=high),
            steps_at_goal=jnp.zeros((), int),
        )
        return robot.home, jnp.zeros_like(robot.dof_presence), memory

    def hints(self, robot: RobotInfo, sim: PhysicsState, memory: HandMemory) -> jax.Array:
        """Returns all velocities, since the observation has few of them."""
        return jnp.tanh(sim.qvel)

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: HandMemory,
    ) -> Verdict:
        terms = self.compute_reward_terms(robot, after, memory.scene_parameters)
        steps_at_goal = memory.steps_at_goal + terms.is_at_goal
        return Verdict(
            reward=terms.sparse + (0 if self.sparse else terms.shaping),
            failed=terms.terminated,
            memory=memory.replace(steps_at_goal=steps_at_goal),
            success=steps_at_goal > self.success_step_threshold,
        )


@dataclasses.dataclass(frozen=True)
class Door(HandManipulation):
    """Unlatch a door and pull it open. The scene parameters are the position of its frame."""

    scene_parameter_ranges: ClassVar = [(-0.3, -0.2), (0.25, 0.35), (0.252, 0.35)]
    default_step_budget = 1_500_000
    shifted_body = "frame"
    reads = ("site_xpos",)
    required_sites = ("S_grasp", "S_handle")

    def shifts(self, robot: RobotInfo, memory: HandMemory) -> dict[str, jax.Array]:
        return {"frame": memory.scene_parameters - robot.measures["unshifted_position"]}

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "joint_pos_without_ARTz": len(parts.joint_qpos) - 1,
            "latch_angle": 1,
            "door_angle": 1,
            "palm_pos": 3,
            "handle_pos": 3,
            "palm_pos - handle_pos": 3,
            "door_is_open": 1,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: HandMemory) -> jax.Array:
        parts = robot.parts
        palm, handle = _get_site_positions(robot, sim, *self.required_sites)
        latch_angle = sim.qpos[parts.qpos("latch"), None]
        door_angle = sim.qpos[parts.qpos("door_hinge"), None]
        joint_qpos = sim.qpos[parts.joint_qpos[parts.joint_qpos != parts.qpos("ARTz")]]
        open_flag = jnp.where(door_angle > 1, 1.0, -1.0)
        return jnp.concatenate(
            [joint_qpos, latch_angle, door_angle, palm, handle, palm - handle, open_flag]
        )

    def compute_reward_terms(
        self, robot: RobotInfo, sim: PhysicsState, scene_parameters: jax.Array
    ) -> RewardTerms:
        palm, handle = _get_site_positions(robot, sim, *self.required_sites)
        angle = sim.qpos[robot.parts.qpos("door_hinge")]
        return RewardTerms(
            sparse=2.0 * (angle > 0.2) + 8 * (angle > 1) + 10 * (angle > 1.35),
            shaping=-0.1 * (norm(palm - handle) + (angle - 1.57) ** 2) - 1e-5 * sim.qvel @ sim.qvel,
            is_at_goal=angle > 1.35,
        )


@dataclasses.dataclass(frozen=True)
class Hammer(HandManipulation):
    """Pick up a hammer and drive a nail. The scene parameter is the height of the board."""

    scene_parameter_ranges: ClassVar = [(0.1, 0.25)]
    default_step_budget = 16_000_000
    shifted_body = "nail_board"
    reads = ("site_xpos", "xpos", "xmat", "sensordata")
    required_sites = ("S_grasp", "tool", "S_target", "nail_goal")

    def get_option_defaults(self, algorithm_name: str) -> OptionValues:
        # Uncorrelated noise forces a firm grasp. Without it, the policy learns to throw the hammer.
        overrides = {"noise_memory": 0.0, "bar": 0.45, "anneal": 0.25}
        return {**super().get_option_defaults(algorithm_name), **overrides}

    def shifts(self, robot: RobotInfo, memory: HandMemory) -> dict[str, jax.Array]:
        height_offset = memory.scene_parameters[0] - robot.measures["unshifted_position"][2]
        return {"nail_board": jnp.array([0, 0, height_offset])}

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "joint_pos": len(parts.joint_qpos),
            "nail_depth": 1,
            "clip(object_vel, 1)": 6,
            "palm_pos": 3,
            "object_pos": 3,
            "object_euler_angles": 3,
            "nail_pos": 3,
            "clip(nail_touch, 1)": 1,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: HandMemory) -> jax.Array:
        parts = robot.parts
        palm, nail = _get_site_positions(robot, sim, "S_grasp", "S_target")
        return jnp.concatenate(
            [
                sim.qpos[np.append(parts.joint_qpos, parts.qpos("nail_dir"))],
                _get_object_velocity(robot, sim).clip(-1, 1),
                palm,
                _get_object_position(robot, sim),
                _compute_euler_angles(sim.xmat[parts.body("Object")]),
                nail,
                sim.sensordata[parts.sensor("S_nail"), None].clip(-1, 1),
            ]
        )

    def compute_reward_terms(
        self, robot: RobotInfo, sim: PhysicsState, scene_parameters: jax.Array
    ) -> RewardTerms:
        palm, head, nail, goal = _get_site_positions(robot, sim, *self.required_sites)
        hammer, distance = _get_object_position(robot, sim), norm(nail - goal)
        is_lifted = (hammer[2] > 0.04) & (head[2] > 0.04)
        return RewardTerms(
            sparse=2.0 * is_lifted
            - 10 * distance
            + 25 * (distance < 0.02)
            + 75 * (distance < 0.01),
            shaping=-0.1 * norm(palm - hammer) - norm(head - nail) - 0.01 * norm(sim.qvel),
            is_at_goal=distance < 0.01,
        )


@dataclasses.dataclass(frozen=True)
class Relocate(HandManipulation):
    """Lift a ball to a goal. The scene parameters are the ball's x and y, and the goal."""

    scene_parameter_ranges: ClassVar = [
        (-0.15, 0.15),
        (-0.15, 0.3),
        (-0.2, 0.2),
        (-0.2, 0.2),
        (0.15, 0.35),
    ]
    default_step_budget = 19_000_000
    shifted_body = "Object"
    reads = ("site_xpos", "xpos")
    required_sites = ("S_grasp", "target")

    def shifts(self, robot: RobotInfo, memory: HandMemory) -> dict[str, jax.Array]:
        offset = memory.scene_parameters[:2] - robot.measures["unshifted_position"][:2]
        return {"Object": jnp.append(offset, 0)}

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "joint_pos": len(parts.joint_qpos),
            "palm_pos - object_pos": 3,
            "palm_pos - goal_pos": 3,
            "object_pos - goal_pos": 3,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: HandMemory) -> jax.Array:
        palm = sim.site_xpos[robot.parts.site("S_grasp")]
        ball, goal = _get_object_position(robot, sim), memory.scene_parameters[2:]
        joint_qpos = sim.qpos[robot.parts.joint_qpos]
        return jnp.concatenate([joint_qpos, palm - ball, palm - goal, ball - goal])

    def compute_reward_terms(
        self, robot: RobotInfo, sim: PhysicsState, scene_parameters: jax.Array
    ) -> RewardTerms:
        palm = sim.site_xpos[robot.parts.site("S_grasp")]
        ball, goal = _get_object_position(robot, sim), scene_parameters[2:]
        is_lifted, distance = ball[2] > 0.04, norm(ball - goal)
        return RewardTerms(
            sparse=1.0 * is_lifted + 10 * (distance < 0.1) + 20 * (distance < 0.05),
            shaping=-0.1 * norm(palm - ball) - 0.5 * is_lifted * (norm(palm - goal) + distance),
            is_at_goal=distance < 0.1,
        )


@dataclasses.dataclass(frozen=True)
class Pen(HandManipulation):
    """Reorient a pen in the hand. The scene parameters are the goal's angles about x and y."""

    horizon = 100
    success_step_threshold = 20
    scene_parameter_ranges: ClassVar = [(-1, 1), (-1, 1)]
    reads = ("site_xpos", "xpos")
    required_sites = ("eps_ball", "object_top", "object_bottom")

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "joint_pos": len(parts.joint_qpos),
            "object_pos": 3,
            "object_vel": 6,
            "object_axis": 3,
            "goal_axis": 3,
            "object_pos - goal_pos": 3,
            "object_axis - goal_axis": 3,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: HandMemory) -> jax.Array:
        position_error, axis, goal_axis = self._compute_pose(robot, sim, memory.scene_parameters)
        return jnp.concatenate(
            [
                sim.qpos[robot.parts.joint_qpos],
                _get_object_position(robot, sim),
                _get_object_velocity(robot, sim),
                axis,
                goal_axis,
                position_error,
                axis - goal_axis,
            ]
        )

    def compute_reward_terms(
        self, robot: RobotInfo, sim: PhysicsState, scene_parameters: jax.Array
    ) -> RewardTerms:
        position_error, axis, goal_axis = self._compute_pose(robot, sim, scene_parameters)
        is_near, cosine = norm(position_error) < 0.075, axis @ goal_axis
        is_dropped = _get_object_position(robot, sim)[2] < 0.075
        return RewardTerms(
            sparse=is_near * (10.0 * (cosine > 0.9) + 50 * (cosine > 0.95)) - 5 * is_dropped,
            shaping=cosine - norm(position_error),
            is_at_goal=is_near & (cosine > 0.95),
            terminated=is_dropped,
        )

    def _compute_pose(
        self, robot: RobotInfo, sim: PhysicsState, goal_angles: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the pen's offset from the goal position, its unit axis, and the goal axis."""
        goal_position, top, bottom = _get_site_positions(robot, sim, *self.required_sites)
        sin, cos = jnp.sin(goal_angles), jnp.cos(goal_angles)
        goal_axis = jnp.array([sin[1], -sin[0] * cos[1], cos[0] * cos[1]])
        position_error = _get_object_position(robot, sim) - goal_position
        return position_error, (top - bottom) / norm(top - bottom), goal_axis


def _get_site_positions(robot: RobotInfo, sim: PhysicsState, *names: str) -> list[jax.Array]:
    return [sim.site_xpos[robot.parts.site(name)] for name in names]


def _get_object_position(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    return sim.xpos[robot.parts.body("Object")]


def _get_object_velocity(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    """Returns the velocities [6] of the object's three slides and three hinges."""
    return sim.qvel[np.array([robot.parts.qvel(name) for name in _OBJECT_JOINTS])]


def _compute_euler_angles(matrix: jax.Array) -> jax.Array:
    """Returns the intrinsic x-y-z Euler angles of a rotation matrix."""
    sines = jnp.array([-matrix[1, 2], matrix[0, 2], -matrix[0, 1]])
    cosines = jnp.array([matrix[2, 2], norm(matrix[1:, 2]), matrix[0, 0]])
    return jnp.arctan2(sines, cosines)


DOOR = Door()
HAMMER = Hammer()
RELOCATE = Relocate()
PEN = Pen()
