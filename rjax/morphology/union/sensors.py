"""Adds the sensors of both robots to the union."""

from collections.abc import Callable, Hashable

import mujoco
from mujoco import mjtObj, mjtSensor

from rjax.morphology.model.role import Role
from rjax.morphology.union.id_pairs import ModelPair

# Maps (kind, role, id) to the element's name in the union, or to `None` if the union omits it.
type NameLookup = Callable[[str, Role, int], str | None]

_KIND_BY_OBJECT_TYPE = {
    mjtObj.mjOBJ_BODY: "body",
    mjtObj.mjOBJ_XBODY: "body",
    mjtObj.mjOBJ_JOINT: "jnt",
    mjtObj.mjOBJ_GEOM: "geom",
    mjtObj.mjOBJ_SITE: "site",
    mjtObj.mjOBJ_TENDON: "tendon",
    mjtObj.mjOBJ_ACTUATOR: "actuator",
}


def add_sensors(spec: mujoco.MjSpec, models: ModelPair, find_name: NameLookup) -> None:
    """Adds the target's sensors, and those of the source that have other names.

    Unnamed sensors are identified by what they measure. A sensor is omitted if it has a delay or an
    interval, or refers to an element that the union omits, such as a camera.
    """
    sensors = [
        (role, sensor_id)
        for role in (Role.TARGET, Role.SOURCE)
        for sensor_id in range(models[role].nsensor)
    ]

    def is_named_touch_sensor(role: Role, sensor_id: int) -> bool:
        sensor = models[role].sensor(sensor_id)
        return bool(sensor.name) and sensor.type[0] == mjtSensor.mjSENS_TOUCH

    # Checkpoints of format 5 store only the named touch sensors, which therefore come first.
    sensors.sort(key=lambda sensor: not is_named_touch_sensor(*sensor))
    used_keys: set[Hashable] = set()
    for role, sensor_id in sensors:
        model = models[role]
        name, sensor_type = model.sensor(sensor_id).name, int(model.sensor_type[sensor_id])
        parameters = model.sensor_intprm[sensor_id].tolist()
        objects = [
            _find_object(model, role, sensor_id, prefix, find_name) for prefix in ("obj", "ref")
        ]
        key = name or (sensor_type, *objects, *parameters)
        if key in used_keys:
            continue
        used_keys.add(key)
        measured, reference = objects
        has_history = model.sensor_history[sensor_id, 0] > 0
        if not measured or not reference or has_history or sensor_type == mjtSensor.mjSENS_USER:
            continue
        sensor = spec.add_sensor(name=name, type=sensor_type, intprm=parameters)
        sensor.objtype, sensor.objname = measured
        sensor.reftype, sensor.refname = reference
        sensor.cutoff = model.sensor_cutoff[sensor_id]


def _find_object(
    model: mujoco.MjModel, role: Role, sensor_id: int, prefix: str, find_name: NameLookup
) -> tuple[mjtObj, str] | None:
    """Returns the type and the union name of a sensor's "obj" or "ref", unless it is omitted."""
    object_type = mjtObj(getattr(model, f"sensor_{prefix}type")[sensor_id])
    if object_type == mjtObj.mjOBJ_UNKNOWN:
        return object_type, ""
    if object_type not in _KIND_BY_OBJECT_TYPE:
        return None
    object_id = getattr(model, f"sensor_{prefix}id")[sensor_id]
    name = find_name(_KIND_BY_OBJECT_TYPE[object_type], role, object_id)
    return None if name is None else (object_type, name)
