"""Compares transfers between robots of different manufacturers with training from scratch."""

import statistics
from pathlib import Path
from typing import NamedTuple

from common import (
    ResultRow,
    collect_results,
    group_rows,
    parse_runs_directory,
    round_optional,
    run_or_resume,
)
from real_robots import get_robot_path


class Budgets(NamedTuple):
    """Millions of environment steps. Fine-tuning gets the first of `transfers`."""

    expert: int
    scratch: int
    transfers: tuple[int, ...]


SEEDS = (0, 1)
BUDGETS = {  # by source, target and task
    ("walker", "dm_walker", "run"): Budgets(expert=4, scratch=9, transfers=(3, 6)),
    ("hopper", "walker", "walker"): Budgets(expert=3, scratch=9, transfers=(3,)),
    ("go1", "spot", "joystick"): Budgets(expert=5, scratch=9, transfers=(3,)),
    ("panda", "iiwa", "reach"): Budgets(expert=3, scratch=6, transfers=(2, 4)),
}


def measure_method(
    runs_directory: Path,
    source_name: str,
    target_name: str,
    task_name: str,
    method: str,
    million_steps: int,
    seed: int,
) -> ResultRow:
    row = {"source": source_name, "target": target_name, "task": task_name, "method": method}
    row |= {"millions": million_steps, "seed": seed}
    output_directory = runs_directory / "-".join(map(str, row.values()))
    expert_directory = runs_directory / f"{source_name}-{task_name}-expert"
    source, target = get_robot_path(source_name), get_robot_path(target_name)
    options = {"task": task_name, "seed": seed, "steps": million_steps * 10**6}
    if method == "expert":
        result = run_or_resume("train", expert_directory, source, **options)
    elif method == "scratch":
        result = run_or_resume("train", output_directory, target, **options)
    else:
        options |= {"policy": expert_directory, "method": method}
        result = run_or_resume("transfer", output_directory, source, target, **options)
    for column in ("zero_shot_score", "target_score"):
        row[column] = round_optional(result.summary[column], 1)
    return row


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    expert_jobs, jobs = [], []
    for problem, budgets in BUDGETS.items():
        expert_jobs.append((runs_directory, *problem, "expert", budgets.expert, 0))
        settings = [("scratch", budgets.scratch), ("finetune", budgets.transfers[0])]
        settings += [("evolve", million_steps) for million_steps in budgets.transfers]
        jobs += [(runs_directory, *problem, *item, seed) for item in settings for seed in SEEDS]
    collect_results("makers-experts", measure_method, expert_jobs)
    rows = collect_results("makers", measure_method, jobs)
    groups = group_rows(rows, ["source", "target", "task", "method", "millions"])
    for key, seed_rows in groups.items():
        print(*key, round(statistics.mean(row["target_score"] for row in seed_rows), 1))


if __name__ == "__main__":
    main()
