"""Runs a user's policy on a robot, and determines what its outputs mean."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import jax
import mujoco
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.errors import InputError, format_single_line
from rjax.morphology.model.actuators import (
    action_to_control,
    control_to_action,
    format_control_range_advice,
    get_control_limits,
)
from rjax.policy_io.external import (
    ExternalPolicy,
    load_external_policy,
    wrap_policy_function,
)
from rjax.policy_io.source import PolicySource
from rjax.rollouts.evaluation import EpisodeBatch, HostPolicy, evaluate_host_policy

_CLIPPED_ACTION_THRESHOLD = 1.05
_MAX_CLIPPED_FRACTION = 0.02


@dataclasses.dataclass(frozen=True)
class Trial[P]:
    """The `episodes` of a `policy` that reads the user's outputs as controls or else as actions."""

    policy: P
    episodes: EpisodeBatch
    outputs_controls: bool


class PolicyAdapter:
    """A user's policy on the one robot of `env`. Construction checks that it fits."""

    def __init__(self, source: PolicySource, env: Environment) -> None:
        if source.function:
            self.policy = wrap_policy_function(source.function)
        else:
            assert source.path is not None
            self.policy = load_external_policy(
                source.path, source.name, env.action_size, source.activation
            )
        observation_size = _detect_observation_size(source, self.policy, env)
        source.check_actuator_order(env)

        self.source, self.env = source, env
        self.output_bounds = source.get_output_bounds(env)
        self.needs_extra_observation = observation_size > env.observation_size
        self._model = env.morph.source.robot.model
        self._data = mujoco.MjData(self._model)

    def evaluate_conventions[P](
        self, make_policy: Callable[[bool], P], evaluate: Callable[[P], EpisodeBatch]
    ) -> Trial[P]:
        """Returns the best trial of `make_policy(outputs_controls)`, for its possible values."""
        conventions: Iterable[bool] = (True, False)
        if self.source.metadata:
            conventions = [not self.source.metadata.get("raw_action")]
        elif self.env.task.has_unbounded_actions:
            conventions = [False]
        elif np.allclose(self.env.control_bounds - [-1, 1], 0):
            conventions = [True]
        policies = {convention: make_policy(convention) for convention in conventions}
        trials = [Trial(policy, evaluate(policy), key) for key, policy in policies.items()]
        return max(trials, key=lambda trial: trial.episodes.returns.mean())

    def select_host_policy(self, episode_count: int, seed: int) -> tuple[HostPolicy, EpisodeBatch]:
        """Returns the policy as a function that outputs actions, and `episode_count` episodes."""
        trial = self.evaluate_conventions(
            lambda outputs_controls: functools.partial(self._act, outputs_controls),
            lambda policy: evaluate_host_policy(self.env, policy, episode_count, seed),
        )
        self.check_control_range(trial)
        return trial.policy, trial.episodes

    def compute_actions(self, obs: np.ndarray, outputs_controls: bool) -> np.ndarray:
        """Returns the actions for the policy's whole observations `obs` [batch, size]."""
        outputs = self.policy.act(obs)
        if not np.isfinite(outputs).all():
            raise InputError(f"--policy '{self.source.name}' returns actions that are not finite.")
        return control_to_action(outputs, self.output_bounds) if outputs_controls else outputs

    def apply_control_limits(self, actions: np.ndarray) -> np.ndarray:
        """Clips `actions` to where the robot's controls are within their limits."""
        bounds, limits = self.env.control_bounds, get_control_limits(self._model)
        return control_to_action(action_to_control(actions, bounds).clip(*limits.T), bounds)

    def check_control_range(self, trial: Trial) -> None:
        """Raises `InputError` if the task clips many controls that the robot would accept."""
        if not trial.outputs_controls or self.env.task.has_unbounded_actions:
            return
        actions = np.asarray(trial.episodes.transitions.action)[trial.episodes.mask]
        is_clipped = np.abs(self.apply_control_limits(actions)) > _CLIPPED_ACTION_THRESHOLD
        if (fraction := is_clipped.mean()) > _MAX_CLIPPED_FRACTION:
            raise InputError(
                f"--policy '{self.source.name}': {fraction:.0%} of its controls are within the "
                "robot's limits but outside the task's bounds. "
                + format_control_range_advice(self._model, is_clipped)
            )

    def _act(self, outputs_controls: bool, obs: np.ndarray, episodes: EpisodeState) -> np.ndarray:
        if self.needs_extra_observation:
            physics = jax.device_get(episodes.physics)
            rows = map(self._compute_extra_observation, physics.qpos, physics.qvel, physics.action)
            obs = np.concatenate([obs, list(rows)], axis=1, dtype=obs.dtype)
        self.policy.reset_hidden_state(np.asarray(episodes.step_count) == 0)
        return self.compute_actions(obs, outputs_controls)

    def _compute_extra_observation(
        self, qpos: np.ndarray, qvel: np.ndarray, action: np.ndarray
    ) -> np.ndarray:
        self._data.qpos = qpos
        self._data.qvel = qvel
        self._data.ctrl = action_to_control(action, self.env.control_bounds)
        mujoco.mj_forward(self._model, self._data)
        mujoco.mj_rnePostConstraint(self._model, self._data)
        return self.env.task.compute_extra_observation(self._data)


def _detect_observation_size(source: PolicySource, policy: ExternalPolicy, env: Environment) -> int:
    """Returns the first candidate size that `policy` accepts, and checks it against `env`."""
    declared_size = policy.observation_size
    failures = []
    for size in [declared_size] if declared_size else env.accepted_observation_sizes:
        try:
            outputs = policy.act(np.zeros((1, size), np.float32))
        except Exception as error:  # User code may raise anything.
            failures.append(f"on {size} observations: {format_single_line(error)}")
        else:
            source.check_sizes(env, size, outputs.shape[-1])
            return size
    raise InputError(f"--policy '{source.name}' fails {', and '.join(failures)}.")
