"""`rjax eval` and `rjax view`, for a run of any command."""

from typing import Any

from rjax.options import OptionValues, replace_default, validate_options
from rjax.pipeline.job import Job
from rjax.reporting.viewer import check_display, show_viewer
from rjax.runs.config import RUN_OPTIONS
from rjax.runs.run_directory import REPORT_FILE

EVAL_OPTIONS = {
    "episodes": replace_default(
        RUN_OPTIONS["episodes"], None, "Number of episodes. Defaults to the run's."
    ),
    "seed": replace_default(
        RUN_OPTIONS["seed"], None, "The seed of the initial states. Defaults to the run's."
    ),
}


def evaluate_job(job: Job, options: OptionValues) -> dict[str, Any]:
    """Scores the policy of a run, or the episodes of a plan."""
    given = validate_options(EVAL_OPTIONS, options)
    episodes = job.sample_episodes(given.get("episodes"), given.get("seed"))
    return {
        "score": episodes.score,
        "measure": "success" if job.problem.env.task.has_success else "return",
        "returns": episodes.returns.tolist(),
        "lengths": episodes.lengths.tolist(),
    }


def view_job(job: Job) -> None:
    """Shows episodes on the target in MuJoCo's viewer, until the window is closed."""
    check_display(job.run.path / REPORT_FILE)
    poses = (
        (qpos, episode.scenery_offsets[0])
        for episode in job.iterate_episodes()
        for qpos in episode.qpos[: episode.lengths[0], 0]
    )
    show_viewer(job.problem.env.morph.target.robot, job.problem.env.period, poses)
