"""Runs an analysis of a pair or of an existing transfer."""

import tempfile
import time

from rjax.analysis.measurements import measure_path
from rjax.analysis.result import Analysis
from rjax.errors import InputError
from rjax.morphology.loaders.load import RobotLike
from rjax.options import OptionValues, format_flag, select_options, validate_options
from rjax.pipeline.job import Job
from rjax.pipeline.transfer import TransferJob
from rjax.pipeline.transfer_request import TransferRequest
from rjax.policy_io.source import PolicyLike
from rjax.runs.config import ENV_OPTIONS
from rjax.runs.output_directory import OutputDirectory, check_output_path, reserve_output_directory
from rjax.runs.pair_file import Pair
from rjax.runs.run_directory import EXPERT_FILE
from rjax.runs.transfer_config import TRANSFER_OPTIONS
from rjax.utils.paths import PathLike

ANALYSIS_OPTIONS = ENV_OPTIONS | select_options(TRANSFER_OPTIONS, "path", "source_period")


def analyze_path(
    source: RobotLike | Job,
    target: RobotLike | None,
    policy: PolicyLike | None,
    out: PathLike | None,
    derivatives: bool,
    options: OptionValues,
) -> Analysis:
    """Measures the expert along the path, and writes the results into a new directory.

    `source` may be the job of an existing transfer. See `rjax.analyze` for the other arguments.
    """
    start_time = time.monotonic()
    options = validate_options(ANALYSIS_OPTIONS, options)
    check_output_path(out)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if isinstance(source, Job):
            job = _validate_existing_job(source, policy, options)
        else:
            pair = Pair.from_arguments(source, target)
            job = _create_job(pair, policy, options, temporary_directory)
        morph = job.problem.env.morph
        if not morph.groups:
            raise InputError("the two robots do not differ, so there is no path to analyze.")
        measurements = measure_path(job, options.get("seed", 0), with_slopes=derivatives)
    title = job.config.names.title
    with reserve_output_directory(out, f"{title}-analysis") as path, OutputDirectory(path).create():
        analysis = Analysis(
            folder=path,
            title=title,
            morph=morph,
            measurements=measurements,
            elapsed_seconds=time.monotonic() - start_time,
        )
        analysis.write_files()
    return analysis


def _create_job(
    pair: Pair, policy: PolicyLike | None, options: OptionValues, directory: PathLike
) -> TransferJob:
    """Creates a transfer that is never trained, which imports the policy and finds the route."""
    request = TransferRequest.from_arguments(pair, policy)
    if request.policy is None:
        raise InputError("--policy is missing. `rjax train` makes one for the source.")
    job = request.create_job(request.resolve_config({**options, "backend": "native"}), directory)
    job.prepare_route()
    return job


def _validate_existing_job(
    job: Job, policy: PolicyLike | None, options: OptionValues
) -> TransferJob:
    overridden_names = [name for name in options if name != "seed"]
    if policy is not None:
        overridden_names.append("policy")
    if overridden_names:
        raise InputError(
            f"{format_flag(overridden_names[0])} cannot be changed for the run '{job.run.path}'."
        )
    if not isinstance(job, TransferJob) or not job.run.has_file(EXPERT_FILE):
        raise InputError(
            f"'{job.run.path}' has no expert for a source robot, which an analysis needs."
        )
    return job
