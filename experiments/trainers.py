"""PPO training with rjax, Brax and Stable-Baselines3, instrumented for `speed.py`.

Each trainer uses 64 × 64 networks, the same batch shape, and the reward of a Gymnasium task.
"""

import contextlib
import copy
import dataclasses
import functools
import itertools
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from common import GYMNASIUM_ENVS
from peers import run_brax_ppo
from real_robots import get_robot_path

if TYPE_CHECKING:
    import mujoco
    from brax.envs import Env

    from rjax.envs.environment import Environment
    from rjax.envs.state import EpisodeState
    from rjax.morphology.loaders.load import RobotLike
    from rjax.pipeline.training_job import PolicyTrainingJob
    from rjax.tasks.gymnasium import GymnasiumLocomotion

type PolicyFunction = Callable[[np.ndarray], Any]

UPDATES_PER_SNAPSHOT = 8
MIN_SNAPSHOT_COUNT = 4
HIDDEN_LAYER_SIZES = (64, 64)


@dataclasses.dataclass(frozen=True)
class BenchmarkRobot:
    name: str
    task_name: str
    goal_score: float
    brax_asset: str | None = None  # Brax's own simplified file

    @property
    def brax_path(self) -> str:
        if self.brax_asset is None:
            return get_robot_path(self.name)
        return str(files("brax") / "envs/assets" / self.brax_asset)


class Snapshot(NamedTuple):
    step_count: int
    timestamp: float
    policy: PolicyFunction | None


class TimeLimitReached(Exception):
    """Stops another library's training from inside its callback."""


@dataclasses.dataclass
class TrainingRecord:
    """The measurements of one training, with a snapshot every `UPDATES_PER_SNAPSHOT` updates."""

    physics_description: str
    robot: "RobotLike"
    snapshots: list[Snapshot] = dataclasses.field(default_factory=list)
    physics_steps_per_second: float = 0.0  # without the policy, the task and the updates

    def add_snapshot(self, step_count: int, policy: PolicyFunction, max_seconds: float) -> None:
        """Appends a snapshot, and raises `TimeLimitReached` `max_seconds` after the first one."""
        self.snapshots.append(Snapshot(int(step_count), time.time(), policy))
        elapsed_seconds = self.snapshots[-1].timestamp - self.snapshots[0].timestamp
        if len(self.snapshots) >= MIN_SNAPSHOT_COUNT and elapsed_seconds > max_seconds:
            raise TimeLimitReached


def make_heavier_copy(robot: "RobotLike") -> "mujoco.MjSpec":
    """Returns the robot with 10% thicker and 20% heavier limbs."""
    from rjax.morphology.loaders.load import load_robot

    spec = load_robot(robot).spec.copy()
    for body in spec.bodies[1:]:
        body.mass *= 1.2
        for geom in body.geoms:
            geom.size[0] *= 1.1
    return spec


def get_benchmark_task(name: str) -> "GymnasiumLocomotion":
    """Returns a built-in task or "go1", which this also registers under that name."""
    from rjax.tasks.loading import make_task, register_task_instance

    if name == "go1":  # The Ant's control cost is far too high for the Go1's servo angles.
        register_task_instance(dataclasses.replace(make_task("ant"), control_cost=0.01), name)
    return make_task(name)


def train_with_rjax(
    robot: "RobotLike", task_name: str, source: "RobotLike | None" = None, **options: Any
) -> TrainingRecord:
    """Trains from scratch or, given `source`, along the path from it. There is no time limit."""
    from rjax.policy_transfer.policy_mapping import map_policy_to_target

    get_benchmark_task(task_name)
    timestamps, fidelity_levels = {}, []

    def record_progress(run: object, row: dict[str, float]) -> None:
        timestamps[row["steps"]] = time.time()
        fidelity_levels.append(int(row["grade"]))

    with tempfile.TemporaryDirectory() as output_directory:
        job = _create_job(robot, source, output_directory, options | {"task": task_name})
        job.train(record_progress)
        template, checkpoints = job.make_initial_state(), job.run.checkpoints
        states = [checkpoints.restore(number, template) for number in checkpoints.list_numbers()]
    env, policies = job.training_env, {}
    for state in states:
        step_count = int(state.iteration) * job.config.batch_size
        policies[step_count] = map_policy_to_target(env, state.policy).__call__
    description, steps_per_second = _measure_physics(env, states[-1].episodes, fidelity_levels)
    return TrainingRecord(
        physics_description=description,
        robot=robot,
        snapshots=[
            Snapshot(step_count, timestamp, policies.get(step_count))
            for step_count, timestamp in timestamps.items()
        ],
        physics_steps_per_second=steps_per_second,
    )


def train_with_brax(
    robot: BenchmarkRobot, batch: dict[str, int], max_seconds: float
) -> TrainingRecord:
    """Trains on Brax's own file if it has one, with the solver settings of Brax's MJX robots."""
    import jax

    env, neutral_control = _make_brax_env(robot)
    substep_count = get_benchmark_task(robot.task_name).frame_skip
    description = f"mjx: {substep_count} Euler substeps, 1 Newton step"
    if robot.brax_asset:
        description += ", its own file"
    record = TrainingRecord(description, robot.brax_path)

    def record_snapshot(step_count: int, make_policy: Callable, params: object) -> None:
        policy = make_policy(jax.device_get(params), deterministic=True)
        if step_count:
            record.add_snapshot(step_count, jax.jit(lambda obs: policy(obs, None)[0]), max_seconds)

    max_snapshot_count = 2000
    with contextlib.suppress(TimeLimitReached):
        run_brax_ppo(
            env,
            HIDDEN_LAYER_SIZES,
            num_timesteps=max_snapshot_count
            * UPDATES_PER_SNAPSHOT
            * batch["envs"]
            * batch["unroll"],
            num_evals=max_snapshot_count + 1,
            num_envs=batch["envs"],
            unroll_length=batch["unroll"],
            batch_size=batch["envs"] // batch["minibatches"],
            num_minibatches=batch["minibatches"],
            num_updates_per_batch=batch["epochs"],
            learning_rate=6e-4,
            discounting=0.97,
            entropy_cost=1e-3,
            run_evals=False,
            policy_params_fn=record_snapshot,
        )

    timed_step_count = 64

    @jax.jit
    @jax.vmap
    def simulate(key: jax.Array) -> jax.Array:
        data = env.reset(key).pipeline_state
        return jax.lax.fori_loop(
            0, timed_step_count, lambda _, data: env.pipeline_step(data, neutral_control), data
        ).q

    keys = jax.random.split(jax.random.PRNGKey(0), batch["envs"])
    seconds = _time_second_call(lambda: simulate(keys).block_until_ready())
    record.physics_steps_per_second = timed_step_count * len(keys) / seconds
    return record


def train_with_sb3(
    robot: BenchmarkRobot, batch: dict[str, int], max_seconds: float
) -> TrainingRecord:
    """Trains in Gymnasium on the unmodified file, in one process as Stable-Baselines3 advises."""
    import gymnasium
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from rjax.morphology.loaders.load import load_robot
    from rjax.morphology.model.actuators import action_to_control

    loaded_robot, task = load_robot(get_robot_path(robot.name)), get_benchmark_task(robot.task_name)
    env_id, env_arguments = GYMNASIUM_ENVS.get(robot.task_name, GYMNASIUM_ENVS["ant"])
    env_arguments = env_arguments | {"ctrl_cost_weight": task.control_cost}
    bounds = task.control_bounds(loaded_robot, task.servo_span).astype(np.float32)
    with tempfile.TemporaryDirectory() as directory:
        robot_path = Path(directory, "robot.xml")
        loaded_robot.save(robot_path)

        def make_env() -> gymnasium.Env:
            return gymnasium.wrappers.TransformAction(
                gymnasium.make(env_id, xml_file=str(robot_path), **env_arguments),
                lambda action: action_to_control(action, bounds),
                gymnasium.spaces.Box(-1, 1, (len(bounds),)),
            )

        envs = VecNormalize(DummyVecEnv([make_env] * batch["envs"]))
    rollout_size = batch["envs"] * batch["unroll"]
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=batch["unroll"],
        batch_size=rollout_size // batch["minibatches"],
        n_epochs=batch["epochs"],
        learning_rate=6e-4,
        gae_lambda=0.9,
        policy_kwargs={"log_std_init": -1},
        seed=0,
        device="cpu",
    )
    record = TrainingRecord("C MuJoCo: the file's own", get_robot_path(robot.name))
    update_counter = itertools.count()

    class SnapshotCallback(BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_start(self) -> None:
            update_count = next(update_counter)
            if update_count == 0 or update_count % UPDATES_PER_SNAPSHOT:
                return
            weights, statistics = copy.deepcopy(model.policy.state_dict()), envs.obs_rms.copy()

            def compute_action(obs: np.ndarray) -> np.ndarray:
                model.policy.load_state_dict(weights)
                obs = ((obs - statistics.mean) / np.sqrt(statistics.var + 1e-8)).clip(-10, 10)
                return model.predict(obs, deterministic=True)[0]

            record.add_snapshot(update_count * rollout_size, compute_action, max_seconds)

    torch.set_num_threads(1)
    with contextlib.suppress(TimeLimitReached):
        model.learn(10**9, SnapshotCallback())

    mujoco_envs, neutral_control = [env.unwrapped for env in envs.envs], bounds.mean(axis=1)

    def simulate() -> None:
        for env in mujoco_envs:
            env.do_simulation(neutral_control, env.frame_skip)

    record.physics_steps_per_second = len(mujoco_envs) / _time_second_call(simulate)
    return record


def _time_second_call(function: Callable[[], object]) -> float:
    """Returns the seconds that `function` takes after a warm-up call."""
    function()
    start_time = time.time()
    function()
    return time.time() - start_time


def _create_job(
    robot: "RobotLike", source: "RobotLike | None", output_directory: str, options: dict[str, Any]
) -> "PolicyTrainingJob":
    import jax

    from rjax.morphology.model.role import Role
    from rjax.networks.policy import Policy
    from rjax.pipeline.single_robot import create_training
    from rjax.pipeline.transfer_request import TransferRequest
    from rjax.runs.pair_file import Pair

    if source is None:
        return create_training(robot, output_directory, options)
    policy = options.pop("policy", None)
    if policy is None:
        options |= {"method": "fixed", "expert_steps": 2**17}
        options["steps"] += options["expert_steps"]
    request = TransferRequest.from_arguments(Pair.from_arguments(source, robot), policy)
    job = request.create_job(request.resolve_config(options), output_directory)
    if policy is None:  # An untrained expert suffices for timing.
        env = job.problem.env.make_eval_env(Role.SOURCE)
        layer_sizes = env.observation_size, *HIDDEN_LAYER_SIZES, env.action_size
        expert = jax.device_get(Policy.create(jax.random.PRNGKey(0), layer_sizes))
        job.problem = dataclasses.replace(job.problem, source_policy=expert)
    return job


def _measure_physics(
    env: "Environment", episodes: "EpisodeState", fidelity_levels: list[int]
) -> tuple[str, float]:
    """Returns a description and the steps/s of the physics alone, at this mix of levels."""
    import jax

    from rjax.physics.base import FidelityLevel

    timed_step_count = 16

    @jax.jit
    def simulate(episodes: "EpisodeState", level: int) -> object:
        models = env.build_models(episodes.alpha, level)
        control = models.robot_info.control_bounds.mean(axis=-1)
        return jax.lax.fori_loop(
            0,
            timed_step_count,
            lambda _, states: env.physics.step(models.physics, states, control, models.stepping),
            episodes.physics,
        )

    def simulate_and_wait(level: int) -> None:
        jax.block_until_ready(simulate(episodes, level))

    mean_seconds, level_descriptions = 0.0, []
    for level in sorted(set(fidelity_levels)):
        fraction = fidelity_levels.count(level) / len(fidelity_levels)
        with env.use_device():
            mean_seconds += fraction * _time_second_call(
                functools.partial(simulate_and_wait, level)
            )
        substep_count = env.build_models(episodes.alpha[:1], level).stepping.substep_count
        level_name = FidelityLevel(level).name.lower()
        level_descriptions.append(f"{fraction:.0%} {level_name} ({substep_count} substeps)")
    description = f"{env.backend}: {', '.join(level_descriptions)}"
    return description, timed_step_count * len(episodes.alpha) / mean_seconds


def _make_brax_env(robot: BenchmarkRobot) -> tuple["Env", np.ndarray]:
    """Returns the robot's task as a Brax environment, and the control of a zero action."""
    import jax
    import jax.numpy as jnp
    import mujoco
    from brax import base
    from brax.envs.base import PipelineEnv, State
    from brax.io import mjcf

    from rjax.morphology.loaders.load import load_robot
    from rjax.morphology.model.actuators import action_to_control

    task = get_benchmark_task(robot.task_name)
    if robot.brax_asset:  # Brax's loader fuses welded bodies, which makes steps faster.
        model = mjcf.load_mjmodel(robot.brax_path)
    else:
        model = load_robot(robot.brax_path).model
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_EULERDAMP
    model.opt.iterations = 1
    model.opt.ls_iterations = 4
    bounds = task.control_bounds(load_robot(robot.brax_path), task.servo_span)
    unobserved_qpos_count = 2 if task.root_type == "free" else 1
    min_height, max_height = task.healthy_height_range

    def compute_observation(data: base.State) -> jax.Array:
        return jnp.concatenate([data.q[unobserved_qpos_count:], data.qd])

    class LocomotionEnv(PipelineEnv):
        def reset(self, rng: jax.Array) -> State:
            noise = task.reset_noise * jax.random.uniform(rng, (model.nq + model.nv,), minval=-1)
            data = self.pipeline_init(model.qpos0 + noise[: model.nq], noise[model.nq :])
            return State(data, compute_observation(data), reward=jnp.zeros(()), done=jnp.zeros(()))

        def step(self, state: State, action: jax.Array) -> State:
            control = action_to_control(action, bounds)
            data = self.pipeline_step(state.pipeline_state, control)
            speed = (data.q[0] - state.pipeline_state.q[0]) / self.dt
            is_healthy = (min_height < data.q[2]) & (data.q[2] < max_height)
            reward = task.speed_weight * speed + task.healthy_reward * is_healthy
            return state.replace(
                pipeline_state=data,
                obs=compute_observation(data),
                reward=jnp.nan_to_num(reward - task.control_cost * (control**2).sum()),
                done=1.0 - is_healthy,
            )

    env = LocomotionEnv(mjcf.load_model(model), backend="mjx", n_frames=task.frame_skip)
    return env, bounds.mean(axis=1)
