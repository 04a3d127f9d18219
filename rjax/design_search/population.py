"""Trains one policy for each member of a population, in one batch regardless of their trees."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rjax.algorithms.base import Metrics
from rjax.design_search.compiled_design import CompiledDesign, build_template
from rjax.design_search.population_env import MemberModel, PopulationEnv
from rjax.design_search.species.design_space import DesignSpace
from rjax.morphology.union.embedding import AffineMap
from rjax.networks.normalization import RunningStatistics
from rjax.networks.policy import Policy
from rjax.policy_transfer.policy_mapping import remap_policy
from rjax.rollouts.unroll import Transition
from rjax.tasks.base import Task
from rjax.training.state import TrainConfig, TrainState
from rjax.training.step import collect_rollout, init_train_state, update_from_rollout
from rjax.utils.system import WIDE_VECTOR_OPTIONS
from rjax.utils.trees import index_tree, stack_trees

_FROZEN_SAMPLE_COUNT = 10**12  # Running statistics with this count no longer change.
_MEMBER_AXIS = "members"


class Population:
    """The training states of `size` members, stacked along a leading axis in `states`."""

    def __init__(
        self, design_space: DesignSpace, task: Task, backend: str, config: TrainConfig, size: int
    ) -> None:
        self._env = PopulationEnv(build_template(design_space), task, backend)
        self._config = config
        self.size = size
        self.states = self._init_states(seed_indices=np.zeros(size, int))

    def reset_members(
        self, parent_indices: Mapping[int, int | None], generation_index: int
    ) -> None:
        """Reinitializes some members.

        Args:
            parent_indices: By the index of each member to reset, the index of the member whose
                networks and optimizer states it inherits, or `None` for new ones.
            generation_index: Selects the seeds of the new states.
        """
        new_states = self._init_states(1 + generation_index * self.size + np.arange(self.size))
        states = jax.device_get(self.states)
        new_states = new_states.replace(iteration=states.iteration)
        members = [index_tree(states, index) for index in range(self.size)]
        for index, parent_index in parent_indices.items():
            state = index_tree(new_states, index)
            if parent_index is not None:
                inherited_state = index_tree(states.algorithm_state, parent_index)
                state = state.replace(algorithm_state=inherited_state)
            members[index] = state
        self.states = stack_trees(members)

    def train(
        self,
        designs: Sequence[CompiledDesign],
        update_count: int,
        gradient_sharing: float,
        timestep_refinement: int = 1,
    ) -> Metrics:
        """Trains each member on its design.

        Args:
            designs: The design of each member.
            update_count: The number of PPO updates.
            gradient_sharing: The weight of the population's mean in a graph network's gradient.
            timestep_refinement: The factor by which each robot's timestep is divided.

        Returns:
            The metrics as [update, member]. `reward` is NaN where physics or training diverged.
        """
        models, handles = [], []  # The handles must stay alive until the last rollout.
        for design in designs:
            robot = design.species_robot.refine_timestep(timestep_refinement)
            model, handle = self._env.load_member(robot.model, design.template_indices)
            models.append(model)
            handles.append(handle)
        # MJX models of different trees have different shapes, so they cannot be stacked.
        stacked_models = stack_trees(models) if self._env.backend == "native" else None

        states, metrics_history = _set_graphs(self.states, designs), []
        for _ in range(update_count):
            if stacked_models is None:
                rollouts = [
                    _collect_member_rollout(self._env, index_tree(states, index), model)
                    for index, model in enumerate(models)
                ]
                states, transitions = stack_trees(rollouts)
            else:
                states, transitions = _collect_all_rollouts(self._env, states, stacked_models)
            states, metrics = _update_members(states, transitions, np.float32(gradient_sharing))
            metrics_history.append(jax.device_get(metrics))
        self.states = jax.device_get(states)
        return stack_trees(metrics_history)

    def extract_policy(self, member_index: int, design: CompiledDesign) -> Policy:
        """Returns a member's policy for the unpadded observations and actions of its robot."""
        policy = index_tree(self.states, member_index).policy
        observation_size, hinge_count = policy.observation_size, policy.action_size
        indices, model = design.template_indices, design.species_robot.robot.model
        root_dof_count = model.body_dofnum[1]
        hinge_indices = indices.dof[root_dof_count:] - root_dof_count
        # The observation is the trunk's entries, the hinge angles, and the hinge velocities.
        trunk_size = observation_size - 2 * hinge_count
        observed_indices = np.concatenate(
            [
                np.arange(trunk_size),
                trunk_size + hinge_indices,
                trunk_size + hinge_count + hinge_indices,
            ]
        )
        padding_matrix = np.eye(observation_size)[:, observed_indices]
        return remap_policy(
            policy,
            input_map=AffineMap(padding_matrix, np.zeros(observation_size)),
            typical_input=np.zeros(len(observed_indices)),
            output_matrix=np.eye(hinge_count)[:, indices.actuator],
        )

    def _init_states(self, seed_indices: np.ndarray) -> TrainState:
        return jax.device_get(_init_member_states(self._env, self._config, seed_indices))


def _set_graphs(states: TrainState, designs: Sequence[CompiledDesign]) -> TrainState:
    """Returns `states` with the graph of each member's design, if the policies take graphs."""
    actor = states.algorithm_state.actor
    backbone = actor.params["backbone"]
    if backbone is None:
        return states
    graphs = stack_trees([design.graph for design in designs])
    backbone = backbone.replace(constants=graphs.to_constants())
    actor = actor.replace(params=actor.params | {"backbone": backbone})
    return states.replace(algorithm_state=states.algorithm_state.replace(actor=actor))


@functools.partial(jax.jit, static_argnums=0)
def _init_member_states(
    env: PopulationEnv, config: TrainConfig, seed_indices: jax.Array
) -> TrainState:
    """Members with equal `seed_indices` get equal parameters, but different rollout keys."""

    def init_member_state(seed_index: jax.Array, member_index: jax.Array) -> TrainState:
        seed_key = jax.random.fold_in(jax.random.PRNGKey(config.seed), seed_index)
        seed = jax.random.randint(seed_key, (), 0, 2**31 - 1)
        state = init_train_state(env, config.replace(seed=seed), None)
        policy = state.policy
        if policy.backbone is not None:
            # Inputs must have the same scale at every node. The task's observations do, and
            # adaptive normalization would break that.
            statistics = RunningStatistics.create(policy.mean, policy.std, _FROZEN_SAMPLE_COUNT)
            algorithm_state = state.algorithm_state.replace(obs_statistics=statistics)
            state = state.replace(algorithm_state=algorithm_state)
        return state.replace(key=jax.random.fold_in(state.key, member_index))

    return jax.vmap(init_member_state)(seed_indices, jnp.arange(len(seed_indices)))


@functools.partial(jax.jit, static_argnums=0)
def _collect_member_rollout(
    env: PopulationEnv, state: TrainState, model: MemberModel
) -> tuple[TrainState, Transition]:
    return collect_rollout(env.with_member(model), state)


@functools.partial(jax.jit, static_argnums=0, compiler_options=WIDE_VECTOR_OPTIONS)
def _collect_all_rollouts(
    env: PopulationEnv, states: TrainState, models: MemberModel
) -> tuple[TrainState, Transition]:
    return jax.vmap(functools.partial(_collect_member_rollout, env))(states, models)


@functools.partial(jax.jit, compiler_options=WIDE_VECTOR_OPTIONS)
def _update_members(
    states: TrainState, transitions: Transition, gradient_sharing: jax.Array
) -> tuple[TrainState, Metrics]:
    def blend_with_mean(gradient: jax.Array) -> jax.Array:
        mean = jax.lax.pmean(jnp.nan_to_num(gradient, posinf=0, neginf=0), _MEMBER_AXIS)
        return gradient + gradient_sharing * (mean - gradient)

    def share_backbone_gradients(gradients: optax.Updates) -> optax.Updates:
        return gradients | {"backbone": jax.tree.map(blend_with_mean, gradients["backbone"])}

    def update_member(state: TrainState, transitions: Transition) -> tuple[TrainState, Metrics]:
        state, metrics = update_from_rollout(
            state, transitions, aggregate_gradients=share_backbone_gradients
        )
        is_stable = ~transitions.diverged.any() & jnp.isfinite(metrics["kl"])
        return state, metrics | {"reward": jnp.where(is_stable, metrics["reward"], jnp.nan)}

    return jax.vmap(update_member, axis_name=_MEMBER_AXIS)(states, transitions)
