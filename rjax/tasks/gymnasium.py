"""Locomotion along x, as in Gymnasium's v5 MuJoCo environments.

The observation omits Gymnasium's force and inertia terms, and the reward omits its contact cost.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.errors import InputError
from rjax.morphology.model.layout import compute_kinematics
from rjax.morphology.model.robot import Robot
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task, Verdict
from rjax.tasks.milestones import compute_milestone_hints, compute_milestone_verdict
from rjax.tasks.robot_info import ModelIndices, RobotInfo

_ROOT_DESCRIPTIONS = {
    "free": "a free joint",
    "xz": "slides along x and z, then a hinge",
    "xy": "slides along x and y, then a hinge",
}
_READS_BY_SPEED_SOURCE = {"root": (), "torso": ("xpos",), "com": ("subtree_com",)}


@dataclasses.dataclass(frozen=True)
class GymnasiumLocomotion(Task):
    """The reward is the velocity along x, plus a bonus while healthy, less a control cost."""

    frame_skip: int  # physics steps per action
    control_cost: float
    reset_noise: float
    root_type: Literal["free", "xz", "xy"] = "free"
    speed_source: Literal["root", "torso", "com"] = "root"  # the point whose velocity counts
    speed_weight: float = 1.0
    healthy_reward: float = 1.0
    healthy_height_range: tuple[float, float] = (-math.inf, math.inf)
    max_pitch: float = math.inf
    max_state: float = math.inf  # the healthy limit of each entry of `qpos[2:]` and `qvel`
    max_observed_speed: float = math.inf
    has_normal_velocity_noise: bool = False  # at reset, instead of uniform noise
    extra_observation_fields: tuple[str, ...] = ()  # of `MjData`, which only Gymnasium observes
    max_observed_force: float = math.inf  # clips `cfrc_ext` among those
    sparse: bool = False
    horizon: int = 1000

    base = "free"

    @property
    def floor(self) -> bool:  # type: ignore[override]
        return self.root_type != "xy"

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return _READS_BY_SPEED_SOURCE[self.speed_source]

    def check(self, robot: Robot) -> None:
        if _get_root_type(robot) != self.root_type:
            raise InputError(
                f"the joints in '{robot.name}' must begin with "
                f"{_ROOT_DESCRIPTIONS[self.root_type]} for this task."
            )
        height = self.measure(robot)["height"]
        min_height, max_height = self.healthy_height_range
        if not min_height < height < max_height:
            raise InputError(
                f"'{robot.name}' starts at a height of {height:g} m, and this task terminates an "
                f"episode outside {min_height:g} to {max_height:g} m. The task `run` derives its "
                "limits from the robot."
            )

    def measure(self, robot: Robot) -> dict[str, float]:
        """Returns the height at `qpos0`: the z slide's `ref` as in Gymnasium, or the base's z."""
        model, structure = robot.model, robot.structure
        data = compute_kinematics(model, model.qpos0)
        reference_height = 0.0
        if not structure.has_free_base:
            slide_ids = structure.root_joint_ids[:2]
            reference_height = model.qpos0[model.jnt_qposadr[slide_ids]] @ data.xaxis[slide_ids, 2]
        return {"height": reference_height or data.xpos[structure.base_body_id, 2]}

    def get_substep_count(self, timestep: float, period: float | None = None) -> int:
        return super().get_substep_count(timestep, period) if period else self.frame_skip

    def start(self, robot: RobotInfo, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        nq, nv = len(robot.qpos0), len(robot.dof_presence)
        noise = jax.random.uniform(key, (nq + nv,), minval=-1 + 1e-7, maxval=1)
        qpos_noise, qvel_noise = noise[:nq], noise[nq:]
        if self.has_normal_velocity_noise:
            qvel_noise = math.sqrt(2) * jax.lax.erf_inv(qvel_noise)
        qpos = robot.qpos0 + self.reset_noise * qpos_noise
        return qpos, self.reset_noise * qvel_noise, jnp.zeros(())

    def describe_observation(self, parts: ModelIndices) -> Mapping[str, int]:
        sizes = super().describe_observation(parts)
        if math.isinf(self.max_observed_speed):
            return sizes
        qvel_name = f"clip(qvel, {self.max_observed_speed:g})"
        return {qvel_name if name == "qvel" else name: size for name, size in sizes.items()}

    def observe(self, robot: RobotInfo, sim: PhysicsState, memory: jax.Array) -> jax.Array:
        qvel = jnp.clip(sim.qvel, -self.max_observed_speed, self.max_observed_speed)
        return super().observe(robot, sim.replace(qvel=qvel), memory)

    def compute_extra_observation(self, data: mujoco.MjData) -> np.ndarray:
        max_force = self.max_observed_force
        fields = {
            "cinert": data.cinert[1:],
            "cvel": data.cvel[1:],
            "qfrc_actuator": data.qfrc_actuator[6:],
            "cfrc_ext": np.clip(data.cfrc_ext[1:], -max_force, max_force),
        }
        values = [fields[name].ravel() for name in self.extra_observation_fields]
        return np.concatenate([np.zeros(0), *values])

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: jax.Array,
    ) -> Verdict:
        is_healthy = self._is_healthy(robot, after)
        if self.sparse:
            return compute_milestone_verdict(_get_root_x(robot, after), memory, ~is_healthy)
        velocity = (self._get_x(robot, after) - self._get_x(robot, before)) / robot.period
        forward_reward = self.speed_weight * velocity
        control_cost = self.control_cost * jnp.sum(ctrl**2)
        reward = forward_reward + self.healthy_reward * is_healthy - control_cost
        return Verdict(reward, failed=~is_healthy, headway=forward_reward)

    def hints(self, robot: RobotInfo, sim: PhysicsState, memory: jax.Array) -> jax.Array:
        if not self.sparse:
            return jnp.zeros(0)
        return compute_milestone_hints(_get_root_x(robot, sim), memory)

    def _get_x(self, robot: RobotInfo, sim: PhysicsState) -> jax.Array:
        if self.speed_source == "root":
            return _get_root_x(robot, sim)
        if self.speed_source == "torso":
            return sim.xpos[robot.parts.base, 0]
        return sim.subtree_com[robot.parts.root_body, 0]

    def _is_healthy(self, robot: RobotInfo, sim: PhysicsState) -> jax.Array:
        displacement = sim.qpos - robot.qpos0
        height = robot.measures["height"] + displacement[robot.parts.vertical_qpos].sum()
        min_height, max_height = self.healthy_height_range
        is_upright = jnp.abs(displacement[robot.parts.root_qpos[-1]]) < self.max_pitch
        is_bounded = jnp.all(jnp.abs(jnp.append(sim.qpos[2:], sim.qvel)) < self.max_state)
        return (min_height < height) & (height < max_height) & is_upright & is_bounded


def _get_root_x(robot: RobotInfo, sim: PhysicsState) -> jax.Array:
    return sim.qpos[robot.parts.horizontal_qpos[0]]


def _get_root_type(robot: Robot) -> str:
    """Returns "free", or the sorted letters of the world axes along which the base slides."""
    if robot.structure.has_free_base:
        return "free"
    data = compute_kinematics(robot.model, robot.model.qpos0)
    axes = data.xaxis[robot.structure.root_joint_ids[:2]]
    return "".join(sorted("xyz"[axis.argmax()] for axis in axes if axis.max() > 0.999))


ANT = GymnasiumLocomotion(
    frame_skip=5,
    control_cost=0.5,
    reset_noise=0.1,
    speed_source="torso",
    healthy_height_range=(0.2, 1.0),
    extra_observation_fields=("cfrc_ext",),
    max_observed_force=1.0,
    has_normal_velocity_noise=True,
)
HUMANOID = GymnasiumLocomotion(
    frame_skip=5,
    control_cost=0.1,
    reset_noise=0.01,
    speed_source="com",
    speed_weight=1.25,
    healthy_reward=5.0,
    healthy_height_range=(1.0, 2.0),
    extra_observation_fields=("cinert", "cvel", "qfrc_actuator", "cfrc_ext"),
)
HOPPER = GymnasiumLocomotion(
    frame_skip=4,
    control_cost=1e-3,
    reset_noise=5e-3,
    root_type="xz",
    healthy_height_range=(0.7, math.inf),
    max_pitch=0.2,
    max_state=100.0,
    max_observed_speed=10.0,
)
WALKER = GymnasiumLocomotion(
    frame_skip=4,
    control_cost=1e-3,
    reset_noise=5e-3,
    root_type="xz",
    healthy_height_range=(0.8, 2.0),
    max_pitch=1.0,
    max_observed_speed=10.0,
)
CHEETAH = GymnasiumLocomotion(
    frame_skip=5,
    control_cost=0.1,
    reset_noise=0.1,
    root_type="xz",
    healthy_reward=0.0,
    has_normal_velocity_noise=True,
)
SWIMMER = GymnasiumLocomotion(
    frame_skip=4, control_cost=1e-4, reset_noise=0.1, root_type="xy", healthy_reward=0.0
)
