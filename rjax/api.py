"""The Python function behind each command.

Each function imports its implementation when it is called, so that `import rjax` and `rjax --help`
do not wait for JAX and MuJoCo.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rjax.errors import InputError
from rjax.utils.timing import measure_command

if TYPE_CHECKING:
    from rjax.analysis.result import Analysis
    from rjax.envs.environment import Environment
    from rjax.morphology.loaders.load import RobotLike
    from rjax.pipeline.job import Job, Result
    from rjax.pipeline.resume import ProgressCallback
    from rjax.policy_io.source import PolicyLike
    from rjax.reporting.comparison_report import Comparison
    from rjax.reporting.correspondence import Correspondence
    from rjax.sweeps.driver import CellProgressCallback
    from rjax.tasks.base import Task
    from rjax.utils.paths import PathLike


@measure_command()
def transfer(
    source: RobotLike,
    target: RobotLike | None = None,
    *,
    policy: PolicyLike | None = None,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Transfers a policy from the source robot to the target.

    Args:
        source: An MJCF or URDF file, a built-in robot's name, an `MjSpec` or an `MjModel`. Without
            `target`, a built-in pair's name or a pair file.
        target: The robot that needs the policy.
        policy: The source's policy: a built-in name, a run directory, an ONNX file, a Brax PPO
            checkpoint, or a function from one observation to its action. Without one, a policy is
            trained on the source first.
        out: A new or empty directory. By default, a new one under `runs/`.
        progress: Called with the run and each new row of its metrics.
        **options: Any option of `rjax transfer`, such as `steps` or `seed`. `task` is a built-in
            name, "FILE.py:CLASS" or a `Task` instance.

    Raises:
        InputError: If an argument is invalid. This happens before any training.
        TrainingError: If an update produces NaN.
    """
    from rjax.pipeline.transfer_request import TransferRequest
    from rjax.runs.pair_file import Pair

    request = TransferRequest.from_arguments(Pair.from_arguments(source, target), policy)
    config = request.resolve_config(_with_task_name(options))
    return _complete_job(request.create_job(config, out), progress, options)


@measure_command()
def train(
    robot: RobotLike,
    *,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Trains a policy for one robot. The arguments are as for `transfer`."""
    from rjax.pipeline.single_robot import create_training

    return _complete_job(create_training(robot, out, _with_task_name(options)), progress, options)


@measure_command()
def design(
    kind: str,
    *,
    start: RobotLike | None = None,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Evolves a body together with its policy. The best one is `robot.xml` in the run directory.

    Args:
        kind: "walker" or "fish".
        start: A robot to refine (`--from`), instead of random initial designs.
        out: As for `transfer`.
        progress: As for `transfer`.
        **options: Any option of `rjax design`, such as `method`, `steps` or `pruning=False`.
    """
    from rjax.design_search.job import create_design_search

    return _complete_job(create_design_search(kind, start, out, options), progress, options)


@measure_command()
def fuse(
    task: str | Task,
    *,
    robot: RobotLike | None = None,
    policy: Sequence[PolicyLike] = (),
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Trains one policy for a new scene on top of several frozen policies from related scenes.

    Args:
        task: Any task, or a variant such as "push-3", which has a default robot and policies.
        robot: The new scene. By default, the built-in robot that has the task's name.
        policy: Two or more policies, each as for `transfer`.
        out: As for `transfer`.
        progress: As for `transfer`.
        **options: Any option of `rjax fuse`.
    """
    from rjax.fusion.job import create_fusion

    policies = policy if isinstance(policy, Sequence) and not isinstance(policy, str) else [policy]
    task_name = _with_task_name({"task": task})["task"]
    return _complete_job(create_fusion(task_name, robot, policies, out, options), progress, options)


@measure_command()
def plan(
    robot: RobotLike,
    target: RobotLike | None = None,
    *,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Generates episodes by model-based planning. The result has `demos`, and no policy.

    Args:
        robot: A robot or, with the option `alpha`, a pair or its source.
        target: As for `transfer`.
        out: As for `transfer`.
        progress: As for `transfer`.
        **options: Any option of `rjax plan`, such as `task`, `method` or `episodes`.
    """
    from rjax.planning.job import create_plan

    job = create_plan(robot, target, out, _with_task_name(options))
    return _complete_job(job, progress, options)


def match(
    source: RobotLike,
    target: RobotLike | None = None,
    *,
    out: PathLike | None = None,
    **options: Any,
) -> Correspondence:
    """Matches the joints of two robots, and checks the resulting morph. `print` shows the result.

    `out` is a new pair file to write, with an image of the morph next to it. The other arguments
    are as for `transfer`; the options are `task` and those for a URDF.
    """
    from rjax.reporting.correspondence import match_robots
    from rjax.runs.pair_file import Pair

    return match_robots(Pair.from_arguments(source, target), out, _with_task_name(options))


def make_env(
    source: RobotLike,
    target: RobotLike | None = None,
    *,
    env_count: int = 256,
    **options: Any,
) -> Environment:
    """Returns a batched environment whose robot α interpolates from the source to the target.

    Its methods `reset(key, alpha)`, `step(state, action)` and `set_alpha(state, alpha)` are pure
    functions, and work under `jax.jit` and `jax.lax.scan`.

    Args:
        source: As for `transfer`. Without `target`, a pair or a single robot.
        target: As for `transfer`.
        env_count: The batch size when `alpha` is a scalar.
        **options: `task`, `reward`, `backend`, `period`, `source_period`, `servo_span`, and the
            options for a URDF, for domain randomization and for the `mjx` backend.
    """
    from rjax.pipeline.env_factory import make_library_env

    return make_library_env(source, target, _with_task_name(options) | {"env_count": env_count})


def record(
    robot: RobotLike, *, policy: PolicyLike, out: PathLike, **options: Any
) -> dict[str, Any]:
    """Writes a policy's episodes to the new file `out`, as demonstrations for `demos=`.

    On a task with a success criterion, only successes are kept. `policy` is as for `transfer`; the
    options are those that define the task, `episodes` and `seed`.

    Returns:
        The number of `episodes`, their `steps`, and the policy's `score`.
    """
    from rjax.pipeline.recording import record_demonstrations

    return record_demonstrations(robot, policy, out, _with_task_name(options))


@measure_command()
def sweep(
    source: RobotLike | Sequence[PathLike],
    target: RobotLike | None = None,
    *,
    policy: PolicyLike | None = None,
    out: PathLike | None = None,
    ray: str | None = None,
    progress: ProgressCallback | None = None,
    on_cell_end: CellProgressCallback | None = None,
    **options: Any,
) -> Comparison:
    """Runs a transfer for each combination of option values, in batches.

    Args:
        source: As for `transfer`, or a list of pairs.
        target: As for `transfer`.
        policy: As for `transfer`.
        out: As for `transfer`.
        ray: The address of a Ray cluster to train on.
        progress: As for `transfer`, for the cells that train in this process.
        on_cell_end: Called with the number of cells that have ended and the total number.
        **options: `seeds`, `random`, `chunk`, `threshold`, and any option of `transfer`: one value,
            a list, or a string such as "0,1,2" or, with `random`, the range "1e-4:1e-2".
    """
    from rjax.sweeps.driver import start_sweep

    options = _with_task_name(options)
    if ray is not None and str(options.get("task")).startswith("instance:"):
        raise InputError("a Task instance cannot be sent to --ray workers. Give FILE.py:CLASS.")
    return start_sweep(source, target, policy, out, ray, options, progress, on_cell_end)


@measure_command()
def resume(
    folder: PathLike,
    *,
    task: Task | None = None,
    ray: str | None = None,
    progress: ProgressCallback | None = None,
    on_cell_end: CellProgressCallback | None = None,
) -> Result | Comparison:
    """Continues a run or a sweep from its last checkpoints. Finished work is not repeated.

    `task` is needed only if another process started the run with a `Task` instance. The other
    arguments are as for `sweep`.
    """
    from rjax.jobs import attach_task_instance, is_sweep, open_job

    attach_task_instance(folder, task)
    if is_sweep(folder):
        from rjax.sweeps.driver import resume_sweep

        return resume_sweep(folder, ray, progress, on_cell_end)
    job = open_job(folder)
    if ray is not None:
        raise InputError(f"--ray is for sweeps, and '{folder}' is one run.")
    return _complete_job(job, progress, {})


def report(
    *folders: PathLike, out: PathLike | None = None, threshold: float | None = None
) -> Comparison:
    """Compares runs and sweeps in a table and an HTML report. `print` shows the result."""
    from rjax.jobs import is_sweep, open_job
    from rjax.sweeps.directory import Sweep
    from rjax.sweeps.report import compare_runs

    sources = [Sweep.open(path) if is_sweep(path) else open_job(path).run for path in folders]
    return compare_runs(sources, out, threshold)


def analyze(
    source: RobotLike,
    target: RobotLike | None = None,
    *,
    policy: PolicyLike | None = None,
    out: PathLike | None = None,
    derivatives: bool = True,
    **options: Any,
) -> Analysis:
    """Finds where on the path the source's policy fails, and which parameter groups cause that.

    `source` may also be a run directory. `derivatives=False` skips the derivatives. The other
    arguments are as for `transfer`; the options are those that define the task, and `seed`.
    """
    from rjax.analysis.driver import analyze_path
    from rjax.jobs import attach_task_instance
    from rjax.pipeline.transfer import TransferJob
    from rjax.tasks.base import Task

    if target is None and isinstance(source, str | Path) and Path(source).is_dir():
        if isinstance(options.get("task"), Task):
            attach_task_instance(source, options.pop("task"))
        return analyze_path(TransferJob.open(source), None, policy, out, derivatives, options)
    return analyze_path(source, target, policy, out, derivatives, _with_task_name(options))


def eval(
    folder: PathLike,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    task: Task | None = None,
) -> dict[str, Any]:
    """Scores a run's policy in C MuJoCo on the unmodified target.

    An unfinished run is scored at its last checkpoint, and a plan by its own episodes. `task` is as
    for `resume`.

    Returns:
        The `score`, its `measure` ("return" or "success"), and the `returns` and `lengths` of the
        episodes.
    """
    from rjax.jobs import attach_task_instance, open_job
    from rjax.pipeline.evaluation import evaluate_job

    attach_task_instance(folder, task)
    return evaluate_job(open_job(folder), {"episodes": episodes, "seed": seed})


def view(folder: PathLike, *, task: Task | None = None) -> None:
    """Shows a run's policy on its target in MuJoCo's viewer. `task` is as for `resume`."""
    from rjax.jobs import attach_task_instance, open_job
    from rjax.pipeline.evaluation import view_job

    attach_task_instance(folder, task)
    view_job(open_job(folder))


def list() -> dict[str, dict[str, str]]:
    """Returns the built-in pairs, experts, robots and tasks, each with a one-line description."""
    from rjax.runs.catalog import list_builtins

    return list_builtins()


def _with_task_name(options: dict[str, Any]) -> dict[str, Any]:
    """Replaces a `Task` instance in `options` with the name under which it is registered."""
    from rjax.tasks.base import Task
    from rjax.tasks.loading import register_task_instance

    if isinstance(task := options.get("task"), Task):
        return options | {"task": register_task_instance(task)}
    return options


def _complete_job(job: Job, progress: ProgressCallback | None, options: dict[str, Any]) -> Result:
    from rjax.pipeline.job import complete_job
    from rjax.pipeline.unused_options import log_unused_options

    if options:
        log_unused_options(options, [job.config])
    return complete_job(job, progress)
