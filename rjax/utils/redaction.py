"""Removes absolute paths and the user's name from the files that users share."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

_QUOTED_PATH = re.compile(r"(?<!\w)'([^']*[/\\][^']*)'(?!\w)")


def redact_path(value: str) -> str:
    """Returns the last component of an absolute path, and any other `value` without a user name.

    A relative path through the user's directory starts at "~" instead.
    """
    path, user_name = PureWindowsPath(value), Path.home().name  # It splits at both / and \.
    if path.root:
        return "~" if path.name == user_name else path.name
    if len(path.parts) > 1 and user_name in path.parts:
        start = len(path.parts) - path.parts[::-1].index(user_name)
        return "/".join(["~", *path.parts[start:]])
    return value


def redact_text(text: str, known_paths: Iterable[str] = ()) -> str:
    """Applies `redact_path` to `known_paths` and to each path in single quotes within `text`."""
    for path in sorted(known_paths, key=len, reverse=True):
        text = text.replace(path, redact_path(path))
    return _QUOTED_PATH.sub(lambda match: f"'{redact_path(match[1])}'", text)


def redact_command(command: str) -> str:
    """Applies `redact_path` to each argument of shell commands that are joined by `&&`."""
    arguments = map(redact_path, shlex.split(command))
    return " ".join(word if word == "&&" else shlex.quote(word) for word in arguments)
