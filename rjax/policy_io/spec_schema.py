"""Validation of policy specs. The reader of every format produces a document of this schema."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import mujoco
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from rjax.errors import InputError, make_unknown_name_error
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.tasks import policy_spec
from rjax.tasks.policy_spec import HistoryLayout, Interval, PolicySpec, TermSpec

SPEC_FORMAT_VERSION = 1
TERM_NAMES = (
    *policy_spec.VECTOR_TERM_NAMES,
    *policy_spec.JOINT_TERM_NAMES,
    *policy_spec.PHASE_TERM_NAMES,
)
_MAX_HISTORY_LENGTH = 1000
_MAX_REPORTED_ERRORS = 3


def _validate_interval(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or not bounds[0] <= bounds[1]:
        raise ValueError(f"expected [low, high] with low <= high, not {bounds}")
    return bounds


def _wrap_scalar(value: object) -> object:
    return value if isinstance(value, list) else [value]


type Number = Annotated[float, Field(allow_inf_nan=False)]
type Duration = Annotated[float, Field(gt=0, allow_inf_nan=False)]
type Gain = Annotated[float, Field(ge=0, allow_inf_nan=False)]
type Numbers = Annotated[list[Number], BeforeValidator(_wrap_scalar)]
type Gains = Annotated[list[Gain], BeforeValidator(_wrap_scalar)]
type Range = Annotated[list[Number], AfterValidator(_validate_interval)]
type Clip = Annotated[list[float], AfterValidator(_validate_interval)]
type HistoryLength = Annotated[int, Field(ge=1, le=_MAX_HISTORY_LENGTH)]


class Schema(pydantic.BaseModel, strict=True, extra="forbid"):
    """A table of a user's file, without implicit type conversions or unknown keys."""

    @classmethod
    def parse_document(cls, document: object, *parent_keys: str) -> Self:
        """Returns the validated `document`, or raises an `InputError` that names the keys."""
        try:
            return cls.model_validate(document)
        except pydantic.ValidationError as error:
            problems = error.errors()[:_MAX_REPORTED_ERRORS]
            messages = [_format_problem(problem, parent_keys) for problem in problems]
            raise InputError(f"{'; '.join(messages)}.") from None


def _format_problem(problem: Mapping[str, Any], parent_keys: tuple[str, ...]) -> str:
    parts = (*parent_keys, *problem["loc"])
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    key, value = key.removeprefix(".") or "the top level", problem["input"]
    match problem["type"]:
        case "missing":
            return f"{key} is missing"
        case "extra_forbidden":
            return f"{key} is an unknown key"
        case "model_type" | "dict_type":
            return f"{key} must be a table of keys and values"
    message = problem["msg"].removeprefix("Value error, ")
    shown_value = f" is {repr(value)[:40]}" if isinstance(value, str | int | float) else ""
    return f"{key}{shown_value}: {message[0].lower()}{message[1:]}"


class _Term(Schema):
    name: str
    clip: Clip | None = None
    scale: Numbers = Field(default=[1.0])
    history_length: HistoryLength = 1
    period: Duration | None = None
    offsets: list[Number] = Field(default=[])


class _Spec(Schema):
    format: int
    control_period: Duration
    joint_names: list[str] = Field(min_length=1)
    default_joint_pos: list[Number]
    action_scale: Numbers
    stiffness: Gains | None = None
    damping: Gains | None = None
    imu_site: str | None = None
    command_ranges: list[Range] = Field(min_length=3, max_length=3)
    history_layout: HistoryLayout = "by_term"
    observations: list[_Term] = Field(min_length=1)


def get_motor_joint_names(model: mujoco.MjModel) -> list[str]:
    """Returns the names of the actuated joints, in the order of the actuators."""
    joint_names = layout.get_joint_names(model)
    joint_ids = model.actuator_trnid[has_joint_transmission(model), 0]
    return list(dict.fromkeys(joint_names[joint_id] for joint_id in joint_ids))


def parse_spec_document(document: Mapping[str, object]) -> PolicySpec:
    """Returns the spec that `document` describes, or raises `InputError`."""
    if (version := document.get("format", SPEC_FORMAT_VERSION)) != SPEC_FORMAT_VERSION:
        raise InputError(f"it has format {version!r}; expected the integer {SPEC_FORMAT_VERSION}.")
    fields = _Spec.parse_document(document)
    joint_count = len(fields.joint_names)

    def convert_per_joint(key: str, values: list[float]) -> tuple[float, ...]:
        if len(values) == 1 and key != "default_joint_pos":
            return tuple(values * joint_count)
        if len(values) != joint_count:
            raise InputError(f"{key} has {len(values)} entries for {joint_count} joints.")
        return tuple(values)

    if repeated := {name for name in fields.joint_names if fields.joint_names.count(name) > 1}:
        raise InputError(f"joint_names repeats {', '.join(sorted(repeated))}.")
    if (fields.stiffness is None) != (fields.damping is None):
        raise InputError("stiffness and damping must both be given, or neither.")
    history_lengths = sorted({term.history_length for term in fields.observations})
    if fields.history_layout != "by_term" and len(history_lengths) > 1:
        raise InputError(
            f"the history layout '{fields.history_layout}' needs one history_length for all "
            f"terms, not {history_lengths}."
        )
    forward, lateral, yaw = map(_to_interval, fields.command_ranges)
    stiffness, damping = fields.stiffness, fields.damping
    return PolicySpec(
        control_period=fields.control_period,
        joint_names=tuple(fields.joint_names),
        default_joint_pos=convert_per_joint("default_joint_pos", fields.default_joint_pos),
        action_scale=convert_per_joint("action_scale", fields.action_scale),
        stiffness=None if stiffness is None else convert_per_joint("stiffness", stiffness),
        damping=None if damping is None else convert_per_joint("damping", damping),
        imu_site=fields.imu_site,
        command_ranges=(forward, lateral, yaw),
        history_layout=fields.history_layout,
        observations=tuple(_convert_term(term, joint_count) for term in fields.observations),
    )


def _to_interval(bounds: list[float]) -> Interval:
    return bounds[0], bounds[1]


def _convert_term(term: _Term, joint_count: int) -> TermSpec:
    if term.name not in TERM_NAMES:
        raise make_unknown_name_error("observation term", term.name, TERM_NAMES)
    is_joint_term = term.name in policy_spec.JOINT_TERM_NAMES
    size = joint_count if is_joint_term else 3
    if term.name in policy_spec.PHASE_TERM_NAMES:
        size = len(term.offsets)
        if term.period is None or not term.offsets:
            raise InputError(f"the term '{term.name}' needs a period and offsets.")
    elif term.period is not None or term.offsets:
        raise InputError(f"the term '{term.name}' takes no period or offsets.")
    if len(term.scale) not in (1, size):
        raise InputError(
            f"the scale of '{term.name}' has {len(term.scale)} entries; expected 1 or {size}."
        )
    is_uniform = len(set(term.scale)) == 1
    if is_joint_term and not is_uniform:
        raise InputError(
            f"the scale of '{term.name}' must be the same for all joints, but ranges from "
            f"{min(term.scale)} to {max(term.scale)}."
        )
    return TermSpec(
        name=term.name,
        clip=None if term.clip is None else _to_interval(term.clip),
        scale=term.scale[0] if is_uniform else tuple(term.scale),
        history_length=term.history_length,
        period=term.period,
        offsets=tuple(term.offsets),
    )


def check_robot_names(spec: PolicySpec, model: mujoco.MjModel) -> None:
    """Raises `InputError` unless `model` has the actuated joints and the site of `spec`."""
    motor_joint_names = get_motor_joint_names(model)
    for name in spec.joint_names:
        if name not in motor_joint_names:
            raise make_unknown_name_error("actuated joint", name, motor_joint_names)
    site_names = [name for index in range(model.nsite) if (name := model.site(index).name)]
    if spec.imu_site is not None and spec.imu_site not in site_names:
        raise make_unknown_name_error("imu_site", spec.imu_site, site_names)
