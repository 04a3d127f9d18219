"""Measures the expert, and the checkpoints of a run, on the robots along the path."""

import dataclasses

import jax
import numpy as np

from rjax.analysis.slopes import compute_path_tangents, estimate_group_slopes
from rjax.envs.environment import Environment
from rjax.networks.policy import Policy
from rjax.pipeline.transfer import TransferJob
from rjax.policy_transfer.policy_mapping import map_policy_to_union
from rjax.rollouts import probes
from rjax.rollouts.evaluation import evaluate_policy
from rjax.utils.interrupts import defer_interrupt

ALPHAS = np.linspace(0, 1, 11).round(1)

_EXPERT_EPISODES_PER_ALPHA = 8
_CHECKPOINT_EPISODES_PER_ALPHA = 3
_MAX_CHECKPOINT_COUNT = 30
_DYNAMICS_RATE_STEP_BUDGET = 15_000

_MAX_EFFECT_EPISODE_LENGTH = 200
_MIN_EFFECT_EPISODE_COUNT = 512
_EFFECT_EPISODES_PER_GROUP = 12

_SLOPE_STATES_PER_ALPHA = 32
_SLOPE_ROLLOUT_LENGTH = 120
# Without action noise, the critic could not separate the effect of the state from that of α.
_SLOPE_ACTION_NOISE_STD = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class PathMeasurements:
    """Measurements at each of `ALPHAS`.

    Attributes:
        expert_scores: The score of each episode, [alphas, episodes].
        dynamics_rates: The rate of change of the dynamics in each interval, [alphas - 1].
        effects: The effect of each parameter group, relative to the return on the source.
        group_slopes: The derivative of the per-step reward with respect to each group's α,
            [alphas, states, groups], or `None` if it was not computed.
        path_slopes: The same derivative with respect to the path's α, [alphas, states].
        checkpoint_scores: The mean scores [alphas] of each checkpoint, by its step count.
    """

    expert_scores: np.ndarray
    dynamics_rates: np.ndarray
    effects: probes.GroupEffects
    group_slopes: np.ndarray | None
    path_slopes: np.ndarray | None
    checkpoint_scores: dict[int, np.ndarray]


def measure_path(job: TransferJob, seed: int, *, with_slopes: bool) -> PathMeasurements:
    """Runs all measurements for the expert of `job`, in C MuJoCo without randomization."""
    env = job.problem.env.make_nominal_env()
    expert = map_policy_to_union(env, job.problem.get_source_policy())
    with defer_interrupt(), env.use_device():
        expert_scores = _evaluate_along_path(env, expert, _EXPERT_EPISODES_PER_ALPHA, seed)
        dynamics_rates = probes.estimate_dynamics_change_rates(
            env, expert, ALPHAS, _DYNAMICS_RATE_STEP_BUDGET, seed
        )
        effects = estimate_relative_effects(env, expert, seed)
    checkpoint_scores = _evaluate_checkpoints(job, seed)

    group_slopes = path_slopes = None
    if with_slopes:
        with defer_interrupt(), env.use_device():
            group_slopes = _estimate_slopes(env, expert, seed)
    if group_slopes is not None:
        path_slopes = (group_slopes * compute_path_tangents(env, ALPHAS)[:, None]).sum(axis=-1)
    return PathMeasurements(
        expert_scores=expert_scores,
        dynamics_rates=dynamics_rates,
        effects=effects,
        group_slopes=group_slopes,
        path_slopes=path_slopes,
        checkpoint_scores=checkpoint_scores,
    )


def select_checkpoints(iterations: list[int]) -> list[int]:
    """Returns at most 30 evenly spaced `iterations`, including the first and the last."""
    indices = np.linspace(0, len(iterations) - 1, min(len(iterations), _MAX_CHECKPOINT_COUNT))
    return [iterations[round(index)] for index in indices]


def _evaluate_along_path(
    env: Environment, policy: Policy, episodes_per_alpha: int, seed: int
) -> np.ndarray:
    """Returns the score of each episode, [alphas, episodes_per_alpha]."""
    episodes = evaluate_policy(env, policy, np.repeat(ALPHAS, episodes_per_alpha), seed)
    return episodes.scores.reshape(-1, episodes_per_alpha)


def estimate_relative_effects(env: Environment, expert: Policy, seed: int) -> probes.GroupEffects:
    """Returns the effect of each group, divided by the expert's measured return on the source."""
    group_count = len(env.morph.groups)
    episode_count = max(_MIN_EFFECT_EPISODE_COUNT, _EFFECT_EPISODES_PER_GROUP * group_count)
    length = min(env.task.horizon, _MAX_EFFECT_EPISODE_LENGTH)
    effects = probes.estimate_group_effects(
        env,
        expert,
        endpoints=(np.zeros(group_count), np.ones(group_count)),
        episode_count=episode_count,
        length=length,
        seed=seed,
    )
    source_returns = probes.compute_first_episode_returns(
        env, expert, np.zeros((episode_count, group_count)), jax.random.PRNGKey(seed), length
    )
    scale = max(abs(float(source_returns.mean())), 1e-9)
    return dataclasses.replace(
        effects,
        return_changes=effects.return_changes / scale,
        standard_errors=effects.standard_errors / scale,
    )


def _estimate_slopes(env: Environment, expert: Policy, seed: int) -> np.ndarray | None:
    """Returns the slopes at states that the expert reaches, [alphas, states, groups]."""
    alpha, key = np.repeat(ALPHAS, _SLOPE_STATES_PER_ALPHA), jax.random.PRNGKey(seed)
    episodes, transitions = jax.device_get(
        probes.rollout_policy(
            env, expert, alpha, key, _SLOPE_ROLLOUT_LENGTH, _SLOPE_ACTION_NOISE_STD
        )
    )
    slopes = estimate_group_slopes(env, expert, alpha, episodes, transitions)
    return None if slopes is None else slopes.reshape(len(ALPHAS), _SLOPE_STATES_PER_ALPHA, -1)


def _evaluate_checkpoints(job: TransferJob, seed: int) -> dict[int, np.ndarray]:
    iterations = job.run.checkpoints.list_numbers()
    if not job.config.method.uses_intermediate_robots or not iterations:
        return {}
    env, template = job.problem.env.make_nominal_env(), job.make_initial_state()
    mean_scores = {}
    for iteration in select_checkpoints(iterations):
        state = job.run.checkpoints.restore(iteration, template)
        if state is not None:
            with defer_interrupt():
                scores = _evaluate_along_path(
                    env, state.policy, _CHECKPOINT_EPISODES_PER_ALPHA, seed
                )
            mean_scores[iteration * job.config.batch_size] = scores.mean(axis=1)
    return mean_scores
