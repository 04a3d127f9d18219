"""Demonstrations: their container, their collection, and their mapping to the target robot."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.envs.environment import Environment
from rjax.morphology.model.role import Role
from rjax.networks.policy import Policy
from rjax.policy_transfer.action_map import compute_source_action_map, compute_target_action_map
from rjax.policy_transfer.observation_map import fit_observation_map
from rjax.rollouts.probes import rollout_policy
from rjax.rollouts.unroll import Transition

_COLLECTION_ENV_COUNT = 25
_COLLECTION_NOISE_STD = 0.05  # on the expert's actions, to diversify the episodes
_CONSTANT_RANGE = 1e-5  # An observation with a smaller range counts as constant.


class Demonstrations(struct.PyTreeNode):
    """Concatenated episodes."""

    observations: jax.Array | np.ndarray  # [steps, observation_size]
    actions: jax.Array | np.ndarray  # [steps, action_size], within `Task.action_limit`
    rewards: jax.Array | np.ndarray | None  # [steps]
    is_last: jax.Array | np.ndarray  # [steps]: whether the step ends its episode

    @classmethod
    def concatenate(cls, episodes: Sequence["Demonstrations"]) -> "Demonstrations":
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *episodes)

    @classmethod
    def from_transitions(cls, transitions: Transition, action_limit: float) -> "Demonstrations":
        """Converts `transitions` [time, envs] to demonstrations with leading axes [envs, time]."""
        time_major = cls(
            observations=transitions.observation.obs,
            actions=np.clip(transitions.action, -action_limit, action_limit),
            rewards=transitions.reward,
            is_last=transitions.done,
        )
        return jax.tree.map(lambda leaf: np.swapaxes(leaf, 0, 1), time_major)

    @property
    def next_observations(self) -> jax.Array:
        """The successor of each observation. It is invalid where `is_last` is true."""
        return jnp.roll(self.observations, -1, axis=0)

    @property
    def varying_mask(self) -> jax.Array | np.ndarray:
        """Whether each observation entry ever changes, [observation_size]."""
        return self.observations.max(axis=0) - self.observations.min(axis=0) > _CONSTANT_RANGE


def collect_demonstrations(
    env: Environment, expert: Policy, step_budget: int, seed: int
) -> Demonstrations:
    """Runs `expert` with slight noise in a single-robot `env`, for at most `step_budget` steps."""
    alpha, key = np.ones(_COLLECTION_ENV_COUNT), jax.random.PRNGKey(seed)
    length = step_budget // _COLLECTION_ENV_COUNT
    noise_std = _COLLECTION_NOISE_STD * expert.get_exploration_scale()
    with env.use_device():
        _, transitions = rollout_policy(env, expert, alpha, key, length, noise_std)
        transitions = jax.device_get(transitions)
    is_final_step = np.arange(length)[:, None] == length - 1
    transitions = transitions.replace(done=transitions.done | is_final_step)
    demonstrations = Demonstrations.from_transitions(transitions, env.task.action_limit)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), demonstrations)


def map_demonstrations_to_target(
    env: Environment, demonstrations: Demonstrations
) -> Demonstrations:
    """Converts the source's `demonstrations` to the observations and actions of the target."""
    morph = env.morph
    if morph.spec is None:  # a single robot
        return demonstrations
    observations = demonstrations.observations
    # The fitted maps lead from the target to the union to the source, so each is inverted.
    for role in (Role.SOURCE, Role.TARGET):
        fitted, typical_input = fit_observation_map(env.make_nominal_env(), role)
        pseudoinverse = np.linalg.pinv(fitted.matrix, rtol=1e-6)
        observations = typical_input + (observations - fitted(typical_input)) @ pseudoinverse.T
    union_actions = demonstrations.actions @ compute_source_action_map(morph).T
    actions = union_actions @ compute_target_action_map(morph)
    return demonstrations.replace(
        observations=observations.astype(np.float32), actions=actions.astype(np.float32)
    )
