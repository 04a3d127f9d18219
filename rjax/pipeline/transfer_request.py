"""From the arguments of `rjax transfer` to a new run directory."""

import dataclasses
import json
from typing import Self

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.options import OptionValues
from rjax.pipeline.creation import create_run, format_title, make_pair_env, with_env_notes
from rjax.pipeline.expert_import import import_expert
from rjax.pipeline.memory import check_training_memory
from rjax.pipeline.single_robot import read_optional_demonstrations
from rjax.pipeline.transfer import TransferJob
from rjax.pipeline.velocity.calibration import (
    CALIBRATION_FILE,
    calibrate_gait,
    check_source_policy,
    format_calibration,
)
from rjax.pipeline.velocity.setup import read_robot_spec
from rjax.pipeline.velocity.trials import CALIBRATION_SEED_OFFSET, run_trials
from rjax.policy_io.demonstration_files import serialize_demonstrations
from rjax.policy_io.source import PolicyLike, PolicySource
from rjax.policy_transfer.consistency import check_task_consistency
from rjax.runs.output_directory import check_output_path
from rjax.runs.pair_file import Pair
from rjax.runs.run_directory import (
    DEMOS_FILE,
    EXPERT_FILE,
    MATCH_FILE,
    ROUTE_FILE,
    SOURCE_FILE,
    TARGET_FILE,
)
from rjax.runs.transfer_config import TransferConfig
from rjax.tasks.loading import make_task
from rjax.tasks.velocity import Velocity
from rjax.utils.paths import PathLike


@dataclasses.dataclass(frozen=True)
class TransferRequest:
    """A pair and its source policy, from which a sweep can create several runs.

    Attributes:
        accelerator: Whether the runs have a GPU or TPU. By default, whether this process has one.
    """

    pair: Pair
    policy: PolicySource | None
    accelerator: bool | None = None

    @classmethod
    def from_arguments(
        cls, pair: Pair, policy: PolicyLike | None, accelerator: bool | None = None
    ) -> Self:
        """`policy` overrides the pair's own."""
        if policy == "":
            raise InputError("--policy is empty.")
        policy = pair.policy if policy is None else policy
        return cls(pair, None if policy is None else PolicySource.resolve(policy), accelerator)

    def resolve_config(self, options: OptionValues) -> TransferConfig:
        """Validates `options` and fills in the defaults, without loading a robot."""
        options = self.pair.merge_options(options)
        if self.policy and options.get("source_period") is None:
            options["source_period"] = self.policy.metadata.get("control_period")
        if self.policy and options.get("expert_noise") is None:
            options["expert_noise"] = self.policy.action_std
        policy_name = self.policy.name if self.policy else None
        return TransferConfig.resolve(
            options, policy_name=policy_name, accelerator=self.accelerator
        )

    def create_job(self, config: TransferConfig, out: PathLike | None) -> TransferJob:
        """Loads and checks the robots, imports the policy, and creates the run directory."""
        policy_path = self.policy.path if self.policy else None
        env = make_pair_env(self.pair, config.env, config.source_period, policy_path)
        self.check_memory(config, env)
        check_task_consistency(env)
        # The source policy is checked with the dense reward, even if training uses the sparse one.
        source_env = env.make_eval_env(Role.SOURCE)
        if config.env.task.reward != "dense":
            source_env = dataclasses.replace(source_env, task=make_task(config.env.task.name))
        source, target = env.morph.source.robot, env.morph.target.robot
        config = with_env_notes(config, env).with_names(
            source=source.name,
            target=target.name,
            title=format_title(self.pair.name or target.name),
            pair=self.pair.name,
        )
        check_output_path(out)

        files = self._serialize_morph(env.morph, config)
        demonstrations = read_optional_demonstrations(config.demos, env)
        validate_algorithm(config, source_env, demonstrations)
        if demonstrations:
            files[DEMOS_FILE] = serialize_demonstrations(demonstrations)
        if self.policy is None:
            config = config.with_import(False)
        else:
            config, expert_files = _import_policy(self.policy, source_env, config)
            files |= expert_files
        return TransferJob(
            create_run(config, out, {SOURCE_FILE: source, TARGET_FILE: target}, files)
        )

    def check_memory(self, config: TransferConfig, env: Environment) -> None:
        """Raises `InputError` if `config` is to train on this machine, and does not fit."""
        if self.accelerator is None:  # Otherwise, a cluster trains it.
            check_training_memory(config, env)

    def _serialize_morph(self, morph: Morph, config: TransferConfig) -> dict[str, bytes]:
        files = {MATCH_FILE: json.dumps(morph.alignment.match.to_json()).encode()}
        if route := morph.path.route:
            if config.route_name == "searched":
                raise InputError(
                    f"--path searched would override the [stages] of '{self.pair.name}'."
                )
            files[ROUTE_FILE] = json.dumps(route.to_json(morph.groups)).encode()
        return files


def validate_algorithm(
    config: TransferConfig, source_env: Environment, demonstrations: Demonstrations | None
) -> None:
    """Raises `InputError` if the algorithm's options do not suit the source or `demonstrations`."""
    if not config.method.uses_demonstrated_actions:
        demonstrations = None
    config.algorithm.validate(source_env.observation_size, source_env.action_size, demonstrations)


def _import_policy(
    policy: PolicySource, source_env: Environment, config: TransferConfig
) -> tuple[TransferConfig, dict[str, bytes]]:
    """Returns `config` with the import's budget and notes, and the run's files by name."""
    if not isinstance(source_env.task, Velocity):
        expert = import_expert(policy, source_env, config, compares_with_zero_actions=True)
        return expert.config, {EXPERT_FILE: expert.file_contents}
    policy = dataclasses.replace(policy, spec=read_robot_spec(source_env.morph.source.robot))
    expert = import_expert(policy, source_env, config, compares_with_zero_actions=False)
    trials = run_trials(source_env, expert.policy, config.seed + CALIBRATION_SEED_OFFSET)
    check_source_policy(trials, policy.name)
    calibration = format_calibration(calibrate_gait(trials)).encode()
    return expert.config, {EXPERT_FILE: expert.file_contents, CALIBRATION_FILE: calibration}
