"""The `Task` interface: JAX functions of one simulation, independent of the physics backend."""

import abc
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from rjax.morphology.model.actuators import DEFAULT_SERVO_SPAN, compute_control_bounds
from rjax.morphology.model.robot import Robot
from rjax.options import OptionValues
from rjax.physics.base import PhysicsState
from rjax.tasks.policy_spec import HistoryLayout
from rjax.tasks.robot_info import ModelIndices, RobotInfo
from rjax.tasks.terms import ObservationTerm

type TaskMemory = Any  # a task's per-episode state: any pytree, with equal shapes on both robots

_START_NOISE = 0.05  # on each joint's `qpos`, in radians or meters


class Verdict(struct.PyTreeNode):
    """The result of one step according to the task.

    Attributes:
        reward: The reward.
        failed: Whether the episode terminates.
        headway: The progress reward, which is the part of `reward` that standing still does not
            earn. The adaptive curriculum measures it. By default, all of `reward`.
        memory: The task's state for the next step. By default, it is unchanged.
        success: Whether the episode is a success if it ends at this step.
        metrics: A number for each of `Task.metric_names`. Their means are logged in training.
    """

    reward: jax.Array
    failed: jax.Array | bool = False
    headway: jax.Array | None = None
    memory: TaskMemory = None
    success: jax.Array | bool = False
    metrics: Mapping[str, jax.Array] = struct.field(default_factory=dict)

    def fill_defaults(self, previous_memory: TaskMemory) -> "Verdict":
        """Returns the verdict without `None` defaults, and with each number as a scalar array."""
        headway = self.reward if self.headway is None else self.headway
        return Verdict(
            reward=jnp.asarray(self.reward, float).reshape(()),
            failed=jnp.asarray(self.failed, bool).reshape(()),
            headway=jnp.asarray(headway, float).reshape(()),
            memory=previous_memory if self.memory is None else self.memory,
            success=jnp.asarray(self.success, bool).reshape(()),
            metrics={k: jnp.asarray(v, float).reshape(()) for k, v in self.metrics.items()},
        )


class Task(abc.ABC):
    """The initial states, observations, rewards and termination of an episode.

    A subclass must implement `judge`. The methods that take a `RobotInfo` are traced by JAX for
    one unbatched simulation. Those that take a `Robot` are plain Python, and are called for the
    source and for the target.
    """

    horizon: int = 1000  # the time limit, in actions
    period = 0.02  # the control period in seconds, rounded to a multiple of each robot's timestep
    servo_span = DEFAULT_SERVO_SPAN  # a servo's offset from home for an action of ±1, in radians
    reads: tuple[str, ...] = ("xpos", "xquat", "site_xpos", "subtree_com")  # fields of `MjData`
    has_success = False  # whether the score is the rate of `Verdict.success` instead of the return
    has_unbounded_actions = False  # If true, actions are not clipped, and are exported as they are.
    floor = True  # whether to add a floor under a mobile robot that has none
    base: str | None = None  # the default of --base for a URDF: "free" or "fixed"
    actuators: str | None = None  # the default of --actuators for a URDF: "motor" or "servo"
    terms: tuple[ObservationTerm, ...] = ()  # If there are any, they replace `observe`.
    history_layout: HistoryLayout = "by_term"  # the order of the terms' frames in the observation
    metric_names: tuple[str, ...] = ()  # the keys of `Verdict.metrics`
    push_speed = 1.0  # the default of --push-speed, in m/s
    default_algorithm: str | None = None  # a built-in task's default of --learner
    default_step_budget: int | None = None  # its default of --steps for an on-policy transfer

    @property
    def action_limit(self) -> float:
        """The magnitude to which the environment clips actions."""
        return np.inf if self.has_unbounded_actions else 1.0

    @abc.abstractmethod
    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: TaskMemory,
    ) -> Verdict:
        """Returns the reward and the termination for the step from `before` to `after`."""

    def start(self, robot: RobotInfo, key: jax.Array) -> tuple[jax.Array, jax.Array, TaskMemory]:
        """Samples the initial `qpos`, `qvel` and memory. By default, home with joint noise."""
        indices = robot.parts.joint_qpos
        noise = jax.random.uniform(key, indices.shape, minval=-_START_NOISE, maxval=_START_NOISE)
        return robot.home.at[indices].add(noise), jnp.zeros_like(robot.dof_presence), None

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: TaskMemory) -> jax.Array:
        """Returns the flat observation. By default, `qpos` without x and y, and `qvel`."""
        indices = np.delete(np.arange(len(sim.qpos)), robot.parts.horizontal_qpos)
        return jnp.concatenate([sim.qpos[indices], sim.qvel])

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        """Returns the size of each segment of `observe` by name, for the exported metadata."""
        position_count = parts.model.nq - len(parts.horizontal_qpos)
        return {"qpos_without_xy": position_count, "qvel": parts.model.nv}

    def hints(self, robot: RobotInfo, sim: PhysicsState, memory: TaskMemory) -> jax.Array:
        """Returns the flat privileged observation, which only the critic gets, in about [-1, 1]."""
        return jnp.zeros(0)

    def shifts(self, robot: RobotInfo, memory: TaskMemory) -> Mapping[str, jax.Array]:
        """Returns translations [3] of children of the world body, given the initial `memory`."""
        return {}

    def check(self, robot: Robot) -> None:  # noqa: B027
        """Raises `InputError` if the task does not apply to `robot`."""

    def measure(self, robot: Robot) -> Mapping[str, ArrayLike]:
        """Returns constants of `robot`, which `RobotInfo.measures` interpolates over α."""
        return {}

    def control_bounds(self, robot: Robot, servo_span: float) -> np.ndarray:
        """Returns the controls for the actions -1 and 1, as [nu, 2]."""
        return compute_control_bounds(robot.structure, servo_span)

    def get_substep_count(self, timestep: float, period: float | None = None) -> int:
        """Returns the physics steps per action. `period` overrides the task's control period."""
        return max(round((period or self.period) / timestep), 1)

    def get_option_defaults(self, algorithm_name: str) -> OptionValues:
        """Returns the option defaults that a built-in task overrides, by public name."""
        return {}

    def compute_extra_observation(self, data: mujoco.MjData) -> np.ndarray:
        """Returns the values that an external policy may expect after those of `observe`."""
        return np.zeros(0)


def get_task_key(task: Task) -> Hashable:
    """Returns a key that compares `task` by value if it is hashable, and otherwise by identity."""
    try:
        hash(task)
    except TypeError:
        return _IdentityKey(task)
    return task


class _IdentityKey:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)
