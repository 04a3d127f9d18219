"""The entry point of the `rjax` command."""

import os
import sys
from typing import NoReturn

import click

from rjax.cli.commands import cli
from rjax.errors import InputError, TrainingError
from rjax.utils.interrupts import Terminated, raise_on_sigterm
from rjax.utils.timing import measure_command


def main() -> None:
    """Runs the command line.

    It exits with 2 for bad input, 1 for a failure, 130 for Ctrl-C and 143 for SIGTERM.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA logs a slow compilation as an error.
    try:
        with raise_on_sigterm(), measure_command():
            cli(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _exit_with_message(2, error.format_message(), error)
    except InputError as error:
        _exit_with_message(2, str(error), error)
    except (TrainingError, OSError) as error:
        _exit_with_message(1, str(error), error)
    except click.Abort as error:
        if isinstance(error.__cause__, Terminated):
            _exit_with_message(143, "terminated.", error.__cause__)
        _exit_with_message(130, "interrupted.", error.__cause__)


def _exit_with_message(status: int, message: str, error: BaseException | None) -> NoReturn:
    click.echo("\n".join([f"rjax: {message}", *getattr(error, "__notes__", [])]), err=True)
    sys.exit(status)
