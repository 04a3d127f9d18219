"""Creates a fusion of several policies, and trains it like any single policy."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from rjax.algorithms.off_policy import OffPolicyAlgorithm
from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.fusion.config import FUSE_OPTIONS, FusionConfig
from rjax.morphology.loaders.load import RobotLike, is_builtin_name
from rjax.morphology.loaders.names import ARM_VARIANTS
from rjax.morphology.model.role import Role
from rjax.networks.fusion import fuse_policies
from rjax.networks.policy import Policy
from rjax.options import OptionValues, validate_options
from rjax.pipeline.creation import create_single_robot_run, make_robot_env
from rjax.pipeline.memory import check_training_memory
from rjax.pipeline.training_job import PolicyTrainingJob
from rjax.policy_io.importing import ImportedPolicy
from rjax.policy_io.onnx_policy import export_policy
from rjax.policy_io.source import PolicyLike, PolicySource
from rjax.rollouts.evaluation import evaluate_policy, format_score
from rjax.runs.output_directory import check_output_path
from rjax.runs.run_directory import EXPERT_FILE
from rjax.runs.transfer_config import compute_import_step_count
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.paths import PathLike

MAX_POLICY_COUNT = 32
_MIN_TRIAL_STEPS = 1500  # per source policy, rounded up to whole episodes
_LOGGER = logging.getLogger(__name__)


class FusionJob(PolicyTrainingJob[FusionConfig]):
    """The run's `expert.onnx` is the untrained fusion."""

    config_class = FusionConfig

    def get_initial_policy(self) -> Policy:
        return self.problem.get_source_policy()


def create_fusion(
    task: str,
    robot: RobotLike | None,
    policies: Sequence[PolicyLike],
    out: PathLike | None,
    options: OptionValues,
) -> FusionJob:
    """Validates the arguments of `rjax fuse`, and creates its run directory."""
    given = validate_options(FUSE_OPTIONS, options)
    sources = [PolicySource.resolve(policy) for policy in policies]
    arguments = _format_arguments(task, robot, sources)
    if task in ARM_VARIANTS:  # A variant such as "push-3" has a default robot and policies.
        robot, task = task if robot is None else robot, task.partition("-")[0]
        sources = sources or [PolicySource.resolve(f"{task}-{letter}") for letter in "abc"]
    if not 2 <= len(sources) <= MAX_POLICY_COUNT:
        raise InputError(
            f"a fusion takes --policy from 2 to {MAX_POLICY_COUNT} times, not {len(sources)}."
        )
    _check_sources_agree(sources)
    sources = [dataclasses.replace(source, is_for_similar_robot=True) for source in sources]
    periods = [source.metadata.get("control_period") for source in sources]
    config = FusionConfig.resolve(
        {"period": next(filter(None, periods), None), **given, "task": task}
    )
    if robot is None and not is_builtin_name(task):
        raise InputError(f"--robot is missing, and the task '{task}' has no default robot.")
    env = make_robot_env(task if robot is None else robot, config.env)
    config.algorithm.validate(env.observation_size, env.action_size, None)
    check_training_memory(config, env)
    check_output_path(out)

    eval_env = env.make_eval_env(Role.TARGET)
    config, fused_policy = _fuse_sources(sources, eval_env, config)
    config = config.with_argv(arguments, given)
    config = config.with_names(policy=" + ".join(source.name for source in sources))
    files = {EXPERT_FILE: export_policy(fused_policy, eval_env, {})}
    return FusionJob(create_single_robot_run(env, config, out, files))


def _format_arguments(
    task: str, robot: RobotLike | None, sources: Sequence[PolicySource]
) -> list[str]:
    arguments = [task]
    if robot is not None:
        arguments += ["--robot", getattr(robot, "modelname", str(robot))]
    for source in sources:
        arguments += ["--policy", source.name]
    return arguments


def _check_sources_agree(sources: Sequence[PolicySource]) -> None:
    for key, description in (("control_period", "control period"), ("task", "task")):
        values = {source.name: source.metadata[key] for source in sources if key in source.metadata}
        if len({Path(str(value)).name for value in values.values()}) > 1:
            listing = ", ".join(f"'{name}' has {value}" for name, value in values.items())
            raise InputError(f"the policies differ in their {description}: {listing}.")


def _fuse_sources(
    sources: Sequence[PolicySource], env: Environment, config: FusionConfig
) -> tuple[FusionConfig, Policy]:
    """Returns `config` with the steps spent here, and a fusion that starts near the best source."""
    algorithm, seed = config.algorithm, config.seed
    episode_count = math.ceil(_MIN_TRIAL_STEPS / env.task.horizon)
    trial_steps = episode_count * env.task.horizon
    import_steps = compute_import_step_count(config.step_count // len(sources))
    policies, ranks = [], []
    with defer_interrupt(), env.use_device():
        imports = [ImportedPolicy.load(source, env, episode_count, seed + 1) for source in sources]
        # An import also evaluates up to two conventions for the policy's outputs.
        trial_count = sum(1 if imported.is_exported else 3 for imported in imports)
        distillation_count = sum(imported.copy is None for imported in imports)
        step_count = trial_steps * trial_count + import_steps * distillation_count
        config = dataclasses.replace(config, trial_step_count=step_count)
        config.check_budget()

        for source, imported in zip(sources, imports, strict=True):
            architecture = imported.get_architecture(algorithm.hidden_size)
            policy, episodes = imported.build_expert(architecture, import_steps), imported.episodes
            if imported.copy is None:
                episodes = evaluate_policy(env, policy, np.ones(episode_count), seed + 1)
            score = format_score(episodes.score, env.task.has_success)
            _LOGGER.info(f"'{source.name}' alone scores {score}.")
            policies.append(policy)
            ranks.append((episodes.score, episodes.returns.mean()))
    best_index, squash = ranks.index(max(ranks)), isinstance(algorithm, OffPolicyAlgorithm)
    key = jax.random.PRNGKey(seed)
    return config, fuse_policies(policies, best_index, squash, algorithm.actor_architecture, key)
