"""The Hand Manipulation Suite with sparse rewards: DAPG on the hand, then transfer to the gripper.

DATA is a directory with the DAPG authors' policies and door demonstrations; see docs/hand.md.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from common import (
    EVALUATION_SEED,
    SEEDS,
    ResultRow,
    collect_results,
    make_argument_parser,
    run_or_resume,
)

if TYPE_CHECKING:
    from rjax.pipeline.job import Result

DAPG_STEP_COUNTS = {"door": 850_000, "hammer": 600_000, "relocate": 600_000, "pen": 600_000}
BASELINE_STEP_COUNT = 4_200_000
SUCCESS_THRESHOLDS = {"door": 0.9, "hammer": 0.9, "relocate": 0.9, "pen": 0.85}


def load_dapg_policy(data_directory: Path, task_name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Returns one of the DAPG authors' policies, as a function from observation to mean action."""
    weights = dict(np.load(data_directory / f"{task_name}_policy.npz"))

    def compute_action(obs: np.ndarray) -> np.ndarray:
        hidden = (obs - weights["in_shift"]) / (weights["in_scale"] + 1e-8)
        for layer_index in range(2):
            hidden = np.tanh(hidden @ weights[f"w{layer_index}"] + weights[f"b{layer_index}"])
        output = hidden @ weights["w2"] + weights["b2"]
        return output * weights["out_scale"] + weights["out_shift"]

    return compute_action


def measure_hand_training(
    runs_directory: Path, data_directory: Path, task_name: str, method: str
) -> ResultRow:
    """Trains on the five-finger hand, with demonstrations ("dapg") or without them ("alone")."""
    import rjax

    runs_directory.mkdir(parents=True, exist_ok=True)
    options: dict[str, Any] = {"task": task_name, "reward": "sparse"}
    if method == "dapg":
        demos_directory = data_directory if task_name == "door" else runs_directory
        demos_path = demos_directory / f"{task_name}_demos.npz"
        if not demos_path.exists():
            policy = load_dapg_policy(data_directory, task_name)
            rjax.record("adroit", policy=policy, out=demos_path, **options)
        options["demos"] = demos_path
    output_directory = runs_directory / f"adroit-{task_name}-{method}"
    step_count = DAPG_STEP_COUNTS[task_name]
    result = run_or_resume("train", output_directory, "adroit", steps=step_count, **options)
    return {"task": task_name, "method": method, **summarize_result(result, task_name)}


def measure_gripper_transfer(
    runs_directory: Path, task_name: str, method: str, reward: str, seed: int
) -> ResultRow:
    options = {"method": method, "reward": reward, "seed": seed}
    step_count = None if method == "evolve" else BASELINE_STEP_COUNT
    pair_name = f"hand-{task_name}"
    output_directory = runs_directory / f"{pair_name}-{method}-{reward}-{seed}"
    result = run_or_resume("transfer", output_directory, pair_name, steps=step_count, **options)
    return {"task": task_name, **options, **summarize_result(result, task_name)}


def summarize_result(result: "Result", task_name: str) -> ResultRow:
    """`steps_to_goal` is when training, with its action noise, first reached the threshold."""
    import rjax
    from rjax.jobs import open_job
    from rjax.reporting.comparison import RunOutcome

    outcome = RunOutcome(open_job(result.folder).run)
    steps_to_threshold = outcome.compute_steps_to_threshold(SUCCESS_THRESHOLDS[task_name])
    return {
        "steps": result.summary["env_steps"],
        "before": result.summary["zero_shot_score"],
        "success": rjax.eval(result.folder, episodes=100, seed=EVALUATION_SEED)["score"],
        "steps_to_goal": None if math.isinf(steps_to_threshold) else int(steps_to_threshold),
        "seconds": round(result.summary["seconds"]),
    }


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    arguments = parser.parse_args()
    hand_jobs = [
        (arguments.runs, arguments.data, task_name, method)
        for task_name in DAPG_STEP_COUNTS
        for method in ("dapg", "alone")
    ]
    collect_results("dapg", measure_hand_training, hand_jobs)

    settings = [(task_name, "evolve", "sparse", 0) for task_name in ("relocate", "hammer")]
    settings += [("door", "evolve", "sparse", seed) for seed in SEEDS]
    settings += [
        ("door", method, reward, 0)
        for method in ("scratch", "finetune", "dapg")
        for reward in ("sparse", "dense")
    ]
    gripper_jobs = [(arguments.runs, *setting) for setting in settings]
    collect_results("gripper", measure_gripper_transfer, gripper_jobs)


if __name__ == "__main__":
    main()
