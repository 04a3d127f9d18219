"""The in-memory inputs of a job, and how they are loaded from a run directory."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.interpolation.routes import Route
from rjax.morphology.matching import Match
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.networks.policy import Policy
from rjax.pipeline.velocity.calibration import CALIBRATION_FILE, parse_calibration
from rjax.pipeline.velocity.setup import configure_task
from rjax.policy_io.demonstration_files import read_demonstrations
from rjax.policy_transfer.policy_mapping import map_policy_to_target, map_policy_to_union
from rjax.rollouts.evaluation import EpisodeBatch, evaluate_policy
from rjax.runs.run_directory import (
    DEMOS_FILE,
    EXPERT_FILE,
    MATCH_FILE,
    ROUTE_FILE,
    SOURCE_FILE,
    TARGET_FILE,
    RunDirectory,
)
from rjax.tasks.base import Task
from rjax.tasks.loading import announce_task_file, make_task, split_task_file
from rjax.tasks.task_file import TASK_FILE
from rjax.tasks.velocity import Velocity
from rjax.utils.interrupts import defer_interrupt


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """The robots, the task, and what is known about solving the task on the source.

    For a single robot, the source and the target are the same.

    Attributes:
        env: The task on all robots from the source to the target.
        source_policy: The policy to start from, in the source's observations and actions.
        demonstrations: Episodes on the source.
    """

    env: Environment
    source_policy: Policy | None = None
    demonstrations: Demonstrations | None = None

    @property
    def has_two_robots(self) -> bool:
        return self.env.morph.spec is not None

    @functools.cached_property
    def target_env(self) -> Environment:
        """The training environment of the target alone, which is faster than the union."""
        return self.env.make_single_robot_env(Role.TARGET) if self.has_two_robots else self.env

    @functools.cached_property
    def union_policy(self) -> Policy:
        """The source policy in the union's observations and actions."""
        return map_policy_to_union(self.env, self.get_source_policy())

    @functools.cached_property
    def zero_shot_policy(self) -> Policy:
        """The source policy in the target's observations and actions."""
        return map_policy_to_target(self.env, self.union_policy)

    def get_source_policy(self) -> Policy:
        if self.source_policy is None:
            raise InputError(f"the run directory has no {EXPERT_FILE}.")
        return self.source_policy

    def get_demonstrations(self) -> Demonstrations:
        if self.demonstrations is None:
            raise InputError(f"the run directory has no {DEMOS_FILE}.")
        return self.demonstrations

    def evaluate(self, policy: Policy, role: Role, episode_count: int, seed: int) -> EpisodeBatch:
        """Runs `policy` in C MuJoCo on the unmodified file of the robot `role`."""
        with defer_interrupt():
            env = self.env.make_eval_env(role)
            return evaluate_policy(env, policy, np.ones(episode_count), seed)


def load_task(run: RunDirectory) -> Task:
    """Returns the task of a run. A user's task file is executed from the run's own copy."""
    name, reward = run.config.env.task.name, run.config.env.task.reward
    if task_file := split_task_file(name):
        name = f"{run.path / TASK_FILE}:{task_file[1]}"
        announce_task_file(name)
    return make_task(name, reward)


def load_single_robot_problem(run: RunDirectory) -> Problem:
    return _load_problem(run, Morph.from_robot(run.path / TARGET_FILE))


def load_pair_problem(run: RunDirectory) -> Problem:
    """Loads a transfer, with the joint match and any route that were stored at its creation."""
    match = _read_json(run.path / MATCH_FILE, Match.from_json)
    morph = Morph.between(run.path / SOURCE_FILE, run.path / TARGET_FILE, matcher=lambda *_: match)
    if run.has_file(ROUTE_FILE):
        route = _read_json(
            run.path / ROUTE_FILE, lambda table: Route.from_json(table, morph.groups)
        )
        morph = morph.with_route(route)
    return _load_problem(run, morph)


def _load_problem(run: RunDirectory, morph: Morph) -> Problem:
    task = load_task(run)
    if isinstance(task, Velocity):
        task = configure_task(task, morph.source.robot, run.config.env)
        if run.has_file(CALIBRATION_FILE):
            calibration = _read_json(run.path / CALIBRATION_FILE, parse_calibration)
            task = dataclasses.replace(task, calibration=calibration)
    env, demonstrations = run.config.build_env(morph, task), None
    if run.has_file(DEMOS_FILE):
        source_env = env.make_eval_env(Role.SOURCE)
        demonstrations = read_demonstrations(str(run.path / DEMOS_FILE), source_env)
    return Problem(env, run.read_policy(EXPERT_FILE), demonstrations)


def _read_json[T](path: Path, parse: Callable[[Any], T]) -> T:
    try:
        return parse(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"'{path}' cannot be read: {error}") from None
