"""ONNX files, and the metadata of those that rjax exported. This module does not import JAX."""

import json
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from rjax.errors import InputError, format_single_line
from rjax.utils.files import check_format_version

POLICY_FORMAT_VERSION = 1
METADATA_KEY = "rjax"  # the ONNX metadata property that holds the JSON
MAX_POLICY_BYTES = 2**29

type PolicyMetadata = dict[str, Any]


def check_policy_size(byte_count: int, name: str) -> None:
    """Raises `InputError` if the policy `name`, of `byte_count` bytes, is too large to read."""
    if byte_count > MAX_POLICY_BYTES:
        raise InputError(
            f"the policy '{name}' has {byte_count / 2**20:,.0f} MiB; the limit is "
            f"{MAX_POLICY_BYTES // 2**20} MiB."
        )


def load_onnx_model(path: Path, name: str) -> onnx.ModelProto:
    """Returns the model at `path` with its external data. Error messages call the file `name`."""
    try:
        check_policy_size(path.stat().st_size, name)
        model = onnx.load_model_from_string(path.read_bytes())
        data_paths = {
            path.parent / entry.value
            for tensor in model.graph.initializer
            for entry in tensor.external_data
            if entry.key == "location"
        }
        check_policy_size(sum(data_path.stat().st_size for data_path in data_paths), name)
        onnx.load_external_data_for_model(model, str(path.parent))
    except InputError:
        raise
    except (OSError, ValueError, DecodeError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"the policy '{name}' cannot be read as ONNX: {format_single_line(error)}."
        ) from None
    return model


def is_rjax_policy(path: Path) -> bool:
    """Returns whether `path` is an ONNX file with rjax's metadata."""
    try:
        model = load_onnx_model(path, str(path))
    except InputError:
        return False
    return any(entry.key == METADATA_KEY for entry in model.metadata_props)


def read_policy_metadata(path: Path) -> PolicyMetadata:
    """Returns the metadata of the exported policy at `path`, or raises `InputError`."""
    return read_onnx_model(path, str(path))[1]


def read_onnx_model(path: Path, name: str) -> tuple[onnx.ModelProto, PolicyMetadata]:
    """Returns the model at `path` and its metadata. Error messages refer to the file as `name`."""
    model = load_onnx_model(path, name)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if METADATA_KEY not in properties:
        raise InputError(f"the policy '{name}' is not an ONNX file that rjax exported.")
    metadata = json.loads(properties[METADATA_KEY])
    check_format_version(metadata["format"], POLICY_FORMAT_VERSION, file_name=name)
    return model, metadata
