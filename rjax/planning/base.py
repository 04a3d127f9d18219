"""The interface of a planner, and the base class of model-predictive planners."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import numpy as np
from flax import struct

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation.demonstrations import Demonstrations
from rjax.options import option
from rjax.planning.controller import Controller

type PlanMetrics = Mapping[str, jax.Array | float]

_COLD_START_ITERATION_FACTOR = 5  # The first plan of an episode has no warm start.


class Plan(struct.PyTreeNode):
    """The controller to execute. Each planner's subclass adds the state of its optimizer."""

    controller: Controller

    def shift(self, step_count: int) -> Self:
        """Drops the first `step_count` steps, and repeats the last step to keep the length."""

        def shift_leaf(leaf: np.ndarray) -> np.ndarray:
            if leaf.ndim == 0:
                return leaf
            return leaf[np.minimum(np.arange(len(leaf)) + step_count, len(leaf) - 1)]

        return jax.tree.map(shift_leaf, self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanningSchedule:
    """When a planner runs during an episode, and at which cost.

    Attributes:
        replan_interval: The number of control steps between two plans.
        initial_iteration_count: The number of iterations for the first plan.
        replan_iteration_count: The number of iterations for each later plan.
        steps_per_iteration: The number of control steps that one iteration simulates.
    """

    replan_interval: int
    initial_iteration_count: int
    replan_iteration_count: int
    steps_per_iteration: int

    def get_iteration_count(self, step_index: int) -> int:
        """Returns the number of iterations for the plan that starts at `step_index`."""
        return self.initial_iteration_count if step_index == 0 else self.replan_iteration_count

    def count_simulated_steps(self, horizon: int) -> int:
        """Returns the number of steps that the planner simulates for `horizon` executed steps."""
        replan_steps = range(0, horizon, self.replan_interval)
        return self.steps_per_iteration * sum(map(self.get_iteration_count, replan_steps))


class Planner[P: Plan](struct.PyTreeNode, abc.ABC):
    """A planning algorithm and its options. Every `episode` argument is a batch of one."""

    accepts_demonstrations: ClassVar[bool] = False

    @classmethod
    def check_dependencies(cls) -> None:
        """Raises `InputError` if an optional package that the planner needs is missing."""

    @abc.abstractmethod
    def compute_schedule(self, env: Environment, episode_count: int) -> PlanningSchedule:
        """Returns the schedule of each episode of a run that has `episode_count` episodes."""

    @abc.abstractmethod
    def init_plan(
        self, env: Environment, episode: EpisodeState, demonstrations: Demonstrations | None
    ) -> P:
        """Returns the initial guess at the start of an episode."""

    @abc.abstractmethod
    def improve_plan(
        self, env: Environment, plan: P, episode: EpisodeState, key: jax.Array
    ) -> tuple[P, PlanMetrics]:
        """Runs one iteration. The metric `reward` is the predicted mean reward per step."""


class PredictivePlanner[P: Plan](Planner[P]):
    """Model-predictive control: improve a short plan, execute its first steps, and shift it."""

    lookahead_seconds: float = option(
        "lookahead", 0.8, "Duration of a plan, in seconds.", low=0, high=60, static=True
    )
    replan_seconds: float = option(
        "replan", 0.04, "Time between two plans, in seconds.", low=0, high=60, static=True
    )
    iteration_count: int = option(
        "iterations", 1, "Number of optimizer iterations per plan.", low=1, high=1000, static=True
    )

    @abc.abstractmethod
    def count_simulations(self, env: Environment) -> int:
        """Returns how many times one iteration simulates each step of the plan."""

    def compute_plan_length(self, env: Environment) -> int:
        """Returns the number of control steps in a plan."""
        return int(np.clip(round(self.lookahead_seconds / env.period), 1, env.task.horizon))

    def compute_schedule(self, env: Environment, episode_count: int) -> PlanningSchedule:
        plan_length = self.compute_plan_length(env)
        return PlanningSchedule(
            replan_interval=int(np.clip(round(self.replan_seconds / env.period), 1, plan_length)),
            initial_iteration_count=_COLD_START_ITERATION_FACTOR * self.iteration_count,
            replan_iteration_count=self.iteration_count,
            steps_per_iteration=self.count_simulations(env) * plan_length,
        )
