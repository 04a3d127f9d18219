"""Benchmarks rjax against other libraries, on JAX's default device. Run it on an idle machine.

    python experiments/speed.py peers      against Brax PPO on MJX and, on a CPU, Stable-Baselines3
    python experiments/speed.py short      the same on the Ant only
    python experiments/speed.py engines    the cost of morphing, and mjx with Brax's physics
    python experiments/speed.py scaling    ten times the environments, the steps or the bodies
    python experiments/speed.py sweep      a sweep of 64 cells against one of 1

Each training runs in a new process, and is timed from the start of that process. `peers` also takes
robot names. Stable-Baselines3 requires `pip install stable-baselines3`.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from common import ResultRow, call_in_subprocess, write_results
from real_robots import get_robot_path
from trainers import (
    BenchmarkRobot,
    TrainingRecord,
    get_benchmark_task,
    make_heavier_copy,
    train_with_brax,
    train_with_rjax,
    train_with_sb3,
)

if TYPE_CHECKING:
    from rjax.morphology.loaders.load import RobotLike

type Options = dict[str, Any]

ROBOTS = {
    "ant": BenchmarkRobot("ant", "ant", goal_score=1500, brax_asset="ant.xml"),
    "humanoid": BenchmarkRobot("humanoid", "humanoid", goal_score=600, brax_asset="humanoid.xml"),
    "go1": BenchmarkRobot("go1", "go1", goal_score=1500),
    "cheetah": BenchmarkRobot("cheetah", "cheetah", goal_score=1500),  # held out from tuning
}
PAIR_BY_ROBOT = {"ant": "ant-length-mass", "humanoid": "humanoid-length-mass"}
PEER_TRAINING_SECONDS = 60  # excluding startup
SCORED_SNAPSHOT_COUNT = 10
EPISODES_PER_SNAPSHOT = 8


class Benchmark(NamedTuple):
    labels: ResultRow
    train: Callable[[], TrainingRecord]
    scored_robot: BenchmarkRobot | None = None  # if set, the time to its goal score is measured


def get_default_options() -> Options:
    """Returns rjax's defaults on this device. All trainers use their batch shape."""
    from rjax.runs.training_config import SingleRobotConfig

    return dict(SingleRobotConfig.resolve({"task": "ant"}).option_values)


def select_batch_options(options: Options) -> dict[str, int]:
    return {name: options[name] for name in ("envs", "unroll", "epochs", "minibatches")}


def train_morphing(robot_name: str, **options: Any) -> TrainingRecord:
    """Trains along the robot's built-in pair if it has one, and otherwise from a heavier copy."""
    if robot_name in PAIR_BY_ROBOT:
        from rjax.runs.pair_file import Pair

        pair = Pair.load(PAIR_BY_ROBOT[robot_name])
        options |= {"policy": pair.policy, "method": "fixed"}
        return train_with_rjax(pair.target, pair.options["task"], pair.source, **options)
    robot = ROBOTS[robot_name]
    options["steps"] //= 3
    return train_from_heavier_copy(get_robot_path(robot.name), robot.task_name, **options)


def train_from_heavier_copy(robot: "RobotLike", task_name: str, **options: Any) -> TrainingRecord:
    return train_with_rjax(robot, task_name, make_heavier_copy(robot), **options)


def train_with_concurrent_kernels(train: Callable[[], TrainingRecord]) -> TrainingRecord:
    """Runs another library's training with the XLA flag that rjax uses on a GPU."""
    os.environ["XLA_FLAGS"] = "--xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
    return train()


def build_peer_benchmarks(options: Options, *robot_names: str) -> Iterator[Benchmark]:
    batch, step_count = select_batch_options(options), options["steps"]

    def make_labels(robot_name: str, trainer: str, cache: str = "cold") -> ResultRow:
        return {"robot": robot_name, "trainer": trainer, "cache": cache}

    for name in robot_names or ROBOTS:
        robot = ROBOTS[name]
        train = partial(train_morphing, name, steps=step_count)
        yield Benchmark(make_labels(name, "rjax, morphing"), train)
        train = partial(train_with_rjax, get_robot_path(robot.name), robot.task_name)
        yield Benchmark(make_labels(name, "rjax"), train, robot)
        train = partial(train_with_brax, robot, batch, PEER_TRAINING_SECONDS)
        yield Benchmark(make_labels(name, "brax"), train, robot)
        if options["backend"] == "native":
            train = partial(train_with_sb3, robot, batch, PEER_TRAINING_SECONDS)
            yield Benchmark(make_labels(name, "sb3"), train, robot)
        if name != "ant":
            continue
        train = partial(train_morphing, name, steps=step_count // 20, **batch)
        yield Benchmark(make_labels(name, "rjax, morphing", "warm"), train)
        train = partial(train_with_brax, robot, batch, 0)
        if options["backend"] == "mjx":
            train = partial(train_with_concurrent_kernels, train)
            yield Benchmark(make_labels(name, "brax, concurrent kernels"), train)
        else:
            yield Benchmark(make_labels(name, "brax", "warm"), train)


def build_engine_benchmarks(options: Options) -> Iterator[Benchmark]:
    """The `mjx` rows use Brax's file at the fine fidelity level, which is Brax's own physics."""
    batch, ant = select_batch_options(options), ROBOTS["ant"]
    step_count = 120 * batch["envs"] * batch["unroll"]
    for backend, robot, backend_options in (
        ("native", "ant", {"steps": 4 * step_count, "coarse": 0.9}),
        ("mjx", ant.brax_path, {"steps": step_count, "coarse": 0}),
    ):
        run_options = {"backend": backend, "checkpoints": 1, **backend_options, **batch}
        train_single = partial(train_with_rjax, robot, "ant", **run_options)
        train_along_path = partial(train_from_heavier_copy, robot, "ant", **run_options)
        yield Benchmark({"trainer": f"rjax {backend}, one robot", "cache": "cold"}, train_single)
        yield Benchmark({"trainer": f"rjax {backend}, morphing", "cache": "cold"}, train_along_path)
    yield Benchmark({"trainer": "rjax mjx, morphing", "cache": "warm"}, train_along_path)
    yield Benchmark({"trainer": "brax", "cache": "cold"}, partial(train_with_brax, ant, batch, 20))


def train_centipede(segment_count: int, **options: Any) -> TrainingRecord:
    """Trains a robot whose segments have five bodies each: a trunk and two legs of two links."""
    import mujoco

    def format_leg(name: str, direction: int) -> str:
        offset = f"0 {direction * 0.15} -0.1"
        geom = f'<geom type="capsule" size="0.03" fromto="0 0 0 {offset}"/>'
        return (
            f'<body><joint name="hip{name}" axis="0 0 1"/>{geom}<body pos="{offset}">'
            f'<joint name="knee{name}" axis="1 0 0"/>{geom}</body></body>'
        )

    trunk = '<geom size="0.1"/>'
    bodies = ""
    for index in reversed(range(segment_count)):
        legs = format_leg(f"l{index}", 1) + format_leg(f"r{index}", -1)
        bodies = f'<body pos="-0.3 0 0">{trunk}{legs}{bodies}</body>'
    motors = "".join(
        f'<motor joint="{joint}{side}{index}" gear="20" ctrlrange="-1 1"/>'
        for index in range(segment_count)
        for side in "lr"
        for joint in ("hip", "knee")
    )
    spec = mujoco.MjSpec.from_string(
        '<mujoco><option timestep="0.01"/><default><joint range="-30 30" armature="0.5" '
        'damping="1"/><geom conaffinity="0"/></default><worldbody><geom type="plane" size="9 9 1" '
        f'conaffinity="1"/><body pos="0 0 0.3"><freejoint/>{trunk}{bodies}</body></worldbody>'
        f"<actuator>{motors}</actuator></mujoco>"
    )
    return train_from_heavier_copy(spec, "ant", **options)


def build_scaling_benchmarks(options: Options, *backends: str) -> Iterator[Benchmark]:
    sizes = ((1, 64, 40), (1, 640, 40), (1, 64, 400), (10, 64, 40))
    for backend in backends or ("native", "mjx"):
        for segment_count, env_count, update_count in sizes:
            labels = {"backend": backend, "bodies": 5 * segment_count + 1, "envs": env_count}
            train = partial(
                train_centipede,
                segment_count,
                coarse=1,
                checkpoints=1,
                backend=backend,
                envs=env_count,
                unroll=16,
                steps=16 * env_count * update_count,
            )
            yield Benchmark(labels | {"updates": update_count, "cache": "cold"}, train)


def get_peak_host_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def measure_sweep(cell_count: int) -> ResultRow:
    """Sweeps short runs of 256 environments. The rate excludes the first call, which compiles."""
    import jax

    import rjax

    progress_events, compiled_names, start_time = [], [], time.time()

    def record_compilation(event: str, duration: float, fun_name: str = "", **_: object) -> None:
        if event.endswith("/backend_compile_duration"):
            compiled_names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    with tempfile.TemporaryDirectory() as output_directory:
        rjax.sweep(
            "ant-length-mass",
            h=np.linspace(0, 3, cell_count),
            envs=256,
            steps=32 * 4096,
            unroll=16,
            out=output_directory,
            progress=lambda run, row: progress_events.append((row["steps"], time.time())),
        )
    # The cells of a chunk report the same step count in turn, so most increments are zero.
    step_increments, durations = np.diff(progress_events, axis=0).T
    chunk_size = int(np.flatnonzero(step_increments)[0]) + 1
    is_advance = step_increments > 0
    cell_steps_per_second = step_increments[is_advance].sum() / durations[is_advance].sum()
    return {
        "device": jax.devices()[0].device_kind,
        "cells": cell_count,
        "chunk": chunk_size,
        "compilations": compiled_names.count("jit(run_train_steps)"),
        "steps_per_second": round(chunk_size * cell_steps_per_second),
        "whole_seconds": round(time.time() - start_time),
        "host_megabytes": get_peak_host_megabytes(),
    }


def measure_training(benchmark: Benchmark, start_time: float) -> ResultRow:
    """Runs one training. The rate starts at the second snapshot, because Brax compiles twice."""
    record = benchmark.train()
    host_megabytes = get_peak_host_megabytes()
    import jax

    first, second, *_, last = record.snapshots
    steps_per_second = (last.step_count - second.step_count) / (last.timestamp - second.timestamp)
    device = jax.devices()[0]
    return {
        "device": device.device_kind,
        "start_seconds": round(first.timestamp - start_time, 1),
        "steps_per_second": round(steps_per_second),
        "ceiling": round(record.physics_steps_per_second),
        "host_megabytes": host_megabytes,
        "device_megabytes": (device.memory_stats() or {}).get("peak_bytes_in_use", 0) // 2**20,
        **score_snapshots(record, benchmark.scored_robot, start_time),
        "physics": record.physics_description,
    }


def score_snapshots(
    record: TrainingRecord, robot: BenchmarkRobot | None, start_time: float
) -> ResultRow:
    """Scores evenly spaced snapshots in C MuJoCo, on the training file with its own settings."""
    if robot is None:
        return dict.fromkeys(("goal", "seconds_to_goal", "best_score", "seconds"))
    import rjax
    from rjax.envs.environment import Environment
    from rjax.rollouts.evaluation import evaluate_host_policy

    morph = rjax.Morph.from_robot(record.robot)
    env = Environment(morph, get_benchmark_task(robot.task_name), "native")
    snapshots = [snapshot for snapshot in record.snapshots if snapshot.policy]
    positions = np.linspace(0, len(snapshots), SCORED_SNAPSHOT_COUNT + 1)[1:]
    score_by_seconds = {}
    for index in np.unique(np.ceil(positions).astype(int) - 1):
        snapshot = snapshots[index]
        episodes = evaluate_host_policy(
            env, lambda obs, _, policy=snapshot.policy: policy(obs), EPISODES_PER_SNAPSHOT, 0
        )
        score_by_seconds[round(snapshot.timestamp - start_time)] = episodes.score
    seconds_at_goal = [
        seconds for seconds, score in score_by_seconds.items() if score >= robot.goal_score
    ]
    return {
        "goal": robot.goal_score,
        "seconds_to_goal": min(seconds_at_goal, default=None),
        "best_score": round(max(score_by_seconds.values())),
        "seconds": max(score_by_seconds),
    }


def get_device_label(row: ResultRow) -> str:
    return "cpu" if row["device"] == "cpu" else "gpu"


def main(study: str, *names: str) -> None:
    if study == "sweep":
        rows = [call_in_subprocess(measure_sweep, cell_count) for cell_count in (1, 64)]
        print(*rows, sep="\n")
        write_results(f"sweep-{get_device_label(rows[0])}", rows)
        return
    build_benchmarks = {
        "peers": build_peer_benchmarks,
        "short": lambda options: build_peer_benchmarks(options, "ant"),
        "engines": build_engine_benchmarks,
        "scaling": build_scaling_benchmarks,
    }[study]
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"  # as the CLI sets it
    rows, cache_directories = [], {}
    for benchmark in build_benchmarks(call_in_subprocess(get_default_options), *names):
        labels = benchmark.labels
        cache_key = labels.get("robot"), labels.get("trainer")
        if labels["cache"] == "cold":
            cache_directories[cache_key] = tempfile.TemporaryDirectory()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directories[cache_key].name
        rows.append(labels | call_in_subprocess(measure_training, benchmark, time.time()))
        print(rows[-1], flush=True)
        write_results("-".join([study, *names, get_device_label(rows[0])]), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
