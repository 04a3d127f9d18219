"""Optimal control with learned local models (Kumar, Todorov and Levine, 2016).

It learns a time-varying linear-Gaussian controller for one initial state. An iteration collects a
few rollouts, fits linear dynamics to them, and takes a KL-constrained LQR step. The simulator
provides only the rollouts.
"""

import functools
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.errors import InputError
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.model import layout
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.options import option, override_default
from rjax.physics.base import FidelityLevel
from rjax.planning.base import Plan, PlanMetrics, Planner, PlanningSchedule
from rjax.planning.controller import FeedbackController, GaussianController, sample_spline_noise
from rjax.planning.lqr import build_lqr_problem
from rjax.planning.regression import LinearDynamics, fit_linear_dynamics, require_scikit_learn
from rjax.planning.sampling import SamplingPlanner
from rjax.planning.state_vector import flatten_output
from rjax.planning.tracking import compute_tracking_cost, select_reference
from rjax.planning.trajectories import Trajectories, simulate_trajectories
from rjax.planning.trust_region import solve_trust_region

_DEFAULT_ROLLOUTS_PER_EPISODE = 100
_MIN_ITERATION_COUNT = 2
_DERIVATIVE_TIME_SECONDS = 0.2  # the ratio of damping to stiffness in the initial PD gains
_TRACKING_DECAY = 0.7  # per iteration, so that the controller can improve on the demonstration
_PRIOR_ITERATION_COUNT = 4  # recent iterations whose samples form the prior of the dynamics
_MIN_KL_SCALE = 0.05
_NOISE_FREE_INDEX = 0  # of the rollout without noise


class _Score(NamedTuple):
    """Ordered lexicographically."""

    success: float
    episode_return: float


class _DynamicsSamples(NamedTuple):
    inputs: jax.Array  # [time, rollout, state + action]
    outputs: jax.Array  # [time, rollout, output]


class _LocalModel(NamedTuple):
    """A controller, its rollouts, and the dynamics that were fitted to them."""

    controller: GaussianController
    trajectories: Trajectories
    dynamics: LinearDynamics


class LocalPlan(Plan):
    """`controller` is the mean controller with the best noise-free score so far.

    Attributes:
        sampling_controller: The controller of the next rollouts.
        reference_observations: The demonstration's observation after each step, if there is one.
        recent_samples: The samples of the last accepted iterations.
        model: The model of the last accepted iteration.
        best_score: The score of `controller`.
        last_cost: The noise-free cost of the last accepted iteration.
        kl_scale: The factor on `max_kl`.
        tracking_scale: The factor on `tracking_weight`.
    """

    sampling_controller: GaussianController
    reference_observations: np.ndarray | None
    recent_samples: tuple[_DynamicsSamples, ...] = ()
    model: _LocalModel | None = None
    best_score: _Score = _Score(-math.inf, -math.inf)
    last_cost: float = math.inf
    kl_scale: float = 1.0
    tracking_scale: float = 1.0


class LocalPlanner(Planner[LocalPlan]):
    """`--method local`."""

    accepts_demonstrations: ClassVar[bool] = True

    step_budget: int | None = option(
        "steps",
        None,
        "For local: total number of steps in all rollouts. Defaults to "
        f"{_DEFAULT_ROLLOUTS_PER_EPISODE} rollouts per episode.",
        low=1,
        high=10**9,
        static=True,
    )
    rollout_count: int = option(
        "rollouts",
        5,
        "Number of rollouts per iteration, one of them without noise.",
        low=3,
        high=1024,
        static=True,
    )
    max_kl: float = option(
        "max_kl", 3.0, "Bound on the mean KL divergence per step in one iteration.", low=1e-6
    )
    initial_noise_std: float = option(
        "noise",
        0.3,
        "Initial standard deviation of the action noise. It is halved with --demos.",
        low=1e-3,
        high=10,
    )
    knot_spacing_seconds: float = override_default(SamplingPlanner, "knots", 0.04)
    initial_stiffness: float = option(
        "stiffness",
        2.0,
        "Initial feedback gain of each motor toward the start pose, in action units per radian.",
        low=0,
    )
    max_cluster_count: int = option(
        "clusters",
        16,
        "Maximum number of Gaussians in the prior of the dynamics.",
        low=1,
        high=256,
        static=True,
    )
    tracking_weight: float = option(
        "tracking", 1.0, "Initial weight of the cost for deviating from a demonstration.", low=0
    )

    @classmethod
    def check_dependencies(cls) -> None:
        require_scikit_learn()

    def compute_schedule(self, env: Environment, episode_count: int) -> PlanningSchedule:
        horizon = env.task.horizon
        steps_per_iteration = self.rollout_count * horizon
        min_step_budget = _MIN_ITERATION_COUNT * steps_per_iteration * episode_count
        default_step_budget = _DEFAULT_ROLLOUTS_PER_EPISODE * horizon * episode_count
        step_budget = self.step_budget or max(default_step_budget, min_step_budget)
        if step_budget < min_step_budget:
            raise InputError(
                f"--steps {step_budget} is too few: {_MIN_ITERATION_COUNT} iterations per episode "
                f"take {min_step_budget} steps."
            )
        return PlanningSchedule(
            replan_interval=horizon,
            initial_iteration_count=step_budget // (steps_per_iteration * episode_count),
            replan_iteration_count=0,
            steps_per_iteration=steps_per_iteration,
        )

    def init_plan(
        self, env: Environment, episode: EpisodeState, demonstrations: Demonstrations | None
    ) -> LocalPlan:
        noise_std = np.full(env.action_size, self.initial_noise_std, np.float32)
        if demonstrations is None:
            actions = np.zeros((env.task.horizon, env.action_size), np.float32)
            reference_observations = None
            controller = FeedbackController.with_zero_gains(actions, episode)
            pd_gains = self.initial_stiffness * _compute_pd_gains(env.morph.path.midpoint_model)
            controller = controller.replace(gains=controller.gains + pd_gains)
        else:
            actions, reference_observations = select_reference(env, episode, demonstrations)
            action_std = actions.std(axis=0)
            noise_std *= (action_std / action_std.mean().clip(1e-6)).clip(0.2, 1) / 2
            controller = FeedbackController.with_zero_gains(actions, episode)
        precision = np.tile(np.diag(noise_std**-2), (len(actions), 1, 1))
        return LocalPlan(
            controller,
            sampling_controller=GaussianController(controller, precision),
            reference_observations=reference_observations,
        )

    def improve_plan(
        self, env: Environment, plan: LocalPlan, episode: EpisodeState, key: jax.Array
    ) -> tuple[LocalPlan, PlanMetrics]:
        planner = self.replace(tracking_weight=self.tracking_weight * plan.tracking_scale)
        trajectories, samples, costs = planner._collect_rollouts(
            env, plan.sampling_controller, plan.reference_observations, episode, key
        )
        score = _Score(
            success=float(trajectories.has_succeeded[_NOISE_FREE_INDEX]),
            episode_return=float(trajectories.returns[_NOISE_FREE_INDEX]),
        )
        if trajectories.has_failed[_NOISE_FREE_INDEX] and score < plan.best_score:
            # The steps after a failure carry no information, so the previous model is reused.
            plan = plan.replace(kl_scale=plan.kl_scale / 4)
        else:
            plan = self._accept_rollouts(plan, trajectories, samples, costs)
        if score > plan.best_score:
            plan = plan.replace(controller=plan.sampling_controller.mean, best_score=score)

        sampling_controller, kl_divergence = planner._update_controller(
            env, plan.model, plan.reference_observations, plan.kl_scale
        )
        plan = plan.replace(
            sampling_controller=sampling_controller,
            tracking_scale=_TRACKING_DECAY * plan.tracking_scale,
        )
        mean_reward = score.episode_return / env.task.horizon
        return plan, {"reward": mean_reward, "success": score.success, "kl": kl_divergence}

    def _accept_rollouts(
        self,
        plan: LocalPlan,
        trajectories: Trajectories,
        samples: _DynamicsSamples,
        costs: jax.Array,
    ) -> LocalPlan:
        """Fits the dynamics to new rollouts, and adapts the KL bound to their cost."""
        recent_samples = (*plan.recent_samples, jax.device_get(samples))[-_PRIOR_ITERATION_COUNT:]
        dynamics = fit_linear_dynamics(
            inputs=np.stack([recent.inputs for recent in recent_samples], 1),
            outputs=np.stack([recent.outputs for recent in recent_samples], 1),
            state_size=plan.sampling_controller.mean.states.shape[1],
            max_cluster_count=self.max_cluster_count,
        )
        cost = float(costs[_NOISE_FREE_INDEX])
        kl_scale = plan.kl_scale * (0.5 if cost > plan.last_cost else 1.5)
        return plan.replace(
            recent_samples=recent_samples,
            model=_LocalModel(plan.sampling_controller, trajectories, dynamics),
            last_cost=cost,
            kl_scale=float(np.clip(kl_scale, _MIN_KL_SCALE, 1)),
        )

    @functools.partial(jax.jit, static_argnums=1)
    def _collect_rollouts(
        self,
        env: Environment,
        controller: GaussianController,
        reference_observations: jax.Array | None,
        episode: EpisodeState,
        key: jax.Array,
    ) -> tuple[Trajectories, _DynamicsSamples, jax.Array]:
        """Returns the rollouts, their samples of the dynamics, and their costs as [rollout]."""
        length = env.task.horizon
        noise_shape = length, self.rollout_count - 1, env.action_size
        noise = sample_spline_noise(key, noise_shape, self.knot_spacing_seconds / env.period)
        noise = jnp.pad(noise, ((0, 0), (1, 0), (0, 0)))  # The first rollout has no noise.
        noise = noise @ jnp.linalg.inv(jnp.linalg.cholesky(controller.precision))

        def compute_actions(step_index: jax.Array, states: jax.Array) -> jax.Array:
            mean_actions = jax.vmap(controller.mean, (None, 0))(step_index, states)
            return jnp.clip(mean_actions + noise[step_index], -1, 1)

        trajectories = simulate_trajectories(
            env,
            episode,
            compute_actions,
            length=length,
            trajectory_count=self.rollout_count,
            level=FidelityLevel.FULL,
        )
        samples = _DynamicsSamples(
            inputs=jnp.concatenate([trajectories.states, trajectories.transitions.action], -1),
            outputs=jax.vmap(jax.vmap(flatten_output))(trajectories.next_physics),
        )
        tracking_cost = functools.partial(
            compute_tracking_cost, env, reference_observations, self.tracking_weight
        )
        tracking_costs = jax.vmap(jax.vmap(tracking_cost, (None, 0)))(
            jnp.arange(length), trajectories.episodes.replace(physics=trajectories.next_physics)
        )
        return trajectories, samples, tracking_costs.sum(axis=0) - trajectories.returns

    @functools.partial(jax.jit, static_argnums=1)
    def _update_controller(
        self,
        env: Environment,
        model: _LocalModel,
        reference_observations: jax.Array | None,
        kl_scale: float,
    ) -> tuple[GaussianController, jax.Array]:
        """Takes a KL-constrained step about the noise-free rollout. Also returns the divergence."""
        nominal = model.trajectories.select(_NOISE_FREE_INDEX)
        jacobians, noise_covariance = map(jnp.asarray, model.dynamics)
        tracking_cost = functools.partial(
            compute_tracking_cost, env, reference_observations, self.tracking_weight
        )
        problem = build_lqr_problem(env, nominal, jacobians, tracking_cost)
        old_mean = FeedbackController(
            actions=problem.nominal_actions,
            gains=model.controller.mean.gains,
            states=nominal.states,
        )
        old_controller = model.controller.replace(mean=old_mean)
        return solve_trust_region(problem, noise_covariance, old_controller, kl_scale * self.max_kl)


def _compute_pd_gains(model: mujoco.MjModel) -> np.ndarray:
    """Returns the gains of a unit-stiffness PD controller on each motor, as [action, state].

    Without feedback, the rollouts would drift too far apart for a linear fit.
    """
    gains = np.zeros((model.nu, model.nq + model.nv + model.na), np.float32)
    is_joint_motor = has_joint_transmission(model) & (model.actuator_biastype == 0)
    for motor_id in np.flatnonzero(is_joint_motor):
        joint = model.joint(model.actuator_trnid[motor_id, 0])
        if joint.type.item() in (layout.SLIDE, layout.HINGE):
            sign = np.sign(model.actuator_gear[motor_id, 0] * model.actuator_gainprm[motor_id, 0])
            gains[motor_id, joint.qposadr] = -sign
            gains[motor_id, model.nq + joint.dofadr] = -sign * _DERIVATIVE_TIME_SECONDS
    return gains
