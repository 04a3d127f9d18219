"""Runs one episode under a planner.

The episode is executed in C MuJoCo on the unmodified robot, whichever backend the planner uses.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.model.role import Role
from rjax.planning.base import Plan, Planner, PlanningSchedule
from rjax.planning.state_vector import flatten_state
from rjax.rollouts.evaluation import EpisodeBatch, evaluate_host_policy


def run_planned_episode[P: Plan](
    planner: Planner[P],
    env: Environment,
    schedule: PlanningSchedule,
    *,
    seed: int,
    demonstrations: Demonstrations | None,
    on_iteration: Callable[[dict[str, float]], None],
) -> EpisodeBatch:
    """Returns one episode in which `planner` chooses the actions.

    Args:
        planner: The planning algorithm.
        env: The planner's model of the environment.
        schedule: The result of `planner.compute_schedule`.
        seed: Determines the initial state and the planner's noise.
        demonstrations: The demonstrations that initialize the plan, if the planner accepts any.
        on_iteration: Called with the metrics of each iteration.
    """
    rng = np.random.default_rng(seed)
    plan: P

    def compute_action(_: np.ndarray, episode: EpisodeState) -> np.ndarray:
        nonlocal plan
        episode = jax.device_get(episode)
        step_index = int(episode.step_count[0])
        plan_step_index = step_index % schedule.replan_interval
        with env.use_device():
            if plan_step_index == 0:
                if step_index == 0:
                    plan = planner.init_plan(env, episode, demonstrations)
                else:
                    plan = plan.shift(schedule.replan_interval)
                iteration_count = schedule.get_iteration_count(step_index)
                for key in rng.integers(2**32, size=(iteration_count, 2), dtype=np.uint32):
                    result = planner.improve_plan(env, plan, episode, jnp.array(key))
                    plan, metrics = jax.device_get(result)
                    on_iteration({name: float(value) for name, value in metrics.items()})
            state = np.asarray(flatten_state(episode.physics))[0]
            return np.asarray(plan.controller(plan_step_index, state))[None]

    return evaluate_host_policy(env.make_eval_env(Role.TARGET), compute_action, 1, seed)
