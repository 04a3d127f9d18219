"""Checks before training that a backend simulates the user's robots as `mj_step` does.

Known limitations are reported by name. To find the others, the backend and C MuJoCo then take the
same steps from random states. The documented approximations of training concern contacts, the
solver and the integrator, so these steps have no contacts, a converged solver and a short timestep.

MJX needs up to half a minute to compile those steps. A robot whose motion in C MuJoCo depends only
on the basic features, which all backends share, is therefore compared on the `native` backend.
"""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtEnableBit

from rjax.errors import InputError
from rjax.morphology.checks import copy_with_converged_solver
from rjax.morphology.model.actuators import action_to_control, compute_control_bounds
from rjax.morphology.model.layout import get_element_name, get_field
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.physics.base import FidelityLevel, ModelFields, PhysicsBackend, PhysicsState, Stepping
from rjax.physics.extra_state import has_delays
from rjax.physics.features import (
    PHYSICAL_DISABLE_BITS,
    disable_sleep,
    find_unsupported_features,
    reduce_to_basic_features,
)
from rjax.physics.registry import get_backend_class, use_backend_device
from rjax.utils.system import FAST_COMPILE_OPTIONS

_TRIAL_COUNT = 5  # per robot
_CALL_COUNT = 3  # Consecutive calls detect state that a backend loses between them.
_STEPS_PER_CALL = 4
_TIMESTEP_RATIO = 1 / 16  # Euler is then stable for the stiffest servos.
_POSITION_NOISE = 0.2  # radians or meters
_VELOCITY_NOISE = 1.0  # rad/s or m/s
_RELATIVE_TOLERANCE = 0.02  # of the change in velocity, or of a sensor's value
_VELOCITY_TOLERANCE = 1e-4  # for float32 rounding
_SENSOR_TOLERANCE = 1e-2
_FLAG_TRIAL_SECONDS = 0.3  # long enough for a robot to reach the floor
_MAX_FLAG_TRIAL_STEPS = 300
# Copying these from C MuJoCo saves compiling the JAX version of `mj_setConst`.
_DERIVED_CONSTANTS = (
    "actuator_acc0",
    "body_invweight0",
    "body_subtreemass",
    "dof_invweight0",
    "eq_data",
    "stat.meaninertia",
    "tendon_invweight0",
    "tendon_length0",
)


class _Trials(NamedTuple):
    """Initial states and constant controls, each with the leading axis [trials]."""

    qpos: np.ndarray
    qvel: np.ndarray
    act: np.ndarray
    ctrl: np.ndarray


@functools.lru_cache(maxsize=16)
def verify_backend(backend_name: str, morph: Morph, reads: Sequence[str]) -> None:
    """Raises an `InputError` that names what the backend would simulate incorrectly.

    Args:
        backend_name: One of `BACKEND_NAMES`.
        morph: The robots.
        reads: The fields of `MjData` that the task reads. It must be hashable.
    """
    roles = [Role.TARGET] if morph.spec is None else list(Role)
    for role in roles:
        _check_features(backend_name, morph.embeddings[role].robot)
    if morph.spec is not None:
        _check_source_flags(morph)
    if backend_name != "native" and "sensordata" not in reads:
        robots = [morph.embeddings[role].robot for role in roles]
        if all(map(_has_only_basic_features, robots)):
            backend_name = "native"
    _compare_steps(backend_name, morph, reads, roles)


def _compare_steps(
    backend_name: str, morph: Morph, reads: Sequence[str], roles: Sequence[Role]
) -> None:
    template_model = _make_test_model(morph.path.template_model)
    test_morph = dataclasses.replace(
        morph, path=dataclasses.replace(morph.path, template_model=template_model)
    )
    field_names = sorted({"opt.timestep", *morph.path.varying_fields} - {"geom_rgba"})
    with use_backend_device(backend_name):
        backend = get_backend_class(backend_name)(test_morph, field_names, reads, None)
        step_backend = jax.jit(
            functools.partial(_step_backend, backend), compiler_options=FAST_COMPILE_OPTIONS
        )
        for role in roles:
            embedding = morph.embeddings[role]
            model = _make_test_model(embedding.robot.model)
            if not has_delays(backend.model):
                model.opt.timestep *= _TIMESTEP_RATIO
            trials = _sample_trials(embedding.robot)
            qpos, qvel, ctrl = embedding.lift(trials.qpos, trials.qvel, trials.ctrl)
            union_trials = _Trials(qpos, qvel, morph.lift_activations(role, trials.act), ctrl)
            union_model = _make_test_model(morph.mujoco(float(role)))
            union_model.opt.timestep = model.opt.timestep
            fields = {
                name: get_field(union_model, name).astype(float)
                for name in (*field_names, *_DERIVED_CONSTANTS)
            }
            states = jax.device_get(step_backend(fields, union_trials))

            step_count = _CALL_COUNT * _STEPS_PER_CALL
            expected_qvel, _ = _step_reference(model, trials, step_count)
            actual_qvel = embedding.qvel.apply_inverse(states.qvel)
            problem = _compare_velocities(model, trials.qvel, expected_qvel, actual_qvel)
            if not problem and "sensordata" in states.derived:
                _, expected = _step_reference(union_model, union_trials, step_count)
                problem = _compare_sensors(union_model, expected, states.sensordata)
            if problem:
                advice = "" if backend_name == "native" else " Use --backend native."
                raise InputError(
                    f"the {backend_name} backend does not simulate '{embedding.robot.name}' as C "
                    f"MuJoCo does: after {step_count} steps, {problem}.{advice}"
                )


def _check_features(backend_name: str, robot: Robot) -> None:
    if feature := next(find_unsupported_features(robot.model, "native"), None):
        raise InputError(f"'{robot.name}' has {feature}, which rjax cannot simulate.")
    if feature := next(find_unsupported_features(robot.model, backend_name), None):
        raise InputError(
            f"'{robot.name}' has {feature}, which the {backend_name} backend cannot simulate. "
            "Use --backend native."
        )


def _has_only_basic_features(robot: Robot) -> bool:
    model = _make_test_model(robot.model)
    model.opt.timestep *= _TIMESTEP_RATIO
    if (basic_model := reduce_to_basic_features(model)) is None:
        return False
    trials = _sample_trials(robot)
    expected_qvel, _ = _step_reference(model, trials, _STEPS_PER_CALL)
    actual_qvel, _ = _step_reference(basic_model, trials, _STEPS_PER_CALL)
    return np.allclose(actual_qvel, expected_qvel, rtol=0, atol=1e-9)


def _check_source_flags(morph: Morph) -> None:
    """The union has the target's flags, so none that differs may affect the source's motion."""
    source, target = morph.source.robot, morph.target.robot
    flags = [
        (f"<flag {bit.name.removeprefix('mjDSBL_').lower()}>", "disableflags", int(bit))
        for bit in PHYSICAL_DISABLE_BITS
    ]
    flags.append(("<flag override>", "enableflags", int(mjtEnableBit.mjENBL_OVERRIDE)))
    flags.append(("<option actuatorgroupdisable>", "disableactuator", ~0))
    for name, field, mask in flags:
        source_bits = getattr(source.model.opt, field)
        if not (differing_bits := (source_bits ^ getattr(target.model.opt, field)) & mask):
            continue
        model = copy.copy(source.model)
        setattr(model.opt, field, source_bits ^ differing_bits)
        trials = _sample_trials(source)
        step_count = min(round(_FLAG_TRIAL_SECONDS / model.opt.timestep), _MAX_FLAG_TRIAL_STEPS)
        expected_qvel, _ = _step_reference(source.model, trials, step_count)
        actual_qvel, _ = _step_reference(model, trials, step_count)
        if _compare_velocities(model, trials.qvel, expected_qvel, actual_qvel):
            raise InputError(
                f"'{source.name}' and '{target.name}' differ in {name}, which rjax cannot morph. "
                "Give it the same value in both files."
            )


def _make_test_model(model: mujoco.MjModel) -> mujoco.MjModel:
    model = copy_with_converged_solver(model)
    disable_sleep(model)
    model.opt.disableflags |= mjtDisableBit.mjDSBL_CONTACT
    model.geom_contype[:] = model.geom_conaffinity[:] = 0
    model.opt.noslip_iterations = 0
    if not has_delays(model):  # A model with delays keeps its timestep, and so its integrator.
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        model.opt.disableflags |= mjtDisableBit.mjDSBL_EULERDAMP
    return model


def _sample_trials(robot: Robot) -> _Trials:
    model, structure = robot.model, robot.structure
    rng = np.random.default_rng(0)
    qpos = np.tile(structure.home_qpos, (_TRIAL_COUNT, 1))
    for row in qpos:
        mujoco.mj_integratePos(model, row, rng.uniform(-1, 1, model.nv), _POSITION_NOISE)
    action = rng.uniform(-1, 1, (_TRIAL_COUNT, model.nu))
    return _Trials(
        qpos=qpos,
        qvel=_VELOCITY_NOISE * rng.uniform(-1, 1, (_TRIAL_COUNT, model.nv)),
        act=structure.home_act + rng.uniform(0, 0.5, (_TRIAL_COUNT, model.na)),
        ctrl=action_to_control(action, compute_control_bounds(structure)),
    )


def _step_backend(backend: PhysicsBackend, fields: ModelFields, trials: _Trials) -> PhysicsState:
    level = jnp.asarray(FidelityLevel.FULL)
    models = jax.tree.map(
        lambda leaf: jnp.repeat(jnp.asarray(leaf)[None], _TRIAL_COUNT, axis=0),
        backend.build_model(fields, level),
    )
    states = jax.vmap(backend.make_state)(trials.qpos, trials.qvel).replace(act=trials.act)
    stepping = Stepping(substep_count=jnp.asarray(_STEPS_PER_CALL), level=level)

    def step(_: jax.Array, states: PhysicsState) -> PhysicsState:
        return backend.step(models, states, jnp.asarray(trials.ctrl), stepping)

    return jax.lax.fori_loop(0, _CALL_COUNT, step, states)


def _step_reference(
    model: mujoco.MjModel, trials: _Trials, step_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the final `qvel` and `sensordata` of each trial, or NaNs if it diverged."""
    data = mujoco.MjData(model)
    qvel = np.full((_TRIAL_COUNT, model.nv), np.nan)
    sensordata = np.full((_TRIAL_COUNT, model.nsensordata), np.nan)
    for index, trial in enumerate(zip(*trials, strict=True)):
        mujoco.mj_resetData(model, data)
        data.qpos, data.qvel, data.act, data.ctrl = trial
        mujoco.mj_step(model, data, step_count)
        if not data.warning.number.any():
            qvel[index], sensordata[index] = data.qvel, data.sensordata
    return qvel, sensordata


def _compare_velocities(
    model: mujoco.MjModel, initial: np.ndarray, expected: np.ndarray, actual: np.ndarray
) -> str | None:
    scale = np.abs(expected - initial)
    tolerance = _RELATIVE_TOLERANCE * (scale + np.median(scale, axis=1, keepdims=True))
    dof_id = _find_mismatched_column(expected, actual, tolerance + _VELOCITY_TOLERANCE)
    if dof_id is None:
        return None
    joint_name = get_element_name(model, "joint", model.dof_jntid[dof_id])
    return f"the velocity of the joint '{joint_name}' differs"


def _compare_sensors(model: mujoco.MjModel, expected: np.ndarray, actual: np.ndarray) -> str | None:
    sensor_ids = np.repeat(np.arange(model.nsensor), model.sensor_dim)
    scale = np.abs(expected) @ (sensor_ids[:, None] == sensor_ids)
    index = _find_mismatched_column(
        expected, actual, _RELATIVE_TOLERANCE * scale + _SENSOR_TOLERANCE
    )
    if index is None:
        return None
    return f"the sensor '{get_element_name(model, 'sensor', sensor_ids[index])}' differs"


def _find_mismatched_column(
    expected: np.ndarray, actual: np.ndarray, tolerance: np.ndarray
) -> int | None:
    """Returns a column that differs in most rows. Rounding can activate a limit in a single row."""
    is_mismatch = ~(np.abs(actual - expected) <= tolerance) & np.isfinite(expected)
    mismatch_rates = is_mismatch.mean(axis=0)
    return int(mismatch_rates.argmax()) if (mismatch_rates > 0.5).any() else None
