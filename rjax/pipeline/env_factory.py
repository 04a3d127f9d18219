"""`rjax.make_env`: the training environment, for use in other programs."""

import dataclasses
import os

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.loaders.load import RobotLike
from rjax.options import OptionValues, build_options, get_option_fields, option, validate_options
from rjax.physics.registry import has_accelerator
from rjax.pipeline.creation import make_pair_env, make_robot_env, verify_env_backend
from rjax.runs.config import RUN_OPTIONS, EnvConfig, RunConfig
from rjax.runs.pair_file import Pair, is_pair_name
from rjax.runs.transfer_config import TRANSFER_OPTIONS


@dataclasses.dataclass(frozen=True)
class _BatchOptions:
    env_count: int = option("env_count", 256, "Number of environments.", low=1, high=2**20)


_OPTIONS = {
    **{name: f for name, f in RUN_OPTIONS.items() if name not in get_option_fields(RunConfig)},
    **get_option_fields(_BatchOptions),
    "source_period": TRANSFER_OPTIONS["source_period"],
}


def make_library_env(
    source: RobotLike, target: RobotLike | None, options: OptionValues
) -> Environment:
    """Returns the environment of two robots, a pair or one robot, as a run would build it."""
    values = validate_options(_OPTIONS, options)
    if values.get("backend", "auto") == "auto":
        values["backend"] = "mjx" if has_accelerator() else "native"
    is_pair = isinstance(source, str | os.PathLike) and is_pair_name(os.fspath(source))
    if target is not None or is_pair:
        pair = Pair.from_arguments(source, target)
        config = EnvConfig.from_options(pair.merge_options(values))
        env = make_pair_env(pair, config, values.get("source_period"))
    elif "source_period" in values:
        raise InputError("source_period needs a source and a target. For one robot, give period.")
    else:
        env = make_robot_env(source, EnvConfig.from_options(values))
    verify_env_backend(env)
    return dataclasses.replace(env, env_count=build_options(_BatchOptions, values).env_count)
