"""A compiled robot, and its export as self-contained MJCF."""

import dataclasses
import functools
import os
from pathlib import Path

import mujoco

from rjax.errors import InputError, format_single_line
from rjax.morphology.model.layout import get_asset_path
from rjax.morphology.model.structure import RobotStructure


@dataclasses.dataclass(frozen=True, eq=False)
class Robot:
    """A compiled robot.

    Attributes:
        name: The name used in messages.
        model: The compiled model.
        spec: The spec that `model` was compiled from, or `None` if only an `MjModel` was given.
        notes: One sentence for each change or assumption that was made while loading.
    """

    name: str
    model: mujoco.MjModel
    spec: mujoco.MjSpec | None
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def structure(self) -> RobotStructure:
        return RobotStructure(self.model)

    def save(self, path: Path) -> None:
        """Writes one MJCF file to `path`, and its assets to the directory `<stem>_assets`."""
        assert self.spec is not None, "Call `ensure_spec` before `save`."
        try:
            mjcf = _export_with_assets(copy_spec_for_export(self.spec), self.model, path)
        except (FileNotFoundError, ValueError, mujoco.FatalError) as error:
            raise InputError(
                f"'{self.name}' cannot be written as one MJCF file: {format_single_line(error)}"
            ) from None
        path.write_text(mjcf, encoding="utf-8")


def copy_spec_for_export(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Returns a copy of `spec` whose `to_xml` writes numbers at full precision."""
    spec = spec.copy()
    spec.compiler.savecompiled = spec.compiler.savecanonical = False
    return spec


def _export_with_assets(spec: mujoco.MjSpec, model: mujoco.MjModel, path: Path) -> str:
    """Copies the assets of `spec` next to `path`, and returns MJCF that refers to the copies."""
    asset_directory = path.with_name(f"{path.stem}_assets")
    copied_files: dict[str, str] = {}  # original path -> path relative to the MJCF file

    def copy_asset(file: str, original_path: str | Path) -> str:
        if not file:
            return ""
        if str(original_path) not in copied_files:
            copy_path = asset_directory / str(len(copied_files)) / Path(file).name
            copy_path.parent.mkdir(parents=True)
            copy_path.write_bytes(
                spec.assets[file] if file in spec.assets else Path(original_path).read_bytes()
            )
            copied_files[str(original_path)] = copy_path.relative_to(path.parent).as_posix()
        return copied_files[str(original_path)]

    assets_by_prefix = {
        "mesh": spec.meshes,
        "hfield": spec.hfields,
        "skin": spec.skins,
        "tex": spec.textures,
    }
    for prefix, assets in assets_by_prefix.items():
        for index, asset in enumerate(assets):
            asset.file = copy_asset(asset.file, get_asset_path(model, prefix, index))
    texture_directory = Path(spec.modelfiledir, spec.texturedir)
    for texture in spec.textures:
        texture.cubefiles = [
            copy_asset(file, texture_directory / file) for file in texture.cubefiles
        ]
    # The assets of an attached model have their own compiler settings.
    spec.compiler.meshdir = spec.compiler.texturedir = ""
    for assets in assets_by_prefix.values():
        for asset in assets:
            asset.compiler.meshdir = asset.compiler.texturedir = ""
    # `to_xml` may compile, and an attached model would then search its original directory.
    spec.assets = {file: (path.parent / file).read_bytes() for file in copied_files.values()}
    spec.strippath = False
    spec.modelfiledir = f"{path.parent.absolute()}{os.sep}"
    return spec.to_xml()
