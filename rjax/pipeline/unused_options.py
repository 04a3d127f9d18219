"""Reports or refuses the options that would have no effect."""

import logging
from collections.abc import Sequence

import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.options import OptionValues, format_flag
from rjax.runs.config import EnvConfig, RunConfig

_VELOCITY_OPTIONS = ("policy_spec", "kp", "kd", "reward_weights")
_PROBE_SERVO_SPANS = (1e-3, 2e-3)  # so small that no control limit hides their difference
_LOGGER = logging.getLogger(__name__)


def log_unused_options(given: OptionValues, configs: Sequence[RunConfig]) -> None:
    """Logs one line with each option in `given` that has no effect on any of `configs`."""
    effective_names = set().union(*(config.list_effective_options() for config in configs))
    flags = [
        format_flag(name)
        for name, value in given.items()
        if value is not None and name not in effective_names
    ]
    if flags:
        _LOGGER.warning(f"These options have no effect on this run: {', '.join(flags)}.")


def check_no_velocity_options(config: EnvConfig) -> None:
    values = config.to_options()
    if names := [name for name in _VELOCITY_OPTIONS if values[name] is not None]:
        raise InputError(f"{format_flag(names[0])} is only for the task 'velocity'.")


def check_env_options_apply(config: EnvConfig, env: Environment) -> None:
    """Raises `InputError` for an option that the robots or the task of `env` cannot use."""
    if config.task.servo_span is not None and not _depends_on_servo_span(env):
        raise InputError(
            "--servo-span has no effect: it needs a position servo on a hinge, and a task that "
            "does not set the control bounds itself."
        )
    randomization = config.randomization
    if randomization.max_push_speed is not None and not randomization.push_interval:
        raise InputError("--push-speed has no effect without a positive --push-interval.")
    if randomization.term_noise_scale and not env.task.terms:
        raise InputError(
            "--term-noise has no effect on a task without observation terms. Use --sensor-noise."
        )


def _depends_on_servo_span(env: Environment) -> bool:
    for embedding in env.morph.embeddings:
        narrow, wide = (env.task.control_bounds(embedding.robot, x) for x in _PROBE_SERVO_SPANS)
        if not np.array_equal(narrow, wide):
            return True
    return False
