"""Compares the default method with the baselines on random, asymmetric, heavy Ants.

The Ants of seeds 1 and 2 were used to tune the defaults. The others are held out.
"""

import statistics
from pathlib import Path

import mujoco
import numpy as np
from common import (
    ResultRow,
    collect_results,
    evaluate_in_gymnasium,
    group_rows,
    parse_runs_directory,
    run_or_resume,
)

HELD_OUT_SEEDS = (3, 4, 5, 6)
METHODS = ("evolve", "finetune", "scratch")
TEMPLATE_PATH = Path(__file__).parents[1] / "robots" / "ant-length-mass.xml"


def write_random_ant(seed: int, path: Path) -> str:
    """Writes the Ant of `seed` as an MJCF file, and returns a one-line description of it."""
    rng = np.random.default_rng(seed)
    thigh_lengths = rng.uniform(0.1, 0.55, 4).round(2)
    shin_lengths = rng.uniform(0.2, 0.7, 4).round(2)
    density = round(rng.uniform(80, 130))

    spec = mujoco.MjSpec.from_file(str(TEMPLATE_PATH))
    for leg_index in range(4):
        thigh, shin = spec.body(f"thigh_{leg_index + 1}"), spec.body(f"shin_{leg_index + 1}")
        direction = np.sign(thigh.pos)
        shin.pos = direction * thigh_lengths[leg_index]
        thigh.geoms[0].fromto = [0, 0, 0, *direction * thigh_lengths[leg_index]]
        shin.geoms[0].fromto = [0, 0, 0, *direction * shin_lengths[leg_index]]
    for geom in spec.geoms:
        geom.density = density
    spec.compiler.savecompiled = False
    path.write_text(spec.to_xml())
    return f"thighs {thigh_lengths.tolist()}, shins {shin_lengths.tolist()}, density {density}"


def measure_method(runs_directory: Path, ant_seed: int, method: str) -> ResultRow:
    robot_path = runs_directory / f"ant-{ant_seed}.xml"
    output_directory = runs_directory / f"ant-{ant_seed}-{method}"
    options = {"task": "ant", "policy": "ant", "method": method}
    result = run_or_resume("transfer", output_directory, "ant", str(robot_path), **options)
    return {
        "ant": ant_seed,
        "method": method,
        "zero_shot_score": round(result.summary["zero_shot_score"]),
        "score": evaluate_in_gymnasium(result.policy, robot_path, "ant")["score"],
    }


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    runs_directory.mkdir(parents=True, exist_ok=True)
    for seed in HELD_OUT_SEEDS:
        print(f"Ant {seed}:", write_random_ant(seed, runs_directory / f"ant-{seed}.xml"))
    jobs = [(runs_directory, seed, method) for seed in HELD_OUT_SEEDS for method in METHODS]
    rows = collect_results("lopsided", measure_method, jobs)
    ratios = []
    for ant_rows in group_rows(rows, ["ant"]).values():
        default_score, *baseline_scores = (row["score"] for row in ant_rows)
        ratios.append(round(default_score / max(baseline_scores), 2))
    print("Default over the better baseline:", ratios, "median", statistics.median(ratios))


if __name__ == "__main__":
    main()
