"""The `native` backend: C MuJoCo on a thread pool, called from inside the compiled program.

The callback is pure: all states and model parameters are arguments, and a `BatchRunner` is only
scratch memory.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback
from mujoco import mjtIntegrator

from rjax.morphology.model.layout import get_field
from rjax.morphology.morph import Morph
from rjax.physics import native_tuning
from rjax.physics.base import (
    SKIP_SIMULATION,
    STATE_FIELDS,
    FidelityLevel,
    FidelityOptions,
    ModelFields,
    PhysicsBackend,
    PhysicsState,
    Stepping,
)
from rjax.physics.batch_runner import KINEMATICS_ONLY, BatchRunner
from rjax.physics.registry import get_cpu_device

_DISCRETE_SUBSTEP_RATIO = 1.6  # steps of the discrete integrator per RK4 step
_BYTES_PER_MODEL_PARAMETER = 16  # MuJoCo's float64, and a float32 in JAX and in the runner


class NativeBackend(PhysicsBackend):
    """`mujoco.batch.Batch`, with all contacts at every level. A model is one flat vector."""

    def __init__(
        self,
        morph: Morph,
        varying_fields: Sequence[str],
        reads: Sequence[str],
        fidelity: FidelityOptions | None,
    ) -> None:
        super().__init__(morph, varying_fields, reads, fidelity)
        options = native_tuning.select_level_options(
            morph, self.substep_ratios[FidelityLevel.COARSE], runs_trials=fidelity is not None
        )
        # The base class has disabled what the task does not read.
        options["disableflags"] = [
            flags | self.model.opt.disableflags for flags in options["disableflags"]
        ]
        if self.substep_ratios[FidelityLevel.FINE] > 1 and not self.model.nflex:
            # Euler damps the bounce of a stiff contact at any timestep, and policies exploit that.
            options["integrator"][FidelityLevel.FINE] = int(mjtIntegrator.mjINT_DISCRETE)
            self.substep_ratios[FidelityLevel.FINE] = _DISCRETE_SUBSTEP_RATIO
        self._level_options = options

        self._is_friction_negligible = native_tuning.find_negligible_friction(morph)
        if self._is_friction_negligible.any():
            self.varying_fields = sorted({*varying_fields, "dof_frictionloss"})
        # By batch size. On XLA's threads, thread-local storage would not outlive one call.
        self._idle_runners: dict[int, list[BatchRunner]] = defaultdict(list)

    def get_devices(self) -> Sequence[jax.Device]:
        return [get_cpu_device()]  # A runner already has one thread per CPU.

    def estimate_memory_bytes(self) -> int:
        sizes = (np.size(get_field(self.model, name)) for name in self.varying_fields)
        return _BYTES_PER_MODEL_PARAMETER * int(sum(sizes))

    def build_model(self, fields: ModelFields, level: jax.Array) -> jax.Array:
        friction = fields.get("dof_frictionloss", self.model.dof_frictionloss)
        keeps_friction = ~(self._is_friction_negligible & (level < FidelityLevel.FULL))
        fields = fields | {"dof_frictionloss": friction * keeps_friction}
        return jnp.concatenate([fields[name].ravel() for name in self.varying_fields])

    def shift_bodies(self, models: jax.Array, offsets: jax.Array) -> jax.Array:
        preceding_fields = self.varying_fields[: self.varying_fields.index("body_pos")]
        start = sum(np.size(get_field(self.model, name)) for name in preceding_fields)
        return models.at[:, start : start + offsets[0].size].add(offsets.reshape(len(models), -1))

    def step(
        self, models: jax.Array, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        return self._call_host(models, states, ctrl, stepping)

    def apply_if_any[T](self, mask: jax.Array, function: Callable[[T], T], value: T) -> T:
        return jax.lax.cond(mask.any(), function, lambda unchanged: unchanged, value)

    def _compute_positions(
        self, models: jax.Array, states: PhysicsState, mask: jax.Array
    ) -> dict[str, jax.Array]:
        stepping = Stepping(
            substep_count=jnp.where(mask, KINEMATICS_ONLY, SKIP_SIMULATION),
            level=jnp.array(FidelityLevel.FULL),
        )
        return self._call_host(models, states, states.action, stepping).derived

    def _call_host(
        self, models: jax.Array, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        """Packs the arguments of `BatchRunner.step`, and unpacks its result."""
        batch_size = len(ctrl)
        state_arrays = {name: getattr(states, name) for name in (*STATE_FIELDS, "extra_state")}
        header_columns = [
            jnp.broadcast_to(value, batch_size)[:, None]
            for value in (stepping.substep_count, stepping.level)
        ]
        inputs = jnp.concatenate([*header_columns, ctrl, *state_arrays.values()], axis=1)

        shapes = {name: array.shape for name, array in state_arrays.items()}
        shapes |= {name: states.derived[name].shape for name in self.derived_shapes}
        widths = [math.prod(shape[1:]) for shape in shapes.values()]
        result_type = jax.ShapeDtypeStruct((batch_size, sum(widths)), inputs.dtype)
        # Unlike `pure_callback`, this passes XLA's buffers without a copy. They must be on the CPU.
        callback = buffer_callback(self._step_on_host, result_type, vmap_method="broadcast_all")
        blocks = jnp.split(callback(inputs, models), np.cumsum(widths)[:-1], axis=1)

        outputs = {
            name: block.reshape(shape)
            for (name, shape), block in zip(shapes.items(), blocks, strict=True)
        }
        derived = {name: outputs.pop(name) for name in self.derived_shapes}
        return states.replace(derived=derived, **outputs)

    def _step_on_host(
        self, context: ExecutionContext, result: Buffer, inputs: Buffer, models: Buffer
    ) -> None:
        input_rows = _flatten_batch_axes(inputs)
        idle_runners = self._idle_runners[len(input_rows)]
        try:
            runner = idle_runners.pop()  # atomic, unlike a test for emptiness
        except IndexError:
            runner = BatchRunner(
                self.model,
                self._level_options,
                self.varying_fields,
                derived_fields=list(self.derived_shapes),
                batch_size=len(input_rows),
            )
        runner.step(input_rows, _flatten_batch_axes(models), _flatten_batch_axes(result))
        idle_runners.append(runner)


def _flatten_batch_axes(buffer: Buffer) -> np.ndarray:
    """Returns a 2-D view of `buffer`, to which `vmap` may have added leading axes."""
    return np.asarray(buffer).reshape(-1, buffer.shape[-1])
