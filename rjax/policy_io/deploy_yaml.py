"""Unitree's `deploy.yaml`, whose joint ids are indices into the robot's motors."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import Field

from rjax.errors import InputError, format_single_line, get_entry
from rjax.policy_io import spec_schema
from rjax.policy_io.spec_schema import Clip, Duration, Gain, HistoryLength, Number, Range
from rjax.tasks.policy_spec import PHASE_TERM_NAMES, PolicySpec, TermSpec

# Unitree's term name -> rjax's.
_TERM_NAMES = {
    "base_ang_vel": "base_ang_vel",
    "base_lin_vel": "base_lin_vel",
    "projected_gravity": "projected_gravity",
    "velocity_commands": "velocity_commands",
    "keyboard_velocity_commands": "velocity_commands",
    "joint_pos": "joint_pos_rel",
    "joint_pos_rel": "joint_pos_rel",
    "joint_vel_rel": "joint_vel_rel",
    "last_action": "last_action",
    "gait_phase": "phase_sin",
}
_GAIT_PHASE_OFFSETS = (0.0, 0.25)  # sin(x + π/2) = cos(x), so one term gives (sin, cos).
_COMMAND_KEYS = ("lin_vel_x", "lin_vel_y", "ang_vel_z")
_MIN_INACTIVE_TARGET_CLIP = 10.0  # radians; no position target reaches a clip this wide
_SPECIAL_SCALARS = {"": None, "~": None, "null": None, ".inf": "inf", "-.inf": "-inf"}

# Isaac Lab writes all joints as null, or as `slice(None)`, which loads as three nulls.
type _JointIds = list[int | None] | None


class _Loader(yaml.BaseLoader):
    """Loads strings, lists and dictionaries only. It ignores tags, so it cannot execute code."""

    def construct_scalar(self, node: Any) -> Any:
        value = str(super().construct_scalar(node))
        return _SPECIAL_SCALARS.get(value.lower(), value)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        mapping, keys = super().construct_mapping(node, deep), set()
        for key_node, _ in node.value:
            if key_node.value in keys:
                problem = f"the key '{key_node.value}' is repeated"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            keys.add(key_node.value)
        return mapping


class _Table(spec_schema.Schema, strict=False):
    """Converts the strings of `_Loader` to the declared types, as Unitree's parser does."""


class _Asset(_Table, extra="ignore"):
    joint_ids: _JointIds = None


class _TermParams(_Table):
    command_name: str | None = None
    action_name: str | None = None
    period: Duration | None = None
    asset_cfg: _Asset = _Asset()


class _Term(_Table):
    params: _TermParams | None = None
    clip: Clip | None = None
    scale: spec_schema.Numbers | None = None
    history_length: HistoryLength = 1


class _Observations(_Table, extra="allow"):
    __pydantic_extra__: dict[str, _Term]
    scale_first: bool = False
    use_gym_history: bool = False


class _Action(_Table):
    clip: list[Clip] | None = None
    joint_names: list[str] | None = None
    joint_ids: _JointIds = None
    scale: spec_schema.Numbers | None
    offset: list[Number] | None


class _Actions(_Table):
    position: _Action = Field(alias="JointPositionAction")


class _CommandRanges(_Table, extra="ignore"):
    lin_vel_x: Range
    lin_vel_y: Range
    ang_vel_z: Range


class _Command(_Table):
    ranges: _CommandRanges


class _Commands(_Table):
    base_velocity: _Command


class _Deployment(_Table):
    joint_ids_map: list[int] = Field(min_length=1)
    step_dt: Duration
    stiffness: list[Gain]
    damping: list[Gain]
    default_joint_pos: list[Number]
    commands: _Commands
    actions: _Actions
    observations: dict[str, Any]


def read_deploy_yaml(path: Path, motor_joint_names: Sequence[str]) -> dict[str, object]:
    """Returns the file at `path` as a document of rjax's spec schema.

    Args:
        path: The YAML file.
        motor_joint_names: The joint of each motor, in the order that the file's ids refer to.
    """
    try:
        with path.open("rb") as file:
            document = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it cannot be read as YAML: {format_single_line(error)}.") from None
    fields = _Deployment.parse_document(document)
    _check_motor_ids(fields, len(motor_joint_names))
    _check_action(fields)
    table = _get_single_group(fields.observations)
    observations = _Observations.parse_document(table, "observations")
    terms, is_scale_first = [], False
    for name in table:
        if name == "scale_first":  # As in Unitree's code, it applies to the terms that follow.
            is_scale_first = observations.scale_first
        elif name != "use_gym_history":
            term = observations.__pydantic_extra__[name]
            terms.append(_convert_term(name, term, fields, is_scale_first=is_scale_first))
    motor_ids = fields.joint_ids_map
    return {
        "format": spec_schema.SPEC_FORMAT_VERSION,
        "control_period": fields.step_dt,
        "joint_names": [motor_joint_names[motor_id] for motor_id in motor_ids],
        "default_joint_pos": fields.default_joint_pos,
        "action_scale": fields.actions.position.scale or 1.0,
        "stiffness": [fields.stiffness[motor_id] for motor_id in motor_ids],
        "damping": [fields.damping[motor_id] for motor_id in motor_ids],
        "command_ranges": list(fields.commands.base_velocity.ranges.model_dump().values()),
        "history_layout": "by_time" if observations.use_gym_history else "by_term",
        "observations": terms,
    }


def _check_motor_ids(fields: _Deployment, motor_count: int) -> None:
    for key, gains in (("stiffness", fields.stiffness), ("damping", fields.damping)):
        if len(gains) != motor_count:
            raise InputError(
                f"{key} has {len(gains)} entries, but the robot has {motor_count} motors, so "
                "joint_ids_map cannot refer to them. A TOML policy spec names the joints."
            )
    for motor_id in fields.joint_ids_map:
        if not 0 <= motor_id < motor_count or fields.joint_ids_map.count(motor_id) > 1:
            raise InputError(
                f"joint_ids_map needs distinct ids from 0 to {motor_count - 1}, and {motor_id} is "
                "repeated or out of range."
            )


def _check_action(fields: _Deployment) -> None:
    action, joint_count = fields.actions.position, len(fields.joint_ids_map)
    _check_all_joints("JointPositionAction", action.joint_ids, joint_count)
    if (action.offset or [0.0] * joint_count) != fields.default_joint_pos:
        raise InputError("the offset of JointPositionAction must equal default_joint_pos.")
    for low, high in action.clip or []:
        if min(-low, high) < _MIN_INACTIVE_TARGET_CLIP:
            raise InputError(
                f"JointPositionAction clips a position target to [{low}, {high}], but the targets "
                "of a policy spec are unbounded."
            )


def _check_all_joints(name: str, joint_ids: _JointIds, joint_count: int) -> None:
    if joint_ids and joint_ids not in ([None] * 3, list(range(joint_count))):
        raise InputError(
            f"{name} has the joint_ids {joint_ids}, but must use all {joint_count} joints in order."
        )


def _get_single_group(observations: dict[str, Any]) -> dict[str, Any]:
    """Returns the terms, which may be nested under the name of the policy's only input."""
    if len(observations) == 1 and not observations.keys() & _TERM_NAMES.keys():
        (group,) = observations.values()
        if isinstance(group, dict) and "params" not in group:
            return group
    return observations


def _convert_term(
    name: str, term: _Term, fields: _Deployment, *, is_scale_first: bool
) -> dict[str, object]:
    params, scale, clip = term.params or _TermParams(), term.scale or [1.0], term.clip
    _check_all_joints(name, params.asset_cfg.joint_ids, len(fields.joint_ids_map))
    if name == "joint_pos" and any(fields.default_joint_pos):
        raise InputError(
            "the term 'joint_pos' is absolute, but a policy spec has only joint positions relative "
            "to default_joint_pos, which is not zero."
        )
    if is_scale_first and clip is not None:
        if len(set(scale)) > 1 or scale[0] == 0:
            raise InputError(
                f"with scale_first, the clipped term '{name}' needs one nonzero scale."
            )
        clip = sorted(bound / scale[0] for bound in clip)
    return {
        "name": get_entry("observation term", name, _TERM_NAMES),
        "clip": clip,
        "scale": scale,
        "history_length": term.history_length,
        "period": params.period,
        "offsets": list(_GAIT_PHASE_OFFSETS) if name == "gait_phase" else [],
    }


def format_deploy_yaml(spec: PolicySpec, motor_joint_names: Sequence[str]) -> str | None:
    """Returns `spec` as a `deploy.yaml`, or `None` if Unitree's schema cannot express it.

    Args:
        spec: The policy spec.
        motor_joint_names: The joint of each motor, in the order of the robot's file. A motor that
            is not in `spec` gets zero gains.
    """
    observations = _format_observations(spec)
    if observations is None or spec.stiffness is None or spec.damping is None or spec.imu_site:
        return None
    motor_ids = [motor_joint_names.index(name) for name in spec.joint_names]
    gains = np.zeros((2, len(motor_joint_names)))
    gains[:, motor_ids] = spec.stiffness, spec.damping
    ranges = dict(zip(_COMMAND_KEYS, map(_to_list, spec.command_ranges), strict=True))
    action = {
        "clip": None,
        "joint_names": [".*"],
        "scale": _to_list(spec.action_scale),
        "offset": _to_list(spec.default_joint_pos),
        "joint_ids": None,
    }
    document = {
        "joint_ids_map": motor_ids,
        "step_dt": float(spec.control_period),
        "stiffness": gains[0].tolist(),
        "damping": gains[1].tolist(),
        "default_joint_pos": _to_list(spec.default_joint_pos),
        "commands": {"base_velocity": {"ranges": ranges | {"heading": None}}},
        "actions": {"JointPositionAction": action},
        "observations": observations,
    }
    motor_comments = [
        f"# motor {index}: {name!r}\n" for index, name in enumerate(motor_joint_names)
    ]
    return "".join(motor_comments) + yaml.safe_dump(
        document, default_flow_style=None, sort_keys=False
    )


def _format_observations(spec: PolicySpec) -> Mapping[str, object] | None:
    table: dict[str, object] = {}
    for term in _merge_phase_terms(spec):
        name = "gait_phase" if term.name in PHASE_TERM_NAMES else term.name
        # Unitree's robots do not measure their linear velocity.
        if name in table or name == "base_lin_vel":
            return None
        params: dict[str, object] = {}
        if name == "velocity_commands":
            params["command_name"] = "base_velocity"
        elif name == "gait_phase":
            if _get_sine_offsets(term) != _GAIT_PHASE_OFFSETS:
                return None
            params["period"] = term.period
        table[name] = {
            "params": params,
            "clip": term.clip and _to_list(term.clip),
            "scale": _expand_scale(spec, term),
            "history_length": term.history_length,
        }
    if spec.history_layout != "by_term" and spec.observations[0].history_length > 1:
        if spec.history_layout != "by_time":
            return None
        table["use_gym_history"] = True  # Unitree's code needs a term as the first entry.
    return table


def _merge_phase_terms(spec: PolicySpec) -> list[TermSpec]:
    """Joins adjacent phase terms where that leaves the observation unchanged."""
    terms: list[TermSpec] = []
    for term in spec.observations:
        last = terms[-1] if terms else None
        if (
            last is not None
            and term.name in PHASE_TERM_NAMES
            and (last.period, last.clip) == (term.period, term.clip)
            and (
                spec.history_layout != "by_term" or last.history_length == term.history_length == 1
            )
        ):
            terms[-1] = dataclasses.replace(
                last,
                name="phase_sin",
                offsets=_get_sine_offsets(last) + _get_sine_offsets(term),
                scale=(*_expand_scale(spec, last), *_expand_scale(spec, term)),
            )
        else:
            terms.append(term)
    return terms


def _get_sine_offsets(term: TermSpec) -> tuple[float, ...]:
    shift = 0.25 if term.name == "phase_cos" else 0.0
    return tuple((offset + shift) % 1 for offset in term.offsets)


def _expand_scale(spec: PolicySpec, term: TermSpec) -> list[float]:
    return np.full(spec.get_term_size(term), term.scale, float).tolist()


def _to_list(values: Sequence[float]) -> list[float]:
    return [float(value) for value in values]
