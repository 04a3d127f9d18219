"""Checks a morph in C MuJoCo: exact endpoints, and stable intermediate robots."""

import copy

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rjax.morphology.interpolation.blending import lerp
from rjax.morphology.model.actuators import action_to_control, compute_control_bounds
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.morphology.union.embedding import RobotEmbedding

EXACT_TOLERANCE = 1e-4  # m/s or rad/s after one step
STABILITY_ALPHAS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_SAMPLE_COUNT = 30
_STEPS_BETWEEN_SAMPLES = 10
_MAX_STABILITY_STEPS = 500


def compute_endpoint_error(morph: Morph, role: Role) -> float:
    """Returns `compute_step_error` for the endpoint of `morph` that corresponds to `role`."""
    return compute_step_error(morph.embeddings[role], morph.mujoco(float(role)))


def compute_step_error(embedding: RobotEmbedding, union_model: mujoco.MjModel) -> float:
    """Returns the maximum `qvel` difference between a robot and `union_model` after one step.

    The initial states are sampled from a rollout of the robot with random controls.
    """
    robot_model = copy_with_converged_solver(embedding.robot.model)
    union_model = copy_with_converged_solver(union_model)
    bounds = compute_control_bounds(embedding.robot.structure)
    rng = np.random.default_rng(0)
    rollout = _make_data(robot_model, embedding.robot.structure.home_qpos, qvel=0, ctrl=0)
    errors = []
    for _ in range(_SAMPLE_COUNT):
        rollout.ctrl = action_to_control(rng.uniform(-0.2, 0.2, robot_model.nu), bounds)
        mujoco.mj_step(robot_model, rollout, _STEPS_BETWEEN_SAMPLES)
        state = rollout.qpos, rollout.qvel, rollout.ctrl
        expected = _make_data(robot_model, *state)
        actual = _make_data(union_model, *embedding.lift(*state))
        mujoco.mj_step(robot_model, expected)
        mujoco.mj_step(union_model, actual)
        difference = embedding.qvel.apply_inverse(actual.qvel) - expected.qvel
        errors.append(np.abs(difference).max(initial=0))
    return float(np.max(errors))


def find_unstable_alphas(morph: Morph) -> list[float]:
    """Returns the `STABILITY_ALPHAS` at which MuJoCo warns within one second of zero actions."""
    source_ctrl, target_ctrl = (
        embedding.ctrl(compute_control_bounds(embedding.robot.structure).mean(axis=1))
        for embedding in morph.embeddings
    )
    is_shared = morph.source.present["actuator"] & morph.target.present["actuator"]
    unstable_alphas = []
    for alpha in STABILITY_ALPHAS:
        model = morph.mujoco(alpha)
        ctrl = np.where(is_shared, lerp(source_ctrl, target_ctrl, alpha), source_ctrl + target_ctrl)
        data = _make_data(model, model.key_qpos[0], qvel=0, ctrl=ctrl)
        mujoco.mj_step(model, data, min(round(1 / model.opt.timestep), _MAX_STABILITY_STEPS))
        if data.warning.number.any():
            unstable_alphas.append(alpha)
    return unstable_alphas


def copy_with_converged_solver(model: mujoco.MjModel) -> mujoco.MjModel:
    """Disables early termination, with which the solution depends on the constraint order."""
    model = copy.copy(model)
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    model.opt.iterations, model.opt.ls_iterations = 100, 50
    model.opt.tolerance = model.opt.noslip_tolerance = 0
    return model


def _make_data(
    model: mujoco.MjModel, qpos: ArrayLike, qvel: ArrayLike, ctrl: ArrayLike
) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = qpos, qvel, ctrl
    return data
