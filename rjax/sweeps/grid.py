"""Expands lists and ranges of option values into the options of each cell.

A *cell* is one run of a sweep: one combination of option values, with one seed.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rjax.errors import InputError, make_unknown_name_error
from rjax.options import (
    OptionValues,
    build_options,
    format_flag,
    get_option_fields,
    get_option_type,
    option,
    replace_default,
    select_options,
    validate_value,
)
from rjax.runs.transfer_config import TRANSFER_OPTIONS

MAX_CELL_COUNT = 10_000
MAX_CHUNK_SIZE = 128  # Each cell of a chunk keeps a lock file open.
DEFAULT_CHECKPOINT_COUNT = 3

# These options take a single value, in which a comma is not a separator.
_SINGLE_VALUE_OPTIONS = (
    "task",
    "home",
    "package_root",
    "tensorboard",
    "policy_spec",
    "kp",
    "kd",
    "reward_weights",
)


@dataclasses.dataclass(frozen=True)
class SweepOptions:
    """The options of the sweep itself, as opposed to those of its cells."""

    seed_count: int | None = option(
        "seeds",
        None,
        "Number of consecutive seeds per setting, starting at --seed.  [1]",
        low=1,
        high=MAX_CELL_COUNT,
    )
    random_setting_count: int | None = option(
        "random",
        None,
        "Sample this many settings at random instead of running the full grid.",
        low=1,
        high=MAX_CELL_COUNT,
    )
    chunk_size: int | None = option(
        "chunk",
        None,
        "Maximum number of cells that train in one batch. Defaults to what fits the device.",
        low=1,
        high=MAX_CHUNK_SIZE,
    )
    threshold: float | None = option(
        "threshold",
        None,
        "The training score that 'steps to threshold' refers to. Defaults to 3/4 of the best "
        "setting's final score.",
    )


SWEEP_OPTIONS = (
    get_option_fields(SweepOptions)
    | TRANSFER_OPTIONS
    | {"checkpoints": replace_default(TRANSFER_OPTIONS["checkpoints"], DEFAULT_CHECKPOINT_COUNT)}
)
REPORT_OPTIONS = select_options(SWEEP_OPTIONS, "threshold")


@dataclasses.dataclass(frozen=True)
class _Interval:
    """The range of a numeric option in a random search."""

    low: float
    high: float

    def sample(self, rng: np.random.Generator) -> float:
        """Samples to three significant digits, log-uniformly if the range spans a factor of 10."""
        if 0 < 10 * self.low <= self.high:
            value = self.low * (self.high / self.low) ** rng.uniform()
        else:
            value = rng.uniform(self.low, self.high)
        return min(max(float(f"{value:.3g}"), self.low), self.high)


type _Axis = list[Any] | _Interval  # the values that one option can take


def split_sweep_options(options: OptionValues) -> tuple[SweepOptions, dict[str, Any]]:
    """Returns the sweep's own options, parsed from text if necessary, and the remaining ones."""
    sweep_fields = get_option_fields(SweepOptions)
    sweep_values, cell_values = {}, {}
    for name, value in options.items():
        if name in sweep_fields:
            sweep_values[name] = _parse_scalar(name, value) if isinstance(value, str) else value
        else:
            cell_values[name] = value
    return build_options(SweepOptions, sweep_values), cell_values


def expand_grid(
    pair_names: Sequence[str], options: OptionValues, sweep_options: SweepOptions
) -> list[dict[str, Any]]:
    """Returns the options of every cell, with its pair under "pair". The seed varies fastest.

    Args:
        pair_names: The pairs to sweep over.
        options: For options of `rjax transfer`: a value, an iterable of values, or text such as
            "0,1,2" or "1e-4:1e-2".
        sweep_options: The number of seeds and of random settings.
    """
    if unknown_names := sorted(options.keys() - TRANSFER_OPTIONS.keys()):
        raise make_unknown_name_error("option", unknown_names[0], SWEEP_OPTIONS)
    _check_distinct("PAIR", pair_names)
    axes: dict[str, _Axis] = {"pair": list(pair_names)}
    axes |= {name: _parse_axis(name, value) for name, value in options.items() if value is not None}
    seeds = _expand_seeds(axes.pop("seed", [0]), sweep_options.seed_count)
    interval_names = [name for name, axis in axes.items() if isinstance(axis, _Interval)]
    discrete_axes = {name: axis for name, axis in axes.items() if not isinstance(axis, _Interval)}
    sample_count = sweep_options.random_setting_count
    if interval_names and not sample_count:
        raise InputError(
            f"{format_flag(interval_names[0])} is a range, which needs --random N. For a grid, "
            "list the values."
        )

    grid_size = math.prod(map(len, discrete_axes.values()))
    cell_count = (sample_count or grid_size) * len(seeds)
    if cell_count > MAX_CELL_COUNT:
        raise InputError(
            f"the sweep has {cell_count:,} cells; the limit is {MAX_CELL_COUNT:,}. List fewer "
            "values or seeds, or sample settings with --random."
        )
    if sample_count and not interval_names and sample_count > grid_size:
        raise InputError(f"--random {sample_count} is more than the grid's {grid_size} settings.")

    settings: Iterable[tuple[Any, ...]]
    if sample_count:
        settings = _sample_settings(axes, sample_count, np.random.default_rng(seeds[0]))
    else:
        settings = itertools.product(*discrete_axes.values())
    return [
        dict(zip(axes, values, strict=True), seed=seed) for values in settings for seed in seeds
    ]


def _sample_settings(
    axes: Mapping[str, _Axis], count: int, rng: np.random.Generator
) -> list[tuple[Any, ...]]:
    """Returns `count` distinct tuples with one value per axis, by rejection sampling."""

    def sample_value(name: str, axis: _Axis) -> object:
        if not isinstance(axis, _Interval):
            return axis[rng.integers(len(axis))]
        value = axis.sample(rng)
        return round(value) if get_option_type(TRANSFER_OPTIONS[name]) is int else value

    settings: dict[tuple[Any, ...], None] = {}  # an ordered set
    for _ in range(20 * count + 100):
        settings[tuple(sample_value(name, axis) for name, axis in axes.items())] = None
        if len(settings) == count:
            return list(settings)
    raise InputError(f"--random {count} exceeds the number of distinct settings in the ranges.")


def _expand_seeds(seeds: _Axis, seed_count: int | None) -> list[int]:
    if isinstance(seeds, _Interval):
        raise InputError("--seed does not accept a range. Use --seeds N.")
    if not seed_count:
        return seeds
    if len(seeds) > 1:
        raise InputError("--seeds counts up from a single --seed. Omit it to use a list of seeds.")
    field = TRANSFER_OPTIONS["seed"]
    return [validate_value(field, seeds[0] + offset) for offset in range(seed_count)]


def _parse_axis(name: str, argument: object) -> _Axis:
    """Parses and validates the value, iterable or text that was given for the option `name`."""
    field, flag = TRANSFER_OPTIONS[name], format_flag(name)
    if name in _SINGLE_VALUE_OPTIONS:
        return [validate_value(field, argument)]
    values: Sequence[object]
    if isinstance(argument, str):
        if get_option_type(field) not in (int, float):
            values = _split_tokens(argument, ",")
        elif argument.count(":") == 1:
            return _parse_interval(name, argument)
        else:
            values = _parse_numbers(name, argument, ",")
    elif isinstance(argument, Iterable):
        values = list(itertools.islice(argument, MAX_CELL_COUNT + 1))
    else:
        values = [argument]
    if len(values) > MAX_CELL_COUNT:
        raise InputError(f"{flag} has more than {MAX_CELL_COUNT:,} values.")
    axis = [
        validate_value(field, value.item() if isinstance(value, np.generic) else value)
        for value in values
    ]
    _check_distinct(flag, axis)
    return axis


def _parse_interval(name: str, text: str) -> _Interval:
    field = TRANSFER_OPTIONS[name]
    bounds = [validate_value(field, value) for value in _parse_numbers(name, text, ":")]
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise InputError(f"{format_flag(name)} '{text}' must be LOW:HIGH with LOW < HIGH.")
    return _Interval(low=bounds[0], high=bounds[1])


def _parse_numbers(name: str, text: str, separator: str) -> list[float]:
    values = []
    for token in _split_tokens(text, separator):
        # A leading zero indicates a decimal comma ("0,05") or a thousands separator ("100,000").
        if len(token) > 1 and token.startswith("0") and token.isdecimal():
            raise InputError(
                f"{format_flag(name)} '{text}' contains '{token}'. A comma separates values here: "
                "write a decimal point, and no thousands separator."
            )
        try:
            values.append(float(token))
        except ValueError:
            raise InputError(
                f"{format_flag(name)} must be comma-separated numbers or LOW:HIGH, not '{text}'."
            ) from None
    return values


def _parse_scalar(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{format_flag(name)} must be one number, not '{text}'.") from None


def _split_tokens(text: str, separator: str) -> list[str]:
    return [token.strip() for token in text.split(separator) if token.strip()]


def _check_distinct(argument_name: str, values: Sequence[object]) -> None:
    """Raises `InputError` if `values` is empty or contains a duplicate."""
    if not values:
        raise InputError(f"{argument_name} has no values, so the sweep would be empty.")
    if len(set(values)) < len(values):
        duplicate = next(value for index, value in enumerate(values) if value in values[:index])
        raise InputError(f"{argument_name} has {duplicate} twice.")
