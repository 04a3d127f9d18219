"""A task must be the same on the union as on the source and the target."""

import jax
import jax.numpy as jnp
import pytest
from real_robots import get_robot_path

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.morph import Morph
from rjax.policy_transfer.consistency import check_task_consistency
from rjax.tasks.base import Task, Verdict
from rjax.tasks.loading import make_task


class ObserveFirstPositions(Task):
    def observe(self, robot, sim, memory):
        return sim.qpos[:2]

    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(0.0)


class ObserveLastVelocity(ObserveFirstPositions):
    def observe(self, robot, sim, memory):
        return sim.qvel[-1:]


class RewardAbsoluteHeight(Task):
    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(after.qpos[robot.parts.qpos("rootz")])


class RewardHeightAboveHome(Task):
    def judge(self, robot, before, ctrl, after, memory):
        return Verdict((after.qpos - robot.home)[robot.parts.qpos("rootz")])


def make_walker_morph():
    return Morph.between("walker", get_robot_path("dm_walker"))


def test_check_task_consistency_rejects_observation_that_differs_on_union():
    check_task_consistency(Environment(make_walker_morph(), ObserveFirstPositions(), "native"))
    env = Environment(Morph.between("hopper", "walker"), ObserveLastVelocity(), "native")
    with pytest.raises(InputError, match="observation 0 differs between 'hopper' and"):
        check_task_consistency(env)


def test_check_task_consistency_rejects_reward_that_differs_on_union():
    morph = make_walker_morph()
    with pytest.raises(InputError, match="`judge` differs between 'walker' and"):
        check_task_consistency(Environment(morph, RewardAbsoluteHeight(), "native"))
    check_task_consistency(Environment(morph, RewardHeightAboveHome(), "native"))


def test_control_cost_uses_units_of_each_robot():
    """The control limit is 0.4 for Gymnasium's humanoid, and 1 for dm_control's."""
    morph = Morph.between("humanoid", get_robot_path("dm_humanoid"))
    env = Environment(morph, make_task("humanoid"), "native")

    @jax.jit
    def compute_rewards_at_full_action(alpha):
        robot_info = env.compute_robot_info(alpha)
        episodes = env.start_episodes(robot_info, jax.random.PRNGKey(0))
        next_physics = episodes.physics.replace(action=robot_info.actuator_presence)
        return env.judge(robot_info, episodes, next_physics).reward

    rewards = compute_rewards_at_full_action(jnp.array([0.0, 1.0]))
    assert rewards == pytest.approx([5 - 0.1 * 17 * 0.4**2, 5 - 0.1 * 21])
