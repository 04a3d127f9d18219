"""The host side of the `native` backend: a `mujoco.batch.Batch` that is filled from flat arrays."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from mujoco import batch as mujoco_batch

from rjax.physics import extra_state
from rjax.physics.base import SKIP_SIMULATION, STATE_FIELDS
from rjax.physics.private_api import disable_profiler
from rjax.utils.system import get_cpu_count

KINEMATICS_ONLY = 0  # a substep count that only recomputes the positions and kinematic sensors


class BatchRunner:
    """Steps a fixed number of simulations. It is not thread-safe.

    It caches the model parameters of the last call, to skip `mj_setConst` where they are unchanged.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        level_options: Mapping[str, Sequence[int]],
        varying_fields: Sequence[str],
        derived_fields: Sequence[str],
        batch_size: int,
        min_simulations_per_thread: int = 1,
    ) -> None:
        """Allocates the batch.

        Args:
            model: The model that all simulations start from.
            level_options: Fields of `mjOption`, each with its values by `FidelityLevel`.
            varying_fields: The fields of `MjModel` that differ between simulations.
            derived_fields: The fields of `MjData` to return after the state.
            batch_size: The number of simulations.
            min_simulations_per_thread: Limits the number of threads for a small batch.
        """

        def flatten_rows(array: np.ndarray) -> np.ndarray:
            return array.reshape(batch_size, array.size // batch_size)

        thread_count = max(min(get_cpu_count(), batch_size // min_simulations_per_thread), 1)
        self._batch = batch = mujoco_batch.Batch(model, batch_size, nthread=thread_count)
        self._option_buffers = [
            (batch.expand(f"opt.{name}"), np.array(values))
            for name, values in level_options.items()
        ]
        self._time_buffer, self._ctrl_buffer = batch.bind("time"), batch.bind("ctrl")
        self._state_buffers = [batch.bind(name) for name in STATE_FIELDS]
        has_extra_state = extra_state.make_extra_state(model).size > 0
        self._extra_state_buffers = [
            flatten_rows(batch.bind(name))
            for name in extra_state.EXTRA_STATE_FIELDS
            if has_extra_state
        ]
        stage = mujoco.mjtStage
        self._kinematics_stage = (
            stage.mjSTAGE_VEL if "sensordata" in derived_fields else stage.mjSTAGE_POS
        )
        self._derived_buffers = [flatten_rows(batch.bind(name)) for name in derived_fields]
        # `eq_active0` only initializes `MjData.eq_active`, which is what a step reads.
        self._model_buffers = [
            flatten_rows(batch.bind("eq_active") if name == "eq_active0" else batch.expand(name))
            for name in varying_fields
        ]
        if extra_state.has_delays(model) and "opt.timestep" in varying_fields:
            # The model keeps its own timestep. Rounding it to float32 could add a step of delay.
            self._model_buffers[varying_fields.index("opt.timestep")] = np.zeros((batch_size, 1))
        parameter_count = sum(buffer.shape[1] for buffer in self._model_buffers)
        self._cached_levels = np.full(batch_size, -1)
        self._cached_models = np.full((batch_size, parameter_count), np.nan, np.float32)

    def step(self, inputs: np.ndarray, models: np.ndarray, result: np.ndarray) -> None:
        """Steps the batch. Each array has one row per simulation.

        Args:
            inputs: The substep count, the fidelity level, `ctrl`, the `STATE_FIELDS` and the
                encoded extra state.
            models: The flattened `varying_fields`.
            result: Receives the same state and the `derived_fields`, or NaNs on failure.
        """
        substep_counts, levels = inputs[:, :2].T.astype(int)
        self._set_levels(levels)
        self._time_buffer[:] = 0
        extra_columns = _unpack_columns(inputs[:, 2:], [self._ctrl_buffer, *self._state_buffers])
        if self._extra_state_buffers:
            _unpack_columns(extra_state.decode_values(extra_columns), self._extra_state_buffers)
        self._set_models(models)
        has_failed = self._simulate(substep_counts)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._extra_state_buffers:
                extra_columns = extra_state.encode_values(np.hstack(self._extra_state_buffers))
            blocks = [*self._state_buffers, extra_columns, *self._derived_buffers]
            np.concatenate(blocks, axis=1, out=result)
        result[has_failed] = np.nan
        self._cached_models[has_failed] = np.nan

    def _set_levels(self, levels: np.ndarray) -> None:
        if not np.array_equal(levels, self._cached_levels):
            self._cached_levels = levels
            for buffer, values in self._option_buffers:
                buffer[:] = values[levels]

    def _set_models(self, models: np.ndarray) -> None:
        dtype = np.result_type(self._cached_models, models)
        self._cached_models = self._cached_models.astype(dtype, copy=False)
        has_changed = (models != self._cached_models).any(axis=1)
        if has_changed.any():
            rows = slice(None) if has_changed.all() else has_changed
            self._cached_models[rows] = models[rows]
            _unpack_columns(models[rows], self._model_buffers, rows)
            self._batch.set_const(has_changed)

    def _simulate(self, substep_counts: np.ndarray) -> np.ndarray:
        """Runs each simulation for its substep count, and returns whether it failed."""
        batch = self._batch
        batch.warning[:] = 0
        has_failed = np.zeros(len(substep_counts), bool)
        for substep_count in set(substep_counts.tolist()) - {SKIP_SIMULATION}:
            mask = substep_counts == substep_count
            try:
                with disable_profiler():
                    if substep_count == KINEMATICS_ONLY:
                        batch.forward(mask, self._kinematics_stage)
                    else:
                        batch.step(mask, substep_count)
            except mujoco_batch.SimulationError as error:  # The other simulations have completed.
                has_failed[error.ids] = True

        # MuJoCo resets a simulation that diverges, and reports that only as a warning.
        if batch.warning.any():
            has_warning = batch.warning.reshape(len(substep_counts), -1).any(axis=1)
            has_failed |= has_warning & (substep_counts > 0)
        return has_failed


def _unpack_columns(
    values: np.ndarray, buffers: list[np.ndarray], rows: slice | np.ndarray = slice(None)
) -> np.ndarray:
    """Copies consecutive blocks of columns to the `rows` of each buffer, and returns the rest."""
    start = 0
    for buffer in buffers:
        stop = start + buffer.shape[1]
        buffer[rows] = values[:, start:stop]
        start = stop
    return values[:, start:]
