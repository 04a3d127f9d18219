"""The exceptions of the public API, and helpers that build their messages."""

import difflib
from collections.abc import Collection, Mapping


class InputError(ValueError):
    """An argument, option or file is invalid. The message names it."""


class TrainingError(RuntimeError):
    """Training cannot continue. The checkpoints of the run are intact."""


def format_single_line(error: BaseException | str) -> str:
    """Returns the message of `error` on one line, without a trailing period."""
    return " ".join(str(error).split()).rstrip(".")


def make_unknown_name_error(kind: str, name: str, valid_names: Collection[str]) -> InputError:
    """Returns the error for a `name` that is not in `valid_names`, with the closest match."""
    close_matches = difflib.get_close_matches(name, valid_names, n=1)
    suggestion = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    return InputError(
        f"unknown {kind} '{name}'.{suggestion} Choose from: {', '.join(valid_names)}."
    )


def get_entry[T](kind: str, name: str, table: Mapping[str, T]) -> T:
    """Returns `table[name]`, or raises an `InputError` that lists the keys of `table`."""
    if name not in table:
        raise make_unknown_name_error(kind, name, table)
    return table[name]
