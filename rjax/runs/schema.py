"""The names under which a checkpoint stores each array.

Stored names are part of the run format and independent of Python identifiers. After renaming an
attribute, update its key here and keep its value. Changing a value, or adding or removing a field,
needs a new `RUN_FORMAT` and a migration.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rjax.algorithms.off_policy_state import OffPolicyState
from rjax.algorithms.on_policy_state import OnPolicyState
from rjax.algorithms.replay import ReplayBuffer, ReplayTransition
from rjax.curricula.adaptive import AdaptiveWindow
from rjax.curricula.base import AlphaWindow
from rjax.envs.state import EpisodeState, Observation, TermHistory
from rjax.networks.fusion import FusionBackbone
from rjax.networks.nervenet import GraphBackbone
from rjax.networks.normalization import RunningStatistics
from rjax.networks.optimizer import OptimizedParams
from rjax.networks.policy import Policy
from rjax.physics.base import PhysicsState
from rjax.rollouts.evaluation import EpisodeBatch
from rjax.rollouts.unroll import Transition
from rjax.tasks.hand import HandMemory
from rjax.tasks.joystick import JoystickMemory
from rjax.tasks.velocity import VelocityMemory
from rjax.training.state import TrainState

RUN_FORMAT = 6

type LeafFunction = Callable[[str, Any], Any]  # takes a stored name and its leaf

_WINDOW_NAMES = {"low": "low", "width": "width"}
_BACKBONE_NAMES = {"params": "weights", "constants": "fixed"}
_TRANSITION_NAMES = {
    "observation": "before",
    "action": "action",
    "reward": "reward",
    "next_observation": "after",
    "alpha": "alpha",
    "terminated": "failed",
    "action_mask": "live",
    "step_count": "age",
}

# The stored name of each attribute, by class. `None` marks what other files of the run hold.
STORED_NAMES: dict[type, dict[str, Any]] = {
    TrainState: {
        "config": None,
        "demonstrations": None,
        "algorithm_state": "learning",
        "replay_buffer": "replay",
        "auxiliary_state": "model",
        "window": "window",
        "episodes": "episodes",
        "hidden_state": "episodes-recall",
        "key": "key",
        "iteration": "iteration",
        "diverged_count": "diverged",
        "min_fidelity_level": "least_grade",
        "is_finite": "finite",
        "non_finite_outputs": None,
    },
    OnPolicyState: {
        "actor": "actor",
        "exploration_scale": "spread",
        "critic": "critic",
        "obs_statistics": "obs",
        "reward_statistics": "reward",
        "reward_moving_average": "recent_reward",
        "min_log_std": "floor",
        "adaptive_lr_scale": "restraint",
        "is_pretrained": "inherited",
        "expert": "expert",
        "update_count": "updates",
    },
    OffPolicyState: {
        "actor": "actor",
        "critics": "critics",
        "target_actor_params": "target_actor",
        "target_critic_params": "target_critics",
        "expert": "expert",
        "obs_statistics": "obs",
        "reward_statistics": "reward",
        "update_count": "updates",
        "averaged_actor_params": "average",
    },
    ReplayBuffer: {"storage": "rows", "is_filled": "filled", "write_index": "cursor"},
    ReplayTransition: _TRANSITION_NAMES,
    AlphaWindow: _WINDOW_NAMES,
    AdaptiveWindow: {
        **_WINDOW_NAMES,
        "headway_sums": "headway",
        "termination_sums": "failures",
        "evaluated_step_count": "surveyed",
        "progress": "progress",
        "max_low": "farthest",
    },
    Policy: {
        "layers": "layers",
        "mean": "mean",
        "std": "std",
        "exploration_scale": "spread",
        "backbone": "core",
        "critic": "critic",
    },
    GraphBackbone: _BACKBONE_NAMES,
    FusionBackbone: _BACKBONE_NAMES,
    RunningStatistics: {"mean": "mean", "variance": "variance", "count": "count"},
    EpisodeState: {
        "physics": "sim",
        "memory": "memory",
        "alpha": "alpha",
        "step_count": "age",
        "randomization_key": "luck",
        "history": "history",
    },
    TermHistory: {"frames": "frames", "is_filled": "is_filled"},
    VelocityMemory: {
        "key": "key",
        "time": "time",
        "command": "command",
        "command_time_left": "command_time_left",
        "filtered_velocity": "filtered_velocity",
        "air_time": "air_time",
        "stance_time": "stance_time",
    },
    PhysicsState: {
        "qpos": "qpos",
        "qvel": "qvel",
        "act": "act",
        "qacc_warmstart": "qacc_warmstart",
        "extra_state": "extra_state",
        "action": "action",
        "shifts": "shifts",
        "derived": "derived",
    },
    Observation: {"obs": "obs", "privileged": "hints"},
    HandMemory: {"scene_parameters": "drawn", "steps_at_goal": "held"},
    JoystickMemory: {"commands": "commands", "step_count": "step"},
    EpisodeBatch: {"transitions": "steps", "qpos": "qpos", "scenery_offsets": "offsets"},
    Transition: {
        **_TRANSITION_NAMES,
        "headway": "headway",
        "done": "done",
        "diverged": "diverged",
        "success": "success",
        "hidden_state": "recall",
        "metrics": "metrics",
    },
}
# The stored names of the keys of an actor's parameter dictionary, where they differ.
_ACTOR_KEY_NAMES = {"backbone": "core"}


def map_stored_leaves[T](function: LeafFunction, tree: T, path: tuple[str, ...] = ()) -> T:
    """Returns `tree` with `function(stored_name, leaf)` in place of each leaf that is stored.

    Dictionary keys, list indices and the attributes of a task's own classes are stored as they are.
    Empty arrays are not stored.
    """
    if isinstance(tree, OptimizedParams):
        return _map_optimized_params(function, tree, path)  # type: ignore[return-value]
    children, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    if jax.tree_util.treedef_is_leaf(jax.tree.structure(tree)):
        is_empty = not children or not np.size(children[0][1])
        return tree if is_empty else function("-".join(path), tree)
    mapped_children = []
    for key_path, child in children:
        name = _get_stored_name(tree, jax.tree_util.keystr(key_path, simple=True))
        is_stored = name is not None
        mapped_children.append(
            map_stored_leaves(function, child, (*path, name)) if is_stored else child
        )
    return jax.tree.unflatten(structure, mapped_children)


def _get_stored_name(node: object, key: str) -> Any:
    if type(node).__module__.startswith("rjax."):
        return STORED_NAMES[type(node)][key]
    if isinstance(node, dict) and "layers" in node:
        return _ACTOR_KEY_NAMES.get(key, key)
    return key


def _map_optimized_params(
    function: LeafFunction, optimized: OptimizedParams, path: tuple[str, ...]
) -> OptimizedParams:
    """Names Adam's flat moments by parameter, so that their order is not part of the format."""
    clipping_state, adam_state = optimized.optimizer_state
    leaves, structure = jax.tree.flatten(optimized.params)
    batch_shape = np.shape(adam_state.count)  # A design search stacks its population.
    sizes = [np.size(leaf) // math.prod(batch_shape) for leaf in leaves]

    def map_moment(flat_moment: np.ndarray, name: str) -> np.ndarray:
        segments = np.split(flat_moment, np.cumsum(sizes)[:-1], axis=-1)
        moments = jax.tree.unflatten(structure, segments)
        mapped = map_stored_leaves(function, moments, (*path, name))
        return np.concatenate(jax.tree.leaves(mapped), axis=-1)

    adam_state = adam_state._replace(
        count=function("-".join((*path, "adam_count")), adam_state.count),
        mu=map_moment(adam_state.mu, "adam_mu"),
        nu=map_moment(adam_state.nu, "adam_nu"),
    )
    return optimized.replace(
        params=map_stored_leaves(function, optimized.params, (*path, "params")),
        optimizer_state=(clipping_state, adam_state),
    )
