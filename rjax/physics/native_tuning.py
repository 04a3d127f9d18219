"""Selects cheaper simulation options for training on the `native` backend.

C MuJoCo only processes active contacts, and its solver stops at convergence. The remaining savings
are in bookkeeping, in the integrator, and in replacing Newton's factorizations with a few PGS
iterations. An option that changes the dynamics is first tested on both robots.
"""

import copy

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtIntegrator, mjtSolver
from mujoco.batch import Batch

from rjax.morphology.model.actuators import (
    DEFAULT_SERVO_SPAN,
    compute_control_bounds,
    has_joint_transmission,
)
from rjax.morphology.model.layout import get_collision_mask
from rjax.morphology.model.robot import Robot
from rjax.morphology.morph import Morph
from rjax.physics.features import disable_sleep
from rjax.utils.system import get_cpu_count

type SimulationOptions = dict[str, int]  # fields of `mjOption`

_PGS_ITERATION_COUNT = 4
_NOSLIP_ITERATION_COUNT = 2  # With 0, bodies that static friction holds would slip.
_NEGLIGIBLE_FRICTION_RATIO = 0.005  # of the force range of the joint's actuator
_MAX_GEOMS_WITHOUT_MIDPHASE = 8  # per body. A bounding volume hierarchy gains nothing up to this.

# The comparison of two sets of options.
_MAX_RELATIVE_VELOCITY_ERROR = 0.08
_TRIAL_SIMULATION_COUNT = 32
_TRIAL_ACTION_COUNT = 8
_TRIAL_STEPS_PER_ACTION = 4


def select_level_options(
    morph: Morph, coarse_substep_ratio: float, *, runs_trials: bool = True
) -> dict[str, list[int]]:
    """Returns the fields of `mjOption` that depend on `FidelityLevel`, with a value per level.

    Without `runs_trials`, no option that needs a trial is selected.
    """
    model_options = morph.path.midpoint_model.opt
    uses_rk4 = model_options.integrator == mjtIntegrator.mjINT_RK4
    level_options = {}
    coarse_options = _select_coarse_options(morph, coarse_substep_ratio, runs_trials)
    for name, coarse_value in coarse_options.items():
        full_value = getattr(model_options, name)
        fine_value = coarse_value if uses_rk4 else full_value
        level_options[name] = [coarse_value, fine_value, full_value]
    noslip_count = min(model_options.noslip_iterations, _NOSLIP_ITERATION_COUNT)
    level_options["noslip_iterations"] = [
        noslip_count,
        noslip_count,
        model_options.noslip_iterations,
    ]
    return level_options


def find_negligible_friction(morph: Morph) -> np.ndarray:
    """Returns a mask [nv] of the DoFs whose `frictionloss` is negligible next to their actuator.

    Each DoF with friction loss adds a constraint row to every step.
    """
    has_friction, has_significant_friction = np.zeros((2, morph.path.template_model.nv), bool)
    for embedding in morph.embeddings:
        model = embedding.robot.model
        control_widths = np.diff(compute_control_bounds(embedding.robot.structure))[:, 0]
        force_ranges = np.abs(model.actuator_gear[:, 0] * model.actuator_gainprm[:, 0])
        force_ranges = force_ranges * control_widths
        drives_joint = has_joint_transmission(model)
        driven_dofs = model.jnt_dofadr[model.actuator_trnid[drives_joint, 0]]
        thresholds = np.zeros(model.nv)
        thresholds[driven_dofs] = _NEGLIGIBLE_FRICTION_RATIO * force_ranges[drives_joint]
        has_significant_friction[embedding.ids["dof"]] |= model.dof_frictionloss > thresholds
        has_friction[embedding.ids["dof"]] |= model.dof_frictionloss > 0
    return has_friction & ~has_significant_friction


def _select_coarse_options(
    morph: Morph, substep_ratio: float, runs_trials: bool
) -> SimulationOptions:
    model = morph.path.midpoint_model
    flags = model.opt.disableflags | int(mjtDisableBit.mjDSBL_ISLAND)
    colliders_per_body = np.bincount(model.geom_bodyid[get_collision_mask(model)], minlength=1)
    if colliders_per_body.max() <= _MAX_GEOMS_WITHOUT_MIDPHASE:
        flags |= int(mjtDisableBit.mjDSBL_MIDPHASE)

    reference = {"disableflags": flags}
    candidates: list[SimulationOptions] = []
    if model.opt.integrator == mjtIntegrator.mjINT_RK4:
        reference["integrator"] = int(mjtIntegrator.mjINT_EULER)
        # RK4 integrates damping explicitly, so Euler may be stable that way too.
        candidates.append({"disableflags": flags | int(mjtDisableBit.mjDSBL_EULERDAMP)})
    # A few PGS iterations solve a grasp inaccurately, which the trial would not detect.
    if model.opt.iterations > _PGS_ITERATION_COUNT and model.ntree == 1:
        candidates.append({"solver": int(mjtSolver.mjSOL_PGS), "iterations": _PGS_ITERATION_COUNT})

    if not runs_trials:
        return reference
    selected = reference
    robots = {embedding.robot for embedding in morph.embeddings}
    for candidate in candidates:
        options = selected | candidate
        if all(_matches_reference(robot, reference, options, substep_ratio) for robot in robots):
            selected = options
    return selected


def _matches_reference(
    robot: Robot, reference: SimulationOptions, candidate: SimulationOptions, substep_ratio: float
) -> bool:
    """Returns whether both options give similar velocities under random controls from home."""
    reference_batch = _make_trial_batch(robot.model, reference, substep_ratio)
    candidate_batch = _make_trial_batch(robot.model, candidate, substep_ratio)
    reference_batch.qpos = robot.structure.home_qpos
    low, high = compute_control_bounds(robot.structure, DEFAULT_SERVO_SPAN).T
    rng = np.random.default_rng(0)
    velocity_error = velocity_change = 0.0
    for _ in range(_TRIAL_ACTION_COUNT):
        fractions = rng.uniform(0.2, 0.8, reference_batch.ctrl.shape)
        reference_batch.ctrl = low + (high - low) * fractions
        candidate_batch.state[:] = reference_batch.state
        initial_qvel = reference_batch.qvel.copy()
        reference_batch.step(nstep=_TRIAL_STEPS_PER_ACTION)
        candidate_batch.step(nstep=_TRIAL_STEPS_PER_ACTION)
        velocity_error += np.linalg.norm(candidate_batch.qvel - reference_batch.qvel)
        velocity_change += np.linalg.norm(reference_batch.qvel - initial_qvel)
    return bool(velocity_error < _MAX_RELATIVE_VELOCITY_ERROR * velocity_change)


def _make_trial_batch(
    model: mujoco.MjModel, options: SimulationOptions, substep_ratio: float
) -> Batch:
    model = copy.copy(model)
    disable_sleep(model)
    model.opt.timestep /= substep_ratio
    model.opt.noslip_iterations = 0
    for name, value in options.items():
        setattr(model.opt, name, value)
    return Batch(model, _TRIAL_SIMULATION_COUNT, nthread=get_cpu_count())
