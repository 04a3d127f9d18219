"""The exact observation maps of a task with named terms, which follow from their indices."""

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.term_observations import compute_term_frames
from rjax.morphology.model.role import Role
from rjax.morphology.union.embedding import AffineMap
from rjax.policy_transfer.action_map import compute_source_action_map, compute_target_action_map
from rjax.tasks.terms import flatten_history
from rjax.utils.trees import index_tree


def compute_term_map(env: Environment, role: Role) -> AffineMap:
    """Returns the map of observations from the union to the source, or the target to the union."""
    robot_env = env.make_eval_env(role)
    action_map = compute_source_action_map if role == Role.SOURCE else compute_target_action_map
    blocks = {"actuator": action_map(env.morph), "joint": _compute_joint_map(env, robot_env, role)}
    matrix = np.zeros((env.observation_size, robot_env.observation_size))
    for term, union_columns, robot_columns in zip(
        env.task.terms, find_term_columns(env), find_term_columns(robot_env), strict=True
    ):
        block = np.eye(union_columns.shape[1]) if term.index is None else blocks[term.index]
        for union_frame, robot_frame in zip(union_columns, robot_columns, strict=True):
            matrix[np.ix_(union_frame, robot_frame)] = block
    if role == Role.SOURCE:
        matrix = matrix.T
    return AffineMap(matrix, np.zeros(len(matrix)))


def find_term_columns(env: Environment) -> list[np.ndarray]:
    """Returns where each term is in the observation, as [history_length, size], oldest first."""

    def compute_frames(key: jax.Array) -> list[jax.Array]:
        robot_info = env.compute_robot_info(jnp.ones(1))
        robot, episode = index_tree((robot_info, env.start_episodes(robot_info, key)), 0)
        return compute_term_frames(env.task, env.randomization, robot, episode)

    frames = jax.eval_shape(compute_frames, np.zeros(2, np.uint32))
    labels, label_count = [], 0
    for term, frame in zip(env.task.terms, frames, strict=True):
        labels.append(
            label_count + np.arange(term.history_length * frame.size).reshape(-1, frame.size)
        )
        label_count += labels[-1].size
    columns = np.argsort(np.asarray(flatten_history(labels, env.task.history_layout)))
    return [columns[term_labels] for term_labels in labels]


def _compute_joint_map(env: Environment, robot_env: Environment, role: Role) -> np.ndarray:
    """Returns the signs [union joints, robot joints]. A reordered joint sums its two copies."""
    morph = env.morph
    matrix = morph.embeddings[role].qvel.matrix.copy()
    if role == Role.SOURCE:
        source_model, union_model = morph.source.robot.model, morph.path.template_model
        for source_joint, target_joint in morph.reordered_joint_pairs.items():
            row = union_model.jnt_dofadr[morph.target.ids["jnt"][target_joint]]
            column = source_model.jnt_dofadr[source_joint]
            matrix[row, column] = morph.alignment.get_joint_sign(source_joint, target_joint)
    union_dofs, robot_dofs = (each.robot_info_path.parts.joint_qvel for each in (env, robot_env))
    return matrix[np.ix_(union_dofs, robot_dofs)]
