"""Measures Theorem 4.1 of the REvolveR paper: for which robot is the weighted objective optimal?

On robot β, a damped puck on a rail drifts backward at speed β, and is rewarded for standing still.
The optimal control on robot β is therefore β, and a control identifies the robot φ for which it is
optimal. The theorem states φ = α + ξ/2 + c·h·ξ², with c = 1/4. This script fits c for the losses
|speed|^p.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from common import write_results
from scipy import optimize

import rjax
from rjax.algorithms.ppo import PPO
from rjax.curricula.base import AlphaWindow, Curriculum
from rjax.envs.environment import Environment
from rjax.training.sharding import ShardedTrainer
from rjax.training.state import TrainConfig
from rjax.training.step import init_train_state

WINDOW_LOW = 0.1
GRID = np.array([*itertools.product((-2, -1, 0, 1, 2), (0.1, 0.2, 0.4, 0.8))])  # rows of (h, ξ)
QUADRATURE_POINT_COUNT = 2048
ITERATION_COUNT = 400


@dataclasses.dataclass(frozen=True)
class StandStill(rjax.Task):
    """One step with the reward −|speed|^power."""

    power: float

    horizon = 1
    period = 0.06
    reads = ()
    floor = False

    def start(self, robot, key):
        return robot.qpos0, jnp.zeros(1), None

    def observe(self, robot, sim, memory):
        return jnp.zeros(1)

    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(-(jnp.abs(after.qvel[0]) ** self.power))


class ConstantWindowCurriculum(Curriculum):
    window_width: float

    def init_window(self) -> AlphaWindow:
        return AlphaWindow(low=jnp.asarray(WINDOW_LOW), width=jnp.asarray(self.window_width))


def make_puck(drift_speed: float) -> mujoco.MjModel:
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><option timestep="0.02" gravity="{-1e4 * drift_speed} 0 0"/>
        <worldbody><body><joint name="x" type="slide" axis="1 0 0" damping="1"/>
          <geom size="0.1" mass="0.0001"/></body></worldbody>
        <actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>""")


@jax.jit(static_argnums=0)
def compute_rewards(env: Environment, alpha: jax.Array, control: float) -> jax.Array:
    state = env.reset(jax.random.PRNGKey(0), alpha)
    return env.step(state, jnp.full((len(alpha), 1), control)).reward


def find_optimal_control(env: Environment, weight_exponent: float, window_width: float) -> float:
    """Returns the control that maximizes the weighted reward over the robots of the window."""
    curriculum = ConstantWindowCurriculum(window_width=window_width)
    alpha = curriculum.compute_alphas(curriculum.init_window(), QUADRATURE_POINT_COUNT)
    weights = np.exp(weight_exponent * np.asarray(alpha, float))
    return optimize.minimize_scalar(
        lambda control: -weights @ np.asarray(compute_rewards(env, alpha, control), float),
        bounds=(WINDOW_LOW, WINDOW_LOW + window_width),
        options={"xatol": 1e-6},
    ).x


def learn_controls(env: Environment) -> list[float]:
    """Returns the control to which PPO converges, for each row of `GRID`."""
    algorithm = PPO(
        env_count=128,
        unroll_length=4,
        hidden_size=4,
        minibatch_count=1,
        discount=0.0,
        learning_rate=1e-2,
        initial_action_std=0.1,
        max_std_lower_bound=0.1,
        final_std_lower_bound=0.02,
        anneal_phase_fraction=0.9,
    )
    configs = [
        TrainConfig(
            algorithm=algorithm,
            curriculum=ConstantWindowCurriculum(window_width=window_width),
            iteration_count=ITERATION_COUNT,
            reward_weight_exponent=weight_exponent,
            coarse_fraction=0.0,
        )
        for weight_exponent, window_width in GRID
    ]
    trainer = ShardedTrainer(env, [init_train_state(env, config, None) for config in configs])
    while trainer.run_steps()[0].iteration < ITERATION_COUNT:
        pass
    return [float(trainer.get_state(index).policy(np.zeros(1))[0]) for index in range(len(GRID))]


def main() -> None:
    morph = rjax.Morph.between(make_puck(0), make_puck(1))
    weight_exponents, window_widths = GRID.T
    rows = []
    for power, solver in [(0.5, "exact"), (1, "exact"), (2, "exact"), (2, "ppo")]:
        env = Environment(morph, StandStill(power), "native")
        if solver == "ppo":
            controls = learn_controls(env)
        else:
            controls = [find_optimal_control(env, *cell) for cell in GRID]
        offsets = controls - (WINDOW_LOW + window_widths / 2)
        coefficients, covariance = optimize.curve_fit(
            np.multiply, weight_exponents * window_widths**2, offsets, [0]
        )
        rows.append(
            {
                "power": power,
                "solver": solver,
                "coefficient": round(coefficients[0], 4),
                "error": round(covariance[0, 0] ** 0.5, 4),
                "closed_form": round(1 / (4 * (power + 1)), 4),
            }
        )
        print(rows[-1])
    write_results("theorem", rows)


if __name__ == "__main__":
    main()
