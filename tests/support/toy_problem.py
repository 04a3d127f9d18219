"""A task with a known optimum that is small enough to learn in seconds on any backend."""

import dataclasses

import jax
import mujoco

from rjax.algorithms.ppo import PPO
from rjax.curricula.fixed import FixedCurriculum
from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.tasks.base import Task, Verdict
from rjax.training import step
from rjax.training.state import TrainConfig

run_train_steps = jax.jit(step.run_train_steps, static_argnums=0)

CRUISE_TASK_SOURCE = """
import jax, rjax
class Cruise(rjax.Task):
    horizon, period, reads = 20, 0.04, ()
    def start(self, robot, key): return robot.qpos0, jax.random.normal(key, (1,)) / 10, None
    def observe(self, robot, sim, memory): return sim.qvel
    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(1 - (after.qvel[0] - 1) ** 2, headway=after.qvel[0])
"""


def make_puck(gear):
    """Returns a light, overdamped body on a slide joint, whose velocity is `gear * ctrl`."""
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><option timestep="0.02"/>
        <worldbody><body><joint name="x" type="slide" axis="1 0 0" damping="1"/>
          <geom size="0.1" mass="0.0001"/></body></worldbody>
        <actuator><motor joint="x" gear="{gear}" ctrlrange="-1 1"/></actuator>
      </mujoco>""")


@dataclasses.dataclass(frozen=True)
class Cruise(Task):
    """The reward is -(velocity - 1)², so the optimal control is `1 / gear`."""

    horizon: int = 20
    period: float = 0.04
    reads = ()

    def start(self, robot, key):
        return robot.qpos0, jax.random.normal(key, (1,)) / 10, None

    def observe(self, robot, sim, memory):
        return sim.qvel

    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(-((after.qvel[0] - 1) ** 2), headway=after.qvel[0])


def make_cruise_env(backend="native"):
    return Environment(Morph.between(make_puck(1.25), make_puck(4)), Cruise(), backend)


def make_train_config(curriculum=None, iteration_count=64, **fields):
    algorithm = PPO(
        env_count=64,
        unroll_length=8,
        hidden_size=16,
        minibatch_count=4,
        discount=0.5,
        learning_rate=3e-3,
    )
    return TrainConfig(
        algorithm=algorithm,
        curriculum=curriculum or FixedCurriculum(),
        iteration_count=iteration_count,
        **fields,
    )


def train_to_completion(env, config):
    """Returns the final state, and the mean metrics of each call of `run_train_steps`."""
    state, metrics_rows = step.init_train_state(env, config, None), []
    while state.iteration < config.iteration_count:
        state, metrics, _ = run_train_steps(env, state)
        assert state.is_finite
        metrics_rows.append(metrics)
    return state, metrics_rows


def write_pair_files(directory):
    """Writes two pucks with a mesh asset, a task file and a pair file. Returns the pair file."""
    mesh = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (directory / "puck.obj").write_text(mesh)
    (directory / "cruise.py").write_text(CRUISE_TASK_SOURCE)
    for name, gear in (("weak", 1.25), ("strong", 4)):
        (directory / f"{name}.xml").write_text(f"""
          <mujoco><option timestep="0.02"/><asset><mesh file="puck.obj"/></asset>
            <worldbody><body><joint name="x" type="slide" axis="1 0 0" damping="1"/>
              <geom type="mesh" mesh="puck" mass="0.0001"/></body></worldbody>
            <actuator><motor joint="x" gear="{gear}" ctrlrange="-1 1"/></actuator></mujoco>""")
    pair_path = directory / "pucks.toml"
    pair_path.write_text('source = "weak.xml"\ntarget = "strong.xml"\ntask = "cruise.py"\n')
    return pair_path
