"""A NaN from a task stops training and evaluation, with a message that names the method."""

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import rjax
from rjax.envs.state import Observation
from rjax.rollouts.task_outputs import describe_non_finite_output, find_non_finite_outputs
from rjax.rollouts.unroll import Transition
from tests.support.feature_models import make_arm_xml


class NanAfterThreeSteps(rjax.Task):
    horizon, reads = 8, ()

    def start(self, robot, key):
        return robot.home, jnp.zeros_like(robot.dof_presence), jnp.array(2.5)

    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(reward=jnp.sqrt(memory) - 3, memory=memory - 1)


def test_train_stops_at_nan_reward_and_names_judge(tmp_path):
    robot, run_directory = mujoco.MjSpec.from_string(make_arm_xml()), tmp_path / "run"
    with pytest.raises(rjax.TrainingError, match="`judge` returned a reward that is NaN") as error:
        rjax.train(robot, task=NanAfterThreeSteps(), envs=16, steps=2000, out=run_directory)
    assert "--lr" not in str(error.value)
    assert not (run_directory / "policy.onnx").exists()


@pytest.mark.parametrize(
    ("non_finite_names", "method"),
    [(["obs", "reward"], "observe"), (["privileged"], "hints"), (["headway"], "judge")],
)
def test_describe_non_finite_output_names_method(non_finite_names, method):
    values = dict.fromkeys(["obs", "privileged", "reward", "headway"], np.zeros(2))
    finite_observation = Observation(obs=np.zeros(2), privileged=np.zeros(2))
    values |= dict.fromkeys(non_finite_names, np.array([0, np.inf]))
    transition = Transition(
        **dict.fromkeys(["action", "alpha", "terminated", "done", "diverged", "action_mask"]),
        success=None,
        observation=finite_observation,
        next_observation=Observation(obs=values["obs"], privileged=values["privileged"]),
        reward=values["reward"],
        headway=values["headway"],
    )
    assert f"`{method}`" in describe_non_finite_output(find_non_finite_outputs(transition))
