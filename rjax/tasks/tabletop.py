"""The tasks `push` and `slide`, after those of the Fetch robot (Plappert et al., 2018)."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.numpy.linalg import norm

from rjax.errors import InputError
from rjax.morphology.model.layout import get_joint_names
from rjax.morphology.model.robot import Robot
from rjax.options import OptionValues
from rjax.physics.base import PhysicsState
from rjax.tasks.goals import GoalTask, GuidedReward
from rjax.tasks.robot_info import ModelIndices, RobotInfo

# An observation has the hand's velocity (2), the object's velocity (3) and heading (2), and these.
_OBJECT_POSITION = slice(7, 9)
_HAND_TO_OBJECT = slice(9, 11)
_HAND_TO_OBSTACLE = slice(11, 13)
_OBJECT_TO_GOAL = slice(13, 15)

_HAND_JOINTS = ("hand_x", "hand_y")
_PLANAR_DOFS = np.array([0, 1, 5])  # x, y and yaw of a free joint
_REQUIRED_ELEMENTS = {
    "target": mujoco.mjtObj.mjOBJ_BODY,
    "goal": mujoco.mjtObj.mjOBJ_BODY,
    "obstacle": mujoco.mjtObj.mjOBJ_GEOM,
}

_OPTION_DEFAULTS = {"episodes": 100, "coarse": 0.0, "solver_iterations": 8, "contacts": 8}
_DDPG_DEFAULTS = {"envs": 32, "replay_ratio": 0.5, "lr": 2e-3, "effort": 0.03, "anchor": 0.1}


@dataclasses.dataclass(frozen=True)
class TabletopTask(GoalTask):
    """An arm moves an object on a table to a goal, which is the memory.

    Positions are 2-D, and relative to the hand's initial position. The sparse reward is the `miss`
    term of the guided reward.
    """

    sparse: bool = False
    guided_reward: GuidedReward = GuidedReward(reach=0.3)  # noqa: RUF009

    horizon = 50
    period = 0.04
    reads = ()
    default_algorithm = "ddpg"
    goal_bounds: ClassVar[np.ndarray]  # [2, 2]: the lower and the upper corner
    ddpg_defaults: ClassVar[dict[str, float]]

    @abc.abstractmethod
    def sample_object_position(self, key: jax.Array) -> jax.Array:
        """Returns the object's initial position [2]."""

    def check(self, robot: Robot) -> None:
        missing_names = {*_HAND_JOINTS, "object"} - set(get_joint_names(robot.model))
        for name, object_type in _REQUIRED_ELEMENTS.items():
            if mujoco.mj_name2id(robot.model, object_type, name) < 0:
                missing_names.add(name)
        if missing_names:
            raise InputError(
                f"'{robot.name}' has no {', '.join(sorted(missing_names))}. This task needs a "
                f"scene like that of {type(self).__name__.lower()}-1."
            )

    def measure(self, robot: Robot) -> dict[str, np.ndarray]:
        origin = robot.model.body("target").pos[:2]
        return {"origin": origin, "obstacle": robot.model.geom("obstacle").pos[:2] - origin}

    def get_option_defaults(self, algorithm_name: str) -> OptionValues:
        if algorithm_name == "ddpg":
            return _OPTION_DEFAULTS | _DDPG_DEFAULTS | self.ddpg_defaults
        return _OPTION_DEFAULTS

    def start(self, robot: RobotInfo, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        object_key, goal_key = jax.random.split(key)
        address = robot.parts.qpos("object")
        object_position = robot.measures["origin"] + self.sample_object_position(object_key)
        qpos = robot.qpos0.at[address : address + 2].set(object_position)
        goal = jax.random.uniform(goal_key, (2,), float, *self.goal_bounds)
        return qpos, jnp.zeros_like(robot.dof_presence), goal

    def shifts(self, robot: RobotInfo, memory: jax.Array) -> dict[str, jax.Array]:
        return {"goal": jnp.append(memory, 0)}

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        return {
            "hand_vel": len(_HAND_JOINTS),
            "object_planar_vel": len(_PLANAR_DOFS),
            "object_heading": 2,
            "object_pos": 2,
            "object_pos - hand_pos": 2,
            "obstacle_pos - hand_pos": 2,
            "goal_pos - object_pos": 2,
        }

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: jax.Array) -> jax.Array:
        parts = robot.parts
        hand_position = sim.qpos[np.array([parts.qpos(name) for name in _HAND_JOINTS])]
        hand_dofs = [parts.qvel(name) for name in _HAND_JOINTS]
        velocities = sim.qvel[np.append(hand_dofs, parts.qvel("object") + _PLANAR_DOFS)]
        object_qpos = sim.qpos[parts.qpos("object") :]
        object_position = object_qpos[:2] - robot.measures["origin"]
        w, x, y, z = object_qpos[3:7]
        heading = jnp.array([1 - 2 * (y * y + z * z), 2 * (x * y + w * z)])  # the object's x axis
        return jnp.concatenate(
            [
                velocities,
                heading,
                object_position,
                object_position - hand_position,
                robot.measures["obstacle"] - hand_position,
                memory - object_position,
            ]
        )

    def appraise(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        vectors = obs[_OBJECT_TO_GOAL], obs[_HAND_TO_OBJECT], obs[_HAND_TO_OBSTACLE]
        if self.sparse:
            reward = self.guided_reward.terms(*vectors)["miss"]
        else:
            reward = self.guided_reward(*vectors)
        return reward, norm(obs[_OBJECT_TO_GOAL]) <= self.guided_reward.tolerance

    def relabel(self, obs: jax.Array, later: jax.Array) -> jax.Array:
        return obs.at[_OBJECT_TO_GOAL].set(later[_OBJECT_POSITION] - obs[_OBJECT_POSITION])


@dataclasses.dataclass(frozen=True)
class Push(TabletopTask):
    """The goal is within the hand's reach."""

    goal_bounds: ClassVar = np.array([[-0.13, -0.13], [0.13, 0.13]])
    ddpg_defaults: ClassVar = {"discount": 0.92, "noise": 0.3, "expert_noise": 0.2, "anneal": 0.5}

    def sample_object_position(self, key: jax.Array) -> jax.Array:
        radius, angle = jax.random.uniform(
            key, (2,), float, minval=np.array([0.1, 0]), maxval=np.array([0.13, 2 * np.pi])
        )
        return radius * jnp.array([jnp.cos(angle), jnp.sin(angle)])


@dataclasses.dataclass(frozen=True)
class Slide(TabletopTask):
    """The goal is out of reach, so the hand must strike the object."""

    guided_reward: GuidedReward = GuidedReward(reach=0.1)  # noqa: RUF009

    goal_bounds: ClassVar = np.array([[0.42, -0.12], [0.62, 0.12]])
    # The reward for a strike is delayed, and requires precision. With the longer discount horizon,
    # the critic overestimates values unless its targets are clipped.
    ddpg_defaults: ClassVar = {
        "discount": 0.98,
        "hindsight": 0.5,
        "expert_noise": 0.1,
        "anneal": 0.7,
        "max_value": 0.0,
    }

    def sample_object_position(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(
            key, (2,), float, minval=np.array([0.08, -0.06]), maxval=np.array([0.12, 0.06])
        )


PUSH = Push()
SLIDE = Slide()
