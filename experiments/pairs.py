"""Compares the methods on the built-in pairs, with default options and three seeds."""

import json
import statistics
from pathlib import Path

from common import (
    SEEDS,
    ResultRow,
    collect_results,
    evaluate_in_gymnasium,
    group_rows,
    parse_runs_directory,
    run_or_resume,
    score_train_state,
)

METHODS = ("evolve", "finetune", "scratch", "uniform")
STUDIES = (  # pair, reward, steps, methods
    ("ant-length-mass", "dense", 3_000_000, METHODS),
    ("ant-leg-emerge", "dense", 500_000, METHODS),
    ("humanoid-length-mass", "dense", 500_000, METHODS),
    ("ant-length-mass", "sparse", 3_000_000, ("evolve",)),
)
# For these, the steps to 85% of the source's score are measured too.
EASY_PAIRS = ("ant-leg-emerge", "humanoid-length-mass")
EXPERT_BASED_METHODS = ("evolve", "finetune")
METRIC_COLUMNS = (
    "source_score",
    "zero_shot_score",
    "kept_expert",
    "score",
    "marks",
    "steps_to_85_percent",
)


def find_steps_to_score(run_directory: Path, score: float) -> float:
    """Returns the step count of the first checkpoint that reaches `score` on the target."""
    from rjax.pipeline.transfer import TransferJob

    job = TransferJob.open(run_directory)
    initial_state, checkpoints = job.make_initial_state(), job.run.checkpoints
    for iteration in [0, *checkpoints.list_numbers()]:
        state = checkpoints.restore(iteration, initial_state) if iteration else initial_state
        if score_train_state(job, state) >= score:
            return iteration * job.config.batch_size
    return float("inf")


def measure_method(
    runs_directory: Path, pair_name: str, reward: str, step_count: int, method: str, seed: int
) -> ResultRow:
    options = {"reward": reward, "steps": step_count, "method": method, "seed": seed}
    row = {"pair": pair_name, **options}
    output_directory = runs_directory / "-".join(map(str, row.values()))
    cached_row_path = output_directory / "row.json"
    if cached_row_path.exists():
        return json.loads(cached_row_path.read_text())
    result = run_or_resume("transfer", output_directory, pair_name, **options, checkpoints=30)
    source_score, steps_to_threshold = result.summary["source_score"], None
    if pair_name in EASY_PAIRS and method in EXPERT_BASED_METHODS:
        steps_to_threshold = find_steps_to_score(output_directory, 0.85 * source_score)
    task_name = pair_name.partition("-")[0]
    row |= {
        "source_score": round(source_score),
        "zero_shot_score": round(result.summary["zero_shot_score"]),
        "kept_expert": result.summary["kept_expert"],
        **evaluate_in_gymnasium(result.policy, output_directory / "target.xml", task_name),
        "steps_to_85_percent": steps_to_threshold,
    }
    cached_row_path.write_text(json.dumps(row))
    return row


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    jobs = [
        (runs_directory, pair_name, reward, step_count, method, seed)
        for pair_name, reward, step_count, methods in STUDIES
        for method in methods
        for seed in SEEDS
    ]
    rows = collect_results("pairs", measure_method, jobs)
    print("\nMedians:")
    for key, seed_rows in group_rows(rows, ["pair", "reward", "steps", "method"]).items():
        medians = {
            column: statistics.median(row[column] for row in seed_rows)
            for column in METRIC_COLUMNS
            if seed_rows[0][column] is not None
        }
        print(*key, medians)


if __name__ == "__main__":
    main()
