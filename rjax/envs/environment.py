"""A batch of episodes of one task, each on its own robot of a morph."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from rjax.envs.randomization import RandomizationOptions
from rjax.envs.robot_info_path import Periods, RobotInfoPath
from rjax.envs.scene_shifts import build_shift_matrix
from rjax.envs.state import EnvState, EpisodeState, ModelBatch, Observation, select_episodes
from rjax.envs.term_observations import (
    advance_history,
    assemble_observation,
    compute_term_frames,
    make_empty_history,
)
from rjax.errors import InputError
from rjax.morphology.model.actuators import action_to_control
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.physics.base import (
    BackendModels,
    FidelityLevel,
    FidelityOptions,
    PhysicsBackend,
    PhysicsState,
)
from rjax.physics.registry import get_backend_class, use_backend_device
from rjax.tasks.base import Task, Verdict, get_task_key
from rjax.tasks.robot_info import RobotInfo

MAX_STABLE_SPEED = 1e3  # in m/s or rad/s. A faster simulation counts as diverged.
MAX_ALPHA_JUMP = 0.15  # A larger change restarts the episode: new limbs could penetrate the floor.

# For `fold_in`. It exceeds any batch size, so the result differs from the keys of the episodes.
_NEXT_KEY_STREAM = 2**31 - 1

type Level = jax.Array | FidelityLevel


@dataclasses.dataclass(frozen=True)
class Environment:
    """Pure functions over a batch of episodes, with automatic resets. See `rjax.make_env`.

    Equal environments share compiled programs when they are static arguments of `jax.jit`.

    Attributes:
        morph: The robots.
        task: The task.
        backend: One of `BACKEND_NAMES`.
        fidelity: The accuracy of MJX. With `None`, it keeps the model's settings.
        periods: The control periods of the source and the target, if not the task's.
        randomization: The domain randomization.
        servo_span: Overrides `Task.servo_span`.
        env_count: The batch size. With `None`, the `alpha` of `reset` determines it.
    """

    morph: Morph
    task: Task = dataclasses.field(compare=False)
    backend: str
    fidelity: FidelityOptions | None = dataclasses.field(default_factory=FidelityOptions)
    periods: Periods = (None, None)
    randomization: RandomizationOptions = dataclasses.field(default_factory=RandomizationOptions)
    servo_span: float | None = None
    env_count: int | None = None
    _task_key: Hashable = dataclasses.field(init=False, repr=False)  # compared in place of `task`

    def __post_init__(self) -> None:
        object.__setattr__(self, "_task_key", get_task_key(self.task))

    def reset(
        self, key: jax.Array, alpha: ArrayLike, level: Level = FidelityLevel.FULL
    ) -> EnvState:
        """Starts an episode in every environment.

        Args:
            key: One PRNG key.
            alpha: From 0 (the source) to 1 (the target), as a scalar, [envs] or [envs, groups].
            level: The fidelity of the physics in the following steps.
        """
        alpha = _broadcast_alpha(alpha, self.env_count, len(self.morph.groups))
        # `start_episodes` gives the episodes these same randomization keys.
        models = self.build_models(alpha, level, jax.random.split(key, len(alpha)))
        episodes = self.update_kinematics(self.start_episodes(models.robot_info, key), models)
        state = self.make_state(episodes, models, key)
        return self._replace_episodes(state, episodes, jnp.ones(len(alpha), bool))

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        """Applies `action` [envs, action_size], clipped to [-1, 1], and resets finished episodes.

        A new episode keeps the robot of the previous one, including its domain randomization,
        until the next `set_alpha`.
        """
        state = self.step_without_reset(state, action)
        models, done = state.models, state.done

        def restart(episodes: EpisodeState) -> EpisodeState:
            new_episodes = self.start_episodes(models.robot_info, state.key)
            episodes = select_episodes(done, new_episodes, episodes)
            return self.update_kinematics(episodes, models, done)

        episodes = self.physics.apply_if_any(done, restart, state.episodes)
        return self._replace_episodes(state, episodes, done)

    def step_without_reset(self, state: EnvState, action: jax.Array) -> EnvState:
        """Like `step`, but finished episodes continue. A diverged one keeps its previous state."""
        episodes, robot_info = state.episodes, state.models.robot_info
        physics = self.randomization.apply_pushes(episodes, robot_info, self.task.push_speed)
        latency_fraction = self.randomization.sample_latency_fraction(episodes, robot_info)
        next_physics = self.simulate(physics, state.models, action, latency_fraction)
        verdict = self.judge(robot_info, episodes, next_physics)
        assert verdict.headway is not None  # `judge` fills in the defaults.
        is_stable = (jnp.abs(next_physics.qvel) < MAX_STABLE_SPEED).all(axis=1)
        next_episodes = episodes.replace(physics=next_physics, memory=verdict.memory)
        if episodes.history is not None:
            frames = jax.vmap(self._compute_term_frames)(robot_info, episodes)
            history = jax.vmap(advance_history)(episodes.history, frames)
            next_episodes = next_episodes.replace(history=history)
        next_episodes = select_episodes(is_stable, next_episodes, episodes)
        next_episodes = next_episodes.replace(step_count=episodes.step_count + 1)

        terminated = verdict.failed | ~is_stable
        truncated = ~terminated & (next_episodes.step_count >= self.task.horizon)
        observation = self.compute_observation(next_episodes, robot_info)
        info = state.info | {
            "final_observation": observation,
            "headway": jnp.where(is_stable, verdict.headway, 0),
            "metrics": {
                name: jnp.where(is_stable, verdict.metrics[name], 0)
                for name in self.task.metric_names
            },
            "diverged": ~is_stable,
            "restarted": jnp.zeros_like(terminated),
        }
        if self.task.has_success:
            info["success"] = (terminated | truncated) & is_stable & verdict.success
        return state.replace(
            episodes=next_episodes,
            observation=observation,
            reward=jnp.where(is_stable, verdict.reward, 0),
            terminated=terminated,
            truncated=truncated,
            info=info,
        )

    def set_alpha(
        self,
        state: EnvState,
        alpha: ArrayLike,
        level: Level = FidelityLevel.FULL,
        *,
        needs_kinematics: ArrayLike = False,
    ) -> EnvState:
        """Continues the episodes on the robots at `alpha`, with each episode's randomization.

        An episode whose α changes by more than `MAX_ALPHA_JUMP` restarts, keeps its step count,
        and is marked in `info["restarted"]`. `alpha` and `level` are as for `reset`.
        `needs_kinematics` must be true if the episodes come directly from `start_episodes`.
        """
        episodes = state.episodes
        alpha = _broadcast_alpha(alpha, len(episodes.alpha), len(self.morph.groups))
        models = self.build_models(alpha, level, episodes.randomization_key)
        new_info, old_info = models.robot_info, self.compute_robot_info(episodes.alpha)
        # A joint locks by gaining armature, which would conserve its velocity, so scale that down.
        physics = _scale_toward_rest(
            episodes.physics,
            new_info,
            _compute_decay(new_info.qpos_presence, old_info.qpos_presence),
            _compute_decay(new_info.dof_presence, old_info.dof_presence),
        )
        has_jumped = jnp.abs(new_info.alpha - old_info.alpha) > MAX_ALPHA_JUMP
        is_stale = has_jumped | needs_kinematics

        def restart(episodes: EpisodeState) -> EpisodeState:
            new_episodes = self.start_episodes(new_info, state.key)
            new_episodes = new_episodes.replace(step_count=episodes.step_count)
            episodes = select_episodes(has_jumped, new_episodes, episodes)
            return self.update_kinematics(episodes, models, is_stale)

        episodes = episodes.replace(physics=physics, alpha=new_info.alpha)
        episodes = self.physics.apply_if_any(is_stale, restart, episodes)
        return self._replace_episodes(state.replace(models=models), episodes, has_jumped)

    def make_state(
        self, episodes: EpisodeState, models: ModelBatch | None, key: jax.Array
    ) -> EnvState:
        """Wraps existing `episodes`. A state without `models` is valid only for `set_alpha`."""
        robot_info = None if models is None else models.robot_info
        observation = self.compute_observation(episodes, robot_info)
        zeros, all_false = jnp.zeros(len(episodes.alpha)), jnp.zeros(len(episodes.alpha), bool)
        info = {
            "final_observation": observation,
            "headway": zeros,
            "metrics": dict.fromkeys(self.task.metric_names, zeros),
            "diverged": all_false,
            "restarted": all_false,
        }
        if self.task.has_success:
            info["success"] = all_false
        return EnvState(
            episodes=episodes,
            models=models,  # type: ignore[arg-type]
            key=key,
            observation=observation,
            reward=zeros,
            terminated=all_false,
            truncated=all_false,
            info=info,
        )

    def compute_robot_info(self, alpha: jax.Array) -> RobotInfo:
        """Returns the batched `RobotInfo` for `alpha` of shape [envs] or [envs, groups]."""
        return jax.vmap(self.robot_info_path.evaluate)(alpha)

    def build_models(
        self,
        alpha: jax.Array,
        level: Level = FidelityLevel.FULL,
        randomization_key: jax.Array | None = None,
    ) -> ModelBatch:
        """Builds a robot for each row of `alpha` and `randomization_key` (by default, fixed)."""
        path, robot_info = self.morph.path, self.compute_robot_info(alpha)
        model_substep_count = jnp.round(robot_info.period / robot_info.timestep).max()
        stepping = self.physics.make_stepping(model_substep_count, level)

        def build_model(alpha: jax.Array, period: jax.Array, key: jax.Array) -> BackendModels:
            fields = path.compute_varying_fields(alpha)
            fields["opt.timestep"] = period / stepping.substep_count
            if self.scene_shift_matrix.size:
                fields.setdefault("body_pos", path.midpoint_model.body_pos)
            fields = self.randomization.randomize_fields(fields, path.midpoint_model, key)
            return self.physics.build_model(fields, stepping.level)

        if randomization_key is None:
            randomization_key = jax.random.split(jax.random.PRNGKey(0), len(alpha))
        backend_models = jax.vmap(build_model)(alpha, robot_info.period, randomization_key)
        return ModelBatch(robot_info=robot_info, physics=backend_models, stepping=stepping)

    def start_episodes(self, robot_info: RobotInfo, key: jax.Array) -> EpisodeState:
        """Returns new episodes, whose Cartesian positions are zero until `update_kinematics`."""

        def start_episode(robot: RobotInfo, key: jax.Array) -> EpisodeState:
            qpos, qvel, memory = self.task.start(robot, key)
            physics = self.physics.make_state(qpos, qvel, robot.alpha)
            if shifts := self.task.shifts(robot, memory):
                offsets = jnp.array([shifts[name] for name in sorted(shifts)], float)
                physics = physics.replace(shifts=offsets)
            episode = EpisodeState(
                physics=_scale_toward_rest(physics, robot, robot.qpos_presence, robot.dof_presence),
                memory=memory,
                alpha=robot.alpha,
                step_count=jnp.zeros((), int),
                randomization_key=key,
            )
            frames = self._compute_term_frames(robot, episode)
            return episode.replace(history=make_empty_history(self.task, frames))

        return jax.vmap(start_episode)(robot_info, jax.random.split(key, len(robot_info.alpha)))

    def update_kinematics(
        self, episodes: EpisodeState, models: ModelBatch, mask: jax.Array | None = None
    ) -> EpisodeState:
        """Recomputes the Cartesian positions from `qpos`, everywhere or where `mask` is true."""
        if mask is None:
            mask = jnp.ones(len(episodes.alpha), bool)
        backend_models = self._apply_scene_shifts(models, episodes.physics)
        physics = self.physics.update_kinematics(backend_models, episodes.physics, mask)
        return episodes.replace(physics=physics)

    def compute_observation(
        self, episodes: EpisodeState, robot_info: RobotInfo | None = None
    ) -> Observation:
        """Returns the observations. The coordinates of a joint fade out with its presence."""

        def observe(robot: RobotInfo, episode: EpisodeState) -> Observation:
            if self.task.terms:
                frames = self._compute_term_frames(robot, episode)
                obs = assemble_observation(self.task, episode.history, frames)
            else:
                sensed = self.randomization.add_sensor_noise(
                    episode.physics, episode.randomization_key, episode.step_count
                )
                sensed = _scale_toward_rest(sensed, robot, robot.qpos_presence, robot.dof_presence)
                obs = jnp.asarray(self.task.observe(robot, sensed, episode.memory), float)
            hints = self.task.hints(robot, episode.physics, episode.memory)
            return Observation(obs=obs, privileged=jnp.append(2 * robot.alpha - 1, hints))

        if robot_info is None:
            robot_info = self.compute_robot_info(episodes.alpha)
        return jax.vmap(observe)(robot_info, episodes)

    def simulate(
        self,
        physics: PhysicsState,
        models: ModelBatch,
        action: jax.Array,
        latency_fraction: jax.Array | None = None,
    ) -> PhysicsState:
        """Returns the physics state after `action` [envs, action_size], without the task.

        A latency of `latency_fraction` [envs] control periods is approximated by holding the mean
        of the delayed action over the period.
        """
        action = jnp.clip(action, -self.task.action_limit, self.task.action_limit)
        applied_action = action
        if latency_fraction is not None:
            applied_action += latency_fraction[:, None] * (physics.action - action)
        ctrl = action_to_control(applied_action, models.robot_info.control_bounds)
        backend_models = self._apply_scene_shifts(models, physics)
        physics = self.physics.step(backend_models, physics, ctrl, models.stepping)
        return physics.replace(action=action * models.robot_info.actuator_presence)

    def judge(
        self, robot_info: RobotInfo, episodes: EpisodeState, next_physics: PhysicsState
    ) -> Verdict:
        """Returns the batched `Task.judge` for the step from `episodes` to `next_physics`."""

        def judge_step(robot: RobotInfo, episode: EpisodeState, after: PhysicsState) -> Verdict:
            bounds = robot.unscaled_control_bounds
            center, half_width = bounds.mean(axis=1), jnp.diff(bounds)[:, 0] / 2
            # `after.action` is scaled by the actuator's presence, so the center must be too.
            ctrl = center * robot.actuator_presence + half_width * after.action
            verdict = self.task.judge(robot, episode.physics, ctrl, after, episode.memory)
            return verdict.fill_defaults(episode.memory)

        return jax.vmap(judge_step)(robot_info, episodes, next_physics)

    def make_eval_env(self, role: Role) -> "Environment":
        """Returns the unmodified source or target in C MuJoCo, without randomization."""
        return self.make_nominal_env().make_single_robot_env(role)

    def make_single_robot_env(self, role: Role) -> "Environment":
        """Returns the source or the target, with this backend and this randomization."""
        morph, period = Morph.from_robot(self.morph.embeddings[role].robot), self.periods[role]
        return dataclasses.replace(self, morph=morph, periods=(period, period))

    def make_nominal_env(self) -> "Environment":
        """Returns the same robots in C MuJoCo, without randomization."""
        env = self.make_full_fidelity_env()
        return dataclasses.replace(env, randomization=RandomizationOptions())

    def make_full_fidelity_env(self) -> "Environment":
        """Returns the same episodes in C MuJoCo, with all contacts and the original geoms."""
        return dataclasses.replace(self, backend="native", fidelity=FidelityOptions())

    def for_fidelity_level(self, level: int) -> "Environment":
        """Returns an environment that supports `level`. For FULL, `mjx` needs another program."""
        if self.backend != "mjx" or self.fidelity is None or level < FidelityLevel.FULL:
            return self
        fidelity = dataclasses.replace(self.fidelity, high_accuracy=True)
        return dataclasses.replace(self, fidelity=fidelity)

    def use_device(self) -> contextlib.AbstractContextManager[object]:
        """Returns a context whose default device suits the backend: the CPU for `native`."""
        return use_backend_device(self.backend)

    @property
    def action_size(self) -> int:
        return self.morph.path.template_model.nu

    @functools.cached_property
    def observation_size(self) -> int:
        def observe(alpha: jax.Array) -> jax.Array:
            robot_info = self.compute_robot_info(alpha)
            episodes = self.start_episodes(robot_info, jax.random.PRNGKey(0))
            return self.compute_observation(episodes, robot_info).obs

        return jax.eval_shape(observe, np.ones(1, np.float32)).shape[1]

    @property
    def accepted_observation_sizes(self) -> list[int]:
        """The input sizes of a source policy, without and with the task's extra observation."""
        extra = self.task.compute_extra_observation(mujoco.MjData(self.morph.source.robot.model))
        return sorted({self.observation_size, self.observation_size + len(extra)})

    @property
    def period(self) -> float:
        """The target's control period in seconds."""
        return float(self.robot_info_path.interpolators["period"].end)

    @property
    def source_period(self) -> float:
        """The source's control period in seconds."""
        return float(self.robot_info_path.interpolators["period"].start)

    @property
    def control_bounds(self) -> np.ndarray:
        """The target's controls for the actions -1 and 1, as [action_size, 2]."""
        return self.robot_info_path.interpolators["control_bounds"].end

    @functools.cached_property
    def physics(self) -> PhysicsBackend:
        backend_class = get_backend_class(self.backend)
        fields = {"opt.timestep", *self.morph.path.varying_fields}
        fields |= set(self.randomization.randomized_fields)
        if self.scene_shift_matrix.size:
            if not backend_class.supports_scene_shifts:
                raise InputError(f"--backend {self.backend} does not support a task with `shifts`.")
            fields.add("body_pos")
        varying_fields = sorted(fields - {"geom_rgba"})
        return backend_class(self.morph, varying_fields, self.task.reads, self.fidelity)

    @functools.cached_property
    def robot_info_path(self) -> RobotInfoPath:
        servo_span = self.servo_span or self.task.servo_span
        return RobotInfoPath(self.morph, self.task, self.periods, servo_span)

    @functools.cached_property
    def scene_shift_matrix(self) -> np.ndarray:
        """Which bodies of the union each of `Task.shifts` translates, as [nbody, shifts]."""

        def sample_shifts(alpha: jax.Array, key: jax.Array) -> dict[str, jax.Array]:
            robot = self.robot_info_path.evaluate(alpha)
            _, _, memory = self.task.start(robot, key)
            return dict(self.task.shifts(robot, memory))

        shifts = jax.eval_shape(sample_shifts, np.ones((), np.float32), np.zeros(2, np.uint32))
        return build_shift_matrix(self.morph, sorted(shifts))

    def _compute_term_frames(self, robot: RobotInfo, episode: EpisodeState) -> list[jax.Array]:
        return compute_term_frames(self.task, self.randomization, robot, episode)

    def _apply_scene_shifts(self, models: ModelBatch, physics: PhysicsState) -> BackendModels:
        if not self.scene_shift_matrix.size:
            return models.physics
        offsets = (self.scene_shift_matrix[..., None] * physics.shifts[:, None]).sum(axis=2)
        return self.physics.shift_bodies(models.physics, offsets)

    def _replace_episodes(
        self, state: EnvState, episodes: EpisodeState, restarted: jax.Array
    ) -> EnvState:
        """Returns `state` with `episodes` and their observation, and advances its key."""
        return state.replace(
            episodes=episodes,
            key=jax.random.fold_in(state.key, _NEXT_KEY_STREAM),
            observation=self.compute_observation(episodes, state.models.robot_info),
            info=state.info | {"restarted": restarted},
        )


def _broadcast_alpha(alpha: ArrayLike, env_count: int | None, group_count: int) -> jax.Array:
    """Returns `alpha` as [envs] or [envs, groups]."""
    alpha = jnp.asarray(alpha, float)
    if alpha.ndim == 0:
        if env_count is None:
            raise InputError("a scalar alpha requires an environment with an env_count.")
        return jnp.broadcast_to(alpha, env_count)
    row_count = env_count or len(alpha)
    if alpha.shape not in ((row_count,), (row_count, group_count)):
        raise InputError(
            f"alpha must be a scalar or have the shape ({row_count},) or ({row_count}, "
            f"{group_count}), not {alpha.shape}."
        )
    return alpha


def _compute_decay(new_presence: jax.Array, old_presence: jax.Array) -> jax.Array:
    return jnp.where(new_presence < old_presence, new_presence / old_presence, 1)


def _scale_toward_rest(
    state: PhysicsState, robot: RobotInfo, qpos_scale: jax.Array, qvel_scale: jax.Array
) -> PhysicsState:
    """Scales `qpos - qpos0` and `qvel` elementwise."""
    qpos = qpos_scale * state.qpos + (1 - qpos_scale) * robot.qpos0
    return state.replace(qpos=qpos, qvel=qvel_scale * state.qvel)
