"""URDF import, including what MuJoCo needs and URDF omits: a base, actuators and a home pose."""

import dataclasses
import fnmatch
from pathlib import Path

import mujoco
import numpy as np

from rjax.errors import InputError, make_unknown_name_error
from rjax.morphology.matching import match_joints
from rjax.morphology.model import layout, servos
from rjax.morphology.model.structure import RobotStructure
from rjax.options import option

_BASE_TYPES = ("free", "fixed")
_ACTUATOR_TYPES = ("motor", "servo")
_HOME_FORM = "must have the form 'hip=0.9,*knee*=-1.8'"

_ARMATURE_PER_EFFORT = 2e-4  # kg·m² per N·m, a low estimate for a geared motor
_MAX_ARMATURE_EFFORT = 500  # N·m; a larger effort limit adds no armature
_MIN_ARMATURE = 1e-4
_MIN_MASS = 1e-3
_MIN_INERTIA = 1e-7


@dataclasses.dataclass(frozen=True)
class UrdfOptions:
    """What a URDF file does not specify. `actuators` and `home` also override an MJCF file."""

    base: str | None = option(
        "base",
        None,
        "Base type of a URDF robot: free or fixed. Defaults to that of the task or the other "
        "robot.",
    )
    actuators: str | None = option(
        "actuators",
        None,
        "Actuator type: motor or servo. Defaults to that of an MJCF file, and for a URDF to that "
        "of the task or the other robot.",
    )
    package_root: str | None = option(
        "package_root",
        None,
        "Directory in which a URDF file's package:// paths are resolved. Defaults to the file's "
        "parent directories.",
    )
    home: str | None = option(
        "home",
        None,
        "Home pose: a keyframe's name, or radians and meters as in '*thigh*=0.9,*calf*=-1.8'. "
        "Defaults to that of an MJCF file, and for a URDF to that of the other robot.",
    )

    def __post_init__(self) -> None:
        if self.base and self.base not in _BASE_TYPES:
            raise make_unknown_name_error("--base", self.base, _BASE_TYPES)
        if self.actuators and self.actuators not in _ACTUATOR_TYPES:
            raise make_unknown_name_error("--actuators", self.actuators, _ACTUATOR_TYPES)
        if self.package_root is not None and not Path(self.package_root).is_dir():
            raise InputError(f"--package-root '{self.package_root}' is not a directory.")
        if "=" in (self.home or ""):  # Any other value may be the name of a keyframe.
            self.parse_home()

    def parse_home(self) -> dict[str, float]:
        """Returns `home` as a map from glob patterns of joint names to joint positions."""
        error = InputError(f"--home '{self.home}' {_HOME_FORM}.")
        positions = {}
        for entry in (self.home or "").split(","):
            if not entry.strip():
                continue
            pattern, _, position = entry.rpartition("=")
            try:
                positions[pattern.strip()] = float(position)
            except ValueError:
                raise error from None
        if "" in positions or not np.isfinite(list(positions.values())).all():
            raise error
        return positions

    def with_defaults(self, base: str | None, actuators: str | None) -> "UrdfOptions":
        """Returns a copy that uses `base` and `actuators` where these options are unset."""
        return dataclasses.replace(
            self, base=self.base or base, actuators=self.actuators or actuators
        )


def complete_spec(
    spec: mujoco.MjSpec, options: UrdfOptions, reference: RobotStructure | None
) -> list[str]:
    """Adds a base, actuators and a home pose to a parsed URDF file, in place.

    Args:
        spec: The parsed URDF file.
        options: The base type, actuator type and home pose.
        reference: The robot whose home keyframe is the default of `options.home`.

    Returns:
        One note for each change.
    """
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    notes = _set_base_type(spec, options.base)
    notes += _repair_inertias(spec)
    notes += _add_actuators(spec, options.actuators or "motor")

    structure = RobotStructure(spec.compile())
    model = structure.model
    needs_keyframe = True
    if options.home:
        qpos = build_home_qpos(structure, options)
    elif reference is not None and reference.home_keyframe_id is not None:
        qpos = structure.clip_to_joint_limits(np.array(match_joints(model, reference.model).pose))
        notes.append("its home pose is copied from the other robot (--home).")
    else:
        qpos, needs_keyframe = structure.home_qpos.copy(), False
    if structure.has_free_base:  # Raises the base so that the lowest point is at z = 0.
        penetration = -structure.compute_min_height(qpos)
        qpos[model.jnt_qposadr[structure.root_joint_ids[0]] + 2] += penetration
        base = spec.body(model.body(structure.base_body_id).name)
        base.pos[2] += max(penetration, -structure.compute_min_height(model.qpos0))
    if needs_keyframe:
        spec.add_key(name="home", qpos=qpos)
    return notes + _exclude_overlapping_links(spec, model, qpos)


def build_home_qpos(structure: RobotStructure, options: UrdfOptions) -> np.ndarray:
    """Returns the default home pose with the joint positions of `options.home`."""
    model, qpos = structure.model, structure.home_qpos.copy()
    if "=" not in (options.home or ""):
        key_names = ", ".join(model.key(key_id).name for key_id in range(model.nkey))
        raise InputError(
            f"--home '{options.home}' {_HOME_FORM}, or name a keyframe. The robot's keyframes "
            f"are: {key_names or 'none'}."
        )
    scalar_joint_ids = np.flatnonzero(np.isin(model.jnt_type, (layout.SLIDE, layout.HINGE)))
    joint_names = [model.joint(joint_id).name for joint_id in scalar_joint_ids]
    for pattern, position in options.parse_home().items():
        matching_names = fnmatch.filter(joint_names, pattern)
        if not matching_names:
            raise InputError(f"--home: {make_unknown_name_error('joint', pattern, joint_names)}")
        qpos[[model.joint(name).qposadr[0] for name in matching_names]] = position
    is_changed = qpos != structure.home_qpos
    if (structure.clip_to_joint_limits(qpos) != qpos)[is_changed].any():
        raise InputError("--home puts a joint outside its range. Angles are in radians.")
    return qpos


def _exclude_overlapping_links(
    spec: mujoco.MjSpec, model: mujoco.MjModel, qpos: np.ndarray
) -> list[str]:
    """Disables collisions between the bodies that are in contact at `qpos`, and returns notes."""
    data = layout.compute_kinematics(model, qpos)
    mujoco.mj_collision(model, data)
    body_pairs = np.unique(np.sort(model.geom_bodyid[data.contact.geom], axis=1), axis=0).tolist()
    for first_id, second_id in body_pairs:
        spec.add_exclude(bodyname1=model.body(first_id).name, bodyname2=model.body(second_id).name)
    if not body_pairs:
        return []
    return [f"{len(body_pairs)} pairs of links overlap in the home pose, so they do not collide."]


def _set_base_type(spec: mujoco.MjSpec, base_type: str | None) -> list[str]:
    """Adds or removes the free joint, or keeps that of the file for `None`. Returns notes."""
    free_joints = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    if base_type == "fixed":
        for joint in free_joints:
            spec.delete(joint)
    elif base_type == "free" and not free_joints:
        root_body = spec.worldbody.first_body()
        if root_body.joints:
            raise ValueError(
                f"its joint {root_body.joints[0].name} is attached to the world, so its base "
                "cannot be free"
            )
        root_body.add_freejoint(name="floating base")
    is_free = base_type == "free" or (base_type is None and free_joints)
    return [f"its base is {'free' if is_free else 'fixed'} (--base)."]


def _has_mass(body: mujoco.MjsBody, *, infers_mass: bool) -> bool:
    """Returns whether `body` or a descendant that is welded to it has mass."""
    pending = [body]
    while pending:
        body = pending.pop()
        if body.mass > 0 or (infers_mass and body.geoms):
            return True
        pending += [child for child in body.bodies if not child.joints]
    return False


def _compute_principal_moments(body: mujoco.MjsBody) -> np.ndarray:
    """Returns the eigenvalues of a body's inertia tensor in ascending order."""
    if np.isnan(body.fullinertia[0]):
        return np.linalg.eigvalsh(np.diag(body.inertia))
    xx, yy, zz, xy, xz, yz = np.nan_to_num(body.fullinertia)
    return np.linalg.eigvalsh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


def _repair_inertias(spec: mujoco.MjSpec) -> list[str]:
    """Gives massless moving links a mass, replaces invalid inertias, and returns notes."""
    repaired_names, massless_names = [], []
    infers_mass = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    for body in spec.bodies[1:]:
        if body.joints and not _has_mass(body, infers_mass=infers_mass):
            massless_names.append(body.name)
            body.mass = _MIN_MASS
            body.explicitinertial = True
            body.ipos = np.nan_to_num(body.ipos)
        if not body.mass:
            continue
        moments = _compute_principal_moments(body)
        violates_triangle_inequality = moments[0] + moments[1] < moments[2]
        if moments[0] < 1e-14 or violates_triangle_inequality:
            body.fullinertia = [np.nan, 0, 0, 0, 0, 0]  # NaN means unspecified.
            body.iquat = [1, 0, 0, 0]
            body.inertia = np.full(3, max(np.abs(moments).mean(), _MIN_INERTIA))
            repaired_names.append(body.name)
    names_by_note = {
        f"these moving links had no mass, now {_MIN_MASS} kg": massless_names,
        "these links had an invalid inertia, now isotropic": repaired_names,
    }
    return [f"{note}: {', '.join(names)}." for note, names in names_by_note.items() if names]


def _add_actuators(spec: mujoco.MjSpec, actuator_type: str) -> list[str]:
    """Actuates each joint that has an effort limit and does not mimic another. Returns notes."""
    mimic_joint_names = {equality.name1 for equality in spec.equalities}
    passive_joint_names = []
    for joint in spec.joints:
        is_slide = joint.type == mujoco.mjtJoint.mjJNT_SLIDE
        if not is_slide and joint.type != mujoco.mjtJoint.mjJNT_HINGE:
            continue
        effort = joint.actfrcrange[1]
        rotor_armature = _ARMATURE_PER_EFFORT * min(effort, _MAX_ARMATURE_EFFORT)
        joint.armature = max(joint.armature, rotor_armature, _MIN_ARMATURE)
        if joint.name in mimic_joint_names:
            continue
        if not effort > 0:
            passive_joint_names.append(joint.name)
            continue
        actuator = spec.add_actuator(name=joint.name, target=joint.name)
        actuator.trntype = mujoco.mjtTrn.mjTRN_JOINT
        if actuator_type == "servo":
            gain = servos.compute_default_stiffness(effort, is_slide=is_slide)
            actuator.set_to_position(kp=gain, dampratio=servos.SERVO_DAMPING_RATIO)
            actuator.ctrlrange = joint.range
        else:
            actuator.gear[0] = effort
            actuator.ctrlrange = [-1, 1]

    notes = [
        f"{len(spec.actuators)} joints get a {actuator_type} (--actuators), and an armature "
        "proportional to their effort limit."
    ]
    if actuator_type == "motor":
        notes[0] += " A control of 1 applies the effort limit."
    if passive_joint_names:
        notes.append(
            f"these joints have no effort limit, so no actuator: {', '.join(passive_joint_names)}."
        )
    return notes
