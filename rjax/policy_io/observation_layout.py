"""Describes a task's observation, for the metadata of an exported policy."""

import functools
from typing import Any

import jax
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.morphology.model.layout import get_element_name
from rjax.tasks.robot_info import RobotInfo
from rjax.utils.trees import index_tree


@functools.lru_cache(maxsize=16)
def describe_observation(env: Environment) -> dict[str, Any]:
    """Returns the entries of the metadata that state what the one robot of `env` observes."""
    robot, parts = env.morph.target.robot, env.robot_info_path.parts
    joint_ids = dict.fromkeys(parts.model.dof_jntid[parts.joint_qvel].tolist())
    layout = {"history_layout": env.task.history_layout} if env.task.terms else {}
    return layout | {
        "observation": _describe_terms(env) if env.task.terms else _describe_segments(env),
        "observed_joints": [get_element_name(parts.model, "joint", index) for index in joint_ids],
        "home_qpos": robot.structure.home_qpos.tolist(),
    }


@functools.lru_cache(maxsize=16)
def observes_last_action(env: Environment) -> bool:
    """Returns whether the observation reads `PhysicsState.action`."""

    def observe(action: jax.Array, robot_info: RobotInfo, episodes: EpisodeState) -> jax.Array:
        episodes = episodes.replace(physics=episodes.physics.replace(action=action))
        return env.compute_observation(episodes, robot_info).obs

    robot_info, episodes = _get_abstract_episodes(env)
    jaxpr = jax.make_jaxpr(observe)(episodes.physics.action, robot_info, episodes).jaxpr
    operands = [
        *jaxpr.outvars,
        *(operand for equation in jaxpr.eqns for operand in equation.invars),
    ]
    return any(operand is jaxpr.invars[0] for operand in operands)


@functools.lru_cache(maxsize=16)
def _get_abstract_episodes(env: Environment) -> tuple[RobotInfo, EpisodeState]:
    def start_episodes(alpha: jax.Array) -> tuple[RobotInfo, EpisodeState]:
        robot_info = env.compute_robot_info(alpha)
        return robot_info, env.start_episodes(robot_info, jax.random.PRNGKey(0))

    return jax.eval_shape(start_episodes, np.ones(1, np.float32))


def _describe_terms(env: Environment) -> list[dict[str, Any]]:
    def compute_terms(batch: tuple[RobotInfo, EpisodeState]) -> list[jax.Array]:
        robot, episode = index_tree(batch, 0)
        return [term.function(robot, episode.physics, episode.memory) for term in env.task.terms]

    values = jax.eval_shape(compute_terms, _get_abstract_episodes(env))
    return [
        {
            "name": term.name,
            "size": value.size,
            "clip": term.clip,
            "scale": np.asarray(term.scale).tolist(),
            "history_length": term.history_length,
        }
        for term, value in zip(env.task.terms, values, strict=True)
    ]


def _describe_segments(env: Environment) -> list[dict[str, Any]]:
    """A task that overrides `observe` but not its description has one segment, "observe"."""
    sizes = {"observe": env.observation_size}
    for task_class in type(env.task).__mro__:
        if "describe_observation" in vars(task_class):
            sizes = dict(env.task.describe_observation(env.robot_info_path.parts))
        if vars(task_class).keys() & {"observe", "describe_observation"}:
            break
    return [{"name": name, "size": int(size)} for name, size in sizes.items()]
