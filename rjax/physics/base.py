"""The interface between the environment and a physics backend."""

import abc
import copy
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from rjax.errors import InputError, get_entry
from rjax.morphology.morph import Morph
from rjax.options import option
from rjax.physics.extra_state import has_delays, make_extra_state
from rjax.physics.features import disable_sleep

type ModelFields = dict[str, jax.Array]  # fields of `MjModel` by name, such as "opt.timestep"
type BackendModels = Any  # a pytree of model parameters whose structure the backend defines

STATE_FIELDS = ("qpos", "qvel", "act", "qacc_warmstart")  # the inputs of a physics step

# The other fields of `MjData` that a task can read: the `MjModel` attribute that holds the row
# count, and the shape of one row.
POSITION_FIELDS: dict[str, tuple[str, tuple[int, ...]]] = {
    "xpos": ("nbody", (3,)),
    "xquat": ("nbody", (4,)),
    "xmat": ("nbody", (3, 3)),
    "xipos": ("nbody", (3,)),
    "subtree_com": ("nbody", (3,)),
    "site_xpos": ("nsite", (3,)),
    "site_xmat": ("nsite", (3, 3)),
    "geom_xpos": ("ngeom", (3,)),
}
_READABLE_FIELDS = {
    **POSITION_FIELDS,
    "cvel": ("nbody", (6,)),
    "cfrc_ext": ("nbody", (6,)),
    "actuator_force": ("nu", ()),
    "qfrc_actuator": ("nv", ()),
    "qfrc_constraint": ("nv", ()),
    "sensordata": ("nsensordata", ()),
}

# MuJoCo computes `cfrc_ext` only for a model that has a sensor of this or a similar type.
CONTACT_FORCE_SENSOR_TYPE = mujoco.mjtSensor.mjSENS_ACCELEROMETER

SKIP_SIMULATION = -1  # a `Stepping.substep_count` for which `native` leaves the state unchanged

# Substeps at level COARSE, relative to the model's own count. Loose objects need more.
_COARSE_SUBSTEP_RATIO = 0.4
_COARSE_SUBSTEP_RATIO_WITH_OBJECTS = 0.6
# Euler needs this many steps per `solref` time constant to reproduce the restitution of RK4.
_MIN_STEPS_PER_TIME_CONSTANT = 4


class FidelityLevel(enum.IntEnum):
    """How closely the simulation follows the settings in the robot's file."""

    COARSE = 0  # fewer and longer substeps
    FINE = 1  # the model's timestep, with a cheaper integrator in place of RK4
    FULL = 2


@dataclasses.dataclass(frozen=True)
class FidelityOptions:
    """The accuracy of the `mjx` backend during training."""

    solver_iterations: int = option(
        "solver_iterations", 1, "Newton iterations per step on the mjx backend.", low=1, high=100
    )
    contact_count: int | None = option(
        "contacts",
        None,
        "Maximum number of contacts on the mjx backend. By default, 2 more than in the home pose.",
        low=1,
        high=4096,
    )
    high_accuracy: bool = False  # for level FULL: multiplies both limits


class PhysicsState(struct.PyTreeNode):
    """The state of a simulation, with the field names of `MjData`. Tasks receive it as `sim`.

    The fields in `Task.reads` are attributes too. As after `mj_step`, their values are from the
    start of the last substep. At the start of an episode, the positions and the sensors of position
    and velocity are computed, and the other fields are zero.
    """

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    extra_state: jax.Array  # see `rjax.physics.extra_state`; empty for most models
    action: jax.Array  # [nu]: the last action, in [-1, 1]
    shifts: jax.Array  # [shifts, 3]: the values of `Task.shifts`, sorted by body name
    derived: dict[str, jax.Array]  # the fields in `Task.reads`

    def __getattr__(self, name: str) -> jax.Array:
        if name not in _READABLE_FIELDS:
            raise AttributeError(f"`sim` has no attribute '{name}'")
        if name not in self.derived:
            raise AttributeError(f"'{name}' is not among the task's `reads`")
        return self.derived[name]


class Stepping(struct.PyTreeNode):
    """How a batch integrates one control period."""

    substep_count: jax.Array
    level: jax.Array  # a `FidelityLevel`


class PhysicsBackend(abc.ABC):
    """Steps a batch of simulations, each with its own model parameters. The methods are pure."""

    notes: Sequence[str] = ()  # one sentence for each approximation
    supports_vmap = True  # whether a batch of runs can step under `jax.vmap`
    supports_scene_shifts = True  # whether `Task.shifts` can move bodies between episodes

    def __init__(
        self,
        morph: Morph,
        varying_fields: Sequence[str],
        reads: Sequence[str],
        fidelity: FidelityOptions | None,
    ) -> None:
        """Prepares the model that all simulations share.

        Args:
            morph: The robots.
            varying_fields: The fields of `MjModel` that differ between simulations.
            reads: The fields of `MjData` that the task reads.
            fidelity: With `None`, the backend keeps the model's settings as far as it can.
        """
        self.varying_fields = varying_fields
        self.model = model = copy.copy(morph.path.midpoint_model)
        self.derived_shapes: dict[str, tuple[int, ...]] = {}
        for name in [reads] if isinstance(reads, str) else reads:
            count_field, row_shape = get_entry("field to read", name, _READABLE_FIELDS)
            self.derived_shapes[name] = (getattr(model, count_field), *row_shape)

        disable_sleep(model)
        if "cfrc_ext" in self.derived_shapes:
            if not (model.sensor_type == CONTACT_FORCE_SENSOR_TYPE).any():
                raise InputError("reading `cfrc_ext` requires an accelerometer in the model.")
            model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        elif "sensordata" not in self.derived_shapes:
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        self._home_act, self._initial_extra_state = morph.home_act, make_extra_state(model)
        # The entries of `sensordata` that `qpos` and `qvel` determine.
        stages = np.repeat(model.sensor_needstage, model.sensor_dim)
        self._is_kinematic_sensor = stages < mujoco.mjtStage.mjSTAGE_ACC.value
        self._reads_kinematic_sensors = bool(
            "sensordata" in self.derived_shapes and self._is_kinematic_sensor.any()
        )

        has_objects = model.ntree > 1
        coarse_ratio = _COARSE_SUBSTEP_RATIO_WITH_OBJECTS if has_objects else _COARSE_SUBSTEP_RATIO
        # Substeps per timestep of the model, indexed by `FidelityLevel`.
        self.substep_ratios = np.array([coarse_ratio, _compute_fine_substep_ratio(model), 1])
        if has_delays(model):  # A delay buffer has one sample per timestep.
            self.substep_ratios[:] = 1

    def make_state(self, qpos: ArrayLike, qvel: ArrayLike, alpha: ArrayLike = 1.0) -> PhysicsState:
        """Returns one unbatched state. Its positions are zero until `update_kinematics`.

        The activations are those of the home keyframe of the robot at the scalar `alpha`.
        """
        return PhysicsState(
            qpos=jnp.asarray(qpos, float),
            qvel=jnp.asarray(qvel, float),
            act=jnp.asarray(self._home_act.evaluate(jnp.asarray(alpha)), float),
            qacc_warmstart=jnp.zeros(self.model.nv),
            extra_state=jnp.asarray(self._initial_extra_state, float),
            action=jnp.zeros(self.model.nu),
            shifts=jnp.zeros((0, 3)),
            derived={name: jnp.zeros(shape) for name, shape in self.derived_shapes.items()},
        )

    def update_kinematics(
        self, models: BackendModels, states: PhysicsState, mask: jax.Array
    ) -> PhysicsState:
        """Recomputes the positions and the kinematic sensors where `mask` [envs] is true."""
        names = [name for name in self.derived_shapes if name in POSITION_FIELDS]
        if not names and not self._reads_kinematic_sensors:
            return states
        positions = self._compute_positions(models, states, mask)
        updates = {
            name: jax.vmap(jnp.where)(mask, positions[name], states.derived[name]) for name in names
        }
        if self._reads_kinematic_sensors:
            updates["sensordata"] = jnp.where(
                mask[:, None] & self._is_kinematic_sensor,
                positions["sensordata"],
                states.sensordata,
            )
        return states.replace(derived=states.derived | updates)

    def apply_if_any[T](self, mask: jax.Array, function: Callable[[T], T], value: T) -> T:
        """Returns `function(value)`, which must equal `value` if `mask` is all false.

        A backend may skip the call in that case. The default does not, because a branch on a GPU
        would synchronize the host with the device at every step.
        """
        return function(value)

    def make_stepping(
        self, model_substep_count: jax.Array, level: jax.Array | FidelityLevel
    ) -> Stepping:
        """Returns the stepping for a control period of `model_substep_count` model timesteps."""
        ratio = jnp.asarray(self.substep_ratios)[level]
        substep_count = jnp.round(ratio * model_substep_count).clip(1)
        return Stepping(substep_count=substep_count.astype(int), level=jnp.asarray(level))

    def estimate_memory_bytes(self) -> int:
        """Returns the approximate device memory that one simulation needs during a step."""
        return 0

    @abc.abstractmethod
    def get_devices(self) -> Sequence[jax.Device]:
        """Returns the devices over which training can be sharded."""

    @abc.abstractmethod
    def build_model(self, fields: ModelFields, level: jax.Array) -> BackendModels:
        """Converts the varying fields of one robot to the form that `step` takes a batch of."""

    @abc.abstractmethod
    def shift_bodies(self, models: BackendModels, offsets: jax.Array) -> BackendModels:
        """Returns `models` with `offsets` [envs, nbody, 3] added to `body_pos`."""

    @abc.abstractmethod
    def step(
        self, models: BackendModels, states: PhysicsState, ctrl: jax.Array, stepping: Stepping
    ) -> PhysicsState:
        """Applies `ctrl` [envs, nu] for one control period. A failed simulation returns NaNs."""

    @abc.abstractmethod
    def _compute_positions(
        self, models: BackendModels, states: PhysicsState, mask: jax.Array
    ) -> dict[str, jax.Array]:
        """Returns the derived fields. Only those that `update_kinematics` uses must be valid."""


def _compute_fine_substep_ratio(model: mujoco.MjModel) -> int:
    """Returns the number of Euler steps that replace one RK4 step, which costs as much as four."""
    solrefs = model.geom_solref, model.pair_solref, model.jnt_solref
    min_time_constant = np.concatenate([solref[:, 0] for solref in solrefs]).min(initial=np.inf)
    is_stiff = min_time_constant < _MIN_STEPS_PER_TIME_CONSTANT * model.opt.timestep
    return 2 if is_stiff and model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 else 1
