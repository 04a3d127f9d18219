"""Tests of a velocity-tracking policy in C MuJoCo: constant commands, and pushes while walking."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rjax.envs.environment import Environment
from rjax.envs.state import EnvState, EpisodeState
from rjax.morphology.model.servos import get_max_torques
from rjax.networks.policy import Policy
from rjax.rollouts.evaluation import reset_episodes
from rjax.rollouts.unroll import OnDone, compute_first_episode_mask, unroll
from rjax.tasks import velocity
from rjax.tasks.velocity_terms import get_joint_velocities
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.system import FAST_COMPILE_OPTIONS

TRACKING_TRIAL_COUNT = 32
PUSH_TRIAL_COUNT = 64
PUSH_SPEED_RANGE = (0.25, 3.75)  # in m/s
WALKING_SPEED = 0.5  # the forward command of the push trials and of the first tracking trial
# Offsets from a run's seed, so that its scores come from trials that no decision has used.
CALIBRATION_SEED_OFFSET = 1
SELECTION_SEED_OFFSET = 2
_SEGMENT_SECONDS = 0.5
_SEGMENT_COUNT = 9
_SETTLING_SEGMENT_COUNT = 2
_PUSH_SEGMENT = 3


class StepRecord[Array](NamedTuple):
    """What is recorded of each step, as [time, trials, ...]."""

    qpos: Array
    velocities: Array  # the three commanded ones
    power: Array
    target_change: Array  # the mean absolute change of the position targets, in radians
    torques: Array
    joint_speeds: Array
    foot_contacts: Array
    foot_heights: Array  # in base heights
    foot_speeds: Array
    reward: Array
    terminated: Array
    metrics: dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Trials:
    """The tracking trials, followed by the push trials."""

    env: Environment
    commands: np.ndarray  # [trials, 3]
    records: StepRecord[np.ndarray]

    @property
    def has_fallen(self) -> np.ndarray:
        return self.records.terminated.any(axis=0)

    @property
    def survived_push_count(self) -> int:
        return int((~self.has_fallen[TRACKING_TRIAL_COUNT:]).sum())

    @property
    def mean_return(self) -> float:
        mask = compute_first_episode_mask(self.records.terminated)
        return float((self.records.reward * mask).sum(axis=0).mean())

    @functools.cached_property
    def upright_trials(self) -> np.ndarray:
        """The indices of the tracking trials without a fall."""
        return np.flatnonzero(~self.has_fallen[:TRACKING_TRIAL_COUNT])

    @functools.cached_property
    def steady_records(self) -> StepRecord[np.ndarray]:
        """The records of `upright_trials`, after the gait has settled."""
        first_step = len(self.records.reward) * _SETTLING_SEGMENT_COUNT // _SEGMENT_COUNT
        return jax.tree.map(lambda leaf: leaf[first_step:, self.upright_trials], self.records)

    def summarize(self) -> dict[str, float | None]:
        """Returns the metrics for `summary.json`. Those of the gait exclude trials with a fall."""
        counts: dict[str, float | None] = {
            "falls": TRACKING_TRIAL_COUNT - len(self.upright_trials),
            "tracking_trials": TRACKING_TRIAL_COUNT,
            "pushes_survived": self.survived_push_count,
            "push_trials": PUSH_TRIAL_COUNT,
        }
        if not len(self.upright_trials):
            return counts
        steady, robot = self.steady_records, self.env.morph.target.robot
        model, mass = robot.model, robot.model.body_subtreemass[robot.structure.base_body_id]
        errors = steady.velocities.mean(axis=0) - self.commands[self.upright_trials]
        gait_metrics = {
            "linear_error": np.linalg.norm(errors[:, :2], axis=1).mean(),
            "yaw_error": np.abs(errors[:, 2]).mean(),
            "watts_per_kg": steady.power.mean() / mass,
            "target_change": steady.target_change.mean(),
            "peak_torque_fraction": _compute_peak(steady.torques / get_max_torques(model)),
            "peak_joint_speed": _compute_peak(steady.joint_speeds),
        }
        return counts | {name: round(float(value), 4) for name, value in gait_metrics.items()}


def run_trials(env: Environment, policy: Policy, seed: int) -> Trials:
    """Runs all trials on the one robot of the evaluation environment `env`."""
    trial_count, policy = TRACKING_TRIAL_COUNT + PUSH_TRIAL_COUNT, jax.device_get(policy)
    angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, PUSH_TRIAL_COUNT)
    pushes = np.linspace(*PUSH_SPEED_RANGE, PUSH_TRIAL_COUNT) * [np.cos(angles), np.sin(angles)]
    with defer_interrupt(), env.use_device():
        episodes = jax.tree.map(np.array, reset_episodes(env, np.ones(trial_count), seed)[0])
        commands = episodes.memory.command
        commands[[0, *range(TRACKING_TRIAL_COUNT, trial_count)]] = WALKING_SPEED, 0, 0
        episodes.memory.command_time_left[:] = np.inf
        hidden_state, segments = np.zeros((trial_count, policy.hidden_state_size), np.float32), []
        for index in range(_SEGMENT_COUNT):
            if index == _PUSH_SEGMENT:
                episodes.physics.qvel[TRACKING_TRIAL_COUNT:, :2] += pushes.T
            results = _run_segment(env, policy, episodes, hidden_state)
            episodes, hidden_state, records = jax.tree.map(np.array, results)
            segments.append(records)
    return Trials(env, commands, jax.tree.map(lambda *parts: np.concatenate(parts), *segments))


@jax.jit(static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _run_segment(
    env: Environment, policy: Policy, episodes: EpisodeState, hidden_state: jax.Array
) -> tuple[EpisodeState, jax.Array, StepRecord[jax.Array]]:
    model = env.morph.target.robot.model

    def record_step(state: EnvState, next_state: EnvState) -> StepRecord[jax.Array]:
        robot, before, after = (
            state.models.robot_info,
            state.episodes.physics,
            next_state.episodes.physics,
        )
        target_changes = jax.vmap(velocity.compute_target_changes)(robot, before, after)
        return StepRecord(
            qpos=after.qpos,
            velocities=jax.vmap(velocity.compute_commanded_velocities)(robot, after),
            power=jax.vmap(velocity.compute_power)(after),
            target_change=jnp.abs(target_changes).mean(axis=1),
            torques=after.qfrc_actuator[:, model.jnt_dofadr[model.actuator_trnid[:, 0]]],
            joint_speeds=jax.vmap(get_joint_velocities)(robot, after),
            foot_contacts=jax.vmap(velocity.compute_foot_contacts)(robot, after),
            foot_heights=jax.vmap(velocity.compute_foot_heights)(robot, after),
            foot_speeds=jax.vmap(velocity.compute_foot_speeds)(robot, before, after),
            reward=next_state.reward,
            terminated=next_state.terminated,
            metrics=next_state.info["metrics"],
        )

    rollout = unroll(
        env,
        env.make_state(episodes, env.build_models(episodes.alpha), jax.random.PRNGKey(0)),
        lambda state, hidden_state, _: policy.apply(state.obs, hidden_state),
        max(round(_SEGMENT_SECONDS / env.period), 1),
        hidden_state=hidden_state,
        on_done=OnDone.SKIP,
        record=record_step,
    )
    return rollout.state.episodes, rollout.hidden_state, rollout.records


def _compute_peak(values: np.ndarray) -> float:
    """Returns the 99th percentile of the magnitude, for the joint where that is largest."""
    return np.quantile(np.abs(values), 0.99, axis=(0, 1)).max()
