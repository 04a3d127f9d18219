"""Turns a user's policy into an expert: copies its weights if possible, or else distills it."""

import dataclasses
import logging
import math
from typing import Self

import jax
import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.imitation.distillation import distill_policy
from rjax.networks.activations import Activation
from rjax.networks.architecture import Architecture, widen_mlp
from rjax.networks.policy import Policy
from rjax.policy_io.adapter import PolicyAdapter
from rjax.policy_io.exact_copy import load_exported_copy, read_exact_copy
from rjax.policy_io.metadata import load_onnx_model
from rjax.policy_io.onnx_policy import export_policy
from rjax.policy_io.source import PolicySource
from rjax.rollouts.evaluation import EpisodeBatch, HostPolicy, evaluate_policy, format_score

_LOGGER = logging.getLogger(__name__)

_MIN_RETAINED_SCORE_FRACTION = 0.8  # of the improvement over zero actions
_MAX_MATCHED_HIDDEN_SIZE = 512  # of a student whose size follows from the teacher's
_STUDENT_ACTIVATION = Activation("swish")  # It fits published policies more closely than tanh.
# The disturbances of distillation, which show the student how the teacher recovers.
_PUSH_INTERVAL_SECONDS = 2.0
_SENSOR_NOISE_STD = 0.005


@dataclasses.dataclass(frozen=True)
class ImportedPolicy:
    """A user's policy that has been evaluated on its robot.

    Attributes:
        episodes: Its episodes.
        copy: A trainable policy that has been verified to act as it does, if there is one.
        teacher: The policy as a function that outputs actions, if there is no `copy`.
        is_exported: Whether the user's file is rjax's unchanged export of `copy` for this robot.
    """

    adapter: PolicyAdapter
    seed: int
    episodes: EpisodeBatch
    copy: Policy | None = None
    teacher: HostPolicy | None = None
    is_exported: bool = False

    @classmethod
    def load(
        cls,
        source: PolicySource,
        env: Environment,
        episode_count: int,
        seed: int,
        exported_episode_count: int | None = None,
    ) -> Self:
        """Checks and evaluates `source` in the single-robot `env`.

        A policy that rjax exported runs for `exported_episode_count` episodes, if that is given.
        """
        adapter = PolicyAdapter(source, env)
        if trial := load_exported_copy(adapter, exported_episode_count or episode_count, seed):
            return cls(adapter, seed, trial.episodes, copy=trial.policy, is_exported=True)
        if trial := read_exact_copy(adapter, episode_count, seed):
            architecture = Architecture.from_layers(trial.policy.layers)
            _LOGGER.info(f"'{source.name}' keeps its weights: {architecture}.")
            return cls(adapter, seed, trial.episodes, copy=trial.policy)
        teacher, episodes = adapter.select_host_policy(episode_count, seed)
        return cls(adapter, seed, episodes, teacher=teacher)

    def get_architecture(self, hidden_size: int) -> Architecture:
        """Returns that of `copy`, or else one that is large enough to imitate the policy.

        A student has about as many parameters as the teacher, and at least twice `hidden_size`
        units per layer. If the teacher's size is unknown, it has four times as many.
        """
        if self.copy is not None:
            return Architecture.from_layers(self.copy.layers)
        parameter_count = self.adapter.policy.parameter_count
        if parameter_count is None:
            size = 4 * hidden_size
        else:
            size = min(math.isqrt(parameter_count), _MAX_MATCHED_HIDDEN_SIZE)
        return Architecture((max(size, 2 * hidden_size),) * 2, _STUDENT_ACTIVATION)

    def needs_distillation(self, architecture: Architecture) -> bool:
        if self.copy is None:
            return True
        return not Architecture.from_layers(self.copy.layers).can_widen_to(architecture)

    def check_score(self, task_name: str, episode_count: int, require_improvement: bool) -> None:
        """Compares the policy with zero actions. If it is no better, it may raise `InputError`."""
        env, score = self.adapter.env, self.episodes.score
        baseline = self._compute_baseline(len(self.episodes.returns))
        if self.is_exported:
            if score > baseline:
                return
            assert self.copy is not None
            score = self._compute_score(self.copy, episode_count)
            baseline = self._compute_baseline(episode_count)
        comparison = (
            f"scores {self._format_score(score)} on the source '{env.morph.source.robot.name}', "
            f"and zero actions score {self._format_score(baseline)}."
        )
        if score <= baseline and require_improvement:
            raise InputError(
                f"--policy '{self.adapter.source.name}' {comparison} Likely causes: its "
                f"observation differs from that of the task '{task_name}' in order or scale; it "
                "was exported without its observation normalizer; it drives the actuators in "
                f"another order; or its control period is not {env.period:g} s (--source-period)."
            )
        _LOGGER.info(f"The policy {comparison}")

    def build_expert(self, architecture: Architecture, step_budget: int | None) -> Policy:
        """Returns a trainable policy with `architecture`.

        `step_budget` is the number of environment steps for distillation, if that is needed.
        """
        if self.needs_distillation(architecture):
            assert step_budget is not None
            return self._distill(architecture, step_budget)
        assert self.copy is not None
        if Architecture.from_layers(self.copy.layers) == architecture:
            return self.copy
        _LOGGER.info(f"The policy is widened to {architecture}, and acts as before.")
        key = jax.random.PRNGKey(self.seed)
        return self.copy.replace(layers=widen_mlp(self.copy.layers, architecture.hidden_sizes, key))

    def serialize_expert(self, expert: Policy, task_name: str) -> bytes:
        """Returns the contents of `expert.onnx` for a result of `build_expert`."""
        source = self.adapter.source
        if self.is_exported and expert is self.copy:
            assert source.path is not None
            return load_onnx_model(source.path, source.name).SerializeToString()
        metadata = {"task": task_name, "original_score": self.episodes.score}
        if self.is_exported and "command" in source.metadata:
            metadata["command"] = source.metadata["command"]
        return export_policy(expert, self.adapter.env, metadata)

    def _distill(self, architecture: Architecture, step_budget: int) -> Policy:
        env, episode_count = self.adapter.env, len(self.episodes.returns)
        teacher = self.teacher or _make_host_policy(self.copy)
        with env.use_device():
            student = distill_policy(
                _add_disturbances(env), teacher, step_budget, architecture, self.seed
            )
        score = self._compute_score(student, episode_count)
        _LOGGER.info(
            f"After distillation into {architecture} for {step_budget:,} steps, it scores "
            f"{self._format_score(score)}."
        )
        baseline = self._compute_baseline(episode_count)
        if score - baseline < _MIN_RETAINED_SCORE_FRACTION * (self.episodes.score - baseline):
            _LOGGER.warning(
                "Distillation lost much of the score. Increase --import-steps or --hidden-sizes."
            )
        return student

    def _compute_score(self, policy: Policy, episode_count: int) -> float:
        return evaluate_policy(self.adapter.env, policy, np.ones(episode_count), self.seed).score

    def _compute_baseline(self, episode_count: int) -> float:
        """Returns the score of zero actions. The shapes of `copy` reuse its compiled evaluation."""
        sizes = (self.adapter.env.observation_size, 1, self.adapter.env.action_size)
        policy = self.copy or Policy.create(jax.random.PRNGKey(0), sizes)
        zero_policy = policy.replace(layers=jax.tree.map(np.zeros_like, policy.layers))
        return self._compute_score(zero_policy, episode_count)

    def _format_score(self, score: float) -> str:
        return format_score(score, self.adapter.env.task.has_success)


def _make_host_policy(policy: Policy | None) -> HostPolicy:
    act = jax.jit(Policy.__call__)
    policy = jax.device_put(policy)
    return lambda obs, _: np.asarray(act(policy, obs))


def _add_disturbances(env: Environment) -> Environment:
    """Returns `env` with observation noise and, if its robot is mobile, with pushes."""
    is_mobile = len(env.robot_info_path.parts.horizontal_qpos) > 0
    randomization = dataclasses.replace(
        env.randomization,
        push_interval=_PUSH_INTERVAL_SECONDS if is_mobile else 0.0,
        term_noise_scale=1.0,
        sensor_noise_std=_SENSOR_NOISE_STD,
    )
    return dataclasses.replace(env, randomization=randomization)
