"""A robot as input to a graph network: its tree, and the node of each observation and action."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.envs.environment import Environment
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.networks.nervenet import Graph, GraphBackbone
from rjax.networks.policy import Policy
from rjax.utils.trees import index_tree

_BODY_FEATURE_COUNT = 8
_JOINT_FEATURE_COUNT = 6
# These bring the features of typical robots to about 1.
_ANCHOR_SCALE = 3
_CENTER_OF_MASS_SCALE = 6
_TYPICAL_ACTUATOR_GAIN = 30
_PADDING_INDEX = -1


class _GraphLayout(NamedTuple):
    graph: Graph
    input_projection: np.ndarray  # [observation_size, node and global inputs]
    output_projection: np.ndarray  # [nodes * node_output_size, action_size]
    node_input_size: int
    node_output_size: int


def build_robot_graph(
    model: mujoco.MjModel, node_bodies: Mapping[int, int], node_count: int
) -> Graph:
    """Returns the graph of `model`, padded to `node_count` nodes.

    The node features are taken at `qpos0` in the world frame: whether the node is the base, its
    mass, position and center of mass, and the axis, range and actuator gain of its first joint.

    Args:
        model: The robot.
        node_bodies: The body id of each node that is not padding. Node 0 is the base.
        node_count: The number of nodes.
    """
    data = layout.compute_kinematics(model, model.qpos0)
    body_nodes = {body: node for node, body in node_bodies.items()}
    adjacency = np.zeros((node_count, node_count), np.float32)
    features = np.zeros((node_count, _BODY_FEATURE_COUNT + _JOINT_FEATURE_COUNT), np.float32)
    drives_joint = has_joint_transmission(model)
    actuator_gains = model.actuator_gear[:, 0] * model.actuator_gainprm[:, 0]
    joint_gains = np.zeros(model.njnt)
    joint_gains[model.actuator_trnid[drives_joint, 0]] = actuator_gains[drives_joint]

    for node, body in node_bodies.items():
        is_base = node == 0
        joint = model.body_jntadr[body]
        anchor = data.xpos[body] if is_base else data.xanchor[joint]
        features[node, :_BODY_FEATURE_COUNT] = np.hstack(
            [
                is_base,
                np.log1p(model.body_mass[body]) - 1,
                _ANCHOR_SCALE * (anchor - data.xpos[node_bodies[0]]),
                _CENTER_OF_MASS_SCALE * (data.xipos[body] - anchor),
            ]
        )
        if is_base:
            continue
        ancestor = model.body_parentid[body]
        while ancestor != 0 and ancestor not in body_nodes:
            ancestor = model.body_parentid[ancestor]
        adjacency[node, body_nodes.get(ancestor, 0)] = 1
        joint_range = (model.jnt_range[joint] * model.jnt_limited[joint]).clip(-np.pi, np.pi)
        gain = np.arcsinh(joint_gains[joint] / _TYPICAL_ACTUATOR_GAIN)
        features[node, _BODY_FEATURE_COUNT:] = np.hstack([data.xaxis[joint], joint_range, gain])
    return Graph(adjacency, features)


def create_graph_policy(
    env: Environment,
    key: jax.Array,
    hidden_size: int,
    round_count: int,
    recurrent: bool,
    use_skip_connection: bool,
) -> Policy:
    """Returns an untrained NerveNet policy for the robots of `env`, whose actions are near zero.

    Args:
        env: Provides the kinematic tree, the observations and the actions.
        key: The PRNG key for the parameters.
        hidden_size: The size of each node's state.
        round_count: Message-passing rounds per action.
        recurrent: Whether node states carry over to the next step (NerveNet++).
        use_skip_connection: Whether to add a linear map from all inputs to the outputs.
    """
    graph_layout = _compute_graph_layout(env)
    observation_size, input_size = graph_layout.input_projection.shape
    backbone = GraphBackbone(
        params={},
        constants=graph_layout.graph.to_constants(),
        hidden_size=hidden_size,
        round_count=round_count,
        node_input_size=graph_layout.node_input_size,
        node_output_size=graph_layout.node_output_size,
        recurrent=recurrent,
    )
    layers = [
        {"kernel": jnp.asarray(kernel), "bias": jnp.zeros(kernel.shape[1])}
        for kernel in (graph_layout.input_projection, graph_layout.output_projection)
    ]
    return Policy(
        layers,
        mean=jnp.zeros(observation_size),
        std=jnp.ones(observation_size),
        backbone=backbone.init_params(key, input_size, use_skip_connection),
    )


@functools.lru_cache(maxsize=8)
def _compute_graph_layout(env: Environment) -> _GraphLayout:
    """Makes a node of the base and of each body with a slide or hinge joint."""
    model, parts = env.morph.path.midpoint_model, env.robot_info_path.parts
    joints = [
        joint
        for joint in np.unique(model.dof_jntid[parts.joint_qvel]).tolist()
        if model.jnt_type[joint] in (layout.SLIDE, layout.HINGE)
    ]
    bodies = list(dict.fromkeys([parts.base, *model.jnt_bodyid[joints].tolist()]))
    node_joints = [
        [joint for joint in joints if model.jnt_bodyid[joint] == body] for body in bodies
    ]

    dependencies = _compute_observation_dependencies(env)
    observation_indices = np.arange(len(dependencies))
    node_observations = _assign_observations(model, node_joints, dependencies)
    global_observations = np.setdiff1d(observation_indices, node_observations)
    input_indices = np.append(node_observations, global_observations)
    node_actuators = _assign_actuators(model, node_joints)
    return _GraphLayout(
        graph=build_robot_graph(model, dict(enumerate(bodies)), len(bodies)),
        input_projection=(observation_indices[:, None] == input_indices).astype(np.float32),
        output_projection=(node_actuators.reshape(-1, 1) == np.arange(model.nu)).astype(np.float32),
        node_input_size=node_observations[0].size,
        node_output_size=node_actuators.shape[1],
    )


def _assign_observations(
    model: mujoco.MjModel, node_joints: Sequence[Sequence[int]], dependencies: np.ndarray
) -> np.ndarray:
    """Returns the observation index of each joint's position and velocity, [nodes, joints, 2].

    An observation belongs to a joint if it depends on exactly one coordinate, which is the joint's.
    """
    has_single_dependency = dependencies.sum(axis=1) == 1

    def find_observation(coordinate: int) -> int:
        matches = dependencies[:, coordinate] & has_single_dependency
        return int(matches.argmax()) if matches.any() else _PADDING_INDEX

    max_joint_count = max(1, *map(len, node_joints))
    indices = np.full((len(node_joints), max_joint_count, 2), _PADDING_INDEX)
    for node, joints in enumerate(node_joints):
        for slot, joint in enumerate(joints):
            indices[node, slot, 0] = find_observation(model.jnt_qposadr[joint])
            indices[node, slot, 1] = find_observation(model.nq + model.jnt_dofadr[joint])
    return indices


def _assign_actuators(model: mujoco.MjModel, node_joints: Sequence[Sequence[int]]) -> np.ndarray:
    """Returns the actuator ids, [nodes, outputs]. Those on no node's joint go to the base."""
    joint_nodes = {joint: node for node, joints in enumerate(node_joints) for joint in joints}
    node_actuators: list[list[int]] = [[] for _ in node_joints]
    for actuator, drives_joint in enumerate(has_joint_transmission(model)):
        node = joint_nodes.get(model.actuator_trnid[actuator, 0], 0) if drives_joint else 0
        node_actuators[node].append(actuator)
    indices = np.full((len(node_joints), max(map(len, node_actuators))), _PADDING_INDEX)
    for node, actuators in enumerate(node_actuators):
        indices[node, : len(actuators)] = actuators
    return indices


def _compute_observation_dependencies(env: Environment) -> np.ndarray:
    """Returns whether each observation depends on each coordinate, [observation_size, nq + nv]."""

    def compute_jacobian(key: jax.Array) -> jax.Array:
        robot_info = env.compute_robot_info(jnp.full(1, 0.5))
        robot, episode = index_tree((robot_info, env.start_episodes(robot_info, key)), 0)
        physics = episode.physics

        def observe(qpos: jax.Array, qvel: jax.Array) -> jax.Array:
            return env.task.observe(robot, physics.replace(qpos=qpos, qvel=qvel), episode.memory)

        return jnp.hstack(jax.jacfwd(observe, (0, 1))(physics.qpos, physics.qvel))

    with jax.core.eval_context():  # The caller may be traced, and needs a concrete result.
        return np.asarray(jax.jit(compute_jacobian)(jax.random.PRNGKey(0))) != 0
