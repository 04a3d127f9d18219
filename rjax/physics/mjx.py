"""The `mjx` backend, for accelerators: physics in the same compiled program as the algorithm."""

from collections.abc import Callable, Sequence

import jax
import mujoco
import numpy as np
from mujoco import mjtGeom

from rjax.errors import InputError
from rjax.morphology.interpolation import mjx_model
from rjax.morphology.interpolation.mjx_import import mjx
from rjax.morphology.model.layout import get_element_name
from rjax.morphology.morph import Morph
from rjax.physics import mjx_tuning
from rjax.physics.base import (
    CONTACT_FORCE_SENSOR_TYPE,
    STATE_FIELDS,
    FidelityLevel,
    FidelityOptions,
    ModelFields,
    PhysicsBackend,
    PhysicsState,
    Stepping,
)
from rjax.physics.collision_proxies import CollisionProxies
from rjax.physics.private_api import get_data_field

type Stage = Callable[[mjx.Model, mjx.Data], mjx.Data]

_POSITION_STAGES = (mjx.kinematics, mjx.com_pos)
_MAX_DATA_COPIES = 4  # of `mjx.Data` that are alive during a step


class TracedBackend(PhysicsBackend):
    """The base of all MJX implementations. Only the varying model fields are batched."""

    _shared_model: mjx.Model

    def get_devices(self) -> Sequence[jax.Device]:
        return jax.local_devices()

    def shift_bodies(self, models: ModelFields, offsets: jax.Array) -> ModelFields:
        return models | {"body_pos": models["body_pos"] + offsets}

    def step(
        self, models: ModelFields, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        empty_data = self._make_data(len(ctrl))

        def step_simulation(
            fields: ModelFields, state: PhysicsState, ctrl: jax.Array
        ) -> PhysicsState:
            return self._extract_state(state, self._step_data(empty_data, fields, state, ctrl))

        def step_batch(_: jax.Array, states: PhysicsState) -> PhysicsState:
            return jax.vmap(step_simulation)(models, states, ctrl)

        with jax.default_matmul_precision("highest"):
            return jax.lax.fori_loop(0, stepping.substep_count, step_batch, states)

    def _step_data(
        self, empty_data: mjx.Data, fields: ModelFields, state: PhysicsState, ctrl: jax.Array
    ) -> mjx.Data:
        data = _load_state(empty_data, state).replace(ctrl=ctrl)
        return mjx.step(self._shared_model.tree_replace(fields), data)

    def _compute_positions(
        self, models: ModelFields, states: PhysicsState, mask: jax.Array
    ) -> dict[str, jax.Array]:
        empty_data = self._make_data(len(mask))
        stages = self._get_sensor_stages() if self._reads_kinematic_sensors else _POSITION_STAGES

        def run_kinematics(fields: ModelFields, state: PhysicsState) -> dict[str, jax.Array]:
            model, data = self._shared_model.tree_replace(fields), _load_state(empty_data, state)
            for stage in stages:
                data = stage(model, data)
            return self._extract_state(state, data).derived

        with jax.default_matmul_precision("highest"):
            return jax.vmap(run_kinematics)(models, states)

    def _get_sensor_stages(self) -> Sequence[Stage]:
        """Returns the functions that compute the positions and the kinematic sensors."""
        transmission_stages = mjx.camlight, mjx.tendon, mjx.transmission
        sensor_stages = mjx.sensor_pos, mjx.fwd_velocity, mjx.sensor_vel
        return *_POSITION_STAGES, *transmission_stages, *sensor_stages

    def _prepare_sensors(self, impl: str) -> None:
        """Refuses a sensor that the task can read but MJX lacks, and disables the unread ones."""
        model = self.model
        if "sensordata" not in self.derived_shapes:
            mjx_model.disable_sensors(model, model.sensor_type != CONTACT_FORCE_SENSOR_TYPE)
        elif (is_unsupported := mjx_model.find_unsupported_sensors(model, impl)).any():
            sensor_id = int(is_unsupported.argmax())
            type_name = mujoco.mjtSensor(model.sensor_type[sensor_id]).name.removeprefix("mjSENS_")
            raise InputError(
                f"the task reads `sensordata`, but MJX cannot compute the {type_name.lower()} "
                f"sensor '{get_element_name(model, 'sensor', sensor_id)}' as it is defined. Use "
                "--backend native, or remove the sensor."
            )

    def _make_data(self, batch_size: int) -> mjx.Data:
        """Returns the unbatched data that each of `batch_size` simulations starts a step from."""
        return mjx.make_data(self._shared_model)

    def _extract_state(self, state: PhysicsState, data: mjx.Data) -> PhysicsState:
        derived = {
            name: get_data_field(data, name).reshape(shape)
            for name, shape in self.derived_shapes.items()
        }
        if state.extra_state.size:  # Of the extra state, MJX has only the time.
            state = state.replace(extra_state=state.extra_state.at[0].set(data.time))
        return state.replace(
            derived=derived, **{name: getattr(data, name) for name in STATE_FIELDS}
        )


class MjxBackend(TracedBackend):
    """MJX's JAX implementation, with collision proxies and the settings of `mjx_tuning`."""

    def __init__(
        self,
        morph: Morph,
        varying_fields: Sequence[str],
        reads: Sequence[str],
        fidelity: FidelityOptions | None,
    ) -> None:
        super().__init__(morph, varying_fields, reads, fidelity)
        model = self.model
        self._proxies = CollisionProxies(model, morph.home_qpos.evaluate(np.float64(0.5)))
        _replace_cylinder_sites(model)
        self._prepare_sensors("jax")
        self._integrator: mjx_tuning.ExplicitEuler | None = None
        notes = []
        if fidelity is None:
            self._shared_model = mjx_model.put_model(model)
        else:
            self.substep_ratios[FidelityLevel.FULL] = self.substep_ratios[FidelityLevel.FINE]
            self._integrator = mjx_tuning.ExplicitEuler(model, fidelity)
            device_model = mjx_model.put_model(model)
            contact_count = fidelity.contact_count or mjx_tuning.estimate_contact_count(morph)
            self._shared_model = mjx_tuning.limit_contacts(device_model, contact_count, fidelity)
            notes.append(
                f"training uses the Euler integrator, --solver-iterations {model.opt.iterations}, "
                f"no noslip, and the {contact_count} deepest contacts of each condim (--contacts)."
            )
        if geom_names := self._proxies.geom_names:
            notes.append(f"training uses capsules or boxes in place of: {', '.join(geom_names)}.")
        self.notes = [f"the mjx backend: {note}" for note in notes]

    def build_model(self, fields: ModelFields, level: jax.Array) -> ModelFields:
        fields = mjx_model.fold_actuator_terms(self.model, self._proxies.convert_fields(fields))
        fields = mjx_model.compute_model_updates(self._shared_model, fields)
        return self._integrator.add_damping_armature(fields) if self._integrator else fields

    def estimate_memory_bytes(self) -> int:
        leaves = jax.tree.leaves(jax.eval_shape(lambda: self._make_data(1)))
        return _MAX_DATA_COPIES * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)


class SingleModelBackend(TracedBackend):
    """Steps one `mjx.Model`, which may be traced, with its settings unchanged."""

    def __init__(self, model: mjx.Model) -> None:
        self._shared_model = model
        self.derived_shapes = {}
        self._reads_kinematic_sensors = False

    def build_model(self, fields: ModelFields, level: jax.Array) -> ModelFields:
        return fields


def _replace_cylinder_sites(model: mujoco.MjModel) -> None:
    """Turns cylinder sites, which MJX's touch sensors do not support, into bounding boxes."""
    is_cylinder = model.site_type == mjtGeom.mjGEOM_CYLINDER.value
    model.site_type[is_cylinder] = mjtGeom.mjGEOM_BOX.value
    model.site_size[is_cylinder] = model.site_size[is_cylinder][:, [0, 0, 1]]


def _load_state(empty_data: mjx.Data, state: PhysicsState) -> mjx.Data:
    """`mjx.Data` is large and a step recomputes all but its state, so no loop carries it."""
    if state.extra_state.size:
        empty_data = empty_data.replace(time=state.extra_state[0])
    return empty_data.replace(**{name: getattr(state, name) for name in STATE_FIELDS})
