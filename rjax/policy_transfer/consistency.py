"""Checks that a task is the same on the union model as on the source and the target."""

import numpy as np

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.model.role import Role
from rjax.policy_transfer.observation_map import fit_observation_map
from rjax.policy_transfer.task_samples import INCONSISTENT_TASK_ADVICE, sample_task

_MAX_RELATIVE_REWARD_ERROR = 0.2
_MAX_TERMINATION_MISMATCH_RATE = 0.2


def check_task_consistency(env: Environment) -> None:
    """Raises `InputError` if observations, rewards or terminations differ on the union."""
    nominal_env = env.make_nominal_env()
    for role in Role:
        fit_observation_map(nominal_env, role)  # It raises if the observations differ.
        samples = sample_task(nominal_env, role)
        robot, union = samples.robot, samples.union
        reward_scale = np.abs(robot.reward).mean() + 1e-6
        reward_error = np.abs(robot.reward - union.reward).mean() / reward_scale
        mismatch_rate = (robot.terminated != union.terminated).mean()
        if (
            reward_error > _MAX_RELATIVE_REWARD_ERROR
            or mismatch_rate > _MAX_TERMINATION_MISMATCH_RATE
        ):
            raise InputError(
                f"the task's `judge` differs between '{env.morph.embeddings[role].robot.name}' "
                f"and the intermediate robots. {INCONSISTENT_TASK_ADVICE}"
            )
