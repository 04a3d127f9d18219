"""Compares SAC and TD3 with Stable-Baselines3's on HalfCheetah-v5. It requires that package.

Both have a 64 × 64 actor, two 128 × 128 critics, batches of 128, and one gradient step per
environment step. SAC updates its actor at every gradient step, and TD3 at every second one.
"""

import time
from pathlib import Path

from common import (
    SEEDS,
    ResultRow,
    collect_results,
    evaluate_in_gymnasium,
    parse_runs_directory,
    run_or_resume,
)

STEP_COUNT = 30_720
WARMUP_STEP_COUNT = 2048
RJAX_STEPS_PER_UPDATE = 256
EPISODE_COUNT = 10


def train_with_rjax(runs_directory: Path, learner: str, seed: int) -> ResultRow:
    from rjax.jobs import open_job

    result = run_or_resume(
        "train",
        runs_directory / f"cheetah-{learner}-{seed}",
        "cheetah",
        task="cheetah",
        learner=learner,
        steps=STEP_COUNT,
        seed=seed,
        episodes=1,
        actor_delay=1 if learner == "sac" else 2,
        warmup=WARMUP_STEP_COUNT // RJAX_STEPS_PER_UPDATE,
    )
    first_row, *_, last_row = open_job(result.folder).run.read_metrics()
    robot_path = result.folder / "target.xml"
    scores = evaluate_in_gymnasium(result.policy, robot_path, "cheetah", EPISODE_COUNT)
    elapsed_seconds = last_row["seconds"] - first_row["seconds"]
    return {
        "score": scores["score"],
        "steps_per_second": round((last_row["steps"] - first_row["steps"]) / elapsed_seconds),
        "seconds": round(last_row["seconds"]),
    }


def train_with_sb3(learner: str, seed: int) -> ResultRow:
    import numpy as np
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(1)
    action_noise = NormalActionNoise(np.zeros(6), np.full(6, 0.1)) if learner == "td3" else None
    model = getattr(sb3, learner.upper())(
        "MlpPolicy",
        "HalfCheetah-v5",
        learning_rate=1e-3,  # TD3's default, and 3 times SAC's
        learning_starts=WARMUP_STEP_COUNT,
        batch_size=128,
        action_noise=action_noise,
        policy_kwargs={"net_arch": {"pi": [64, 64], "qf": [128, 128]}},
        seed=seed,
    )
    start_time = time.monotonic()
    model.learn(WARMUP_STEP_COUNT)
    warmup_end_time = time.monotonic()
    model.learn(STEP_COUNT - WARMUP_STEP_COUNT, reset_num_timesteps=False)
    end_time = time.monotonic()
    return {
        "score": round(float(evaluate_policy(model, model.get_env(), EPISODE_COUNT)[0])),
        "steps_per_second": round((STEP_COUNT - WARMUP_STEP_COUNT) / (end_time - warmup_end_time)),
        "seconds": round(end_time - start_time),
    }


def measure_training(runs_directory: Path, tool: str, learner: str, seed: int) -> ResultRow:
    row = {"tool": tool, "learner": learner, "seed": seed}
    if tool == "rjax":
        return row | train_with_rjax(runs_directory, learner, seed)
    return row | train_with_sb3(learner, seed)


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    jobs = [
        (runs_directory, tool, learner, seed)
        for learner in ("sac", "td3")
        for seed in SEEDS
        for tool in ("rjax", "sb3")
    ]
    collect_results("off_policy", measure_training, jobs)


if __name__ == "__main__":
    main()
