"""Reconstruction of a spec from a compiled model, so that any robot can be saved as MJCF."""

import contextlib
import copy
import dataclasses
from pathlib import Path

import mujoco
import numpy as np

from rjax.errors import InputError, format_single_line
from rjax.morphology.checks import compute_step_error
from rjax.morphology.model.layout import set_field
from rjax.morphology.model.robot import Robot, copy_spec_for_export
from rjax.morphology.morph import Morph
from rjax.morphology.union.embedding import RobotEmbedding

_MAX_STEP_ERROR = 1e-3  # m/s or rad/s after one step
_MIN_MASS_AND_INERTIA = 1e-14  # MuJoCo's compiler rejects zeros.
_ORDERED_INDEX_KINDS = ("qpos", "dof", "actuator")


def ensure_spec(robot: Robot) -> Robot:
    """Returns `robot` if its spec can be saved, and otherwise a copy with a reconstructed spec.

    MuJoCo can save neither an `MjModel` nor attached models whose compiler settings differ. The
    reconstructed spec is that of the union of the robot with itself.
    """
    if robot.spec is not None:
        with contextlib.suppress(mujoco.FatalError, ValueError):
            copy_spec_for_export(robot.spec).to_xml()
            return robot
    morph = Morph.between(robot, robot)
    spec, model = morph.spec, _build_target_model(morph)
    assert spec is not None
    try:
        if any((np.diff(morph.target.ids[kind]) < 0).any() for kind in _ORDERED_INDEX_KINDS):
            raise ValueError("the order of its coordinates would change")
        _copy_back(spec, model)
        spec.modelname = Path(robot.name).stem
        if robot.structure.home_keyframe_id is None:
            spec.delete(spec.keys[0])
        model = spec.compile()
        step_error = compute_step_error(RobotEmbedding.from_robot(robot), model)
        if step_error > _MAX_STEP_ERROR:
            raise ValueError(f"its velocities after one step would differ by {step_error:.0e}")
    except ValueError as error:
        raise InputError(
            f"'{robot.name}' cannot be written as one MJCF file: {format_single_line(error)}. "
            "Pass a file or an MjSpec that MuJoCo can save."
        ) from None
    note = f"'{robot.name}': saved from its compiled model, without cameras or textures."
    return dataclasses.replace(robot, model=model, spec=spec, notes=(*robot.notes, note))


def _copy_back(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Copies the values of `model` to `spec`, with the limits that `copy_back` omits."""
    spec.copy_back(model)
    for joint, limits in zip(spec.joints, model.jnt_actfrcrange, strict=True):
        joint.actfrcrange = limits
    for tendon, limits in zip(spec.tendons, model.tendon_actfrcrange, strict=True):
        tendon.actfrcrange = limits


def _build_target_model(morph: Morph) -> mujoco.MjModel:
    """Returns the union model with the field values of α = 1, as input to `MjSpec.copy_back`."""
    model = copy.copy(morph.path.template_model)
    for name in morph.path.fields:
        set_field(model, name, morph.path.compute_field(name, np.float64(1)))
    model.key_qpos[0], model.key_act[0] = morph.home_qpos.end, morph.home_act.end
    for values in (model.body_mass[1:], model.body_inertia[1:]):
        values[:] = values.clip(_MIN_MASS_AND_INERTIA)
    return model
