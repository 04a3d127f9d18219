"""The velocities, forces and sensor values of sampled states, which kinematics leaves at zero."""

from collections.abc import Callable, Mapping

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtSensor

from rjax.morphology.checks import copy_with_converged_solver
from rjax.physics.base import POSITION_FIELDS
from rjax.physics.features import disable_sleep

_CONTACT_SENSOR_TYPES = np.array([mjtSensor.mjSENS_TOUCH, mjtSensor.mjSENS_CONTACT], int)
_CONTACT_PROBABILITY = 0.5
_MAX_CONTACT_VALUE = 0.9


def compute_dynamic_fields(
    get_model: Callable[[], mujoco.MjModel],
    shapes: Mapping[str, tuple[int, ...]],
    inputs: Mapping[str, np.ndarray],
    union_body_ids: np.ndarray,
) -> dict[str, np.ndarray]:
    """Returns the fields in `shapes` that are not positions, each as [samples, *shape].

    Random poses rarely have a given contact, so contacts are disabled. Contact sensors and
    `cfrc_ext` instead get random values, which are equal for equal sensor names and union bodies.

    Args:
        get_model: Returns the model. It is called only if there is a field to compute.
        shapes: The fields that the task reads.
        inputs: `qpos`, `qvel`, `act` and `ctrl`, each with the leading axis [samples].
        union_body_ids: The union's id of each body of the model, or -1 if the robot lacks it.
    """
    sample_count = len(inputs["qpos"])
    fields = {
        name: np.zeros((sample_count, *shape))
        for name, shape in shapes.items()
        if name not in POSITION_FIELDS
    }
    if not fields:
        return fields
    model = copy_with_converged_solver(get_model())
    model.opt.disableflags |= mjtDisableBit.mjDSBL_CONTACT
    model.opt.noslip_iterations = 0
    disable_sleep(model)
    data = mujoco.MjData(model)
    for index in range(sample_count):
        for name, values in inputs.items():
            setattr(data, name, values[index])
        mujoco.mj_forward(model, data)
        for name, values in fields.items():
            values[index] = getattr(data, name)

    if "sensordata" in fields:
        for sensor_id in np.flatnonzero(np.isin(model.sensor_type, _CONTACT_SENSOR_TYPES)):
            sensor = model.sensor(sensor_id)
            columns = sensor.adr[0] + np.arange(sensor.dim[0])
            measured_name = mujoco.mj_id2name(model, sensor.objtype[0], sensor.objid[0])
            seed = list((sensor.name or measured_name or "").encode())
            fields["sensordata"][:, columns] = _sample_contact(seed, sample_count, len(columns))
    if "cfrc_ext" in fields:
        fields["cfrc_ext"][:] = 0
        for body_id in np.flatnonzero(union_body_ids > 0):
            seed = [int(union_body_ids[body_id])]
            fields["cfrc_ext"][:, body_id] = _sample_contact(seed, sample_count, 6)
    return fields


def _sample_contact(seed: list[int], sample_count: int, size: int) -> np.ndarray:
    """Returns [sample_count, size] values, which are zero in the samples without contact."""
    rng = np.random.default_rng(seed)
    has_contact = rng.random((sample_count, 1)) < _CONTACT_PROBABILITY
    return has_contact * rng.uniform(0, _MAX_CONTACT_VALUE, (sample_count, size))
