"""`rjax record`: writes a policy's episodes as demonstrations."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np

from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.loaders.load import RobotLike
from rjax.morphology.model.role import Role
from rjax.options import (
    OptionValues,
    build_options,
    get_option_fields,
    option,
    override_default,
    validate_options,
)
from rjax.pipeline.creation import make_robot_env
from rjax.policy_io.adapter import PolicyAdapter
from rjax.policy_io.demonstration_files import check_episode_count, serialize_demonstrations
from rjax.policy_io.source import PolicyLike, PolicySource
from rjax.rollouts.evaluation import EpisodeBatch, evaluate_host_policy
from rjax.runs.config import ENV_OPTIONS, EnvConfig, RunConfig
from rjax.utils.files import write_atomically
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.paths import PathLike
from rjax.utils.trees import index_tree

_DEFAULT_EPISODE_COUNT = 25
_MAX_BATCH_COUNT = 10
_MAX_BATCH_COUNT_WITHOUT_SUCCESS = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordConfig:
    """The configuration of a recording."""

    env: EnvConfig
    seed: int = override_default(RunConfig, "seed", 0)
    episode_count: int = option(
        "episodes", _DEFAULT_EPISODE_COUNT, "Number of episodes to record.", low=1, high=10_000
    )

    @classmethod
    def resolve(cls, given: OptionValues, policy: PolicySource) -> Self:
        """The control period defaults to the one that `policy` was exported with."""
        values = {"period": policy.metadata.get("control_period"), **given, "backend": "native"}
        return build_options(cls, values, env=EnvConfig.from_options(values))


RECORD_OPTIONS = ENV_OPTIONS | get_option_fields(RecordConfig)


def record_demonstrations(
    robot: RobotLike, policy: PolicyLike, out: PathLike, options: OptionValues
) -> dict[str, Any]:
    """Writes the new file `out`. On a task with a success criterion, it keeps only successes."""
    given, source, path = (
        validate_options(RECORD_OPTIONS, options),
        PolicySource.resolve(policy),
        Path(out),
    )
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"--out '{out}' must be a new file in an existing directory.")
    config = RecordConfig.resolve(given, source)
    env = make_robot_env(robot, config.env, source.path).make_eval_env(Role.TARGET)
    check_episode_count(config.episode_count, env)

    seed = config.seed + 1  # A run with the same seed is evaluated on other episodes.
    with defer_interrupt():
        host_policy, first_batch = PolicyAdapter(source, env).select_host_policy(
            config.episode_count, seed
        )
        episodes = split_into_demonstrations(first_batch, env.task.action_limit)
        for batch_index in range(1, _MAX_BATCH_COUNT):
            never_succeeds = not episodes and batch_index >= _MAX_BATCH_COUNT_WITHOUT_SUCCESS
            if len(episodes) >= config.episode_count or never_succeeds:
                break
            batch_size = max(config.episode_count, _DEFAULT_EPISODE_COUNT)
            batch = evaluate_host_policy(env, host_policy, batch_size, seed + batch_index)
            episodes += split_into_demonstrations(batch, env.task.action_limit)
    if len(episodes) < config.episode_count:
        raise InputError(
            f"--policy '{source.name}' succeeds too rarely: in {first_batch.score:.0%} of episodes."
        )
    demonstrations = Demonstrations.concatenate(episodes[: config.episode_count])
    write_atomically(path, serialize_demonstrations(demonstrations))
    step_count = len(demonstrations.actions)
    return {"episodes": config.episode_count, "steps": step_count, "score": first_batch.score}


def split_into_demonstrations(batch: EpisodeBatch, action_limit: float) -> list[Demonstrations]:
    """Returns each episode of `batch`, except those that fail the task's success criterion."""
    demonstrations = Demonstrations.from_transitions(batch.transitions, action_limit)
    return [
        index_tree(demonstrations, np.s_[index, :length])
        for index, length in enumerate(batch.lengths)
        if batch.transitions.success is None or batch.scores[index]
    ]
