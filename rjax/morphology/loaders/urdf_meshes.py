"""Finds the collision meshes of a URDF file, and converts those that MuJoCo cannot read."""

import os
import urllib.parse
from pathlib import Path

import mujoco
import numpy as np

from rjax.errors import InputError, format_single_line
from rjax.morphology.loaders.xml_outline import read_xml_outline

_PACKAGE_SCHEMES = ("package", "model")
_STL_HEADER_SIZE, _STL_FACE_SIZE = 84, 50  # bytes, in a binary file
_MAX_NATIVE_STL_FACE_COUNT = 200_000


def resolve_meshes(name: str, spec: mujoco.MjSpec, path: Path, package_root: str | None) -> None:
    """Replaces each mesh URI of `spec`, parsed from the URDF at `path`, with a file or vertices."""
    directory = Path(os.path.normpath(path.parent / spec.meshdir))
    spec.strippath, spec.meshdir = False, ""
    uris = [mesh.file.rpartition("://") for mesh in spec.meshes]
    packages = {rest.partition("/")[0] for scheme, _, rest in uris if scheme in _PACKAGE_SCHEMES}
    for mesh, (scheme, _, uri_path) in zip(spec.meshes, uris, strict=True):
        location = f"'{name}' needs the collision mesh '{mesh.file}' ({mesh.info})"
        advice = ""
        if scheme in _PACKAGE_SCHEMES:
            package, _, uri_path = uri_path.partition("/")
            roots = _find_package(package, directory, package_root, len(packages))
            advice = " Pass the package, or the directory that contains it, as --package-root."
            if not roots:
                raise InputError(f"{location}, but the package '{package}' is missing.{advice}")
            relative_paths = [uri_path, urllib.parse.unquote(uri_path)]
        else:
            roots = [directory]
            relative_paths = [uri_path, urllib.parse.unquote(uri_path), Path(uri_path).name]
        candidates = (root / relative_path for root in roots for relative_path in relative_paths)
        mesh_path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if mesh_path is None:
            raise InputError(f"{location}, which was not found.{advice}")
        if _is_native_format(mesh_path):
            mesh.file = str(mesh_path.absolute())
        else:
            mesh.uservert, mesh.file = _read_convex_hull(location, mesh_path).ravel(), ""


def _find_package(
    package: str, directory: Path, package_root: str | None, package_count: int
) -> list[Path]:
    """Returns the directories that are `package` by their name or by their `package.xml`."""
    if package_root:
        roots = [Path(package_root)]
    else:
        ros_paths = filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep))
        roots = [directory, *directory.parents, *map(Path, ros_paths)]
    matches = []
    for root in roots:
        if (root / package).is_dir():
            matches.append(root / package)
        manifest_name = read_xml_outline(root / "package.xml").findtext("{*}name", "").strip()
        # If the file uses one package, the user's word identifies a directory without a manifest.
        is_declared = bool(package_root) and package_count == 1 and not manifest_name
        if is_declared or package in (manifest_name, root.resolve().name):
            matches.append(root)
    return matches


def _is_native_format(path: Path) -> bool:
    """Returns whether MuJoCo reads this mesh file. Its STL reader needs the binary form."""
    if path.suffix.lower() != ".stl":
        return path.suffix.lower() in (".obj", ".msh")
    with path.open("rb") as file:
        face_count = int.from_bytes(file.read(_STL_HEADER_SIZE)[-4:], "little")
    is_binary = path.stat().st_size == _STL_HEADER_SIZE + _STL_FACE_SIZE * face_count
    return is_binary and face_count <= _MAX_NATIVE_STL_FACE_COUNT


def _read_convex_hull(location: str, path: Path) -> np.ndarray:
    """Returns the `[n, 3]` hull vertices of a mesh file, in meters if it declares its unit."""
    try:
        import trimesh

        scene = trimesh.load_scene(path)
        return np.array((scene.convert_units("m") if scene.units else scene).convex_hull.vertices)
    except ImportError:  # the package with which trimesh reads this format
        raise InputError(
            f"{location}, whose format requires the 'meshes' extra: pip install 'rjax[meshes]'."
        ) from None
    except Exception as error:  # The reader of each format has its own exception types.
        raise InputError(
            f"{location}, which cannot be read: {format_single_line(error)}."
        ) from None
