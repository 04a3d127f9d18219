"""Tests each imitation baseline where it should work: with Gymnasium's Ant as source and target.

Training uses the sparse reward, which alone gives no learning signal. Scores use the dense reward.
"""

from pathlib import Path

from common import (
    ResultRow,
    collect_results,
    evaluate_in_gymnasium,
    parse_runs_directory,
    run_or_resume,
)

STEP_COUNT_BY_METHOD = {
    "bc": 20_000,
    "dapg": 1_000_000,
    "soil": 1_000_000,
    "irl": 3_000_000,
    "scratch": 1_000_000,
}


def measure_method(runs_directory: Path, method: str) -> ResultRow:
    options = {"task": "ant", "policy": "ant", "reward": "sparse", "episodes": 2}
    options |= {"method": method, "steps": STEP_COUNT_BY_METHOD[method]}
    output_directory = runs_directory / f"ant-itself-{method}"
    result = run_or_resume("transfer", output_directory, "ant", "ant", **options)
    robot_path, expert_path = output_directory / "target.xml", output_directory / "expert.onnx"
    score = evaluate_in_gymnasium(result.policy, robot_path, "ant")["score"]
    expert_score = evaluate_in_gymnasium(expert_path, robot_path, "ant")["score"]
    return {
        "method": method,
        "steps": result.summary["env_steps"],
        "score": score,
        "share": round(score / expert_score, 2),
    }


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    jobs = [(runs_directory, method) for method in STEP_COUNT_BY_METHOD]
    collect_results("imitation", measure_method, jobs)


if __name__ == "__main__":
    main()
