"""The `warp` backend, for scenes with many contacts or meshes on an NVIDIA GPU.

It collides the original geoms and iterates the solver to convergence. It is not differentiable.
"""

import copy
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
from mujoco import mjtIntegrator, mjtSolver

from rjax.errors import InputError
from rjax.morphology.interpolation import mjx_model
from rjax.morphology.interpolation.mjx_import import mjx
from rjax.morphology.model.layout import FREE
from rjax.morphology.morph import Morph
from rjax.physics.base import (
    STATE_FIELDS,
    FidelityLevel,
    FidelityOptions,
    ModelFields,
    PhysicsState,
    Stepping,
)
from rjax.physics.mjx import Stage, TracedBackend
from rjax.physics.mjx_tuning import estimate_contact_count
from rjax.physics.private_api import (
    disable_overflow_warnings,
    get_contact_buffer,
    has_buffer_overflow,
)

try:
    import warp
except ImportError:
    raise InputError(
        "--backend warp requires the 'warp' extra: pip install 'rjax[warp]'."
    ) from None

warp.config.log_level = warp.LOG_ERROR  # Otherwise Warp logs every kernel that it loads.

_CONTACT_CAPACITY_FACTOR = 4  # relative to the contact count in the home pose
_UNBATCHED_FIELDS = ("dof_M0", "stat.meaninertia", "opt.impratio")
_IDLE_HEIGHT = 100.0  # meters between the free bodies of a failed simulation
_MIN_TOLERANCE = 1e-6  # the smallest solver tolerance that float32 can reach


class _SubstepCarry(NamedTuple):
    completed_count: jax.Array
    states: PhysicsState
    has_failed: jax.Array  # [envs]


class WarpBackend(TracedBackend):
    """MJX's Warp implementation. A simulation that causes a buffer overflow counts as diverged."""

    supports_vmap = False  # The buffers are sized for one run.
    supports_scene_shifts = False  # Warp positions static geoms once, for all simulations.

    def __init__(
        self,
        morph: Morph,
        varying_fields: Sequence[str],
        reads: Sequence[str],
        fidelity: FidelityOptions | None,
    ) -> None:
        super().__init__(morph, varying_fields, reads, fidelity)
        model = self.model
        if model.opt.integrator == mjtIntegrator.mjINT_RK4:
            model.opt.integrator = mjtIntegrator.mjINT_EULER
            self.substep_ratios[FidelityLevel.FULL] = self.substep_ratios[FidelityLevel.FINE]
        model.opt.solver = mjtSolver.mjSOL_NEWTON
        model.opt.noslip_iterations = 0
        self._prepare_sensors("warp")
        self._idle_qpos = _compute_idle_qpos(morph)
        if fidelity is not None and fidelity.contact_count:
            self._contact_capacity = fidelity.contact_count
        else:
            self._contact_capacity = _CONTACT_CAPACITY_FACTOR * estimate_contact_count(morph)

        tolerance = max(embedding.robot.model.opt.tolerance for embedding in morph.embeddings)
        self._tolerance_scale = _MIN_TOLERANCE / np.clip(tolerance, 1e-12, _MIN_TOLERANCE)

        # MJX's JAX implementation computes the derived constants, and needs no contacts for that.
        contact_free_model = copy.copy(model)
        contact_free_model.opt.integrator = mjtIntegrator.mjINT_EULER
        contact_free_model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        contact_free_model.geom_contype[:] = contact_free_model.geom_conaffinity[:] = 0
        self._contact_free_model = mjx_model.put_model(contact_free_model)
        self._shared_model = disable_overflow_warnings(mjx_model.put_model(model, impl="warp"))
        self.notes = [
            "the warp backend: training uses the Newton solver, no noslip, no RK4, and at most "
            f"{self._contact_capacity} contacts per robot (--contacts)."
        ]

    def get_devices(self) -> Sequence[jax.Device]:
        return jax.local_devices()[:1]

    def build_model(self, fields: ModelFields, level: jax.Array) -> ModelFields:
        # The tolerance decreases as joints lock, because the solver scales it by their inertia.
        if "opt.tolerance" in fields:
            fields = fields | {"opt.tolerance": fields["opt.tolerance"] * self._tolerance_scale}
        fields = mjx_model.fold_actuator_terms(self.model, fields)
        updates = mjx_model.compute_model_updates(self._contact_free_model, fields)
        return {
            name: value.reshape(operator.attrgetter(name)(self._shared_model).shape)
            for name, value in updates.items()
            if name not in _UNBATCHED_FIELDS
        }

    def step(
        self, models: ModelFields, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        """All simulations share one contact buffer, so an overflow drops contacts from any of them.

        In that case, the simulations with the most contacts fail, and the substep is repeated with
        those in a pose with few contacts.
        """
        batch_size = len(ctrl)
        empty_data = self._make_data(batch_size)
        idle_state = self.make_state(self._idle_qpos, jnp.zeros(self.model.nv))

        def step_simulation(
            fields: ModelFields, state: PhysicsState, ctrl: jax.Array, has_failed: jax.Array
        ) -> tuple[PhysicsState, jax.Array, tuple[jax.Array, jax.Array]]:
            state = state.replace(
                **{
                    name: jnp.where(has_failed, getattr(idle_state, name), getattr(state, name))
                    for name in STATE_FIELDS
                }
            )
            data = self._step_data(empty_data, fields, state, ctrl)
            next_state = self._extract_state(state, data)
            return next_state, has_buffer_overflow(data), get_contact_buffer(data)

        def try_substep(carry: _SubstepCarry) -> _SubstepCarry:
            next_states, has_own_overflow, (simulation_ids, has_shared_overflow) = jax.vmap(
                step_simulation, out_axes=(0, 0, None)
            )(models, carry.states, ctrl, carry.has_failed)
            counts = jnp.bincount(simulation_ids + 1, length=batch_size + 1)[1:]
            max_count = jnp.where(carry.has_failed, 0, counts).max()
            is_cause = counts >= jnp.minimum(max_count, self._contact_capacity)
            must_repeat = has_shared_overflow & ~carry.has_failed.all()
            return _SubstepCarry(
                completed_count=carry.completed_count + ~must_repeat,
                states=optax.tree.where(must_repeat, carry.states, next_states),
                has_failed=carry.has_failed | jnp.where(must_repeat, is_cause, has_own_overflow),
            )

        _, states, has_failed = jax.lax.while_loop(
            lambda carry: carry.completed_count < stepping.substep_count,
            try_substep,
            _SubstepCarry(jnp.zeros((), int), states, jnp.zeros(batch_size, bool)),
        )
        return states.replace(qvel=jnp.where(has_failed[:, None], jnp.nan, states.qvel))

    def _make_data(self, batch_size: int) -> mjx.Data:
        model = self.model
        max_condim = max([2, *model.geom_condim, *model.pair_dim])
        constraint_row_count = 2 * (model.nv + model.ntendon) + 6 * model.neq
        constraint_row_count += self._contact_capacity * 2 * max_condim
        with jax.ensure_compile_time_eval():
            return mjx.make_data(
                model,
                impl="warp",
                naconmax=batch_size * self._contact_capacity,
                njmax=int(constraint_row_count),
            )

    def _get_sensor_stages(self) -> Sequence[Stage]:
        return (mjx.forward,)  # MJX does not expose the separate stages for Warp.


def _compute_idle_qpos(morph: Morph) -> np.ndarray:
    """Returns the home pose, with each free body far above the floor and the others."""
    model, qpos = morph.path.template_model, np.array(morph.home_qpos.evaluate(np.float64(0.5)))
    height_indices = model.jnt_qposadr[model.jnt_type == FREE] + 2
    qpos[height_indices] += _IDLE_HEIGHT * np.arange(1, len(height_indices) + 1)
    return qpos
