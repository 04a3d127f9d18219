"""Resolves the `--policy` argument, and checks that the policy fits a robot."""

import dataclasses
import functools
import os
from pathlib import Path

import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.model.actuators import compute_servo_coefficients, get_actuated_names
from rjax.networks.policy import Policy
from rjax.policy_io.external import PolicyFunction
from rjax.policy_io.metadata import (
    PolicyMetadata,
    check_policy_size,
    is_rjax_policy,
    read_policy_metadata,
)
from rjax.policy_io.onnx_policy import ModifiedGraphError, load_policy
from rjax.policy_io.policy_specs import check_policy_sizes
from rjax.policy_io.rsl_rl_checkpoint import read_mean_action_std
from rjax.policy_io.torch_archive import is_pickle
from rjax.tasks.policy_spec import PolicySpec
from rjax.utils.files import read_toml
from rjax.utils.paths import BUILTIN_EXPERTS, PathLike

type PolicyLike = PathLike | PolicyFunction


@dataclasses.dataclass(frozen=True)
class PolicySource:
    """A policy from the user: either a `path` to a file or directory, or a `function`.

    `activation` is that of a checkpoint which does not state its own. `spec` is the policy's
    spec, if the task has one. `is_for_similar_robot` admits an export from another robot.
    """

    name: str  # for messages and the run's config
    path: Path | None
    function: PolicyFunction | None = None
    activation: str | None = None
    spec: PolicySpec | None = None
    is_for_similar_robot: bool = False

    @classmethod
    def resolve(cls, policy: PolicyLike) -> "PolicySource":
        """Accepts a built-in name, a file, a run or checkpoint directory, or a function."""
        if callable(policy):
            function_name = getattr(policy, "__name__", type(policy).__name__)
            return cls(f"{function_name}()", path=None, function=policy)
        if not isinstance(policy, str | os.PathLike):
            raise InputError(f"a policy must be a name, a path or a function, not {policy!r}.")
        name = os.fspath(policy)
        path = BUILTIN_EXPERTS.get(name, Path(name))
        if not path.exists():
            raise InputError(
                f"--policy '{name}' is not a file, a directory or a built-in expert "
                f"({', '.join(BUILTIN_EXPERTS)})."
            )
        if (path / "policy.onnx").exists():
            path /= "policy.onnx"
        elif (path / "config.toml").exists():
            raise _make_missing_policy_error(path)
        check_policy_size(path.stat().st_size, name)
        return cls(name, path)

    @functools.cached_property
    def metadata(self) -> PolicyMetadata:
        """The metadata of a policy that rjax exported; empty for any other."""
        return read_policy_metadata(self.path) if self.path and is_rjax_policy(self.path) else {}

    @functools.cached_property
    def action_std(self) -> float | None:
        """The mean σ with which the policy was trained, if its file stores one."""
        if self.path is None or not is_pickle(self.path):
            return None
        return read_mean_action_std(self.path, self.name)

    def load_trainable_policy(self, env: Environment) -> Policy | None:
        """Returns an MLP that rjax exported for the actions of `env`; `None` for other policies."""
        if self.path is None or not self.metadata:
            return None
        try:
            policy, control_bounds = load_policy(self.path, self.name)
        except ModifiedGraphError:
            return None
        self.check_sizes(env, policy.observation_size, policy.action_size)
        self.check_actuator_order(env)
        is_trainable = (
            np.allclose(control_bounds, self.get_output_bounds(env), rtol=1e-5, atol=1e-6)
            and policy.observation_size == env.observation_size
            and policy.backbone is None
            and self.metadata.get("raw_action", False) == env.task.has_unbounded_actions
        )
        return policy if is_trainable else None

    def get_output_bounds(self, env: Environment) -> np.ndarray:
        """Returns the policy's controls that stand for the actions -1 and 1 in `env`, [nu, 2].

        On a similar robot, as in a transfer, a servo keeps its setpoint, and any other actuator
        keeps its fraction of the control bounds.
        """
        if not self.is_for_similar_robot or "action_scale" not in self.metadata:
            return env.control_bounds
        center, scale = np.array([self.metadata[key] for key in ("action_centre", "action_scale")])
        slopes, _ = compute_servo_coefficients(env.morph.source.robot.model)
        own_bounds = np.column_stack([center - scale, center + scale])
        return np.where(slopes[:, None] != 0, env.control_bounds, own_bounds)

    def check_sizes(self, env: Environment, observation_size: int, action_size: int) -> None:
        """Raises `InputError` unless a policy of these sizes fits the source robot of `env`."""
        if self.spec is not None:
            check_policy_sizes(self.spec, observation_size, action_size, self.name)
        accepted_sizes = env.accepted_observation_sizes
        if observation_size not in accepted_sizes or action_size != env.action_size:
            raise InputError(
                f"--policy '{self.name}' maps {observation_size} observations to {action_size} "
                f"actions, but the source '{env.morph.source.robot.name}' has "
                f"{' or '.join(map(str, accepted_sizes))} and {env.action_size}. A custom task can "
                "provide the observations that the policy expects."
            )

    def check_actuator_order(self, env: Environment) -> None:
        """Raises `InputError` if a joint has different actuator indices in the policy and robot."""
        robot = env.morph.source.robot
        robot_joints = get_actuated_names(robot.model)
        policy_joints = self.metadata.get("drives", robot_joints)
        common_joints = set(policy_joints) & set(robot_joints)
        for policy_joint, robot_joint in zip(policy_joints, robot_joints, strict=True):
            if policy_joint != robot_joint and {policy_joint, robot_joint} & common_joints:
                raise InputError(
                    f"--policy '{self.name}' drives {', '.join(policy_joints)}, but the actuators "
                    f"of '{robot.name}' are in another order."
                )


def _make_missing_policy_error(run_directory: Path) -> InputError:
    is_plan = read_toml(run_directory / "config.toml").get("command") == "plan"
    has_ended = any((run_directory / name).exists() for name in ("summary.json", "diverged.txt"))
    if is_plan and has_ended:
        return InputError(
            f"'{run_directory}' is a plan, and has no policy. `rjax train --demos` trains one from "
            "its demos.npz."
        )
    return InputError(f"'{run_directory}' is not a finished run. `rjax resume` continues it.")
