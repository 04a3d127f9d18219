"""The scan that steps a batch of environments, for training, evaluation and planning."""

import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rjax.envs.environment import Environment
from rjax.envs.state import EnvState, ModelBatch, Observation
from rjax.physics.base import SKIP_SIMULATION

type PyTree = Any
# (state, hidden_state, step_input) -> (action, next_hidden_state)
type Actor = Callable[[EnvState, jax.Array, PyTree], tuple[jax.Array, jax.Array]]
type _Carry = tuple[EnvState, jax.Array, jax.Array]  # the state, the hidden state, `has_finished`


class OnDone(enum.Enum):
    """What happens to an environment after its episode ends."""

    RESET = enum.auto()  # It starts a new episode.
    CONTINUE = enum.auto()  # It is simulated further, without a reset.
    SKIP = enum.auto()  # It is no longer simulated. Only the native backend supports this.


class Transition(struct.PyTreeNode):
    """One step of each environment. In a `Rollout`, the leading axes are [time, envs]."""

    observation: Observation
    action: jax.Array  # before clipping
    reward: jax.Array  # unweighted: the algorithm applies exp(h·α)
    headway: jax.Array  # the task's measure of progress
    next_observation: Observation  # before any reset
    alpha: jax.Array
    terminated: jax.Array  # The episode ended, and there is no value to bootstrap from.
    done: jax.Array  # terminated or truncated
    diverged: jax.Array  # The simulation became unstable.
    action_mask: jax.Array  # whether each action drives an actuator that this robot has
    success: jax.Array | None  # The episode ended in success; `None` if the task defines none.
    step_count: jax.Array | None = None  # of the episode, before the step
    hidden_state: jax.Array | None = None  # of the policy, before the step
    metrics: dict[str, jax.Array] = struct.field(default_factory=dict)  # `Verdict.metrics`


class Rollout(struct.PyTreeNode):
    """The result of `unroll`."""

    state: EnvState  # after the last step
    hidden_state: jax.Array  # after the last step
    transitions: Transition
    records: PyTree  # the results of `record`, [time, ...]


def unroll(
    env: Environment,
    state: EnvState,
    actor: Actor,
    length: int,
    *,
    key: jax.Array | None = None,
    hidden_state: jax.Array | None = None,
    step_inputs: PyTree = None,
    on_done: OnDone = OnDone.RESET,
    record: Callable[[EnvState, EnvState], PyTree] | None = None,
) -> Rollout:
    """Takes `length` steps in every environment.

    Args:
        env: The environment.
        state: The initial state. Its models stay the same throughout.
        actor: Computes the actions [envs, action_size] and the next hidden state.
        length: The number of steps.
        key: Step `t` resets episodes with `split(key, length)[t]`. By default, with `state.key`.
        hidden_state: The actor's initial recurrent state, [envs, size]; by default of size 0. It is
            zeroed wherever `info["restarted"]` is true, initially and after each step.
        step_inputs: Arrays [length, ...], such as noise. The actor receives row `t` at step `t`.
        on_done: What happens after an episode ends.
        record: Maps the states before and after each step to further values to keep.
    """
    # The models are constants of the scan, and are kept out of its carry.
    models = state.models
    step_env = env.step if on_done is OnDone.RESET else env.step_without_reset

    def step(
        carry: _Carry, inputs: tuple[jax.Array | None, PyTree]
    ) -> tuple[_Carry, tuple[Transition, PyTree]]:
        state, hidden_state, has_finished = carry
        step_key, step_input = inputs
        state = state.replace(
            models=_skip_simulation(models, has_finished) if on_done is OnDone.SKIP else models,
            key=state.key if step_key is None else step_key,
        )
        action, next_hidden_state = actor(state, hidden_state, step_input)
        next_state = step_env(state, action)
        next_carry = (
            next_state.replace(models=None),
            _reset_hidden_state(next_hidden_state, next_state),
            has_finished | next_state.done,
        )
        transition = _make_transition(state, hidden_state, action, next_state)
        return next_carry, (transition, record(state, next_state) if record else None)

    env_count = len(state.obs)
    if hidden_state is None:
        hidden_state = jnp.zeros((env_count, 0))
    initial_carry = (
        state.replace(models=None),
        _reset_hidden_state(hidden_state, state),
        jnp.zeros(env_count, bool),
    )
    step_keys = None if key is None else jax.random.split(key, length)
    carry, outputs = jax.lax.scan(step, initial_carry, (step_keys, step_inputs), length=length)
    state, hidden_state, _ = carry
    transitions, records = outputs
    return Rollout(state.replace(models=models), hidden_state, transitions, records)


def compute_first_episode_mask[ArrayT: (jax.Array, np.ndarray)](done: ArrayT) -> ArrayT:
    """Returns which steps of `done` [time, ...] are in the first episode, including its last."""
    earlier_done_count = done.cumsum(axis=0) - done
    return earlier_done_count == 0


def _reset_hidden_state(hidden_state: jax.Array, state: EnvState) -> jax.Array:
    return jnp.where(state.info["restarted"][:, None], 0, hidden_state)


def _skip_simulation(models: ModelBatch, mask: jax.Array) -> ModelBatch:
    substep_count = jnp.where(mask, SKIP_SIMULATION, models.stepping.substep_count)
    return models.replace(stepping=models.stepping.replace(substep_count=substep_count))


def _make_transition(
    state: EnvState, hidden_state: jax.Array, action: jax.Array, next_state: EnvState
) -> Transition:
    robot_info, info = state.models.robot_info, next_state.info
    return Transition(
        observation=state.observation,
        action=action,
        reward=next_state.reward,
        headway=info["headway"],
        next_observation=info["final_observation"],
        alpha=robot_info.alpha,
        terminated=next_state.terminated,
        done=next_state.done,
        diverged=info["diverged"],
        action_mask=robot_info.actuator_presence > 0,
        success=info.get("success"),
        step_count=state.episodes.step_count,
        hidden_state=hidden_state,
        metrics=info["metrics"],
    )
