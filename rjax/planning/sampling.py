"""Sampling-based predictive control: MPPI (Williams et al., 2017) with spline noise.

It differs from the paper in three ways. Samples are weighted by rank, so no temperature has to be
tuned to the reward. Each sample has its own noise scale. The robot executes the best sample,
because with contacts the mean of good plans can be a bad plan.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation.demonstrations import Demonstrations
from rjax.options import option
from rjax.planning.base import Plan, PlanMetrics, PredictivePlanner
from rjax.planning.controller import Array, Controller, sample_spline_noise
from rjax.planning.trajectories import simulate_trajectories

_ELITE_FRACTION = 0.05  # The weights decay by a factor of e over this fraction of the ranks.
_MIN_NOISE_SCALE = 0.2  # relative to `max_noise_std`


class SamplingPlan(Plan):
    """The controller is the best sample, and `mean_actions` is the center of the next samples."""

    mean_actions: Array  # [time, action]


class SamplingPlanner(PredictivePlanner[SamplingPlan]):
    """`--method sampling`."""

    sample_count: int = option(
        "samples", 128, "Number of sampled plans per iteration.", low=3, high=2**16, static=True
    )
    max_noise_std: float = option(
        "noise",
        1.5,
        "Largest standard deviation of the action noise. For local, the initial one: 0.3.",
        low=0,
        high=10,
    )
    knot_spacing_seconds: float = option(
        "knots",
        0.1,
        "Time between two knots of the noise splines, in seconds. For local: 0.04.",
        low=1e-4,
        high=60,
        static=True,
    )

    def count_simulations(self, env: Environment) -> int:
        return self.sample_count

    def init_plan(
        self, env: Environment, episode: EpisodeState, demonstrations: Demonstrations | None
    ) -> SamplingPlan:
        actions = np.zeros((self.compute_plan_length(env), env.action_size), np.float32)
        return SamplingPlan(Controller(actions), mean_actions=actions)

    @functools.partial(jax.jit, static_argnums=1)
    def improve_plan(
        self, env: Environment, plan: SamplingPlan, episode: EpisodeState, key: jax.Array
    ) -> tuple[SamplingPlan, PlanMetrics]:
        # The previous best sample and the previous mean are candidates too.
        previous_actions = jnp.stack([plan.controller.actions, plan.mean_actions], 1)
        length, noisy_count = len(plan.mean_actions), self.sample_count - 2
        knot_spacing = self.knot_spacing_seconds / env.period
        noise = sample_spline_noise(key, (length, noisy_count, env.action_size), knot_spacing)
        noise *= self.max_noise_std * np.geomspace(1, _MIN_NOISE_SCALE, noisy_count)[:, None]
        noisy_actions = plan.mean_actions[:, None] + noise
        actions = jnp.concatenate([previous_actions, noisy_actions], 1).clip(-1, 1)

        trajectories = simulate_trajectories(
            env,
            episode,
            lambda step_index, _: actions[step_index],
            length=length,
            trajectory_count=self.sample_count,
        )
        ranking = trajectories.ranking
        ranks = jnp.arange(self.sample_count)
        weights = jax.nn.softmax(-ranks / (_ELITE_FRACTION * self.sample_count))
        plan = SamplingPlan(
            Controller(actions[:, ranking[0]]),
            mean_actions=(weights[:, None] * actions[:, ranking]).sum(axis=1),
        )
        return plan, {"reward": trajectories.mean_rewards[ranking[0]]}
