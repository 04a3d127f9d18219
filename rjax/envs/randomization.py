"""Domain randomization: per-episode changes of the model, sensor noise, latency and pushes."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.envs.state import EpisodeState
from rjax.errors import InputError
from rjax.options import option
from rjax.physics.base import ModelFields, PhysicsState
from rjax.tasks.robot_info import RobotInfo

_VELOCITY_NOISE_RATIO = 10.0  # σ of `qvel` over σ of `qpos`
# Offsets for `fold_in`, which keep the random streams of one episode's key independent.
_SENSOR_STREAM = 2**30
_TERM_STREAM = _SENSOR_STREAM + 2**28
_PUSH_STREAM = _SENSOR_STREAM + 2**29
_MODEL_STREAM = 2**31
_CENTER_OF_MASS_STREAM = _MODEL_STREAM + 100
_LATENCY_STREAM = _MODEL_STREAM + 101


class _FieldGroup(NamedTuple):
    """Model fields that share their random factors."""

    names: tuple[str, ...]
    relative_range: float
    has_factor_per_row: bool


@dataclasses.dataclass(frozen=True)
class RandomizationOptions:
    """The domain randomization of training. Evaluation always uses the nominal robot."""

    mass_range: float = option(
        "randomize_mass",
        0.0,
        "Scales each body's mass and inertia by a factor from U(1 − X, 1 + X).",
        low=0,
        high=0.9,
    )
    friction_range: float = option(
        "randomize_friction",
        0.0,
        "Scales all friction coefficients by one factor from U(1 − X, 1 + X).",
        low=0,
        high=0.9,
    )
    gain_range: float = option(
        "randomize_gain",
        0.0,
        "Scales each actuator's gain and bias by a factor from U(1 − X, 1 + X).",
        low=0,
        high=0.9,
    )
    damping_range: float = option(
        "randomize_damping",
        0.0,
        "Scales each joint's damping by a factor from U(1 − X, 1 + X).",
        low=0,
        high=0.9,
    )
    armature_range: float = option(
        "randomize_armature",
        0.0,
        "Scales each joint's armature by a factor from U(1 − X, 1 + X).",
        low=0,
        high=0.9,
    )
    center_of_mass_range: float = option(
        "randomize_com",
        0.0,
        "Shifts each body's center of mass by U(−X, X) along each axis, in meters.",
        low=0,
        high=1,
    )
    max_latency: float = option(
        "latency",
        0.0,
        "Delays each episode's actions by U(0, X), in seconds, up to one control period.",
        low=0,
        high=1,
    )
    push_interval: float = option(
        "push_interval", 0.0, "Mean time between pushes, in seconds; 0 for no pushes.", low=0
    )
    max_push_speed: float | None = option(
        "push_speed",
        None,
        "A push adds a horizontal velocity of U(0, X) to the base, in m/s. By default, the task's.",
        low=0,
        high=100,
    )
    term_noise_scale: float = option(
        "term_noise", 0.0, "Factor on the noise that each observation term declares.", low=0
    )
    sensor_noise_std: float = option(
        "sensor_noise",
        0.0,
        "Standard deviation of the noise on the observed qpos. That on qvel is 10 times as large.",
        low=0,
        high=1,
    )

    @property
    def randomized_fields(self) -> list[str]:
        """The names of the `MjModel` fields that differ between episodes."""
        names = [name for group in self._groups if group.relative_range for name in group.names]
        return [*names, "body_ipos"] if self.center_of_mass_range else names

    def randomize_fields(
        self, fields: ModelFields, default_model: mujoco.MjModel, key: jax.Array
    ) -> ModelFields:
        """Scales the `fields` of one robot. Missing fields are taken from `default_model`."""
        fields = dict(fields)
        for index, (names, relative_range, has_factor_per_row) in enumerate(self._groups):
            if not relative_range:
                continue
            values = {name: fields.get(name, getattr(default_model, name)) for name in names}
            factor = jax.random.uniform(
                jax.random.fold_in(key, _MODEL_STREAM + index),
                (len(values[names[0]]),) if has_factor_per_row else (),
                minval=1 - relative_range,
                maxval=1 + relative_range,
            )
            fields |= {name: (value.T * factor).T for name, value in values.items()}
        if limit := self.center_of_mass_range:
            positions = fields.get("body_ipos", default_model.body_ipos)
            com_key = jax.random.fold_in(key, _CENTER_OF_MASS_STREAM)
            offsets = jax.random.uniform(com_key, positions.shape, minval=-limit, maxval=limit)
            # MuJoCo's shortcuts for a body whose inertial frame is its own would ignore the shift.
            is_movable = (default_model.body_simple == 0) & (default_model.body_sameframe != 1)
            fields["body_ipos"] = positions + offsets * is_movable[:, None]
        return fields

    def apply_pushes(
        self, episodes: EpisodeState, robot_info: RobotInfo, default_speed: float
    ) -> PhysicsState:
        """Returns the physics state after this step's random pushes."""
        physics, parts = episodes.physics, robot_info.parts
        if not self.push_interval:
            return physics
        if not len(parts.horizontal_qpos):
            raise InputError("--push-interval needs a robot with a mobile base.")
        max_speed = default_speed if self.max_push_speed is None else self.max_push_speed

        def sample_push(key: jax.Array, step_count: jax.Array, period: jax.Array) -> jax.Array:
            push_key = jax.random.fold_in(key, _PUSH_STREAM + step_count)
            occurrence, magnitude, direction = jax.random.uniform(push_key, (3,))
            speed = max_speed * magnitude * (occurrence < period / self.push_interval)
            angle = 2 * jnp.pi * direction
            return speed * jnp.array([jnp.cos(angle), jnp.sin(angle)])

        pushes = jax.vmap(sample_push)(
            episodes.randomization_key, episodes.step_count, robot_info.period
        )
        dof_ids = parts.root_qvel[[list(parts.root_qpos).index(i) for i in parts.horizontal_qpos]]
        return physics.replace(qvel=physics.qvel.at[:, dof_ids].add(pushes[:, : len(dof_ids)]))

    def sample_latency_fraction(
        self, episodes: EpisodeState, robot_info: RobotInfo
    ) -> jax.Array | None:
        """Returns each episode's action latency in control periods, or `None` without latency."""
        if not self.max_latency:
            return None
        fractions = jax.vmap(
            lambda key: jax.random.uniform(jax.random.fold_in(key, _LATENCY_STREAM))
        )(episodes.randomization_key)
        return jnp.minimum(fractions * self.max_latency / robot_info.period, 1)

    def sample_term_noise(
        self, key: jax.Array, step_count: jax.Array, sizes: Sequence[int]
    ) -> Sequence[jax.Array | float]:
        """Returns the factors on the noise of observation terms with these `sizes`."""
        if not self.term_noise_scale or not sizes:
            return [0.0] * len(sizes)
        step_key = jax.random.fold_in(key, _TERM_STREAM + step_count)
        noise = self.term_noise_scale * jax.random.uniform(step_key, (sum(sizes),), minval=-1)
        return jnp.split(noise, np.cumsum(sizes)[:-1])

    def add_sensor_noise(
        self, state: PhysicsState, key: jax.Array, step_count: jax.Array
    ) -> PhysicsState:
        """Returns one unbatched `state` with the noise of step `step_count` of its episode."""
        if not self.sensor_noise_std:
            return state
        nq, nv = len(state.qpos), len(state.qvel)
        noise = jax.random.normal(jax.random.fold_in(key, _SENSOR_STREAM + step_count), (nq + nv,))
        qpos_noise, qvel_noise = jnp.split(noise, [nq])
        return state.replace(
            qpos=state.qpos + self.sensor_noise_std * qpos_noise,
            qvel=state.qvel + self.sensor_noise_std * _VELOCITY_NOISE_RATIO * qvel_noise,
        )

    @property
    def _groups(self) -> tuple[_FieldGroup, ...]:
        """The index of a group selects its random stream."""
        return (
            _FieldGroup(("body_mass", "body_inertia"), self.mass_range, True),
            _FieldGroup(("geom_friction", "pair_friction"), self.friction_range, False),
            _FieldGroup(("actuator_gainprm", "actuator_biasprm"), self.gain_range, True),
            _FieldGroup(("dof_damping",), self.damping_range, True),
            _FieldGroup(("dof_armature",), self.armature_range, True),
        )
