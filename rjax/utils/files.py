"""Atomic writes, TOML input and format version checks."""

import os
import tomllib
from pathlib import Path
from typing import Any

from rjax.errors import InputError


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes `content` to `path`. A crash leaves either the previous file or the complete one."""
    partial_path = path.with_name(f".{path.name}.partial")
    with partial_path.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    partial_path.replace(path)


def read_toml(path: Path) -> dict[str, Any]:
    """Parses the TOML file at `path`, and raises `InputError` if that fails."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        is_escape_error = "\\" in str(error) or "hex value" in str(error)
        advice = " Write paths with /." if is_escape_error else ""
        raise InputError(f"'{path}' cannot be read as TOML in UTF-8: {error}.{advice}") from None


def check_format_version(version: object, *supported_versions: int, file_name: object) -> None:
    """Raises `InputError` unless `version` is one of `supported_versions`."""
    if version not in supported_versions:
        supported = " or ".join(map(str, supported_versions))
        raise InputError(
            f"'{file_name}' has format {version!r}, and this rjax reads format {supported}."
        )
