"""Affine maps between the observations of each robot and those of the union model.

With named terms, the maps follow from the terms' indices. A flat `observe` may return anything, so
its maps are estimated: the same random states are observed on the
robot and on the union, and one observation is fitted as an affine function of the other.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.model import layout
from rjax.morphology.model.role import Role
from rjax.morphology.union.embedding import AffineMap
from rjax.policy_transfer.task_samples import INCONSISTENT_TASK_ADVICE, sample_task
from rjax.policy_transfer.term_map import compute_term_map
from rjax.tasks.base import TaskMemory
from rjax.utils.trees import index_tree

_CONSTANT_STD = 1e-5  # An observation with a smaller standard deviation counts as constant.
# Residuals, relative to the standard deviation of the observation.
_MAX_RESIDUAL = 1e-2
_EXACT_FIT_RESIDUAL = 1e-4


@functools.lru_cache(maxsize=16)
def fit_observation_map(env: Environment, role: Role) -> tuple[AffineMap, np.ndarray]:
    """Returns an observation map and a typical input of it.

    For the source, the map is from the union's observation to the source's. For the target, it is
    from the target's to the union's. `env` is the result of `make_nominal_env`.

    Raises:
        InputError: If the observations are not related by an affine map.
    """
    samples = sample_task(env, role)
    robot_obs = np.asarray(samples.robot.obs, float)
    union_obs = np.asarray(samples.union.obs, float)
    robot_constants = _find_constant_columns(robot_obs)
    # All joints move at the midpoint, so what is constant there is not due to an absent part.
    union_constants = _find_constant_columns(np.asarray(samples.midpoint.obs, float))
    inputs, outputs = (union_obs, robot_obs) if role == Role.SOURCE else (robot_obs, union_obs)
    if env.task.terms:
        fitted = compute_term_map(env, role)
    elif role == Role.SOURCE:
        fitted = _fit_affine_map(inputs, outputs, union_constants, robot_constants)
    else:
        fitted = _fit_affine_map(inputs, outputs, robot_constants, union_constants)

    rms_residual = np.sqrt(np.mean((fitted(inputs) - outputs) ** 2, axis=0))
    is_inconsistent = rms_residual > _MAX_RESIDUAL * outputs.std(axis=0) + _CONSTANT_STD
    if is_inconsistent.any():
        raise InputError(
            f"the task's observation {is_inconsistent.argmax()} differs between "
            f"'{env.morph.embeddings[role].robot.name}' and the intermediate robots. "
            f"{INCONSISTENT_TASK_ADVICE}"
        )
    if env.task.terms:
        return fitted, np.zeros(inputs.shape[1])
    typical_input = inputs.mean(axis=0)
    if role == Role.SOURCE and env.morph.reordered_joint_pairs:
        fitted = _add_reordered_joints(env, fitted, typical_input, index_tree(samples.memory, 0))
    return fitted, typical_input


def _find_constant_columns(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(values.std(axis=0) < _CONSTANT_STD)


def _fit_affine_map(
    inputs: np.ndarray,
    outputs: np.ndarray,
    constant_inputs: np.ndarray,
    constant_outputs: np.ndarray,
) -> AffineMap:
    """Fits each output to a single input if possible, and otherwise to all varying inputs.

    The constant columns are paired in order if both sides have equally many.
    """
    matrix = np.zeros((outputs.shape[1], inputs.shape[1]))
    if len(constant_inputs) == len(constant_outputs):
        matrix[constant_outputs, constant_inputs] = 1
    centered_inputs = inputs - inputs.mean(axis=0)
    centered_outputs = outputs - outputs.mean(axis=0)
    varying_inputs = np.flatnonzero(centered_inputs.std(axis=0) > _CONSTANT_STD)
    regressors = centered_inputs[:, varying_inputs]
    is_unused = np.ones(len(varying_inputs), bool)
    for row in np.flatnonzero(centered_outputs.std(axis=0) > _CONSTANT_STD):
        response = centered_outputs[:, row]
        slopes = response @ regressors / (regressors**2).sum(axis=0)
        residual_std = (regressors * slopes - response[:, None]).std(axis=0)
        is_exact = residual_std < _EXACT_FIT_RESIDUAL * response.std()
        if is_exact.any():
            # Among duplicate inputs, prefer one that no earlier output uses.
            unused_matches = is_exact & is_unused
            column = np.argmax(unused_matches if unused_matches.any() else is_exact)
            matrix[row, varying_inputs[column]] = slopes[column]
            is_unused[column] = False
        else:
            matrix[row, varying_inputs] = np.linalg.lstsq(regressors, response, rcond=1e-5)[0]
    matrix = matrix.round(5)
    return AffineMap(matrix, (outputs - inputs @ matrix.T).mean(axis=0).round(6))


def _add_reordered_joints(
    env: Environment, fitted: AffineMap, typical_input: np.ndarray, memory: TaskMemory
) -> AffineMap:
    """Makes the source observe the sum of the union's two copies of each reordered joint."""
    morph, robot = env.morph, env.robot_info_path.evaluate(jnp.zeros(()))
    physics = env.physics.make_state(robot.home, jnp.zeros_like(robot.dof_presence))
    union_model = morph.path.template_model

    def observe(qpos: jax.Array, qvel: jax.Array) -> jax.Array:
        return env.task.observe(robot, physics.replace(qpos=qpos, qvel=qvel), memory)

    jacobians = jax.device_get(jax.jit(jax.jacfwd(observe, (0, 1)))(physics.qpos, physics.qvel))
    index_functions = (layout.get_qpos_indices, layout.get_dof_indices)
    matrix = fitted.matrix.copy()
    for jacobian, get_indices in zip(jacobians, index_functions, strict=True):
        for source_joint, target_joint in morph.reordered_joint_pairs.items():
            source_block = jacobian[
                :, get_indices(union_model, morph.source.ids["jnt"][source_joint])
            ]
            target_block = jacobian[
                :, get_indices(union_model, morph.target.ids["jnt"][target_joint])
            ]
            sign = morph.alignment.get_joint_sign(source_joint, target_joint)
            matrix += sign * fitted.matrix @ source_block @ np.linalg.pinv(target_block)
    return AffineMap(matrix, fitted(typical_input) - matrix @ typical_input)
