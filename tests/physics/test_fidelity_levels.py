"""The cheaper physics of training, and its check against the full model."""

import jax
import mujoco
import pytest

import rjax
from rjax.envs.environment import Environment
from rjax.physics.base import FidelityLevel
from rjax.physics.native_tuning import select_level_options
from rjax.runs.run_directory import open_run_directory
from rjax.runs.training_config import SingleRobotConfig
from rjax.training.fidelity_check import matches_full_fidelity
from rjax.training.step import init_train_state
from tests.support.toy_problem import Cruise, make_cruise_env, make_train_config

COARSE, FINE, FULL = FidelityLevel

# The reward is the penetration of the floor, which only an inaccurate simulation allows.
PENETRATION_TASK_SOURCE = """
import rjax
class Penetration(rjax.Task):
    period, reads, floor, horizon = 0.05, (), False, 200
    def start(self, robot, key): return robot.qpos0, 0 * robot.qpos0, None
    def observe(self, robot, sim, memory): return sim.qpos
    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(-1000 * after.qpos.min())
"""


class ZeroRewardTask(Cruise):
    def judge(self, *_):
        return rjax.Verdict(0.0)


def make_spheres_on_floor(sphere_count, timestep):
    bodies = "".join(
        f'<body pos="{index} 0 0.1"><joint name="j{index}" type="slide"/><geom size="0.1"/></body>'
        for index in range(sphere_count)
    )
    return mujoco.MjSpec.from_string(f"""
      <mujoco><option timestep="{timestep}"/>
        <worldbody><geom type="plane" size="9 9 1"/>{bodies}</worldbody>
        <actuator><motor joint="j0" gear="0.01" ctrlrange="-1 1"/></actuator></mujoco>""")


def train_on_penetration_task(directory, robot, **options):
    """Returns the rows of `metrics.csv`, and the summary."""
    task_path = directory / "penetration.py"
    task_path.write_text(PENETRATION_TASK_SOURCE)
    sizes = {"envs": 8, "unroll": 8, "minibatches": 1, "steps": 64 * 160, "episodes": 1}
    result = rjax.train(robot, task=task_path, out=directory / "run", **sizes, **options)
    return open_run_directory(result.folder, SingleRobotConfig).read_metrics(), result.summary


def get_levels(metrics_rows):
    return [FidelityLevel(row["grade"]) for row in metrics_rows]


@pytest.mark.slow
def test_training_leaves_coarse_level_if_it_softens_contacts(tmp_path):
    rows, _ = train_on_penetration_task(tmp_path, make_spheres_on_floor(1, 0.01))
    assert get_levels(rows) == [COARSE] + [FINE] * 19


def test_training_keeps_coarse_level_if_it_is_accurate(tmp_path):
    rows, _ = train_on_penetration_task(tmp_path, make_spheres_on_floor(1, 0.002))
    assert get_levels(rows) == [COARSE] * 18 + [FINE] * 2


@pytest.mark.slow
def test_training_raises_contact_limit_if_mjx_drops_contacts(tmp_path):
    """With one contact for three spheres, two at a time are in free fall."""
    robot = make_spheres_on_floor(3, 0.01)
    rows, summary = train_on_penetration_task(tmp_path, robot, backend="mjx", contacts=1)
    assert get_levels(rows) == [COARSE] + [FINE] * 7 + [FULL] * 12
    assert rows[6]["reward"] > 2 * rows[-1]["reward"]
    assert rows[-1]["reward"] == pytest.approx(summary["target_score"] / 200, rel=0.1)


def test_select_level_options_uses_pgs_only_where_it_matches_newton():
    stacked_boxes = mujoco.MjSpec.from_string("""
      <mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 0.1"><freejoint/><geom type="box" size="0.1 0.1 0.1" mass="0.01"/></body>
        <body pos="0 0 0.3"><freejoint/><geom type="box" size="0.1 0.1 0.1" mass="100"/></body>
      </worldbody></mujoco>""")
    assert select_level_options(rjax.Morph.from_robot("ant"), 0.4)["iterations"] == [4, 4, 100]
    assert "iterations" not in select_level_options(rjax.Morph.from_robot(stacked_boxes), 0.4)


def test_fidelity_check_tolerates_reward_too_rare_to_sample():
    env = Environment(make_cruise_env().morph, ZeroRewardTask(), "native")
    state = jax.device_get(init_train_state(env, make_train_config(), None))
    metrics = {"reward": 1 / 512, "reward_variance": 1 / 512, "failure_rate": 0}
    assert matches_full_fidelity(env, state, metrics)
    assert not matches_full_fidelity(env, state, metrics | {"reward": 0.5})
