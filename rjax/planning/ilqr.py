"""Predictive control by iLQR (Li and Todorov, 2004), with action limits.

In place of a line search and a damping schedule, an iteration solves the LQR problem for several
damping values, and simulates all resulting controllers in one batch.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation.demonstrations import Demonstrations
from rjax.planning.base import Plan, PlanMetrics, PredictivePlanner
from rjax.planning.controller import FeedbackController
from rjax.planning.lqr import build_lqr_problem, solve_lqr
from rjax.planning.state_vector import compute_jacobians
from rjax.planning.trajectories import simulate_trajectories

_INITIAL_DAMPING = 0.1
_DAMPING_FACTORS = np.geomspace(1e-2, 1e3, 11)  # relative to the plan's damping
_MIN_DAMPING, _MAX_DAMPING = 1e-6, 1e2


class IlqrPlan(Plan):
    """`damping` is the Levenberg-Marquardt term on the action block of the cost Hessian."""

    damping: jax.Array | np.float32


class IlqrPlanner(PredictivePlanner[IlqrPlan]):
    """`--method ilqr`."""

    def count_simulations(self, env: Environment) -> int:
        model = env.morph.path.midpoint_model
        finite_difference_count = model.nq + model.nv + model.na + model.nu + 1
        nominal_count = 1
        return nominal_count + finite_difference_count + len(_DAMPING_FACTORS)

    def init_plan(
        self, env: Environment, episode: EpisodeState, demonstrations: Demonstrations | None
    ) -> IlqrPlan:
        actions = np.zeros((self.compute_plan_length(env), env.action_size), np.float32)
        controller = FeedbackController.with_zero_gains(actions, episode)
        return IlqrPlan(controller, damping=np.float32(_INITIAL_DAMPING))

    @functools.partial(jax.jit, static_argnums=1)
    def improve_plan(
        self, env: Environment, plan: IlqrPlan, episode: EpisodeState, key: jax.Array
    ) -> tuple[IlqrPlan, PlanMetrics]:
        simulate = functools.partial(
            simulate_trajectories, env, episode, length=len(plan.controller.actions)
        )
        nominal = simulate(jax.vmap(plan.controller, (None, 0)), trajectory_count=1).select(0)
        jacobians = compute_jacobians(env, nominal.episodes.physics, nominal.transitions.action)
        problem = build_lqr_problem(env, nominal, jacobians)
        nominal_states = nominal.states
        action_diagonal = jnp.diag(jnp.arange(problem.gradient.shape[1]) >= nominal_states.shape[1])

        def solve_damped_problem(damping: jax.Array) -> FeedbackController:
            damped_problem = problem.replace(hessian=problem.hessian + damping * action_diagonal)
            solution = jax.tree.map(jnp.nan_to_num, solve_lqr(damped_problem))
            actions = problem.nominal_actions + solution.feedforward
            return FeedbackController(actions, solution.gains, nominal_states)

        dampings = jnp.asarray(plan.damping) * _DAMPING_FACTORS
        candidates = jax.vmap(solve_damped_problem)(dampings)
        apply_controllers = jax.vmap(FeedbackController.__call__, (0, None, 0))
        trajectories = simulate(
            functools.partial(apply_controllers, candidates), trajectory_count=len(dampings)
        )
        best_index = trajectories.ranking[0]
        controller = FeedbackController(
            actions=trajectories.transitions.action[:, best_index],
            gains=candidates.gains[best_index],
            states=trajectories.states[:, best_index],
        )
        damping = jnp.sqrt(plan.damping * dampings[best_index]).clip(_MIN_DAMPING, _MAX_DAMPING)
        return IlqrPlan(controller, damping), {"reward": trajectories.mean_rewards[best_index]}
