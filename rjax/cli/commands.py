"""The commands. Each calls the function of the same name in `rjax.api`, and prints its result."""

import statistics
from collections.abc import Callable
from typing import Any

import click

from rjax import api
from rjax.cli.lazy_command import LazyCommand

_out_option = click.option("--out", metavar="DIR", help="A new directory for the run.  [runs/NAME]")
_policy_option = click.option(
    "--policy",
    metavar="P",
    help="The source's policy: a built-in name, run, ONNX file, or Brax or rsl_rl checkpoint.",
)
_ray_option = click.option("--ray", metavar="ADDRESS", help="A Ray cluster that trains the cells.")


@click.group(context_settings={"help_option_names": ["--help"], "max_content_width": 100})
@click.version_option(package_name="rjax")
def cli() -> None:
    """Transfers a policy between robots by training on the robots that interpolate them."""


@cli.command(cls=LazyCommand, options_path="rjax.runs.transfer_config:TRANSFER_OPTIONS")
@click.argument("source", metavar="PAIR | SOURCE")
@click.argument("target", required=False)
@_policy_option
@_out_option
def transfer(source: str, target: str | None, **options: Any) -> None:
    """Transfer a policy from a source robot to a target."""
    _run_with_progress(api.transfer, source, target, **options)


@cli.command(cls=LazyCommand, options_path="rjax.runs.training_config:TRAIN_OPTIONS")
@click.argument("robot")
@_out_option
def train(robot: str, **options: Any) -> None:
    """Train a policy for one robot."""
    _run_with_progress(api.train, robot, **options)


@cli.command(cls=LazyCommand, options_path="rjax.fusion.config:FUSE_OPTIONS")
@click.argument("task")
@click.option("--robot", metavar="ROBOT", help="The new scene.  [the task's own]")
@click.option("--policy", metavar="P", multiple=True, help="A policy to fuse. Give two or more.")
@_out_option
def fuse(task: str, **options: Any) -> None:
    """Fuse several policies into one for a new scene."""
    _run_with_progress(api.fuse, task, **options)


@cli.command(cls=LazyCommand, options_path="rjax.design_search.config:DESIGN_OPTIONS")
@click.argument("kind", metavar="walker | fish")
@click.option("--from", "start", metavar="ROBOT", help="A robot to refine.")
@_out_option
def design(kind: str, **options: Any) -> None:
    """Evolve a body together with its policy."""
    _run_with_progress(api.design, kind, **options)


@cli.command(cls=LazyCommand, options_path="rjax.planning.config:PLAN_OPTIONS")
@click.argument("robot", metavar="ROBOT | PAIR | SOURCE")
@click.argument("target", required=False)
@_out_option
def plan(robot: str, target: str | None, **options: Any) -> None:
    """Generate episodes by model-based planning, without a policy."""
    _run_with_progress(api.plan, robot, target, **options)


@cli.command(cls=LazyCommand, options_path="rjax.reporting.correspondence:MATCH_OPTIONS")
@click.argument("source", metavar="PAIR | SOURCE")
@click.argument("target", required=False)
@click.option("--out", metavar="FILE", help="A new pair file to write, with an image next to it.")
def match(source: str, target: str | None, **options: Any) -> None:
    """Match the joints of the source to those of the target."""
    click.echo(api.match(source, target, **options))


@cli.command(cls=LazyCommand, options_path="rjax.pipeline.recording:RECORD_OPTIONS")
@click.argument("robot")
@click.option("--policy", metavar="P", required=True, help="Any policy that `transfer` accepts.")
@click.option("--out", metavar="FILE", required=True, help="A new .npz file.")
def record(robot: str, **options: Any) -> None:
    """Record a policy's episodes as demonstrations."""
    result = api.record(robot, **options)
    click.echo(f"{result['episodes']} episodes, {result['steps']:,} steps: {options['out']}")


@cli.command(cls=LazyCommand, options_path="rjax.sweeps.grid:SWEEP_OPTIONS", accepts_lists=True)
@click.argument("source", metavar="PAIR,... | SOURCE")
@click.argument("target", required=False)
@_policy_option
@_out_option
@_ray_option
def sweep(source: str, target: str | None, **options: Any) -> None:
    """Run a transfer for each combination of option values.

    An option takes a list, as in --h 0,1,2, or with --random a range, as in --lr 1e-4:1e-2.
    """
    _run_with_progress(api.sweep, source, target, counts_cells=True, **options)


@cli.command(cls=LazyCommand)
@click.argument("directory", metavar="DIR")
@_ray_option
def resume(directory: str, ray: str | None) -> None:
    """Continue a run or a sweep from its last checkpoints."""
    _run_with_progress(api.resume, directory, counts_cells=True, ray=ray)


@cli.command(cls=LazyCommand, options_path="rjax.sweeps.grid:REPORT_OPTIONS")
@click.argument("directories", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="A new directory.  [a sweep's own, or runs/comparison]")
def report(directories: tuple[str, ...], **options: Any) -> None:
    """Compare runs and sweeps."""
    click.echo(api.report(*directories, **options))


@cli.command(cls=LazyCommand, options_path="rjax.analysis.driver:ANALYSIS_OPTIONS")
@click.argument("source", metavar="PAIR | DIR | SOURCE")
@click.argument("target", required=False)
@_policy_option
@click.option("--out", metavar="DIR", help="A new directory.  [runs/NAME-analysis]")
@click.option(
    "--derivatives/--no-derivatives",
    default=True,
    help="Also compute the derivative of the reward with respect to α.  [on]",
)
def analyze(source: str, target: str | None, **options: Any) -> None:
    """Find where a policy fails on the path, and which parts cause that."""
    click.echo(api.analyze(source, target, **options))


@cli.command("eval", cls=LazyCommand, options_path="rjax.pipeline.evaluation:EVAL_OPTIONS")
@click.argument("directory", metavar="DIR")
def evaluate(directory: str, **options: Any) -> None:
    """Score a run's policy in C MuJoCo on the unmodified target."""
    from rjax.rollouts.evaluation import format_score

    result = api.eval(directory, **options)
    returns, is_success_rate = result["returns"], result["measure"] == "success"
    range_label = "returns from" if is_success_rate else "from"
    click.echo(
        f"score {format_score(result['score'], is_success_rate)} over {len(returns)} episodes "
        f"({range_label} {min(returns):,.1f} to {max(returns):,.1f}), "
        f"which last {statistics.mean(result['lengths']):,.0f} steps on average"
    )


@cli.command(cls=LazyCommand)
@click.argument("directory", metavar="DIR")
def view(directory: str) -> None:
    """Show a run's policy in MuJoCo's viewer."""
    api.view(directory)


@cli.command("list")
def list_builtins() -> None:
    """List the built-in pairs, experts, robots and tasks."""
    for heading, descriptions in api.list().items():
        click.echo(heading)
        for name, description in descriptions.items():
            click.echo(f"  {name:22}{description}")


def _run_with_progress(
    function: Callable[..., object], *arguments: Any, counts_cells: bool = False, **options: Any
) -> None:
    from rjax.cli.progress import ProgressBar

    with ProgressBar() as bar:
        if counts_cells:
            options["on_cell_end"] = bar.update_cell_count
        result = function(*arguments, progress=bar.update_run, **options)
    click.echo(result)
