"""Measures predictive control, the local method against PPO, and experts trained from plans.

DATA is a directory with the DAPG authors' door demonstrations; see docs/hand.md.
"""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    SEEDS,
    ResultRow,
    collect_results,
    make_argument_parser,
    run_or_resume,
    score_train_state,
)
from real_robots import get_robot_path

ROBOT_BY_TASK = {"cheetah": "cheetah", "reach": "panda", "door": "adroit"}
PLANNED_EPISODE_COUNT = 4
EXPERT_STEP_COUNTS = {"cheetah": 1_000_000, "door": 850_000}
HORIZON = 200  # of reach and door
LOCAL_ROLLOUT_BUDGETS = {"reach": 100, "door": 300}
PPO_BUDGET_FACTOR = 15
# Of a maximum of 200. It requires arriving early, and staying within about 2% of the goal.
REACH_RETURN_THRESHOLD = 150
# The default batch of 256 environments would be too coarse a unit for counting rollouts.
SMALL_BATCH_OPTIONS = {"envs": 8, "unroll": 100, "minibatches": 4}
HANDLE_POSITION_SLICE = slice(32, 35)  # in the door task's observation


class TaskSolved(Exception):
    """Stops a plan from its progress callback."""

    def __init__(self, rollout_count: int) -> None:
        self.rollout_count = rollout_count


def measure_predictive_control(runs_directory: Path, task_name: str, method: str) -> ResultRow:
    import rjax

    options = {"task": task_name, "method": method, "episodes": PLANNED_EPISODE_COUNT}
    output_directory = runs_directory / f"plan-{task_name}-{method}"
    summary = rjax.plan(ROBOT_BY_TASK[task_name], out=output_directory, **options).summary
    return options | {
        "score": round(summary["target_score"], 2),
        "each": round(summary["seconds"] / PLANNED_EPISODE_COUNT),
    }


def measure_sample_efficiency(
    runs_directory: Path,
    data_directory: Path,
    task_name: str,
    demonstrator: str,
    method: str,
    seed: int,
) -> ResultRow:
    """Counts the rollouts from one initial state until the noise-free controller solves the task.

    `demonstrator` gives one episode to start from, and is "none", "expert" or "human".
    """
    runs_directory.mkdir(parents=True, exist_ok=True)
    count_rollouts = count_local_rollouts if method == "local" else count_ppo_rollouts
    with tempfile.TemporaryDirectory(dir=runs_directory) as directory:
        options: dict[str, Any] = {"task": task_name, "seed": seed}
        door_position = None
        if demonstrator != "none":
            options["demos"] = Path(directory, "demonstration.npz")
            write_demonstration(options["demos"], demonstrator, seed, data_directory)
        if demonstrator == "human":
            door_position = infer_door_position(options["demos"])
        with fix_initial_state(task_name, seed, door_position):
            robot = get_robot_path(ROBOT_BY_TASK[task_name])
            rollout_count = count_rollouts(robot, Path(directory, "run"), options)
    row = {"task": task_name, "shown": demonstrator, "method": method, "seed": seed}
    return row | {"rollouts": rollout_count}


def measure_expert(
    runs_directory: Path, task_name: str, reward: str, initialization: str
) -> ResultRow:
    """Trains an expert from a plan's episodes ("planned") or from "scratch", and times both."""
    import rjax

    options = {"task": task_name, "reward": reward, "steps": EXPERT_STEP_COUNTS[task_name]}
    plan_step_count = plan_seconds = 0
    if initialization == "planned":
        plan = rjax.resume(runs_directory / f"plan-{task_name}-sampling")
        options["demos"] = plan.demos
        plan_step_count, plan_seconds = plan.summary["env_steps"], plan.summary["seconds"]
    output_directory = runs_directory / f"{task_name}-{reward}-{initialization}"
    summary = run_or_resume("train", output_directory, ROBOT_BY_TASK[task_name], **options).summary
    return {
        "task": task_name,
        "reward": reward,
        "way": initialization,
        "model steps": plan_step_count,
        "training steps": summary["env_steps"],
        "seconds": round(summary["seconds"] + plan_seconds),
        "score": round(summary["target_score"], 2),
    }


def write_demonstration(path: Path, demonstrator: str, seed: int, data_directory: Path) -> None:
    """Writes one door episode of the built-in expert, or the human episode with index `seed`."""
    import rjax

    if demonstrator == "expert":
        rjax.record("adroit", task="door", policy="door", episodes=1, seed=seed, out=path)
        return
    arrays = np.load(data_directory / "door_demos.npz")
    boundaries = np.append(0, arrays["episode_lengths"].cumsum())
    episode = slice(boundaries[seed], boundaries[seed + 1])
    np.savez(path, observations=arrays["observations"][episode], actions=arrays["actions"][episode])


def infer_door_position(demonstration_path: Path) -> np.ndarray:
    """Returns the door frame's position in a demonstration, from that of the handle."""
    from rjax.morphology.loaders.load import load_robot
    from rjax.morphology.model.layout import compute_kinematics

    model = load_robot("adroit/door").model
    offset = model.body("frame").pos - compute_kinematics(model, model.qpos0).site("S_handle").xpos
    return np.load(demonstration_path)["observations"][0, HANDLE_POSITION_SLICE] + offset


@contextlib.contextmanager
def fix_initial_state(
    task_name: str, seed: int, door_position: np.ndarray | None
) -> Iterator[None]:
    """Temporarily makes every episode of a built-in task start from the state that `seed` draws."""
    import jax
    import jax.numpy as jnp

    from rjax.tasks.loading import make_task, register_task_instance

    original_task = make_task(task_name)

    @dataclasses.dataclass(frozen=True)
    class FixedStartTask(type(original_task)):
        def start(self, robot, key):
            qpos, qvel, memory = super().start(robot, jax.random.PRNGKey(seed))
            if door_position is not None:
                memory = memory.replace(scene_parameters=jnp.array(door_position, float))
            return qpos, qvel, memory

    register_task_instance(FixedStartTask(), task_name)
    try:
        yield
    finally:
        register_task_instance(original_task, task_name)


def count_local_rollouts(robot: str, output_directory: Path, options: dict[str, Any]) -> int | None:
    import rjax

    def stop_if_solved(run: object, row: dict[str, float]) -> None:
        if options["task"] == "door":
            is_solved = bool(row["success"])
        else:
            is_solved = HORIZON * row["reward"] >= REACH_RETURN_THRESHOLD
        if is_solved:
            raise TaskSolved(int(row["steps"]) // HORIZON)

    options = options | {"episodes": 1, "steps": HORIZON * LOCAL_ROLLOUT_BUDGETS[options["task"]]}
    try:
        rjax.plan(robot, method="local", out=output_directory, progress=stop_if_solved, **options)
    except TaskSolved as solved:
        return solved.rollout_count
    return None


def count_ppo_rollouts(robot: str, output_directory: Path, options: dict[str, Any]) -> int | None:
    """With a demonstration in `options`, this is DAPG."""
    import jax

    from rjax.pipeline.single_robot import create_training
    from rjax.training.step import run_train_steps

    step_count = PPO_BUDGET_FACTOR * HORIZON * LOCAL_ROLLOUT_BUDGETS[options["task"]]
    options = options | {"learner": "ppo", "steps": step_count, **SMALL_BATCH_OPTIONS}
    job = create_training(robot, output_directory, options)
    job.prepare(None)
    env, state = job.training_env, job.make_initial_state()
    threshold = 1 if env.task.has_success else REACH_RETURN_THRESHOLD
    run_compiled_steps = jax.jit(run_train_steps, static_argnums=0)
    while state.iteration < job.config.iteration_count:
        if score_train_state(job, state, episode_count=1) >= threshold:
            return int(state.iteration) * job.config.batch_size // HORIZON
        state, _, _ = run_compiled_steps(env, state)
    return None


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    arguments = parser.parse_args()

    settings = [
        ("reach", "none", "local"),
        ("reach", "none", "ppo"),
        ("door", "expert", "local"),
        ("door", "expert", "ppo"),
        ("door", "none", "ppo"),
    ]
    seeded_settings = [(*setting, seed) for setting in settings for seed in SEEDS]
    seeded_settings.append(("door", "human", "local", SEEDS[0]))
    jobs = [(arguments.runs, arguments.data, *setting) for setting in seeded_settings]
    collect_results("local", measure_sample_efficiency, jobs)

    plans = [("cheetah", "sampling"), ("cheetah", "ilqr"), ("door", "sampling")]
    jobs = [(arguments.runs, *plan) for plan in plans]
    collect_results("predictive", measure_predictive_control, jobs)

    experts = [
        ("cheetah", "dense", "planned"),
        ("cheetah", "dense", "scratch"),
        ("door", "dense", "planned"),
        ("door", "dense", "scratch"),
        ("door", "sparse", "planned"),
    ]
    jobs = [(arguments.runs, *expert) for expert in experts]
    collect_results("planned-experts", measure_expert, jobs)


if __name__ == "__main__":
    main()
