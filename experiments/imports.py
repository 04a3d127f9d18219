"""Imports the policies that `peers.py` trained, and transfers them to the Ant with longer legs.

    python experiments/peers.py sb3 runs/experiments
    python experiments/peers.py brax runs/experiments

Each policy and its import are evaluated on the same episodes in Gymnasium, on the source's file.
"""

from importlib.resources import files
from pathlib import Path

from common import ResultRow, collect_results, parse_runs_directory, run_or_resume

# Brax's policy often falls, so its returns have a higher variance.
EPISODE_COUNT_BY_POLICY = {"sb3.onnx": 50, "brax": 400}
ANT_ACTION_SIZE = 8


def compute_mean_return(policy_path: Path, robot_path: Path, episode_count: int) -> int:
    import gymnasium

    from rjax.policy_io.external import load_external_policy

    policy = load_external_policy(policy_path, policy_path.name, ANT_ACTION_SIZE)
    env = gymnasium.make("Ant-v5", xml_file=str(robot_path), contact_cost_weight=0)
    total_reward = 0.0
    for episode_index in range(episode_count):
        obs, _ = env.reset(seed=episode_index)
        done = False
        while not done:
            action = policy.act(obs[None, : policy.observation_size].astype("float32"))[0]
            obs, reward, terminated, truncated, _ = env.step(action.clip(-1, 1))
            total_reward += float(reward)
            done = terminated or truncated
    return round(total_reward / episode_count)


def measure_import(runs_directory: Path, policy_name: str) -> ResultRow:
    from rjax.morphology.loaders.load import find_robot_file
    from rjax.runs.pair_file import Pair

    if policy_name == "brax":
        source = Path(str(files("brax") / "envs/assets/ant.xml"))
    else:
        source = find_robot_file("ant")
    target = Pair.load("ant-leg-emerge").target
    policy_path = runs_directory / policy_name
    output_directory = runs_directory / f"imported-{policy_name}"
    options = {"task": "ant", "policy": policy_path, "steps": 1_000_000}
    summary = run_or_resume("transfer", output_directory, source, target, **options).summary
    episode_count = EPISODE_COUNT_BY_POLICY[policy_name]
    return {
        "policy": policy_name,
        "original": compute_mean_return(policy_path, source, episode_count),
        "imported": compute_mean_return(output_directory / "expert.onnx", source, episode_count),
        "zero_shot_score": round(summary["zero_shot_score"]),
        "target_score": round(summary["target_score"]),
    }


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    jobs = [(runs_directory, policy_name) for policy_name in EPISODE_COUNT_BY_POLICY]
    collect_results("imports", measure_import, jobs)


if __name__ == "__main__":
    main()
