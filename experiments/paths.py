"""Compares the straight, paced and searched paths on three hard pairs, with three seeds each."""

import csv
from pathlib import Path

from common import parse_runs_directory, run_or_resume, run_or_resume_sweep, write_results
from real_robots import get_robot_path

# Source, target, task and the expert's training steps.
PROBLEMS = (("hopper", "walker", "walker", 3_000_000), ("walker", "dm_walker", "run", 4_000_000))
GRID = {"path": "straight,paced,searched", "seeds": 3}


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    comparisons = []
    for source_name, target_name, task_name, expert_step_count in PROBLEMS:
        source, target = get_robot_path(source_name), get_robot_path(target_name)
        expert_directory = runs_directory / f"{source_name}-{task_name}-expert"
        run_or_resume("train", expert_directory, source, task=task_name, steps=expert_step_count)
        sweep_directory = runs_directory / f"paths-{target_name}"
        options = {"task": task_name, "policy": expert_directory, **GRID}
        comparisons.append(run_or_resume_sweep(sweep_directory, source, target, **options))
    comparisons.append(run_or_resume_sweep(runs_directory / "paths-ant", "ant-length-mass", **GRID))
    rows = []
    for comparison in comparisons:
        rows += csv.DictReader(Path(comparison.table).read_text().splitlines())
    write_results("paths", rows)


if __name__ == "__main__":
    main()
