"""Reads and writes `config.toml`."""

import dataclasses
import importlib.metadata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomli_w

from rjax.errors import InputError
from rjax.runs.config import RunConfig, RunNames
from rjax.runs.migrations import OPTIONS_ADDED_IN_FORMAT_6, migrate_options_from_format_5
from rjax.runs.schema import RUN_FORMAT
from rjax.utils.files import check_format_version, read_toml

_RECORDED_PACKAGES = ("rjax", "jax", "mujoco")
# The type of each top-level key, by format version.
_FORMAT_5_KEYS = {"command": str, "notes": list, "words": list, "names": dict, "options": dict}
_KEYS = {5: _FORMAT_5_KEYS, 6: _FORMAT_5_KEYS | {"unset_options": list, "versions": dict}}
# The key under [names] of each field of `RunNames`.
_NAME_KEYS = {
    "title": "title",
    "task": "task",
    "source": "source",
    "target": "target",
    "pair": "pair",
    "policy": "policy",
}
_REQUIRED_NAME_KEYS = ("title", "task", "target")


def get_package_versions() -> dict[str, str]:
    """Returns the installed versions of the packages that determine a run's numerics."""
    return {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}


def format_config(config: RunConfig) -> str:
    """Returns the text of `config.toml`."""
    names = {key: getattr(config.names, field) for field, key in _NAME_KEYS.items()}
    return tomli_w.dumps(
        {
            "format": RUN_FORMAT,
            "command": config.command,
            "notes": config.notes,
            "words": config.argv,
            # TOML has no null. This list tells an unset option from a deleted line.
            "unset_options": [name for name, value in config.to_options().items() if value is None],
            "versions": get_package_versions(),
            "names": {key: name for key, name in names.items() if name is not None},
            "options": config.option_values,
        }
    )


def read_command(path: Path) -> str:
    """Returns the command that wrote the `config.toml` at `path`."""
    return _read_table(path)["command"]


def read_config[C: RunConfig](path: Path, config_class: type[C]) -> C:
    """Reads a `config.toml`, and raises `InputError` for any unknown or missing key."""
    table = _read_table(path)
    if table["command"] != config_class.command:
        raise InputError(
            f"'{path.parent}' is a run of `rjax {table['command']}`; expected one of "
            f"`rjax {config_class.command}`."
        )
    names, values = table["names"], table["options"]
    _check_keys(path, "[names]", names, _NAME_KEYS.values(), _REQUIRED_NAME_KEYS)
    if table["format"] == 5:
        values = migrate_options_from_format_5(table["command"], values)
    try:
        config = config_class.from_options(values)
    except InputError as error:
        raise InputError(f"'{path}' is not a valid run configuration: {error}") from None

    options = config.to_options()
    if table["format"] == 5:
        unset_names = [name for name, value in options.items() if value is None]
        inapplicable_names = OPTIONS_ADDED_IN_FORMAT_6.keys() - options.keys()
        values = {name: value for name, value in values.items() if name not in inapplicable_names}
    else:
        unset_names = table["unset_options"]
    required_names = [name for name in options if name not in unset_names]
    _check_keys(path, "[options]", values, options, required_names)
    run_names = RunNames(**{field: names.get(key) for field, key in _NAME_KEYS.items()})
    return dataclasses.replace(config, names=run_names, notes=table["notes"], argv=table["words"])


def _read_table(path: Path) -> dict[str, Any]:
    table = read_toml(path)
    check_format_version(table.get("format"), *_KEYS, file_name=path)
    key_types = _KEYS[table["format"]]
    _check_keys(path, "the top level", table, ["format", *key_types], key_types)
    for key, value_type in key_types.items():
        if not isinstance(table[key], value_type):
            raise InputError(
                f"'{path}' is not a valid run configuration: '{key}' must be a "
                f"{value_type.__name__}, not {table[key]!r}."
            )
    return table


def _check_keys(
    path: Path,
    section: str,
    keys: Collection[str],
    known_keys: Collection[str],
    required_keys: Collection[str],
) -> None:
    problems = []
    if unknown_keys := [key for key in keys if key not in known_keys]:
        problems.append(f"has the unknown keys {unknown_keys}")
    if missing_keys := [key for key in required_keys if key not in keys]:
        problems.append(f"lacks the keys {missing_keys}")
    if problems:
        raise InputError(
            f"'{path}' is not a valid run configuration: {section} {' and '.join(problems)}."
        )
