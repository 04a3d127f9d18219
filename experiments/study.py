"""Reproduces the REvolveR paper's Gym study: pairs × learners × rewards × methods, with 3 seeds.

Running it again resumes it. The preset `small` is for 2 cores, and `full` for a GPU.
"""

import itertools
import json
from pathlib import Path

from common import (
    SEEDS,
    ResultRow,
    collect_results,
    make_argument_parser,
    round_optional,
    run_or_resume_sweep,
    write_results,
)

PAIRS = ("ant-length-mass", "ant-leg-emerge", "humanoid-length-mass")
METHODS = ("evolve", "finetune", "scratch", "bc", "dapg", "soil", "irl")
REWARDS = ("dense", "sparse")

# A preset is a list of Cartesian products of pairs, (learner, steps), rewards and methods.
PRESETS = {
    "small": [
        (PAIRS[:1], [("ppo", 1_000_000)], REWARDS, METHODS),
        (PAIRS[:1], [("sac", 300_000), ("td3", 300_000)], ["dense"], ["evolve"]),
    ],
    "full": [
        (PAIRS, [("ppo", 24_000_000), ("sac", 3_000_000), ("td3", 3_000_000)], REWARDS, METHODS)
    ],
}


def measure_setting(
    runs_directory: Path, pair_name: str, learner: str, step_count: int, reward: str, method: str
) -> ResultRow:
    from rjax.reporting.statistics import compute_confidence_interval, compute_interquartile_mean

    options = {"learner": learner, "steps": step_count, "reward": reward, "method": method}
    output_directory = runs_directory / "-".join(map(str, ["study", pair_name, *options.values()]))
    run_or_resume_sweep(output_directory, pair_name, seeds=len(SEEDS), checkpoints=3, **options)
    summary_paths = sorted(output_directory.glob("cells/[0-9]*/summary.json"))
    summaries = [json.loads(path.read_text()) for path in summary_paths]
    scores = [round(summary["target_score"], 1) for summary in summaries]
    low, high = compute_confidence_interval(scores) or (None, None)
    return {
        "pair": pair_name,
        **options,
        "score": round(float(compute_interquartile_mean(scores)), 1),
        "low": round_optional(low, 1),
        "high": round_optional(high, 1),
        "seeds": " ".join(map(str, scores)),
        "kept_expert": sum(summary["kept_expert"] for summary in summaries),
    }


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("preset", choices=PRESETS)
    arguments = parser.parse_args()
    jobs = [
        (arguments.runs, pair_name, learner, step_count, reward, method)
        for axes in PRESETS[arguments.preset]
        for pair_name, (learner, step_count), reward, method in itertools.product(*axes)
    ]
    if arguments.preset == "small":
        collect_results("study", measure_setting, jobs)
    else:  # Sequential, because processes that share a GPU are very slow.
        write_results("study_full", [measure_setting(*job) for job in jobs])


if __name__ == "__main__":
    main()
