"""Corrects the result of MuJoCo's URDF parser where that differs from the URDF specification."""

import logging
from pathlib import Path

import mujoco
import numpy as np
from lxml import etree
from scipy.spatial.transform import Rotation

from rjax.errors import InputError
from rjax.morphology.loaders.urdf_meshes import resolve_meshes
from rjax.morphology.loaders.xml_outline import Element, get_tag
from rjax.morphology.model.frames import quat_to_rotation, rotation_to_quat

_MAX_BODY_DEPTH = 400  # MuJoCo cannot read saved MJCF that nests 500 elements.
_LIMITED_JOINT_TYPES = ("revolute", "prismatic")
_LOGGER = logging.getLogger(__name__)


def log_parser_warning(message: str) -> None:
    """Logs a warning of MuJoCo's URDF parser, unless `apply_urdf_semantics` makes it false."""
    if "equal lower and upper limits" not in message:
        _LOGGER.warning(f"MuJoCo: {message}")


def check_macros_expanded(name: str, root: Element) -> None:
    """Raises `InputError` for a xacro file, whose macros MuJoCo would ignore."""
    for element in root.iter(etree.Element):
        if "xacro" in str(element.tag):
            raise InputError(
                f"'{name}' has the macro <{get_tag(element)}> at line {element.sourceline}. Run "
                "xacro on it first."
            )
    if root.find("{*}link") is None and get_tag(root) == "robot":
        raise InputError(f"'{name}' has no links. If it has macros, run xacro on it first.")


def apply_urdf_semantics(
    name: str, spec: mujoco.MjSpec, root: Element, path: Path, package_root: str | None
) -> tuple[mujoco.MjSpec, list[str]]:
    """Returns the links, joints and collision shapes that a URDF file specifies, and notes.

    Args:
        name: Identifies the robot in error messages.
        spec: The file as MuJoCo parses it. It is modified.
        root: The file's outline.
        path: The file.
        package_root: The value of `--package-root`.
    """
    if _compute_max_depth(spec) > _MAX_BODY_DEPTH:
        spec = _flatten_welded_links(spec, root)
    spec.compiler.fusestatic = False
    _remove_visuals(spec)
    _add_line_numbers(spec, root)
    _disable_inferred_mass(name, spec)
    notes = _apply_joint_limits(name, spec, root)
    resolve_meshes(name, spec, path, package_root)
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE:
        for mesh in spec.meshes:
            # The volume is unused, and MuJoCo rejects a mesh whose volume is too small.
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    if root.find("{*}joint/{*}limit[@velocity]") is not None:
        notes.append("its velocity limits are not simulated: only the effort limits a joint.")
    return spec, notes


def _compute_max_depth(spec: mujoco.MjSpec) -> int:
    depths = {spec.worldbody.name: 0}
    for body in spec.bodies[1:]:
        depths[body.name] = depths[body.parent.name] + 1
    return max(depths.values())


def _flatten_welded_links(spec: mujoco.MjSpec, root: Element) -> mujoco.MjSpec:
    """Returns an equivalent spec in which no welded link has children."""
    anchors: dict[str, tuple[str, np.ndarray, Rotation]] = {}  # the new parent, and a pose in it
    for body in spec.bodies[1:]:
        parent, position, rotation = body.parent, body.pos.copy(), quat_to_rotation(body.quat)
        anchors[body.name] = parent.name, position, rotation
        if parent.name in anchors and not parent.joints and parent.parent.name in anchors:
            anchor_name, parent_position, parent_rotation = anchors[parent.name]
            position = parent_position + parent_rotation.apply(position)
            anchors[body.name] = anchor_name, position, parent_rotation * rotation
    for joint in root.iterfind("{*}joint"):
        joint.find("{*}parent").set("link", anchors[joint.find("{*}child").get("link")][0])
    flat_spec = mujoco.MjSpec.from_string(etree.tostring(root, encoding="unicode"))
    for body in flat_spec.bodies[1:]:
        _, body.pos, rotation = anchors[body.name]
        body.quat = rotation_to_quat(rotation)
    return flat_spec


def _remove_visuals(spec: mujoco.MjSpec) -> None:
    """MuJoCo keeps them if the file has `<compiler discardvisual="false">`."""
    for geom in spec.geoms:
        if not geom.contype and not geom.conaffinity:
            spec.delete(geom)
    used_mesh_names = {geom.meshname for geom in spec.geoms}
    for mesh in spec.meshes:
        if mesh.name not in used_mesh_names:
            spec.delete(mesh)


def _add_line_numbers(spec: mujoco.MjSpec, root: Element) -> None:
    """Sets each element's `info`, which MuJoCo's compiler appends to its errors."""
    for tag, elements in (("link", spec.bodies), ("joint", spec.joints)):
        lines = {each.get("name"): each.sourceline for each in root.iterfind(f"{{*}}{tag}")}
        for element in elements:
            if element.name in lines:
                element.info = f"line {lines[element.name]}"
    for geom in spec.geoms:
        geom.info = geom.parent.info
    mesh_elements = root.findall("{*}link/{*}collision/{*}geometry/{*}mesh")
    mesh_lines = {each.get("filename"): each.sourceline for each in reversed(mesh_elements)}
    for mesh in spec.meshes:
        mesh.info = f"line {mesh_lines.get(mesh.file, 'unknown')}"


def _disable_inferred_mass(name: str, spec: mujoco.MjSpec) -> None:
    """Makes a link without <inertial> massless, unless the file's <mujoco> asks otherwise."""
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
        return
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    if not any(body.mass > 0 for body in spec.bodies):
        raise InputError(
            f"'{name}' has no mass: no link has an <inertial> with one. Add them, or compute them "
            'from the collision shapes with <mujoco><compiler inertiafromgeom="true"/></mujoco>.'
        )


def _apply_joint_limits(name: str, spec: mujoco.MjSpec, root: Element) -> list[str]:
    """Applies the default of 0 for `lower` and `upper`, which MuJoCo reads as no limit."""
    limited_names = {
        element.get("name")
        for element in root.iterfind("{*}joint")
        if element.get("type") in _LIMITED_JOINT_TYPES and element.find("{*}limit") is not None
    }
    locked_joints = []
    for joint in (joint for joint in spec.joints if joint.name in limited_names):
        lower, upper = joint.range
        if lower > upper:
            raise InputError(
                f"'{name}' gives the joint '{joint.name}' ({joint.info}) lower = {lower:g} and "
                f"upper = {upper:g}. A joint without limits has the type 'continuous'."
            )
        joint.limited = mujoco.mjtLimited.mjLIMITED_TRUE
        if lower == upper:
            locked_joints.append(joint)
    if not locked_joints:
        return []
    locked_names = ", ".join(f"{joint.name} ({joint.info})" for joint in locked_joints)
    if len(locked_joints) == len(spec.joints):
        raise InputError(
            f"'{name}' cannot move: lower equals upper in all its joints: {locked_names}. Both "
            "default to 0, and a joint without limits has the type 'continuous'."
        )
    for joint in locked_joints:
        _weld_joint(spec, joint)
    return [f"these joints are welded, because lower equals upper: {locked_names}."]


def _weld_joint(spec: mujoco.MjSpec, joint: mujoco.MjsJoint) -> None:
    """Replaces a joint that has one allowed position with a rigid connection at that position."""
    body, position = joint.parent, joint.range[0]
    rotation, displacement = quat_to_rotation(body.quat), position * joint.axis
    displacement /= np.linalg.norm(joint.axis)
    if joint.type == mujoco.mjtJoint.mjJNT_SLIDE:
        body.pos += rotation.apply(displacement)
    else:
        body.quat = rotation_to_quat(rotation * Rotation.from_rotvec(displacement))
    for equality in spec.equalities:
        if equality.name1 == joint.name:
            spec.delete(equality)
        elif equality.name2 == joint.name:  # A joint that mimics it is constant too.
            equality.name2 = ""
            equality.data[:2] = equality.data[0] + equality.data[1] * position, 0
    spec.delete(joint)
