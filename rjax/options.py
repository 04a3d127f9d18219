"""Declaration and validation of options.

A dataclass field made with `option` is a keyword of the Python API, a command-line option, a key of
`config.toml` and, on a `flax.struct` class, an array leaf of the training state. Its public name is
explicit, so the Python attribute can be renamed without affecting users or stored runs.
"""

import copy
import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping
from typing import Any

from rjax.errors import InputError, make_unknown_name_error

type OptionField = dataclasses.Field[Any]
type OptionFields = dict[str, OptionField]  # by public name
type OptionValues = Mapping[str, Any]  # by public name


def option(
    name: str,
    default: object,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    static: bool = False,
) -> Any:
    """Declares a dataclass field as an option.

    Args:
        name: The public name: the keyword, the key in `config.toml` and, with dashes, the flag.
        default: The default value. `None` means that the value is derived or absent.
        help: A complete statement of the meaning, with the unit.
        low: The smallest valid value of a numeric option.
        high: The largest valid value of a numeric option.
        static: Whether the value is a compile-time constant instead of a pytree leaf.
    """
    metadata = {"name": name, "help": help, "low": low, "high": high, "pytree_node": not static}
    return dataclasses.field(default=default, metadata=metadata)


def override_default(group: type, name: str, default: object) -> Any:
    """Redeclares the option `name` of the dataclass `group` with another default."""
    return dataclasses.field(default=default, metadata=get_option_fields(group)[name].metadata)


def replace_default(field: OptionField, default: object, help: str = "") -> OptionField:
    """Returns a copy of `field` for a command that has another default or help text for it."""
    field = copy.copy(field)
    field.default = default
    field.metadata = types.MappingProxyType(
        {**field.metadata, "help": help or field.metadata["help"]}
    )
    return field


def get_option_fields(*groups: type) -> OptionFields:
    """Returns the options that the dataclasses `groups` declare. Later groups take precedence."""
    return {
        field.metadata["name"]: field
        for group in groups
        for field in dataclasses.fields(group)
        if "help" in field.metadata
    }


def select_options(fields: OptionFields, *names: str) -> OptionFields:
    """Returns the entries of `fields` with these `names`."""
    return {name: fields[name] for name in names}


def get_option_values(*instances: object) -> dict[str, Any]:
    """Returns the values of the options of dataclass `instances`, including the `None` values."""
    return {
        name: getattr(instance, field.name)
        for instance in instances
        for name, field in get_option_fields(type(instance)).items()
    }


def get_option_type(field: OptionField) -> Any:
    """Returns the value type of an option: `int` for both `int` and `int | None`."""
    return (typing.get_args(field.type) or (field.type,))[0]


def format_flag(name: str) -> str:
    """Returns the command-line flag of the option `name`."""
    return "--" + name.replace("_", "-")


def format_arguments(name: str, value: object) -> list[str]:
    """Returns the command-line arguments that set the option `name` to `value`."""
    if isinstance(value, bool):
        return [format_flag(name if value else f"no_{name}")]
    return [format_flag(name), str(value)]


def build_options[T](group: type[T], values: OptionValues, **other_fields: object) -> T:
    """Instantiates `group` from the entries of `values` that it declares, and validates them.

    Entries that are `None` or that `group` does not declare are ignored. `other_fields` are the
    fields of `group` that are not options.
    """
    arguments = {
        field.name: validate_value(field, values[name])
        for name, field in get_option_fields(group).items()
        if values.get(name) is not None
    }
    return group(**arguments, **other_fields)


def validate_options(fields: OptionFields, values: OptionValues) -> dict[str, Any]:
    """Returns `values` converted to the types of `fields`, without the `None` values."""
    if unknown_names := sorted(values.keys() - fields.keys()):
        raise make_unknown_name_error("option", unknown_names[0], fields)
    return {
        name: validate_value(fields[name], value)
        for name, value in values.items()
        if value is not None
    }


def validate_value(field: OptionField, value: Any) -> Any:
    """Returns `value` converted to the type of `field`, or raises an error that names the flag."""
    value_type, low, high = get_option_type(field), field.metadata["low"], field.metadata["high"]

    def make_error(expected: str) -> InputError:
        actual = f"{value:.12g}" if isinstance(value, float) else repr(value)
        return InputError(
            f"{format_flag(field.metadata['name'])} must be {expected}, not {actual}."
        )

    if value_type not in (int, float):
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, value_type):
            raise make_error("true or false" if value_type is bool else "a string")
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise make_error("a finite number")
    if value_type is int and value % 1:
        raise make_error("an integer")
    if not low <= float(value) <= high:
        raise make_error(f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}")
    return value_type(value)
