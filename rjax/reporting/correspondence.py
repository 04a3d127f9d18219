"""`rjax match`: matches the joints of two robots, and validates the resulting morph."""

import dataclasses
import logging
import os
from pathlib import Path

import numpy as np
from PIL import Image

from rjax.envs.factory import load_task_robots
from rjax.errors import InputError
from rjax.morphology import checks
from rjax.morphology.loaders.urdf import UrdfOptions
from rjax.morphology.model.layout import get_joint_names
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.options import (
    OptionValues,
    build_options,
    get_option_fields,
    select_options,
    validate_options,
)
from rjax.reporting.joint_table import JointRow, build_joint_rows
from rjax.reporting.match_diagram import render_match_diagram
from rjax.reporting.rendering import concatenate_images, render_morph_path
from rjax.runs.config import ENV_OPTIONS
from rjax.runs.pair_file import ROBOT_SUFFIXES, Pair
from rjax.tasks.loading import make_task, split_task_file
from rjax.utils.paths import PathLike

MATCH_OPTIONS = select_options(ENV_OPTIONS, "task") | get_option_fields(UrdfOptions)
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Correspondence:
    """The result of `rjax.match`. `print` shows the joint table and the checks in C MuJoCo.

    Attributes:
        morph: The morph between the two robots.
        errors: The largest velocity error after one step, at the source and at the target.
        unstable: The α values at which the simulation of the standing robot diverged.
        files: The pair file and the preview image, if they were written.
    """

    morph: Morph
    errors: tuple[float, ...]
    unstable: list[float]
    files: tuple[Path, ...] = ()

    @property
    def joint_pairs(self) -> dict[str, str]:
        """The name of the target joint for each matched source joint."""
        return self.morph.joint_pairs

    def __str__(self) -> str:
        lines = [*self._format_joint_table(), "", *self._format_checks()]
        for embedding in self.morph.embeddings:
            lines += [f"Note on {note}" for note in embedding.robot.notes]
        lines += [f"Wrote {path}" for path in self.files]
        return "\n".join(lines)

    def _format_joint_table(self) -> list[str]:
        rows = [JointRow("source", "target", ""), *build_joint_rows(self.morph)]
        source_width = max(len(row.source) for row in rows) + 2
        target_width = max(len(row.target) for row in rows) + 2
        return [
            f"{row.source:{source_width}}{row.target:{target_width}}{row.remark}".rstrip()
            for row in rows
        ]

    def _format_checks(self) -> list[str]:
        lines = []
        if angle := np.degrees(self.morph.alignment.base_rotation.magnitude()):
            lines.append(f"The target is rotated by {angle:.0f}° relative to the source.")
        for role, error in zip(Role, self.errors, strict=True):
            status = "exact" if error < checks.EXACT_TOLERANCE else "NOT exact"
            lines.append(
                f"The {role.label} endpoint is {status}: one step differs by at most {error:.0e}."
            )
        if self.unstable:
            lines.append(f"UNSTABLE at α = {', '.join(map(str, self.unstable))}.")
        else:
            lines.append("The intermediate robots are stable.")
        return lines


def match_robots(pair: Pair, out: PathLike | None, options: OptionValues) -> Correspondence:
    """Builds and checks the morph of `pair`.

    Args:
        pair: The two robots.
        out: A new pair file to write, with every match pinned. A preview image goes next to it.
        options: Values of `MATCH_OPTIONS`, by public name.
    """
    given = validate_options(MATCH_OPTIONS, options)
    options = {**pair.options, **given}
    output_paths = None if out is None else _validate_output_paths(pair, os.fspath(out))
    task_name = options.get("task")
    if task_name and "task" not in given and split_task_file(task_name):
        _LOGGER.warning(
            f"The pair's task file '{task_name}' is not executed, so its defaults for a URDF do "
            "not apply. --task executes it."
        )
        task_name = None
    task = None if task_name is None else make_task(task_name)
    urdf_options = build_options(UrdfOptions, options)
    source, target = load_task_robots(pair.source, pair.target, task, task_name, urdf_options)
    morph = pair.build_morph(source, target)
    if output_paths:
        _write_pair_file(dataclasses.replace(pair, options=options), morph, *output_paths)
    return Correspondence(
        morph=morph,
        errors=tuple(checks.compute_endpoint_error(morph, role) for role in Role),
        unstable=checks.find_unstable_alphas(morph),
        files=output_paths or (),
    )


def _validate_output_paths(pair: Pair, out: str) -> tuple[Path, Path]:
    """Returns the paths of the pair file and the image, neither of which may exist."""
    if not all(isinstance(robot, str | os.PathLike) for robot in (pair.source, pair.target)):
        raise InputError("a pair file names robot files, and cannot hold an MjSpec or an MjModel.")
    pair_path = Path(out)
    if not pair_path.name or pair_path.suffix.lower() in (".png", *ROBOT_SUFFIXES):
        raise InputError(f"--out '{out}' must name a pair file, such as pair.toml.")
    image_path = pair_path.with_suffix(".png")
    for path in (pair_path, image_path):
        if path.exists():
            raise InputError(f"--out '{out}': '{path}' exists. Delete it, or choose another name.")
    return pair_path, image_path


def _write_pair_file(pair: Pair, morph: Morph, pair_path: Path, image_path: Path) -> None:
    source_names, target_names = map(get_joint_names, morph.alignment.models)
    pinned_joints = dict.fromkeys(source_names, "")
    for source_id, target_id in morph.alignment.match.joints.items():
        pinned_joints[source_names[source_id]] = target_names[target_id]
    pinned_pair = dataclasses.replace(
        pair,
        source=morph.source.robot.name,
        target=morph.target.robot.name,
        pinned_joints=pinned_joints,
    )
    path_image = concatenate_images(render_morph_path(morph).values())
    diagram = render_match_diagram(morph.alignment, path_image.width)
    image = Image.fromarray(np.vstack([np.asarray(diagram), np.asarray(path_image)]))
    try:
        pair_path.parent.mkdir(parents=True, exist_ok=True)
        pair_path.write_text(pinned_pair.format_toml(pair_path.parent), encoding="utf-8")
        image.save(image_path)
    except OSError as error:
        raise InputError(f"--out '{pair_path}' cannot be written: {error.strerror}.") from None
