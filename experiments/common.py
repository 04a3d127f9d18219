"""Shared helpers: resumable runs, process pools, result tables and evaluation in Gymnasium.

Modules whose jobs run in `map_over_cores` import JAX only inside functions, because JAX sizes its
thread pools at import, and a worker is pinned to its core after it imports the module.
"""

import argparse
import csv
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.queues import Queue
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rjax.pipeline.job import Result
    from rjax.pipeline.training_job import PolicyTrainingJob
    from rjax.reporting.comparison_report import Comparison
    from rjax.training.state import TrainState

type ResultRow = dict[str, Any]

RESULTS_DIRECTORY = Path(__file__).parent / "results"
SEEDS = (0, 1, 2)
EVALUATION_SEED = 1000
SPARSE_MARK_SPACING_METERS = 3

_NO_CONTACT_TERMS = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}
_NO_INERTIAL_TERMS = {
    f"include_{field}_in_observation": False for field in ("cinert", "cvel", "qfrc_actuator")
}
# Task name -> Gymnasium ID, and the arguments that give it the task's observation and reward.
GYMNASIUM_ENVS = {
    "ant": ("Ant-v5", _NO_CONTACT_TERMS),
    "humanoid": ("Humanoid-v5", _NO_CONTACT_TERMS | _NO_INERTIAL_TERMS),
    "cheetah": ("HalfCheetah-v5", {}),
}


def make_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the `--runs` option that every experiment has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=Path, default=Path("runs/experiments"))
    return parser


def parse_runs_directory(description: str | None) -> Path:
    return make_argument_parser(description).parse_args().runs


def run_or_resume(
    command: str, output_directory: Path, *arguments: Any, **options: Any
) -> "Result":
    """Calls `rjax.<command>`, or resumes the run that an earlier call left in the directory."""
    import rjax

    if (output_directory / "config.toml").exists():
        return rjax.resume(output_directory)
    return getattr(rjax, command)(*arguments, out=output_directory, **options)


def run_or_resume_sweep(output_directory: Path, *robots: str, **options: Any) -> "Comparison":
    """Runs or resumes a sweep, and prints its table."""
    import rjax

    if (output_directory / "sweep.toml").exists():
        comparison = rjax.resume(output_directory)
    else:
        comparison = rjax.sweep(*robots, out=output_directory, **options)
    print(comparison)
    return comparison


def score_train_state(
    job: "PolicyTrainingJob", state: "TrainState", episode_count: int | None = None
) -> float:
    """Returns the score of the state's policy on the unmodified target, with the run's seed."""
    from rjax.morphology.model.role import Role
    from rjax.policy_transfer.policy_mapping import map_policy_to_target

    policy = map_policy_to_target(job.training_env, state.policy)
    episode_count = episode_count or job.config.episode_count
    return job.problem.evaluate(policy, Role.TARGET, episode_count, job.config.seed).score


def evaluate_in_gymnasium(
    policy_path: Path, robot_path: Path, task_name: str, episode_count: int = 20
) -> ResultRow:
    """Returns an ONNX policy's mean return and mean number of 3 m marks passed, without rjax."""
    import gymnasium
    import onnxruntime

    env_id, env_arguments = GYMNASIUM_ENVS[task_name]
    env = gymnasium.make(env_id, xml_file=str(robot_path.absolute()), **env_arguments)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(policy_path, session_options)
    total_reward = mark_count = 0.0
    for episode_index in range(episode_count):
        obs, _ = env.reset(seed=EVALUATION_SEED + episode_index)
        done, max_x_position = False, 0.0
        while not done:
            action = session.run(None, {"obs": obs[None].astype("float32")})[0][0]
            obs, reward, terminated, truncated, info = env.step(action)
            total_reward += float(reward)
            max_x_position = max(max_x_position, info["x_position"])
            done = terminated or truncated
        mark_count += float(max_x_position) // SPARSE_MARK_SPACING_METERS
    return {
        "score": round(total_reward / episode_count),
        "marks": round(mark_count / episode_count, 1),
    }


def call_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def map_over_cores[T](function: Callable[..., T], jobs: Iterable[Sequence[object]]) -> Iterator[T]:
    """Yields `function(*job)` for each job, in order, from one pinned worker process per core."""
    context = multiprocessing.get_context("spawn")
    core_ids = os.sched_getaffinity(0)
    free_core_ids = context.Queue()
    for core_id in core_ids:
        free_core_ids.put(core_id)
    with ProcessPoolExecutor(len(core_ids), context, _pin_to_core, (free_core_ids,)) as pool:
        yield from pool.map(function, *zip(*jobs, strict=True))


def collect_results(
    table_name: str, measure: Callable[..., ResultRow], jobs: Iterable[Sequence[object]]
) -> list[ResultRow]:
    """Runs `measure` on the jobs in parallel, and writes results/`table_name`.csv."""
    rows = []
    for row in map_over_cores(measure, jobs):
        print(row, flush=True)
        rows.append(row)
        write_results(f"{table_name}.partial", rows)
    partial_path = RESULTS_DIRECTORY / f"{table_name}.partial.csv"
    partial_path.replace(RESULTS_DIRECTORY / f"{table_name}.csv")
    return rows


def write_results(table_name: str, rows: list[ResultRow]) -> None:
    """Writes results/`table_name`.csv."""
    with (RESULTS_DIRECTORY / f"{table_name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def group_rows(rows: Iterable[ResultRow], columns: Sequence[str]) -> dict[tuple, list[ResultRow]]:
    """Groups rows by their values in `columns`, in order of first appearance."""
    groups: dict[tuple, list[ResultRow]] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return groups


def round_optional(value: float | None, digit_count: int) -> float | None:
    return None if value is None else round(value, digit_count)


def _pin_to_core(free_core_ids: Queue) -> None:
    os.sched_setaffinity(0, {free_core_ids.get()})
