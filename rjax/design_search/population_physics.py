"""Physics backends for robots with different trees, in the padded coordinates of one template."""

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext

from rjax.morphology.morph import Morph
from rjax.physics.base import PhysicsBackend, PhysicsState, Stepping
from rjax.physics.batch_runner import BatchRunner
from rjax.physics.native import NativeBackend

if TYPE_CHECKING:
    from mujoco import mjx

_MIN_SIMULATIONS_PER_THREAD = 16  # For fewer of these small robots, waking a thread costs more.
_HEADER_COLUMN_COUNT = 2  # of `BatchRunner`'s inputs: the substep count and the fidelity level


class TemplateIndices(NamedTuple):
    """The index in the template of each of a robot's `qpos` entries, DoFs and actuators."""

    qpos: np.ndarray
    dof: np.ndarray
    actuator: np.ndarray


class NativeModelHandle:
    """Registers an `MjModel` on the host, so that a compiled program can refer to it by `id`.

    The registration ends when the handle is garbage-collected.
    """

    def __init__(
        self, model: mujoco.MjModel, indices: TemplateIndices, template: mujoco.MjModel
    ) -> None:
        self.id = next(handle_id for handle_id in itertools.count() if handle_id not in _HANDLES)
        _HANDLES[self.id] = self
        self._model = model
        self._runner: BatchRunner | None = None
        nq, nv, nu = template.nq, template.nv, template.nu
        # A state row is `qpos`, `qvel` and `qacc_warmstart`. Species have no activations.
        self._state_columns = np.concatenate(
            [indices.qpos, nq + indices.dof, nq + nv + indices.dof]
        )
        self._input_columns = np.concatenate(
            [
                np.arange(_HEADER_COLUMN_COUNT),
                _HEADER_COLUMN_COUNT + indices.actuator,
                _HEADER_COLUMN_COUNT + nu + self._state_columns,
            ]
        )

    def step(self, inputs: np.ndarray, result: np.ndarray) -> None:
        """Like `BatchRunner.step`, for rows in the template's coordinates."""
        if self._runner is None:
            self._runner = BatchRunner(
                self._model,
                level_options={},
                varying_fields=[],
                derived_fields=[],
                batch_size=len(inputs),
                min_simulations_per_thread=_MIN_SIMULATIONS_PER_THREAD,
            )
        states = np.empty((len(inputs), len(self._state_columns)), result.dtype)
        no_model_fields = states[:, :0]
        self._runner.step(inputs[:, self._input_columns], no_model_fields, states)
        result[:, self._state_columns] = states


_HANDLES: weakref.WeakValueDictionary[int, NativeModelHandle] = weakref.WeakValueDictionary()


class NativePopulationBackend(NativeBackend):
    """Takes a `NativeModelHandle.id` as the model, so a new tree causes no recompilation."""

    def __init__(self, template: Morph) -> None:
        # `NativeBackend.__init__` only tunes fidelity levels, which a population does not use.
        PhysicsBackend.__init__(self, template, varying_fields=(), reads=(), fidelity=None)

    def step(
        self, models: jax.Array, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        return super().step(jnp.reshape(models, 1), states, ctrl, stepping)

    def _step_on_host(
        self, context: ExecutionContext, result: Buffer, inputs: Buffer, models: Buffer
    ) -> None:
        # Both are [member, env, column]. Without `vmap`, there is one member.
        member_results = np.asarray(result).reshape(-1, *result.shape[-2:])
        member_inputs = np.asarray(inputs).reshape(-1, *inputs.shape[-2:])
        member_results[:] = 0
        for index, handle_id in enumerate(np.asarray(models).ravel().tolist()):
            _HANDLES[handle_id].step(member_inputs[index], member_results[index])


class MjxMemberModel(NamedTuple):
    """The model of one robot on `MjxPopulationBackend`."""

    model: "mjx.Model"
    indices: TemplateIndices


class MjxPopulationBackend(NativePopulationBackend):
    """Takes an `MjxMemberModel` as the model, and therefore compiles once for each tree."""

    def get_devices(self) -> Sequence[jax.Device]:
        return jax.local_devices()

    def step(  # type: ignore[override]
        self, models: MjxMemberModel, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        from rjax.physics.mjx import SingleModelBackend  # MJX is slow to import.

        model, indices = models
        columns = {"qpos": indices.qpos, "qvel": indices.dof, "qacc_warmstart": indices.dof}
        unpadded = {name: getattr(states, name)[:, index] for name, index in columns.items()}
        next_states = SingleModelBackend(model).step(
            {}, states.replace(**unpadded), ctrl[:, indices.actuator], stepping
        )
        padded = {
            name: getattr(states, name).at[:, index].set(getattr(next_states, name))
            for name, index in columns.items()
        }
        return states.replace(**padded)
