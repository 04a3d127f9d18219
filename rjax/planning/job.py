"""The job of `rjax plan`: creates the run, plans its episodes, and saves them as demonstrations."""

import dataclasses
import functools
import itertools
import logging
import os
import shlex
import threading
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.loaders.decompile import ensure_spec
from rjax.morphology.loaders.load import RobotLike, is_builtin_name, load_robot
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.networks.policy import Policy
from rjax.options import OptionValues, format_arguments, validate_options
from rjax.pipeline.creation import create_single_robot_run, make_pair_env, make_robot_env
from rjax.pipeline.job import Evaluation, Job
from rjax.pipeline.problem import Problem, load_task
from rjax.pipeline.recording import split_into_demonstrations
from rjax.pipeline.resume import (
    Position,
    ProgressCallback,
    ResumableProcess,
    RowLogger,
    run_resumable,
)
from rjax.planning.config import PLAN_OPTIONS, PlanConfig
from rjax.planning.episode import run_planned_episode
from rjax.planning.figures import draw_plan_figures
from rjax.policy_io.demonstration_files import (
    check_episode_count,
    read_demonstrations,
    serialize_demonstrations,
)
from rjax.reporting.html import Figures
from rjax.rollouts.evaluation import EpisodeBatch, evaluate_host_policy
from rjax.runs.pair_file import Pair, is_pair_name
from rjax.runs.run_directory import DEMOS_FILE, REPORT_FILE, TARGET_FILE, MetricsRow, Summary
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.paths import PathLike

REFERENCE_FILE = "guide.npz"  # the copy of `--demos`
_MAX_ITERATION_BYTES = 2**33
_BYTES_PER_STEP_AND_DOF = 64
_LOGGER = logging.getLogger(__name__)


class PlanJob(Job[PlanConfig, Evaluation]):
    """A plan has no policy. Its product is its episodes, each of which is one checkpoint."""

    config_class = PlanConfig
    output_files = (DEMOS_FILE, REPORT_FILE)

    @functools.cached_property
    def completed_episodes(self) -> list[EpisodeBatch]:
        """The episodes up to the first that has no checkpoint, each padded to the horizon."""
        checkpoints = self.run.checkpoints
        saved_indices = checkpoints.list_numbers()
        if not saved_indices:
            return []
        env = self.problem.env.make_eval_env(Role.TARGET)
        with defer_interrupt():
            template = evaluate_host_policy(env, lambda *_: np.zeros((1, env.action_size)), 1, 0)
        template = template.pad_to_length(env.task.horizon)
        episodes: list[EpisodeBatch] = []
        while len(episodes) in saved_indices:
            episode = checkpoints.restore(len(episodes), template)
            if episode is None:
                break
            episodes.append(jax.device_get(episode))
        return episodes

    def count_simulated_steps(self) -> int:
        """Returns the steps that the planner has simulated for `completed_episodes`."""
        schedule = self.config.planner.compute_schedule(self.problem.env, self.config.episode_count)
        lengths = [int(episode.lengths[0]) for episode in self.completed_episodes]
        return sum(map(schedule.count_simulated_steps, lengths))

    def load_problem(self) -> Problem:
        """The problem's demonstrations are those of `--demos`, not the plan's own episodes."""
        morph = Morph.from_robot(self.run.path / TARGET_FILE)
        env = self.config.build_env(morph, load_task(self.run))
        if self.config.demos is None:
            return Problem(env)
        path, eval_env = str(self.run.path / REFERENCE_FILE), env.make_eval_env(Role.TARGET)
        return Problem(env, demonstrations=read_demonstrations(path, eval_env))

    def train(self, progress: ProgressCallback | None) -> None:
        self.config.planner.check_dependencies()
        run_resumable(_PlanProcess(self), [self.run], progress)
        action_limit = self.problem.env.task.action_limit
        if episodes := split_into_demonstrations(self.sample_episodes(), action_limit):
            self.run.write(
                DEMOS_FILE, serialize_demonstrations(Demonstrations.concatenate(episodes))
            )
            _LOGGER.info(f"To train an expert from this plan: {self._format_train_command()}")

    def evaluate(self) -> Evaluation:
        episodes = self.sample_episodes()
        plan_entries = {
            "env_steps": self.count_simulated_steps(),
            "alpha": self.config.alpha,
            "planner": self.config.method,
        }
        return Evaluation(self.make_summary(episodes) | plan_entries, episodes)

    def draw_figures(self, evaluation: Evaluation) -> dict[str, Figures]:
        return draw_plan_figures(
            self.problem.env, evaluation.target_episodes, self.run.read_metrics()
        )

    def get_score_labels(self) -> dict[str, str]:
        return {"target_score": f"planned by {self.config.method}"}

    def get_remarks(self, summary: Summary) -> list[str]:
        if summary["measure"] == "success" and not summary["target_score"]:
            return ["No episode succeeded, so there are no demonstrations."]
        return []

    def load_policy(self) -> Policy:
        if self.run.has_ended:
            raise InputError(
                f"'{self.run.path}' is a plan, and has no policy. `rjax train --demos` trains one "
                f"from its {DEMOS_FILE}."
            )
        return super().load_policy()

    def sample_episodes(
        self, episode_count: int | None = None, seed: int | None = None
    ) -> EpisodeBatch:
        """Returns the stored episodes. Any others would need a policy, and raise `InputError`."""
        if episode_count is None and seed is None and self.completed_episodes:
            return EpisodeBatch.concatenate(self.completed_episodes)
        return super().sample_episodes(episode_count, seed)

    def iterate_episodes(self) -> Iterator[EpisodeBatch]:
        if self.completed_episodes:
            return itertools.cycle(self.completed_episodes)
        return super().iterate_episodes()

    def _format_train_command(self) -> str:
        """Returns the command that trains on the plan's episodes, with its robot and period."""
        options = {
            "task": self.config.names.task,
            "demos": self.run.path / DEMOS_FILE,
            "period": self.config.env.task.period,
            "servo_span": self.config.env.task.servo_span,
        }
        argv = ["rjax", "train", str(self.run.path / TARGET_FILE)]
        for name, value in options.items():
            if value is not None:
                argv += format_arguments(name, value)
        return shlex.join(argv)


class _PlanProcess(ResumableProcess):
    """Plans one episode at a time. An interrupt discards the episode in progress."""

    def __init__(self, job: PlanJob) -> None:
        self._job, self._config = job, job.config
        self._episodes: list[EpisodeBatch] = []
        self._simulated_step_count = 0

    def restore(self) -> None:
        self._episodes = self._job.completed_episodes  # The job sees the appended episodes.
        self._simulated_step_count = self._job.count_simulated_steps()

    def get_position(self, index: int) -> Position:
        total = self._config.episode_count
        return Position(completed=len(self._episodes), total=total, checkpoint_count=total)

    def count_steps(self, index: int) -> int:
        return self._simulated_step_count

    def advance(self, log_row: RowLogger, interrupted: threading.Event) -> None:
        config, problem, episode_index = self._config, self._job.problem, len(self._episodes)
        task = problem.env.task
        schedule = config.planner.compute_schedule(problem.env, config.episode_count)
        mean_score = float(np.mean([episode.score for episode in self._episodes] or [0]))

        def log_iteration(metrics: MetricsRow) -> None:
            if interrupted.is_set():
                raise KeyboardInterrupt
            self._simulated_step_count += schedule.steps_per_iteration
            row = {
                "steps": self._simulated_step_count,
                "episode": episode_index,
                "alpha": 1,
                "score": mean_score if task.has_success else metrics["reward"] * task.horizon,
            }
            log_row(0, row | metrics)

        episode = run_planned_episode(
            config.planner,
            problem.env,
            schedule,
            seed=int(np.random.default_rng([config.seed, episode_index]).integers(2**31)),
            demonstrations=problem.demonstrations,
            on_iteration=log_iteration,
        )
        self._episodes.append(episode.pad_to_length(task.horizon))

    def save_checkpoint(self, index: int) -> None:
        self._job.run.checkpoints.save(len(self._episodes) - 1, self._episodes[-1])


def create_plan(
    robot: RobotLike, target: RobotLike | None, out: PathLike | None, options: OptionValues
) -> PlanJob:
    """Validates the arguments of `rjax plan`, and creates its run directory.

    Args:
        robot: One robot, a pair, or the source of a pair.
        target: The target, if `robot` is the source of a pair.
        out: The run directory, or `None` for a new one under `runs/`.
        options: Values of `PLAN_OPTIONS`.
    """
    given = validate_options(PLAN_OPTIONS, options)
    arguments = [_format_robot_argument(value) for value in (robot, target) if value is not None]
    if _is_pair(robot, target, has_alpha="alpha" in given):
        pair = Pair.from_arguments(robot, target)
        # A pair's sparse reward suits only a policy that already solves the task.
        config = PlanConfig.resolve(pair.merge_options({"reward": "dense"} | given))
        robot, period = _interpolate_robot(pair, config)
        config = config.with_period(period)
    else:
        config = PlanConfig.resolve(given)
        if config.alpha is not None:
            raise InputError(f"--alpha is for a pair, and '{arguments[0]}' is one robot.")
    env = make_robot_env(robot, config.env)

    check_episode_count(config.episode_count, env)
    schedule = config.planner.compute_schedule(env, config.episode_count)
    bytes_per_step = _BYTES_PER_STEP_AND_DOF * env.morph.path.midpoint_model.nv
    if schedule.steps_per_iteration * bytes_per_step > _MAX_ITERATION_BYTES:
        raise InputError(
            f"an iteration of {schedule.steps_per_iteration:,} simulated steps would take more "
            f"than {_MAX_ITERATION_BYTES // 2**30} GiB."
        )
    files = {}
    if config.demos is not None:
        demonstrations = read_demonstrations(config.demos, env.make_eval_env(Role.TARGET))
        files[REFERENCE_FILE] = serialize_demonstrations(demonstrations)
    step_count = config.episode_count * schedule.count_simulated_steps(env.task.horizon)
    config = dataclasses.replace(config, step_count=step_count).with_argv(arguments, given)
    return PlanJob(create_single_robot_run(env, config, out, files))


def _format_robot_argument(robot: RobotLike) -> str:
    """Returns the model name of an `MjSpec`, or else `robot` as text."""
    return getattr(robot, "modelname", str(robot))


def _is_pair(robot: RobotLike, target: RobotLike | None, *, has_alpha: bool) -> bool:
    if target is not None:
        return True
    if not isinstance(robot, str | os.PathLike):
        return False
    name = os.fspath(robot)
    # With --alpha, an unknown name is reported as an unknown pair, not as an unknown robot.
    is_unknown_name = bool(name) and not is_builtin_name(name) and not Path(name).suffix
    return is_pair_name(name) or (has_alpha and is_unknown_name)


def _interpolate_robot(pair: Pair, config: PlanConfig) -> tuple[Robot, float]:
    """Returns the robot at `config.alpha` and its control period. 0 and 1 give the originals."""
    alpha = config.alpha or 0
    env = make_pair_env(pair, config.env, source_period=config.env.task.period)
    period = round(float(env.robot_info_path.evaluate(jnp.asarray(alpha, float)).period), 7)
    if alpha in (0, 1):
        return env.morph.embeddings[Role(int(alpha))].robot, period
    title = Path(pair.name or env.morph.target.robot.name).stem
    robot = load_robot(env.morph.mujoco(alpha))
    robot = dataclasses.replace(robot, name=f"{title}-at-{100 * alpha:.0f}")
    return dataclasses.replace(ensure_spec(robot), notes=()), period
