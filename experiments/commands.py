"""Times every command on both backends, with small budgets, on robots not used for speed tuning.

    python experiments/commands.py

Each command runs in a new process with one core and an empty compilation cache. That process then
calls the command's Python function with the same arguments.
"""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from common import (
    ResultRow,
    call_in_subprocess,
    collect_results,
    map_over_cores,
    parse_runs_directory,
    run_or_resume,
)
from real_robots import get_robot_path

# Robot size -> source, target and task.
PROBLEMS = {"small": ("hopper", "dm_hopper", "run"), "large": ("t1", "apollo", "joystick")}
STEP_COUNT = 50_000
EXPERT_STEP_COUNT = 1_000_000


class Invocation(NamedTuple):
    arguments: list[Any]
    options: dict[str, Any]


def build_invocations(size: str, expert: Path, backend: str | None) -> dict[str, Invocation]:
    """Returns the commands that take `--backend` or, if `backend` is None, those that do not."""
    source_name, target_name, task_name = PROBLEMS[size]
    source, target = get_robot_path(source_name), get_robot_path(target_name)
    policy_options = {"task": task_name, "policy": expert}
    if backend is None:
        return {
            "match": Invocation([source, target], {"out": "pair.toml"}),
            "eval": Invocation([expert], {}),
            "report": Invocation([expert], {}),
            "record": Invocation([source], policy_options | {"out": "demos.npz"}),
            "analyze": Invocation([source, target], policy_options),
        }
    training_options = {"backend": backend, "steps": STEP_COUNT}
    plan_options = {"backend": backend, "episodes": 1, "samples": 16, "replan": 0.2}
    fusion_options = {"robot": source, "policy": [expert, expert], "steps": STEP_COUNT // 5}
    invocations = {
        "train": Invocation([source], {"task": task_name, **training_options}),
        "transfer": Invocation([source, target], policy_options | training_options),
        "sweep": Invocation([source, target], policy_options | training_options | {"seeds": 2}),
        "plan": Invocation([source], {"task": task_name, **plan_options}),
        "fuse": Invocation([task_name], training_options | fusion_options),
    }
    if size == "small":  # A design search accepts no robot with a free joint.
        design_options = training_options | {"population": 4, "updates": 12}
        invocations["design"] = Invocation(["walker"], design_options)
    return invocations


def format_argv(invocation: Invocation) -> list[str]:
    from rjax.options import format_arguments

    argv = [str(argument) for argument in invocation.arguments]
    for name, value in invocation.options.items():
        for item in value if isinstance(value, list) else [value]:
            argv += format_arguments(name, item)
    return argv


def time_command_and_function(command: str, invocation: Invocation, start_time: float) -> ResultRow:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(directory, ".cache"))
        import rjax
        from rjax.cli.commands import cli

        with contextlib.redirect_stdout(None):
            cli([command, *format_argv(invocation)], standalone_mode=False)
        command_end_time = time.time()
        for output_path in Path().glob("[!.]*"):
            if output_path.is_dir():
                shutil.rmtree(output_path)
            else:
                output_path.unlink()
        getattr(rjax, command)(*invocation.arguments, **invocation.options)
        return {
            "command_seconds": round(command_end_time - start_time, 1),
            "function_seconds": round(time.time() - command_end_time, 1),
        }


def measure_command(
    size: str, backend: str | None, command: str, invocation: Invocation
) -> ResultRow:
    timings = call_in_subprocess(time_command_and_function, command, invocation, time.time())
    return {"command": command, "robots": size, "backend": backend, **timings}


def train_expert(runs_directory: Path, size: str) -> Path:
    source_name, _, task_name = PROBLEMS[size]
    output_directory = runs_directory.absolute() / f"{source_name}-{task_name}-brief"
    options = {"task": task_name, "steps": EXPERT_STEP_COUNT}
    return run_or_resume("train", output_directory, get_robot_path(source_name), **options).folder


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    experts = list(map_over_cores(train_expert, [(runs_directory, size) for size in PROBLEMS]))
    jobs = [
        (size, backend, command, invocation)
        for backend in (None, "native", "mjx")
        for size, expert in zip(PROBLEMS, experts, strict=True)
        for command, invocation in build_invocations(size, expert, backend).items()
    ]
    collect_results("commands", measure_command, jobs)


if __name__ == "__main__":
    main()
