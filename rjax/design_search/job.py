"""The job of `rjax design`: creates the run, evolves the population, and exports the winner."""

import dataclasses
import functools
import threading
from pathlib import Path

import numpy as np

from rjax.design_search.config import TASK_BY_KIND, DesignSearchConfig
from rjax.design_search.evolution import TIMESTEP_REFINEMENT, EvolutionarySearch
from rjax.design_search.figures import draw_search_figures
from rjax.design_search.history import HISTORY_FILE, SearchHistory
from rjax.design_search.species.compiler import compile_species
from rjax.design_search.species.design_space import DesignSpace
from rjax.design_search.species.shapes import make_unsupported_robot_error
from rjax.errors import InputError, format_single_line, get_entry
from rjax.morphology.loaders.decompile import ensure_spec
from rjax.morphology.loaders.load import RobotLike, load_robot
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.options import OptionValues
from rjax.physics.registry import use_backend_device
from rjax.pipeline.creation import create_run
from rjax.pipeline.job import Evaluation, Job
from rjax.pipeline.memory import check_training_memory
from rjax.pipeline.problem import Problem, load_task
from rjax.pipeline.resume import (
    Position,
    ProgressCallback,
    ResumableProcess,
    RowLogger,
    run_resumable,
)
from rjax.reporting.html import Figures
from rjax.rollouts.evaluation import evaluate_policy
from rjax.runs.run_directory import (
    POLICY_FILE,
    REPORT_FILE,
    SOURCE_FILE,
    TARGET_FILE,
    RunDirectory,
    Summary,
)
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.paths import ROBOTS_DIRECTORY, PathLike

SEED_FILE = "seed.xml"
WINNER_FILE = "robot.xml"


class DesignSearchJob(Job[DesignSearchConfig, Evaluation]):
    """The target of the run is the winner, so it exists only after the search has ended."""

    config_class = DesignSearchConfig
    output_files = (WINNER_FILE, POLICY_FILE, REPORT_FILE)

    @functools.cached_property
    def search(self) -> EvolutionarySearch:
        """The search, which is in its initial state until `train` restores and advances it."""
        with use_backend_device(self.config.env.backend):
            return EvolutionarySearch(load_design_space(self.run), load_task(self.run), self.config)

    def load_problem(self) -> Problem:
        if not self.run.has_file(TARGET_FILE):
            raise InputError(
                f"'{self.run.path}' has no winner yet. Continue it with `rjax resume`."
            )
        return super().load_problem()

    def train(self, progress: ProgressCallback | None) -> None:
        search = self.search
        with use_backend_device(self.config.env.backend):
            run_resumable(_SearchProcess(self.run, search), [self.run], progress)
        last_generation = search.history.generations[-1]
        winner = search.get_design(last_generation.best_species_id)
        # The finer timestep removes what the winner gains from the search's integration error.
        robot = winner.species_robot.refine_timestep(TIMESTEP_REFINEMENT)
        robot.save(self.run.path / WINNER_FILE)
        robot.save(self.run.path / TARGET_FILE)
        self.write_policy(search.population.extract_policy(last_generation.ranking[0], winner))

    def evaluate(self) -> Evaluation:
        history, episodes = self.search.history, self.sample_episodes()
        winner_id = history.generations[-1].best_species_id
        coarse_morph = Morph.from_robot(self.search.get_design(winner_id).species_robot.robot)
        eval_env = self.problem.env.make_eval_env(Role.TARGET)
        with defer_interrupt():
            coarse_episodes = evaluate_policy(
                dataclasses.replace(eval_env, morph=coarse_morph),
                self.load_policy(),
                np.ones(self.config.episode_count),
                self.config.seed,
            )
        summary = self.make_summary(episodes) | {
            "env_steps": _count_search_steps(self.search, self.config),
            "diverged": history.count_diverged_species(),
            "coarse_score": coarse_episodes.score,
            "winner": winner_id,
            "species": len(history.records),
            "refused": sum(generation.compile_failure_count for generation in history.generations),
        }
        return Evaluation(summary, episodes)

    def draw_figures(self, evaluation: Evaluation) -> dict[str, Figures]:
        return draw_search_figures(
            self.search, self.config, self.problem.env, evaluation.target_episodes
        )

    def get_score_labels(self) -> dict[str, str]:
        return {
            "coarse_score": "winner, search timestep",
            "target_score": f"winner, timestep / {TIMESTEP_REFINEMENT}",
        }

    def get_remarks(self, summary: Summary) -> list[str]:
        diverged_count, compile_failure_count = summary["diverged"], summary["refused"]
        if not diverged_count and not compile_failure_count:
            return []
        return [
            f"{diverged_count:,} species diverged and {compile_failure_count:,} did not compile. "
            "They were dropped."
        ]


class _SearchProcess(ResumableProcess):
    """Advances a search by one generation at a time. Checkpoints are numbered by generation."""

    def __init__(self, run: RunDirectory[DesignSearchConfig], search: EvolutionarySearch) -> None:
        self._run, self._search = run, search

    def restore(self) -> None:
        checkpoints, search = self._run.checkpoints, self._search
        for generation_count in reversed(checkpoints.list_numbers()):
            if state := checkpoints.restore(generation_count, search.state):
                search.state = state
                search.history = SearchHistory.read(self._run.path / HISTORY_FILE, generation_count)
                return

    def get_position(self, index: int) -> Position:
        return Position(
            completed=self._search.generation_index,
            total=self._search.total_generation_count,
            checkpoint_count=self._run.config.checkpoint_count,
        )

    def count_steps(self, index: int) -> int:
        return _count_search_steps(self._search, self._run.config)

    def advance(self, log_row: RowLogger, interrupted: threading.Event) -> None:
        search = self._search
        metrics = search.run_generation()
        generation = search.history.generations[-1]
        row = {
            "steps": self.count_steps(0),
            "generation": search.generation_index,
            "alpha": 1,
            "score": generation.ranked_fitness[0],
            "median": float(np.median(generation.ranked_fitness)),
            "diverged": search.history.count_diverged_species(),
            "kl": float(metrics["kl"][:, generation.ranking].mean()),
            "noise": float(metrics["noise"][:, generation.ranking].mean()),
        }
        log_row(0, row)

    def save_checkpoint(self, index: int) -> None:
        # The history is written first, because `restore` can truncate it but cannot extend it.
        self._run.write(HISTORY_FILE, self._search.history.to_json())
        self._run.checkpoints.save(self._search.generation_index, self._search.state)


def _count_search_steps(search: EvolutionarySearch, config: DesignSearchConfig) -> int:
    return int(search.update_boundaries[search.generation_index]) * config.batch_size


def create_design_search(
    kind: str, start: RobotLike | None, out: PathLike | None, options: OptionValues
) -> DesignSearchJob:
    """Validates the arguments of `rjax design`, and creates its run directory.

    Args:
        kind: A key of `TASK_BY_KIND`.
        start: The robot to refine (`--from`), or `None` to start from random designs.
        out: The run directory, or `None` for a new one under `runs/`.
        options: Values of `DESIGN_OPTIONS`.
    """
    task_name = get_entry("kind of robot", kind, TASK_BY_KIND)
    config = DesignSearchConfig.resolve(
        options, task_name=task_name, has_start_robot=start is not None
    )
    check_training_memory(config, env=None)
    config = config.with_names(target=kind, title=f"{kind}-design")
    robots, arguments = {SEED_FILE: _load_seed_robot(kind)}, [kind]
    if start is not None:
        start_robot = _load_start_robot(start)
        config.env.task.make_task().check(start_robot)
        design_space = DesignSpace(robots[SEED_FILE], start_robot, config.evolution.max_body_count)
        _validate_start_species(design_space, start_robot)
        robots[SOURCE_FILE] = start_robot = ensure_spec(start_robot)
        arguments += ["--from", start_robot.name]
        note = (
            f"'{start_robot.name}': its species use the Euler integrator with a timestep of "
            f"{design_space.timestep:g} s, and collide only with a flat floor."
        )
        config = dataclasses.replace(config, notes=[*start_robot.notes, note])
        config = config.with_names(source=start_robot.name)
    given_names = [name for name, value in options.items() if value is not None]
    return DesignSearchJob(create_run(config.with_argv(arguments, given_names), out, robots, {}))


def load_design_space(run: RunDirectory[DesignSearchConfig]) -> DesignSpace:
    """Returns the design space of a run, from the robot files in its directory."""
    has_start_robot = run.config.names.source is not None
    return DesignSpace(
        seed_robot=load_robot(run.path / SEED_FILE),
        start_robot=load_robot(run.path / SOURCE_FILE) if has_start_robot else None,
        max_body_count=run.config.evolution.max_body_count,
    )


def _load_seed_robot(kind: str) -> Robot:
    return load_robot(ROBOTS_DIRECTORY / "design" / f"{kind}.xml")


def _load_start_robot(start: RobotLike) -> Robot:
    """Loads `--from`, which also accepts the name of the seed robot "fish"."""
    if isinstance(start, str) and start == "fish" and not Path(start).is_file():
        return dataclasses.replace(_load_seed_robot(start), name=start)
    return load_robot(start)


def _validate_start_species(design_space: DesignSpace, start_robot: Robot) -> None:
    species = design_space.start_species
    if species.body_count > design_space.max_body_count:
        raise InputError(
            f"'{start_robot.name}' has {species.body_count} moving bodies, and --nodes is "
            f"{design_space.max_body_count}."
        )
    try:
        compile_species(design_space, species)
    except ValueError as error:
        raise make_unsupported_robot_error(start_robot, format_single_line(error)) from None
