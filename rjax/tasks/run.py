"""The task `run`."""

import dataclasses

import jax
import jax.numpy as jnp

from rjax.physics.base import PhysicsState
from rjax.tasks.base import Verdict
from rjax.tasks.legged import LeggedTask
from rjax.tasks.milestones import compute_milestone_hints, compute_milestone_verdict
from rjax.tasks.robot_info import RobotInfo

_ACTION_COST = 0.1


@dataclasses.dataclass(frozen=True)
class Run(LeggedTask):
    """The reward is the center of mass's velocity along x, plus 1 if alive, less an action cost."""

    sparse: bool = False

    def start(self, robot: RobotInfo, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        qpos, qvel, _ = super().start(robot, key)
        return qpos, qvel, jnp.zeros(())

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: jax.Array,
    ) -> Verdict:
        x, has_fallen = self.get_center_of_mass(robot, after)[0], self.has_fallen(robot, after)
        if self.sparse:
            return compute_milestone_verdict(x, memory, has_fallen)
        velocity = (x - self.get_center_of_mass(robot, before)[0]) / robot.period
        alive_bonus = ~has_fallen
        action_cost = _ACTION_COST * robot.average_over_actuators(after.action**2)
        return Verdict(velocity + alive_bonus - action_cost, failed=has_fallen, headway=velocity)

    def hints(self, robot: RobotInfo, sim: PhysicsState, memory: jax.Array) -> jax.Array:
        if not self.sparse:
            return jnp.zeros(0)
        return compute_milestone_hints(self.get_center_of_mass(robot, sim)[0], memory)


RUN = Run()
