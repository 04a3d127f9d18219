"""Compares policy fusion with fine-tuning, and with DDPG trained from scratch.

The method names are the paper's: HER is hindsight experience replay, MGR is the guided reward, and
DMF-n is the fusion of n policies.
"""

from pathlib import Path

import numpy as np
from common import (
    EVALUATION_SEED,
    SEEDS,
    ResultRow,
    collect_results,
    parse_runs_directory,
    run_or_resume,
    score_train_state,
)

METHODS = ("DDPG+HER", "+MGR", "DMF-2+MGR", "DMF-3+MGR", "fine-tuning")
FUSED_POLICY_COUNTS = {"DMF-2+MGR": 2, "DMF-3+MGR": 3}
STEP_COUNT_BY_TASK = {"push": 200_000, "slide": 400_000}
DEFAULT_STEP_COUNT = 400_000
CHECKPOINT_COUNT = 4
EPISODE_COUNT = 200


def score_source_policies(task_name: str, variant: str) -> dict[str, float]:
    """Returns the zero-shot success rate of each of the task's experts on the robot `variant`."""
    from rjax import Morph
    from rjax.envs.environment import Environment
    from rjax.policy_io.onnx_policy import load_policy
    from rjax.rollouts.evaluation import evaluate_policy
    from rjax.tasks.loading import make_task
    from rjax.utils.paths import BUILTIN_EXPERTS

    env = Environment(Morph.from_robot(variant), make_task(task_name), "native")
    scores = {}
    for suffix in "abc":
        name = f"{task_name}-{suffix}"
        policy, _ = load_policy(BUILTIN_EXPERTS[name], name)
        scores[name] = evaluate_policy(env, policy, np.ones(EPISODE_COUNT), EVALUATION_SEED).score
    return scores


def measure_method(
    runs_directory: Path, variant: str, method: str, seed: int, step_count: int
) -> ResultRow:
    from rjax.fusion.config import DDPG_LEARNING_RATE
    from rjax.jobs import open_job

    task_name = variant.partition("-")[0]
    output_directory = runs_directory / f"fusion-{variant}-{method}-{seed}-{step_count}"
    source_scores = score_source_policies(task_name, variant)
    options = {"seed": seed, "steps": step_count, "checkpoints": CHECKPOINT_COUNT}
    if method in FUSED_POLICY_COUNTS:
        policies = list(source_scores)[: FUSED_POLICY_COUNTS[method]]
        result = run_or_resume("fuse", output_directory, variant, policy=policies, **options)
    elif method == "fine-tuning":
        source = max(source_scores, key=source_scores.get)  # names both a robot and its expert
        options |= {"task": task_name, "policy": source, "method": "finetune"}
        options["lr"] = DDPG_LEARNING_RATE
        result = run_or_resume("transfer", output_directory, source, variant, **options)
    else:
        options |= {"task": task_name, "reward": "dense" if "MGR" in method else "sparse"}
        result = run_or_resume("train", output_directory, variant, **options)

    row = {"variant": variant, "method": method, "seed": seed}
    row["best source"] = max(source_scores.values())
    job = open_job(output_directory)
    template, checkpoints = job.make_initial_state(), job.run.checkpoints
    for stage, number in enumerate(checkpoints.list_numbers()[-CHECKPOINT_COUNT:], start=1):
        state = checkpoints.restore(number, template)
        row[f"stage {stage}"] = score_train_state(job, state, EPISODE_COUNT)
    return row | {"steps": step_count, "seconds": round(result.summary["seconds"])}


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    jobs = []
    for task_name, step_count in STEP_COUNT_BY_TASK.items():
        for variant in (f"{task_name}-{number}" for number in (1, 2, 3)):
            for seed in SEEDS if variant == "push-3" else SEEDS[:1]:
                jobs += [(runs_directory, variant, method, seed, step_count) for method in METHODS]
                # A quarter of the budget is a separate run, so that its learning rates anneal.
                jobs.append((runs_directory, variant, "DMF-3+MGR", seed, step_count // 4))
                if step_count < DEFAULT_STEP_COUNT and seed == 0:
                    jobs.append((runs_directory, variant, "DMF-3+MGR", seed, DEFAULT_STEP_COUNT))
    collect_results("fusion", measure_method, jobs)


if __name__ == "__main__":
    main()
