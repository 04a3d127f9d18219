"""The steps that every command takes to create a run. All validation precedes the first write."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.factory import load_task_robot, load_task_robots, prepare_robot
from rjax.envs.state import EnvState
from rjax.errors import InputError
from rjax.morphology.loaders.load import RobotLike
from rjax.morphology.loaders.names import HAND_SCENE_NAMES
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.physics.verification import verify_backend
from rjax.pipeline.unused_options import check_env_options_apply, check_no_velocity_options
from rjax.pipeline.velocity.setup import configure_task, fit_pair, fit_single_robot
from rjax.runs.config import EnvConfig, RunConfig
from rjax.runs.output_directory import reserve_output_directory
from rjax.runs.pair_file import Pair
from rjax.runs.run_directory import TARGET_FILE, RunDirectory, create_run_directory
from rjax.tasks.loading import attribute_errors_to_task, collect_task_files, is_user_task
from rjax.tasks.velocity import Velocity
from rjax.utils.paths import PathLike
from rjax.utils.system import FAST_COMPILE_OPTIONS

_TASK_CHECK_ENV_COUNT = 16
_TASK_CHECK_MAX_ACTION = 0.3
_LOGGER = logging.getLogger(__name__)


def make_robot_env(
    robot: RobotLike, config: EnvConfig, policy_path: Path | None = None
) -> Environment:
    """Loads one robot, and returns its environment after checking the task on it.

    The task `velocity` takes its policy spec from `policy_path`, unless `config` names one.
    """
    task, task_name = config.task.make_task(), config.task.name
    loaded_robot = load_task_robot(robot, task, task_name, config.urdf)
    prepared_robot = prepare_robot(loaded_robot, task, task_name)
    if isinstance(task, Velocity):
        prepared_robot = fit_single_robot(prepared_robot, task, config, policy_path)
        task = configure_task(task, prepared_robot, config)
    else:
        check_no_velocity_options(config)
    env = config.build_env(Morph.from_robot(prepared_robot), task, config.task.period)
    check_env_options_apply(config, env)
    _check_user_task(task_name, env.make_eval_env(Role.TARGET))
    return env


def make_pair_env(
    pair: Pair, config: EnvConfig, source_period: float | None, policy_path: Path | None = None
) -> Environment:
    """Loads a pair, and returns its environment after checking the task on both and the union."""
    task, task_name = config.task.make_task(), config.task.name
    robots = load_task_robots(pair.source, pair.target, task, task_name, config.urdf)
    source, target = (prepare_robot(robot, task, task_name) for robot in robots)
    if isinstance(task, Velocity):
        source, target = fit_pair(pair, (source, target), task, config, policy_path)
        task = configure_task(task, source, config)
    else:
        check_no_velocity_options(config)
    env = config.build_env(pair.build_morph(source, target), task, source_period)
    check_env_options_apply(config, env)
    for checked_env in (*map(env.make_eval_env, Role), env.make_nominal_env()):
        _check_user_task(task_name, checked_env)
    return env


def verify_env_backend(env: Environment) -> None:
    """Raises `InputError` unless the backend of `env` simulates its robots as C MuJoCo does."""
    verify_backend(env.backend, env.morph, tuple(env.physics.derived_shapes))


def with_env_notes[C: RunConfig](config: C, env: Environment) -> C:
    """Returns `config` with the notes on the robots and the backend.

    This verifies the backend, which raises `InputError` for a robot that it cannot simulate.
    """
    verify_env_backend(env)
    robots = dict.fromkeys(embedding.robot for embedding in env.morph.embeddings)
    notes = [*(note for robot in robots for note in robot.notes), *env.physics.notes]
    if not np.isclose(env.source_period, env.period):
        notes.append(
            f"timing: the control period is {env.source_period:g} s on the source, and "
            f"{env.period:g} s on the target (--period)."
        )
    return dataclasses.replace(config, notes=notes)


def format_title(name: str) -> str:
    """Returns the default directory name for a robot or a pair called `name`."""
    return name.replace("/", "-") if name in HAND_SCENE_NAMES else Path(name).stem


def create_run[C: RunConfig](
    config: C, out: PathLike | None, robots: Mapping[str, Robot], files: Mapping[str, bytes]
) -> RunDirectory[C]:
    """Creates the run directory with `robots` and `files`, by file name, and logs the notes."""
    files = {**files, **collect_task_files(config.env.task.name)}
    with reserve_output_directory(out, config.names.title) as path:
        run = create_run_directory(path, config, robots, files)
    for note in config.notes:
        _LOGGER.warning("Note on %s", note)
    return run


def create_single_robot_run[C: RunConfig](
    env: Environment, config: C, out: PathLike | None, files: Mapping[str, bytes]
) -> RunDirectory[C]:
    """Creates the run directory for the one robot of `env`."""
    robot = env.morph.target.robot
    config = with_env_notes(config, env).with_names(
        target=robot.name, title=format_title(robot.name)
    )
    return create_run(config, out, {TARGET_FILE: robot}, files)


def _check_user_task(task_name: str, env: Environment) -> None:
    """Takes one step of a user's task, so that an error in it is reported before training."""
    if not is_user_task(task_name):
        return
    with attribute_errors_to_task(task_name, env.morph.target.robot.name), env.use_device():
        initial_obs, state = _step_once(env, jax.random.PRNGKey(0))
        obs = np.asarray(state.info["final_observation"].obs)
        if obs.ndim != 2 or not obs.size:
            raise InputError(f"`observe` must return a flat array, not the shape {obs.shape[1:]}")
        if not (np.isfinite(initial_obs) & np.isfinite(obs)).all():
            raise InputError("`observe` returns values that are not finite")
        if state.info["diverged"].all() or not np.isfinite(state.reward).all():
            raise InputError(
                "the reward or the state of the first step is not finite. Check `judge` and `start`"
            )


@jax.jit(static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _step_once(env: Environment, key: jax.Array) -> tuple[jax.Array, EnvState]:
    shape, limit = (_TASK_CHECK_ENV_COUNT, env.action_size), _TASK_CHECK_MAX_ACTION
    state = env.reset(key, np.ones(_TASK_CHECK_ENV_COUNT))
    return state.obs, env.step(state, jax.random.uniform(key, shape, minval=-limit, maxval=limit))
