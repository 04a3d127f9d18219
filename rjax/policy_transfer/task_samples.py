"""Evaluates a task at the same random states on one robot and on the union model."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.errors import InputError
from rjax.morphology.model.actuators import action_to_control
from rjax.morphology.model.role import Role
from rjax.policy_transfer.dynamic_fields import compute_dynamic_fields
from rjax.tasks.base import TaskMemory
from rjax.utils.system import FAST_COMPILE_OPTIONS
from rjax.utils.trees import index_tree

INCONSISTENT_TASK_ADVICE = (
    "Intermediate robots use the target's names, element order and joint zeros. Look up indices "
    "in `robot.parts`, and measure joint positions from `robot.home`."
)

_PERTURBATION_RANGE = 0.5
_MIN_FINITE_FRACTION = 0.3


class TaskOutputs(NamedTuple):
    """The outputs of a task for a batch of states."""

    obs: np.ndarray  # [samples, observation_size]
    reward: np.ndarray  # [samples]
    terminated: np.ndarray  # [samples]


class TaskSamples(NamedTuple):
    """The outputs of a task at corresponding states."""

    robot: TaskOutputs  # on the robot's own model
    union: TaskOutputs  # on the union, at that robot's α
    midpoint: TaskOutputs  # on the union at α = 0.5, with all of its coordinates perturbed
    memory: TaskMemory  # the input for all three, [samples, ...]


@functools.lru_cache(maxsize=16)
def sample_task(env: Environment, role: Role) -> TaskSamples:
    """Samples states around the home pose of the robot `role`. Non-finite results are dropped."""
    embedding, robot_env = env.morph.embeddings[role], env.make_eval_env(role)
    model, union_model = embedding.robot.model, env.morph.path.template_model
    sample_count = 64 + 4 * (union_model.nq + union_model.nv + union_model.nu)
    rng = np.random.default_rng(0)

    with env.use_device():
        episodes = jax.device_get(_start_episodes(robot_env, sample_count))
    memory = jax.tree.map(lambda leaf: _perturb_array(leaf, rng), episodes.memory)
    qpos = _perturb_array(np.zeros((sample_count, model.nq)), rng)
    qvel = _perturb_array(np.zeros((sample_count, model.nv)), rng)
    action = _perturb_array(np.zeros((sample_count, model.nu)), rng)
    qpos += embedding.robot.structure.home_qpos
    for row in qpos:
        mujoco.mj_normalizeQuat(model, row)
    union_action = action @ np.sign(embedding.ctrl.matrix).T
    union_inputs = [embedding.qpos(qpos), embedding.qvel(qvel), union_action]
    midpoint_inputs = [_perturb_array(values, rng) for values in union_inputs]
    act = _perturb_array(np.tile(embedding.robot.structure.home_act, (sample_count, 1)), rng)
    union_inputs.append(env.morph.lift_activations(role, act))
    midpoint_inputs.append(_perturb_array(union_inputs[-1], rng))
    union_body_ids = np.arange(union_model.nbody)

    def evaluate_task(
        env: Environment, alpha: float, inputs: list[np.ndarray], body_ids: np.ndarray
    ) -> TaskOutputs:
        qpos, qvel, action, act = inputs
        bounds = env.robot_info_path.interpolators["control_bounds"].evaluate(np.float64(alpha))
        dynamic_fields = compute_dynamic_fields(
            functools.partial(env.morph.mujoco, alpha),
            env.physics.derived_shapes,
            {"qpos": qpos, "qvel": qvel, "act": act, "ctrl": action_to_control(action, bounds)},
            body_ids,
        )
        physics_fields = {"qpos": qpos, "qvel": qvel, "action": action, "act": act}
        with env.use_device():
            outputs = _evaluate_task(env, np.float32(alpha), physics_fields, dynamic_fields, memory)
        return TaskOutputs(*jax.device_get(outputs))

    present_body_ids = np.where(embedding.present["body"], union_body_ids, -1)
    samples = TaskSamples(
        robot=evaluate_task(robot_env, 1, [qpos, qvel, action, act], embedding.ids["body"]),
        union=evaluate_task(env, float(role), union_inputs, present_body_ids),
        midpoint=evaluate_task(env, 0.5, midpoint_inputs, union_body_ids),
        memory=memory,
    )
    # A task need not be defined at every random state.
    is_finite = np.ones(sample_count, bool)
    for outputs in (samples.robot, samples.union, samples.midpoint):
        is_finite &= np.isfinite(outputs.obs).all(axis=1) & np.isfinite(outputs.reward)
    if is_finite.mean() < _MIN_FINITE_FRACTION:
        raise InputError(
            "the task gives NaN in most poses near the home pose, so its observations cannot be "
            "mapped between the robots."
        )
    return index_tree(samples, is_finite)


def _perturb_array(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds uniform noise to floats, and replaces integers and Booleans with random bits."""
    if np.issubdtype(values.dtype, np.floating):
        noise = rng.uniform(-_PERTURBATION_RANGE, _PERTURBATION_RANGE, values.shape)
        return values + noise.astype(values.dtype)
    return rng.integers(2, size=values.shape).astype(values.dtype)


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=FAST_COMPILE_OPTIONS)
def _start_episodes(env: Environment, count: int) -> EpisodeState:
    return env.start_episodes(env.compute_robot_info(jnp.ones(count)), jax.random.PRNGKey(0))


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _evaluate_task(
    env: Environment,
    alpha: jax.Array,
    physics_fields: dict[str, jax.Array],
    dynamic_fields: dict[str, jax.Array],
    memory: TaskMemory,
) -> tuple[jax.typing.ArrayLike, ...]:
    """Returns the fields of `TaskOutputs`, for a step that starts and ends in the given state."""
    models = env.build_models(jnp.full(len(physics_fields["qpos"]), alpha))
    episodes = env.start_episodes(models.robot_info, jax.random.PRNGKey(0))
    if jax.tree.map(jnp.shape, memory) != jax.tree.map(jnp.shape, episodes.memory):
        raise InputError(
            "the task's memory has a different shape on each robot. Store no per-joint values in "
            "it: `sim.action` is the last action, and `judge` receives the state before the step."
        )
    derived = episodes.physics.derived | dynamic_fields
    physics = episodes.physics.replace(derived=derived, **physics_fields)
    episodes = env.update_kinematics(episodes.replace(physics=physics, memory=memory), models)
    with jax.default_matmul_precision("highest"):
        verdict = env.judge(models.robot_info, episodes, episodes.physics)
        obs = env.compute_observation(episodes, models.robot_info).obs
    return obs, verdict.reward, verdict.failed
