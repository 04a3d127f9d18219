"""Finds, reads, writes and describes policy specs."""

import contextlib
import dataclasses
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import mujoco
import onnx
import tomli_w
from google.protobuf.message import DecodeError

from rjax.errors import InputError
from rjax.policy_io import mjlab_metadata, spec_schema
from rjax.policy_io.deploy_yaml import format_deploy_yaml as format_deploy_yaml
from rjax.policy_io.deploy_yaml import read_deploy_yaml
from rjax.tasks.policy_spec import PolicySpec, TermSpec
from rjax.utils.files import read_toml

SPEC_METADATA_KEY = "policy_spec"  # the ONNX metadata property that holds the TOML
SPEC_FILE_NAME = "policy_spec.toml"
DEPLOY_FILE_NAME = "deploy.yaml"


def read_policy_spec(path: Path, robot_model: mujoco.MjModel) -> PolicySpec:
    """Reads rjax's TOML or, by its suffix, Unitree's YAML, and checks it against the robot."""
    if path.suffix.lower() in (".yaml", ".yml"):
        with _attribute_errors(f"'{path}'"):
            document = read_deploy_yaml(path, spec_schema.get_motor_joint_names(robot_model))
    else:
        document = read_toml(path)
    with _attribute_errors(f"'{path}'"):
        return _parse_for_robot(document, robot_model)


def parse_policy_spec(text: str, name: str) -> PolicySpec:
    """Parses the TOML `text` that the file `name` stores, without a check against a robot."""
    with _attribute_errors(f"'{name}'"):
        return spec_schema.parse_spec_document(tomllib.loads(text))


def find_policy_spec(
    policy_path: Path | None,
    explicit_path: str | None,
    robot_model: mujoco.MjModel,
    control_period: float | None,
) -> tuple[PolicySpec, str]:
    """Returns the spec of a policy, and a phrase that says where it came from.

    The order is: `explicit_path`, rjax's ONNX metadata, mjlab's, and a file near the policy.

    Args:
        policy_path: A file or a checkpoint directory, or `None` for a function.
        explicit_path: The value of `--policy-spec`.
        robot_model: The robot that the policy controls.
        control_period: Completes mjlab's metadata. Without it, a file near the policy is preferred.
    """
    if explicit_path is not None:
        return read_policy_spec(Path(explicit_path), robot_model), f"'{explicit_path}'"
    if policy_path is None:
        raise InputError("a policy that is not a file needs --policy-spec FILE.")
    properties, spec_path = _read_onnx_properties(policy_path), _find_spec_file(policy_path)
    if SPEC_METADATA_KEY in properties:
        origin = f"the metadata of '{policy_path}'"
        with _attribute_errors(origin):
            document = tomllib.loads(properties[SPEC_METADATA_KEY])
            return _parse_for_robot(document, robot_model), origin
    if mjlab_metadata.has_mjlab_metadata(properties) and (control_period or not spec_path):
        origin = f"mjlab's metadata in '{policy_path}'"
        with _attribute_errors(origin):
            document = mjlab_metadata.convert_mjlab_metadata(
                properties, robot_model, control_period
            )
            spec = _parse_for_robot(document, robot_model)
        return spec, f"{origin}, {mjlab_metadata.ASSUMPTIONS}"
    if spec_path is not None:
        return read_policy_spec(spec_path, robot_model), f"'{spec_path}'"
    raise InputError(
        f"the policy '{policy_path}' does not state what it observes: it has no metadata of rjax "
        f"or mjlab, and no {SPEC_FILE_NAME} or {DEPLOY_FILE_NAME} is in its directory, in params "
        "or in ../params. Pass --policy-spec FILE."
    )


@contextlib.contextmanager
def _attribute_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"the policy spec from {origin} cannot be used: {error}") from None


def _parse_for_robot(document: Mapping[str, object], robot_model: mujoco.MjModel) -> PolicySpec:
    spec = spec_schema.parse_spec_document(document)
    spec_schema.check_robot_names(spec, robot_model)
    return spec


def _find_spec_file(policy_path: Path) -> Path | None:
    directory = policy_path if policy_path.is_dir() else policy_path.parent
    for parent in (directory, directory / "params", directory.resolve().parent / "params"):
        for file_name in (SPEC_FILE_NAME, DEPLOY_FILE_NAME):
            if (parent / file_name).is_file():
                return parent / file_name
    return None


def _read_onnx_properties(path: Path) -> dict[str, str]:
    """Returns no properties for a policy in another format."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (OSError, DecodeError):
        return {}
    return {entry.key: entry.value for entry in model.metadata_props}


def check_policy_sizes(
    spec: PolicySpec, observation_size: int | None, action_size: int | None, name: str
) -> None:
    """Raises `InputError` unless the policy `name` fits `spec`. An unknown size is `None`."""
    if observation_size not in (None, spec.observation_size):
        terms = ", ".join(_describe_term_size(spec, term) for term in spec.observations)
        raise InputError(
            f"the policy '{name}' takes {observation_size} inputs, but the terms of its policy "
            f"spec have {spec.observation_size} entries: {terms}."
        )
    if action_size not in (None, len(spec.joint_names)):
        raise InputError(
            f"the policy '{name}' has {action_size} outputs, but its policy spec has "
            f"{len(spec.joint_names)} joints: {', '.join(spec.joint_names)}."
        )


def format_policy_spec(spec: PolicySpec) -> str:
    """Returns the TOML text from which `read_policy_spec` reads `spec` exactly."""
    document = {"format": spec_schema.SPEC_FORMAT_VERSION, **_get_nondefault_fields(spec)}
    document["observations"] = [_get_nondefault_fields(term) for term in spec.observations]
    return tomli_w.dumps(document)


def _get_nondefault_fields(instance: PolicySpec | TermSpec) -> dict[str, object]:
    return {
        field.name: getattr(instance, field.name)
        for field in dataclasses.fields(instance)
        if getattr(instance, field.name) != field.default
    }


def describe_policy_spec(spec: PolicySpec) -> str:
    """Returns a few lines that summarize `spec`."""
    terms = ", ".join(_describe_term(spec, term) for term in spec.observations)
    frame = "the base frame" if spec.imu_site is None else f"the frame of site '{spec.imu_site}'"
    has_history = any(term.history_length > 1 for term in spec.observations)
    history = f", history {spec.history_layout}" if has_history else ""
    gains = "the robot file's servos"
    if spec.stiffness is not None and spec.damping is not None:
        gains = f"kp {_format_range(spec.stiffness)}, kd {_format_range(spec.damping)}"
    forward, lateral, yaw = map(_format_range, spec.command_ranges)
    return (
        f"observations: {spec.observation_size} in {frame}{history}: {terms}\n"
        f"actions: {len(spec.joint_names)} position targets at {1 / spec.control_period:.4g} Hz, "
        f"scale {_format_range(spec.action_scale)}, {gains}\n"
        f"joint order: {', '.join(spec.joint_names)}\n"
        f"commands: vx {forward} m/s, vy {lateral} m/s, yaw rate {yaw} rad/s"
    )


def _describe_term_size(spec: PolicySpec, term: TermSpec) -> str:
    history = f" x {term.history_length} frames" if term.history_length > 1 else ""
    return f"{term.name} {spec.get_term_size(term)}{history}"


def _describe_term(spec: PolicySpec, term: TermSpec) -> str:
    details = []
    if term.period is not None:
        details.append(f"period {term.period:.4g} s")
    if term.clip is not None:
        details.append(f"clip {_format_range(term.clip)}")
    if term.scale != 1:
        scales = term.scale if isinstance(term.scale, tuple) else (term.scale,)
        details.append("scale " + " ".join(f"{scale:.4g}" for scale in scales))
    return _describe_term_size(spec, term) + (f" ({', '.join(details)})" if details else "")


def _format_range(values: tuple[float, ...]) -> str:
    low, high = min(values), max(values)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
