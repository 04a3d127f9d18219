"""Compiles a species to a MuJoCo robot.

A body is its shape, scaled along its long axis and across it. The density is constant, and motors,
springs and dampers scale with the cross-section, so a stronger limb is also heavier.
"""

import copy
import dataclasses
import functools
import string
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtJoint
from scipy.spatial.transform import Rotation

from rjax.design_search.species.design_space import DesignSpace
from rjax.design_search.species.shapes import Shape
from rjax.design_search.species.tree import TRUNK_SLOT, Limb, LimbAttributes, Species
from rjax.morphology.model.frames import rotation_to_quat
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.structure import RobotStructure

_MAX_MOUNT_ANGLE = np.radians(100)
_PLANAR_ROOT_JOINTS = {
    "root_x": (mjtJoint.mjJNT_SLIDE, [1, 0, 0]),
    "root_z": (mjtJoint.mjJNT_SLIDE, [0, 0, 1]),
    "root_pitch": (mjtJoint.mjJNT_HINGE, [0, 1, 0]),
}


@dataclasses.dataclass(frozen=True)
class SpeciesRobot:
    """A compiled species. At `qpos0`, a planar robot touches the floor."""

    robot: Robot
    body_ids: dict[int, int]  # by slot

    def refine_timestep(self, factor: int) -> Robot:
        """Returns a copy of the robot whose timestep is divided by `factor`."""
        assert self.robot.spec is not None
        spec, model = self.robot.spec.copy(), copy.copy(self.robot.model)
        spec.option.timestep = model.opt.timestep = model.opt.timestep / factor
        return dataclasses.replace(self.robot, model=model, spec=spec)


class _ScaledBody(NamedTuple):
    body: mujoco.MjsBody
    shape: Shape
    scale_matrix: np.ndarray  # [3, 3], from the shape to the body


def compile_species(design_space: DesignSpace, species: Species) -> SpeciesRobot:
    """Builds and compiles the MJCF model of `species`.

    Raises:
        ValueError: If MuJoCo cannot compile the model.
    """
    spec = _build_empty_world(design_space).copy()
    parent_slots = species.parent_slots
    bodies: dict[int, _ScaledBody] = {}  # by slot
    for limb in species.limbs:
        for pair_index, slot in enumerate(limb.slots):
            shape = design_space.shapes[limb.shape_indices[pair_index]]
            if slot == TRUNK_SLOT:
                body = _add_trunk(spec, shape.name, has_free_base=design_space.is_mirrored)
            else:
                body = _add_limb_body(design_space, bodies[parent_slots[slot]], limb, pair_index)
            scale_matrix = _add_geoms_and_inertia(body, shape, limb.attributes)
            bodies[slot] = _ScaledBody(body, shape, scale_matrix)
            _add_hinges_and_motors(spec, bodies[slot], limb.attributes)
    model = spec.compile()
    if not design_space.is_mirrored:
        bodies[TRUNK_SLOT].body.pos[2] -= RobotStructure(model).compute_min_height(model.qpos0)
        model = spec.compile()
    body_ids = {slot: model.body(scaled.body.name).id for slot, scaled in bodies.items()}
    return SpeciesRobot(Robot("robot.xml", model, spec), body_ids)


@functools.cache
def _build_empty_world(design_space: DesignSpace) -> mujoco.MjSpec:
    """Returns the seed's world without its robot, with the start robot's gravity and fluid."""
    assert design_space.seed_robot.spec is not None
    spec = design_space.seed_robot.spec.copy()
    spec.delete(spec.worldbody.first_body())
    spec.option.timestep = design_space.timestep
    options = (design_space.start_robot or design_space.seed_robot).model.opt
    for name in ("gravity", "density", "viscosity", "wind"):
        setattr(spec.option, name, getattr(options, name))
    return spec


def _add_trunk(spec: mujoco.MjSpec, name: str, *, has_free_base: bool) -> mujoco.MjsBody:
    body = spec.worldbody.add_body(name=name)
    if has_free_base:
        body.add_freejoint(name="root")
    else:
        for joint_name, (joint_type, axis) in _PLANAR_ROOT_JOINTS.items():
            body.add_joint(name=joint_name, type=joint_type, axis=axis)
    return body


def _add_limb_body(
    design_space: DesignSpace, parent: _ScaledBody, limb: Limb, pair_index: int
) -> mujoco.MjsBody:
    """Adds an empty body for `limb.slots[pair_index]` to `parent`."""
    shape_index, attributes = limb.shape_indices[pair_index], limb.attributes
    mount = design_space.mounts[shape_index]
    axial_fraction = np.clip(mount.axial_fraction + attributes.mount_shift, 0, 1)
    position = parent.shape.compute_axis_point(axial_fraction) + mount.offset
    yaw_sign = (1, -1)[pair_index] if limb.is_pair else 0
    angles = _MAX_MOUNT_ANGLE * np.array([attributes.pitch, yaw_sign * attributes.yaw])
    rotation = Rotation.from_euler("xz" if design_space.is_mirrored else "yz", angles)
    return parent.body.add_body(
        name=f"{design_space.shapes[shape_index].name}_{limb.slots[pair_index]}",
        pos=parent.scale_matrix @ position,
        quat=rotation_to_quat(rotation),
    )


def _add_geoms_and_inertia(
    body: mujoco.MjsBody, shape: Shape, attributes: LimbAttributes
) -> np.ndarray:
    """Adds the scaled geoms and inertia of `shape` to `body`, and returns the scale matrix."""
    length_scale, width_scale = 2**attributes.length, 2 ** (attributes.cross_section / 2)
    axis = shape.long_axis
    scale_matrix = width_scale * np.eye(3) + (length_scale - width_scale) * np.outer(axis, axis)
    for geom in shape.geoms:
        size_scales = np.linalg.norm(scale_matrix @ geom.rotation, axis=0)
        rotation = Rotation.from_matrix(geom.rotation)
        if geom.is_axisymmetric:
            z_axis = geom.rotation[:, 2]
            rotation = Rotation.align_vectors(scale_matrix @ z_axis, z_axis)[0] * rotation
            size_scales = np.array([width_scale, size_scales[2], 0])
        body.add_geom(
            type=geom.geom_type,
            pos=scale_matrix @ geom.position,
            quat=rotation_to_quat(rotation),
            size=geom.size * size_scales,
            **geom.mjcf_attributes,
        )

    body.explicitinertial = True
    body.mass = shape.mass * length_scale * width_scale**2
    moments, axes = np.linalg.eigh(body.mass * scale_matrix @ shape.mass_covariance @ scale_matrix)
    body.ipos = scale_matrix @ shape.center_of_mass
    body.inertia = moments.sum() - moments
    body.iquat = rotation_to_quat(Rotation.from_matrix(axes * np.linalg.det(axes)))
    return scale_matrix


def _add_hinges_and_motors(
    spec: mujoco.MjSpec, scaled_body: _ScaledBody, attributes: LimbAttributes
) -> None:
    body, shape, scale_matrix = scaled_body
    strength_scale, range_scale = 2**attributes.cross_section, 1.5**attributes.joint_range
    for index, hinge in enumerate(shape.hinges):
        name = body.name
        if len(shape.hinges) > 1:
            name += f"_{string.ascii_lowercase[index]}"
        body.add_joint(
            name=name,
            pos=scale_matrix @ hinge.position,
            axis=hinge.axis,
            range=range_scale * hinge.limits,
            stiffness=strength_scale / range_scale * hinge.stiffness,
            damping=strength_scale * hinge.damping,
            armature=strength_scale * hinge.armature,
            frictionloss=strength_scale * hinge.friction_loss,
            **hinge.mjcf_attributes,
        )
        if hinge.max_torque:
            motor = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            motor.gear[0] = strength_scale * hinge.max_torque
            motor.ctrlrange = [-1, 1]
