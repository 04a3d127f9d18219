"""Compares the design search with its baselines and ablations, and refinement with a fixed body."""

from pathlib import Path
from typing import Any

from common import SEEDS, ResultRow, collect_results, parse_runs_directory, run_or_resume

SEARCH_STEP_COUNT = 10_000_000
REFINEMENT_STEP_COUNT = 3_000_000
EPISODE_COUNT = 20
METHODS = ("nge", "mlp", "random")
ABLATIONS = ("no inheritance", "no pruning", "no uncertainty")
OPTIONS_BY_VARIANT: dict[str, dict[str, Any]] = {
    "nge": {},
    "mlp": {"method": "mlp"},
    "random": {"method": "random"},
    "no inheritance": {"inheritance": False},
    "no pruning": {"pruning": False},
    "no uncertainty": {"uncertainty": False},
}
KIND_BY_REFINED_ROBOT = {"fish": "fish", "walker": "walker", "cheetah": "walker"}
SUMMARY_COLUMNS = ("target_score", "coarse_score", "seconds", "species", "diverged", "refused")


def measure_search(runs_directory: Path, kind: str, variant: str, seed: int) -> ResultRow:
    output_directory = runs_directory / f"design-{kind}-{variant.replace(' ', '-')}-{seed}"
    options = {"steps": SEARCH_STEP_COUNT, "seed": seed, **OPTIONS_BY_VARIANT[variant]}
    summary = run_or_resume("design", output_directory, kind, **options).summary
    row = {"kind": kind, "variant": variant, "seed": seed}
    return row | {column: round(summary[column]) for column in SUMMARY_COLUMNS}


def measure_refinement(runs_directory: Path, robot_name: str) -> ResultRow:
    """The fixed body is the search's initial species, trained at the search's timestep."""
    import numpy as np

    from rjax import Morph
    from rjax.design_search.evolution import TIMESTEP_REFINEMENT
    from rjax.design_search.job import DesignSearchJob, load_design_space
    from rjax.design_search.species.compiler import compile_species
    from rjax.envs.environment import Environment
    from rjax.pipeline.single_robot import SingleRobotJob
    from rjax.rollouts.evaluation import evaluate_policy

    refined_result = run_or_resume(
        "design",
        runs_directory / f"refine-{robot_name}",
        KIND_BY_REFINED_ROBOT[robot_name],
        start=robot_name,
        steps=REFINEMENT_STEP_COUNT,
    )
    search_run = DesignSearchJob.open(refined_result.folder).run
    design_space = load_design_space(search_run)
    fixed_body = compile_species(design_space, design_space.start_species)
    fixed_result = run_or_resume(
        "train",
        runs_directory / f"fixed-{robot_name}",
        fixed_body.robot,
        task=search_run.config.env.task.name,
        steps=REFINEMENT_STEP_COUNT,
        coarse=0,
    )
    fixed_job = SingleRobotJob.open(fixed_result.folder)
    fine_morph = Morph.from_robot(fixed_body.refine_timestep(TIMESTEP_REFINEMENT))
    fine_env = Environment(fine_morph, fixed_job.problem.env.task, "native")
    fixed_episodes = evaluate_policy(fine_env, fixed_job.load_policy(), np.ones(EPISODE_COUNT), 0)
    return {
        "robot": robot_name,
        "fixed": round(fixed_episodes.score),
        "refined": round(refined_result.summary["target_score"]),
        "fixed, coarse": round(fixed_result.summary["target_score"]),
        "refined, coarse": round(refined_result.summary["coarse_score"]),
    }


def main() -> None:
    runs_directory = parse_runs_directory(__doc__)
    search_jobs = [
        (runs_directory, kind, method, seed)
        for kind in ("walker", "fish")
        for method in METHODS
        for seed in SEEDS
    ]
    search_jobs += [(runs_directory, "walker", ablation, 0) for ablation in ABLATIONS]
    collect_results("design", measure_search, search_jobs)
    refinement_jobs = [(runs_directory, robot_name) for robot_name in KIND_BY_REFINED_ROBOT]
    collect_results("refinement", measure_refinement, refinement_jobs)


if __name__ == "__main__":
    main()
