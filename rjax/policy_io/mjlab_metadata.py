"""The policy spec in the ONNX metadata that mjlab exports."""

from collections.abc import Mapping

import mujoco

from rjax.errors import InputError, get_entry
from rjax.policy_io.spec_schema import SPEC_FORMAT_VERSION

# mjlab's term name -> rjax's.
_TERM_NAMES = {
    "base_lin_vel": "base_lin_vel",
    "base_ang_vel": "base_ang_vel",
    "projected_gravity": "projected_gravity",
    "joint_pos": "joint_pos_rel",
    "joint_vel": "joint_vel_rel",
    "actions": "last_action",
    "command": "velocity_commands",
}
_COMMAND_RANGES = ([-1.0, 1.0], [-1.0, 1.0], [-0.5, 0.5])  # the defaults of mjlab's velocity task
_IMU_SENSOR_NAMES = ("imu_lin_vel", "imu_ang_vel")
_UNBOUNDED_CLIP = [-float("inf"), float("inf")]

ASSUMPTIONS = "which states no command ranges or IMU site, so mjlab's defaults apply"


def has_mjlab_metadata(properties: Mapping[str, str]) -> bool:
    """Returns whether these ONNX metadata properties are mjlab's."""
    return "observation_names" in properties and "joint_names" in properties


def convert_mjlab_metadata(
    properties: Mapping[str, str], robot_model: mujoco.MjModel, control_period: float | None
) -> dict[str, object]:
    """Returns the ONNX metadata `properties` as a document of rjax's spec schema."""
    if control_period is None:
        raise InputError(
            "it has no control period. Pass --period (mjlab's velocity tasks use 0.02), or "
            "--policy-spec."
        )

    def parse_joint_values(key: str) -> list[float]:
        if key not in properties:
            raise InputError(f"{key} is missing. Pass --policy-spec.")
        return _parse_numbers(key, properties[key], ",")

    return {
        "format": SPEC_FORMAT_VERSION,
        "control_period": control_period,
        "joint_names": properties["joint_names"].split(","),
        "default_joint_pos": parse_joint_values("default_joint_pos"),
        "action_scale": parse_joint_values("action_scale"),
        "stiffness": parse_joint_values("joint_stiffness"),
        "damping": parse_joint_values("joint_damping"),
        "imu_site": _find_imu_site(robot_model),
        "command_ranges": list(_COMMAND_RANGES),
        "observations": _convert_terms(properties),
    }


def _convert_terms(properties: Mapping[str, str]) -> list[dict[str, object]]:
    names = properties["observation_names"].split(",")

    def parse_term_values(suffix: str, default: list[float]) -> list[list[float]]:
        key = f"observation_terms_{suffix}"
        if key not in properties:  # Older versions of mjlab export only the names.
            return [default] * len(names)
        entries = properties[key].split(",")
        if len(entries) != len(names):
            raise InputError(f"{key} has {len(entries)} entries for {len(names)} terms.")
        return [_parse_numbers(key, entry, ";") for entry in entries]

    terms: list[dict[str, object]] = []
    for name, scale, clip, (length, *_), (is_flat, *_) in zip(
        names,
        parse_term_values("scale", [1.0]),
        parse_term_values("clip", _UNBOUNDED_CLIP),
        parse_term_values("history_length", [0.0]),
        parse_term_values("flatten_history_dim", [1.0]),
        strict=True,
    ):
        if length and not is_flat:
            raise InputError(f"the history of '{name}' is not flattened into the observation.")
        terms.append(
            {
                "name": get_entry("observation term", name, _TERM_NAMES),
                "scale": scale,
                "clip": None if clip == _UNBOUNDED_CLIP else clip,
                "history_length": (int(length) or 1) if length.is_integer() else length,
            }
        )
    return terms


def _parse_numbers(key: str, text: str, separator: str) -> list[float]:
    try:
        return [float(entry) for entry in text.split(separator)]
    except ValueError:
        raise InputError(f"{key} must hold numbers, not '{text}'.") from None


def _find_imu_site(model: mujoco.MjModel) -> str | None:
    """Returns the site of the sensors that mjlab's base terms read, if the robot has them."""
    for name in _IMU_SENSOR_NAMES:
        sensor_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, name)
        if sensor_id >= 0 and model.sensor_objtype[sensor_id] == mujoco.mjtObj.mjOBJ_SITE:
            return model.site(model.sensor_objid[sensor_id]).name
    return None
