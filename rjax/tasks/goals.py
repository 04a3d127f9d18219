"""Goal-conditioned tasks for hindsight experience replay, and a shaped reward for them."""

import abc
import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.numpy.linalg import norm

from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task, TaskMemory, Verdict
from rjax.tasks.robot_info import RobotInfo


class GoalTask(Task):
    """A task whose reward is a function of the observation, so that goals can be relabeled.

    An episode is a success if it ends at its goal.
    """

    has_success = True

    @abc.abstractmethod
    def appraise(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the reward for a step that leads to `obs`, and whether `obs` is at the goal."""

    @abc.abstractmethod
    def relabel(self, obs: jax.Array, later: jax.Array) -> jax.Array:
        """Returns `obs` with its goal replaced by the achieved goal of the observation `later`."""

    def judge(
        self,
        robot: RobotInfo,
        before: PhysicsState,
        ctrl: jax.Array,
        after: PhysicsState,
        memory: TaskMemory,
    ) -> Verdict:
        reward, is_at_goal = self.appraise(self.observe(robot, after, memory))
        return Verdict(reward, success=is_at_goal)


@dataclasses.dataclass(frozen=True)
class GuidedReward:
    """The multi-objective guided reward (Wang et al., 2019): a weighted sum of four terms.

    Attributes:
        miss: The weight of a penalty of 1 while the object is not within `tolerance` of the goal.
        reach: The weight of the negative distance from the hand to the object.
        carry: The weight of the negative distance from the object to the goal.
        avoid: The weight of log(d / `margin`), while the hand is at a distance d < `margin` from
            the obstacle.
        tolerance: In meters.
        margin: In meters.
    """

    miss: float = 1.0
    reach: float = 1.0
    carry: float = 1.0
    avoid: float = 1.0
    tolerance: float = 0.05
    margin: float = 0.1

    def terms(
        self, to_goal: jax.Array, to_object: jax.Array, to_obstacle: jax.Array
    ) -> Mapping[str, jax.Array]:
        """Returns the unweighted terms, by the names of their weights.

        Args:
            to_goal: The vector from the object to the goal.
            to_object: The vector from the hand to the object.
            to_obstacle: The vector from the hand to the obstacle.
        """
        return {
            "miss": -1.0 * (norm(to_goal) > self.tolerance),
            "reach": -norm(to_object),
            "carry": -norm(to_goal),
            "avoid": jnp.log((norm(to_obstacle) / self.margin).clip(1e-3, 1)),
        }

    def __call__(
        self, to_goal: jax.Array, to_object: jax.Array, to_obstacle: jax.Array
    ) -> jax.Array:
        """Returns the weighted sum of the `terms`."""
        terms = self.terms(to_goal, to_object, to_obstacle)
        return jnp.array([getattr(self, name) * term for name, term in terms.items()]).sum()
