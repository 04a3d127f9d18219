"""Path types, and the directory of the built-in robots."""

import os
from pathlib import Path

type PathLike = str | os.PathLike[str]

# A wheel has `robots/` inside the package; a checkout has it next to the package.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
ROBOTS_DIRECTORY = _PACKAGE_DIRECTORY / "robots"
if not ROBOTS_DIRECTORY.is_dir():
    ROBOTS_DIRECTORY = _PACKAGE_DIRECTORY.parent / "robots"

BUILTIN_PAIRS = {path.stem: path for path in sorted(ROBOTS_DIRECTORY.glob("*.toml"))}
BUILTIN_EXPERTS = {path.stem: path for path in sorted(ROBOTS_DIRECTORY.glob("experts/*.onnx"))}
