"""The rigid parts of which species consist, extracted from a robot in its home pose.

A shape's frame has the world's axes. Its origin is the anchor of the first hinge or, for a trunk,
the center of mass.
"""

import dataclasses
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom

from rjax.errors import InputError
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import (
    get_actuated_names,
    get_control_limits,
    has_joint_transmission,
)
from rjax.morphology.model.robot import Robot

MIRROR_SIGNS = np.array([-1.0, 1, 1])  # the reflection in the plane x = 0
_CONTACT_ATTRIBUTES = ("condim", "friction", "solref", "solimp", "margin")
_PRIMITIVE_GEOM_TYPES = range(mjtGeom.mjGEOM_SPHERE.value, mjtGeom.mjGEOM_BOX.value + 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Geom:
    """A primitive geom, in the frame of its shape."""

    geom_type: mjtGeom
    position: np.ndarray
    rotation: np.ndarray  # [3, 3], with the geom's axes as columns
    size: np.ndarray
    mjcf_attributes: dict[str, Any]  # copied to every species unchanged

    @property
    def is_axisymmetric(self) -> bool:
        """Whether `size` is a radius and a half-length along z."""
        return self.geom_type not in (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_ELLIPSOID)

    def compute_extent(self, direction: np.ndarray) -> float:
        """Returns the largest coordinate along the unit vector `direction`, without any radius."""
        half_sizes = np.array([0, 0, self.size[1]]) if self.is_axisymmetric else self.size
        return float(self.position @ direction + half_sizes @ np.abs(direction @ self.rotation))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hinge:
    """A hinge joint, in the frame of its shape. Its angle is 0 in the home pose."""

    position: np.ndarray
    axis: np.ndarray
    limits: np.ndarray  # zeros for an unlimited joint
    max_torque: float  # 0 without a motor
    stiffness: float
    damping: float
    armature: float
    friction_loss: float
    mjcf_attributes: dict[str, Any]  # copied to every species unchanged


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shape:
    """A body, merged with all bodies that are welded to it."""

    name: str
    parent_index: int  # among the shapes of the same robot; -1 for the trunk
    world_origin: np.ndarray
    geoms: list[Geom]
    hinges: list[Hinge]
    mass: float
    center_of_mass: np.ndarray
    mass_covariance: np.ndarray  # [3, 3]

    @property
    def long_axis(self) -> np.ndarray:
        """The principal axis of the mass about the origin, pointing away from the hinge."""
        second_moment = self.mass_covariance + np.outer(self.center_of_mass, self.center_of_mass)
        axis = np.linalg.eigh(second_moment).eigenvectors[:, -1]
        orientation = axis @ self.center_of_mass if self.hinges else axis[abs(axis).argmax()]
        return axis * np.sign(orientation)

    def compute_axis_point(self, axial_fraction: float) -> np.ndarray:
        """Returns a point on `long_axis`: the base of the shape at 0, and its tip at 1."""
        axis = self.long_axis
        base_extent, tip_extent = self._compute_extent(-axis), self._compute_extent(axis)
        return (axial_fraction * (tip_extent + base_extent) - base_extent) * axis

    def mirror(self) -> "Shape":
        """Returns the reflection in the plane x = 0. Equal joint angles give a mirrored pose."""
        matrix_signs = np.outer(MIRROR_SIGNS, MIRROR_SIGNS)
        geoms = [
            dataclasses.replace(
                geom, position=MIRROR_SIGNS * geom.position, rotation=matrix_signs * geom.rotation
            )
            for geom in self.geoms
        ]
        hinges = [
            dataclasses.replace(
                hinge, position=MIRROR_SIGNS * hinge.position, axis=-MIRROR_SIGNS * hinge.axis
            )
            for hinge in self.hinges
        ]
        return dataclasses.replace(
            self,
            geoms=geoms,
            hinges=hinges,
            center_of_mass=MIRROR_SIGNS * self.center_of_mass,
            mass_covariance=matrix_signs * self.mass_covariance,
        )

    def _compute_extent(self, direction: np.ndarray) -> float:
        return max((geom.compute_extent(direction) for geom in self.geoms), default=0)


def extract_shapes(robot: Robot) -> list[Shape]:
    """Returns the shapes of `robot`: the trunk first, and each limb after its parent.

    Raises:
        InputError: If the robot has a feature that a species cannot represent.
    """
    model, structure = robot.model, robot.structure
    hinge_ids = np.setdiff1d(structure.joint_ids, structure.root_joint_ids)
    _validate_features(robot, hinge_ids)
    _validate_actuators(robot)
    max_torques = _compute_max_torques(model)
    data = layout.compute_kinematics(model, structure.home_qpos)

    trunk_id = structure.base_body_id
    limb_ids = np.unique(model.jnt_bodyid[hinge_ids]).tolist()
    body_shape_indices = np.where(model.body_rootid == model.body_rootid[trunk_id], 0, -1)
    for shape_index, body_id in enumerate(limb_ids, start=1):
        body_shape_indices[model.body_weldid == body_id] = shape_index

    shapes = []
    for shape_index, body_id in enumerate([trunk_id, *limb_ids]):
        welded_ids = np.flatnonzero(body_shape_indices == shape_index)
        joint_ids = hinge_ids[model.jnt_bodyid[hinge_ids] == body_id]
        geom_ids = np.flatnonzero(body_shape_indices[model.geom_bodyid] == shape_index).tolist()
        center_of_mass, mass_covariance = _compute_mass_moments(model, data, welded_ids)
        if shape_index == 0:
            origin, parent_index = center_of_mass, -1
        else:
            origin = data.xanchor[joint_ids[0]].copy()
            parent_index = int(body_shape_indices[model.body_parentid[body_id]])
        shapes.append(
            Shape(
                name=layout.get_element_name(model, "body", body_id),
                parent_index=parent_index,
                world_origin=origin,
                geoms=[_extract_geom(model, data, geom_id, origin) for geom_id in geom_ids],
                hinges=[
                    _extract_hinge(model, data, joint_id, origin, max_torques[joint_id])
                    for joint_id in joint_ids
                ],
                mass=float(model.body_mass[welded_ids].sum()),
                center_of_mass=center_of_mass - origin,
                mass_covariance=mass_covariance,
            )
        )
    return shapes


def make_unsupported_robot_error(robot: Robot, reason: str) -> InputError:
    """Returns the error for a robot that cannot be converted to a species."""
    return InputError(f"a design search does not support '{robot.name}': {reason}.")


def _validate_features(robot: Robot, hinge_ids: np.ndarray) -> None:
    model, structure = robot.model, robot.structure
    base_id = structure.base_body_id
    is_robot_geom = model.body_rootid[model.geom_bodyid] == model.body_rootid[base_id]
    is_primitive = np.isin(model.geom_type, _PRIMITIVE_GEOM_TYPES)
    drives_root = np.isin(model.actuator_trnid[:, 0], structure.root_joint_ids)
    has_feature = {
        "no hinge with a motor": model.nu == 0,
        "a motor on a root joint": drives_root.any(),
        "joints that are not hinges": (model.jnt_type[hinge_ids] != layout.HINGE).any(),
        "hinges in the body of its root joints": base_id in model.jnt_bodyid[hinge_ids],
        "geoms that are not primitives": not is_primitive[is_robot_geom].all(),
        "geoms with a fluidshape": model.geom_fluid[is_robot_geom, 0].any(),
        "gravity compensation": model.body_gravcomp.any(),
        "tendons": model.ntendon > 0,
        "equality constraints": model.neq > 0,
        "contact pairs": model.npair > 0,
        "other objects with joints": len(structure.joint_ids) < model.njnt,
    }
    if features := [feature for feature, is_present in has_feature.items() if is_present]:
        raise make_unsupported_robot_error(robot, f"it has {', '.join(features)}")


def _validate_actuators(robot: Robot) -> None:
    model = robot.model
    low, high = get_control_limits(model).T
    joint_ids = model.actuator_trnid[:, 0]
    is_motor = (model.actuator_biastype | model.actuator_dyntype | model.actuator_gaintype) == 0
    is_symmetric = np.isfinite(high) & (low == -high)
    is_only_actuator = (joint_ids == joint_ids[:, None]).sum(axis=0) == 1
    is_supported = has_joint_transmission(model) & is_motor & is_symmetric & is_only_actuator
    if not is_supported.all():
        name = get_actuated_names(model)[is_supported.argmin()]
        raise make_unsupported_robot_error(
            robot, f"'{name}' is not a hinge with exactly one motor that has a symmetric ctrlrange"
        )


def _compute_max_torques(model: mujoco.MjModel) -> np.ndarray:
    """Returns the signed torque on each joint at the maximum control, within the force limits."""
    force_limits = np.where(model.actuator_forcelimited, model.actuator_forcerange[:, 1], np.inf)
    forces = model.actuator_gainprm[:, 0] * get_control_limits(model)[:, 1]
    forces = forces.clip(-force_limits, force_limits)
    torques = np.zeros(model.njnt)
    torques[model.actuator_trnid[:, 0]] = model.actuator_gear[:, 0] * forces
    torque_limits = np.where(model.jnt_actfrclimited, model.jnt_actfrcrange[:, 1], np.inf)
    return torques.clip(-torque_limits, torque_limits)


def _compute_mass_moments(
    model: mujoco.MjModel, data: mujoco.MjData, body_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the covariance of the mass of `body_ids`, in the world frame."""
    masses, inertias = model.body_mass[body_ids], model.body_inertia[body_ids]
    center_of_mass = masses @ data.xipos[body_ids] / masses.sum()
    rotations = data.ximat[body_ids].reshape(-1, 3, 3)
    principal_moments = inertias.sum(axis=1)[:, None] / 2 - inertias
    central_moment = np.einsum("bik,bk,bjk->ij", rotations, principal_moments, rotations)
    offsets = data.xipos[body_ids] - center_of_mass
    return center_of_mass, (central_moment + offsets.T * masses @ offsets) / masses.sum()


def _extract_geom(
    model: mujoco.MjModel, data: mujoco.MjData, geom_id: int, origin: np.ndarray
) -> Geom:
    can_collide = layout.get_collision_mask(model)
    floor_ids = np.flatnonzero((model.geom_type == mjtGeom.mjGEOM_PLANE) & can_collide)
    attributes = {
        name: getattr(model, f"geom_{name}")[geom_id].tolist() for name in _CONTACT_ATTRIBUTES
    }
    # A contact has the larger friction of its two geoms, and the search replaces the floor.
    attributes["friction"] = model.geom_friction[[geom_id, *floor_ids]].max(axis=0).tolist()
    attributes["contype"] = int(can_collide[geom_id])
    attributes["conaffinity"] = 0
    attributes["rgba"] = layout.get_geom_colors(model)[geom_id].tolist()
    return Geom(
        geom_type=mjtGeom(model.geom_type[geom_id]),
        position=data.geom_xpos[geom_id] - origin,
        rotation=data.geom_xmat[geom_id].reshape(3, 3).copy(),
        size=model.geom_size[geom_id].copy(),
        mjcf_attributes=attributes,
    )


def _extract_hinge(
    model: mujoco.MjModel, data: mujoco.MjData, joint_id: int, origin: np.ndarray, max_torque: float
) -> Hinge:
    qpos_index, dof_index = model.jnt_qposadr[joint_id], model.jnt_dofadr[joint_id]
    home_angle = data.qpos[qpos_index]
    return Hinge(
        position=data.xanchor[joint_id] - origin,
        axis=data.xaxis[joint_id].copy(),
        limits=(model.jnt_range[joint_id] - home_angle) * model.jnt_limited[joint_id],
        max_torque=max_torque,
        stiffness=model.jnt_stiffness[joint_id],
        damping=model.dof_damping[dof_index],
        armature=model.dof_armature[dof_index],
        friction_loss=model.dof_frictionloss[dof_index],
        mjcf_attributes={
            "springref": model.qpos_spring[qpos_index] - home_angle,
            "solref_limit": model.jnt_solref[joint_id].tolist(),
            "solimp_limit": model.jnt_solimp[joint_id].tolist(),
        },
    )
