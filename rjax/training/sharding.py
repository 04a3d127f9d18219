"""Executes training runs as one program on all devices that their physics backend can use.

A batch of runs is a `vmap` of the training step, sharded over the runs. A single run is sharded
over its environments, with the algorithm state replicated on each device.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rjax.algorithms.base import Metrics
from rjax.envs.environment import Environment
from rjax.training.state import TrainState
from rjax.training.step import run_train_steps
from rjax.utils.system import WIDE_VECTOR_OPTIONS, get_cpu_count
from rjax.utils.trees import index_tree, stack_trees

_MESH_AXIS = "devices"
_SHARDED = PartitionSpec(_MESH_AXIS)
_REPLICATED = PartitionSpec()
_PER_ENV_FIELDS = ("episodes", "hidden_state")  # of `TrainState`

type _TrainProgram = Callable[[TrainState], tuple[TrainState, Metrics, Metrics]]


class RunProgress(NamedTuple):
    """The status of one run after `run_train_steps`, and the metrics that it returned."""

    iteration: int
    is_finite: bool
    mean_metrics: Metrics
    last_metrics: Metrics


class ShardedTrainer:
    """Trains runs whose states stay on the devices until `get_state` copies them.

    Attributes:
        device_state: The sharded state, with a leading run axis unless there is a single run.
    """

    def __init__(
        self, env: Environment, states: Sequence[TrainState], min_run_count: int = 1
    ) -> None:
        """Transfers `states` to the devices.

        Args:
            env: The environment of all runs.
            states: The state of each run. All have the same pytree structure and shapes.
            min_run_count: The batch is padded to this size with copies of the first run, so that a
                smaller batch reuses the compiled program of a larger one.
        """
        devices = env.physics.get_devices()
        batch_size = max(min_run_count, len(states))
        self._run_count = len(states)
        self._is_batched = batch_size > 1
        if self._is_batched:
            runs_per_device = math.ceil(batch_size / len(devices))
            device_count = math.ceil(batch_size / runs_per_device)
            padding_count = batch_size + -batch_size % device_count - len(states)
            state = stack_trees([*states, *[states[0]] * padding_count])
        else:
            (state,) = states
            env_count = state.config.algorithm.env_count
            device_count = max(
                count for count in range(1, len(devices) + 1) if env_count % count == 0
            )
        mesh = Mesh(devices[:device_count], (_MESH_AXIS,))
        self._train_program = _build_train_program(env, mesh, self._is_batched)
        self.device_state = jax.device_put(state, _get_state_shardings(mesh, self._is_batched))
        self._host_state: TrainState | None = None

    def run_steps(self) -> list[RunProgress]:
        """Applies `run_train_steps` to every run, and returns the progress of each."""
        self.device_state, mean_metrics, last_metrics = self._train_program(self.device_state)
        self._host_state = None
        results = jax.device_get(
            (self.device_state.iteration, self.device_state.is_finite, mean_metrics, last_metrics)
        )
        progress = []
        for index in range(self._run_count):
            iteration, is_finite, mean_metrics, last_metrics = self._select_run(results, index)
            progress.append(
                RunProgress(int(iteration), bool(is_finite), mean_metrics, last_metrics)
            )
        return progress

    def get_state(self, index: int) -> TrainState:
        """Returns the state of run `index`, on the host."""
        if self._host_state is None:
            # A copy, because a NumPy view of a CPU buffer would prevent its donation.
            self._host_state = jax.tree.map(np.array, self.device_state)
        return self._select_run(self._host_state, index)

    def _select_run[T](self, tree: T, index: int) -> T:
        return index_tree(tree, index) if self._is_batched else tree


def _get_state_shardings(mesh: Mesh, is_batched: bool) -> NamedSharding | TrainState:
    """Returns the shardings of a `TrainState`, as a pytree prefix."""
    sharded, replicated = NamedSharding(mesh, _SHARDED), NamedSharding(mesh, _REPLICATED)
    if is_batched:
        return sharded
    shardings = {
        field.name: sharded if field.name in _PER_ENV_FIELDS else replicated
        for field in dataclasses.fields(TrainState)
    }
    return TrainState(**shardings)  # type: ignore[arg-type]


@functools.cache
def _build_train_program(env: Environment, mesh: Mesh, is_batched: bool) -> _TrainProgram:
    def train(state: TrainState) -> tuple[TrainState, Metrics, Metrics]:
        return run_train_steps(env, state)

    program: _TrainProgram = train
    if is_batched:
        program = jax.shard_map(
            jax.vmap(train), mesh=mesh, in_specs=_SHARDED, out_specs=_SHARDED, check_vma=False
        )
    return jax.jit(
        program,
        donate_argnums=0,
        out_shardings=(_get_state_shardings(mesh, is_batched), None, None),
        compiler_options=_get_compiler_options(env, mesh, is_batched),
    )


def _get_compiler_options(env: Environment, mesh: Mesh, is_batched: bool) -> dict[str, int | str]:
    platform = mesh.devices[0].platform
    if platform == "cpu":
        options: dict[str, int | str] = {"xla_cpu_parallel_codegen_split_count": get_cpu_count()}
        if env.backend == "native":
            return {**options, **WIDE_VECTOR_OPTIONS}
        # YNNPACK is fast for the networks, but slow for the many small matrix products of MJX.
        return {**options, "xla_cpu_experimental_ynn_fusion_type": ""}
    # MJX has thousands of small kernels, which leave most of a GPU idle if they run sequentially.
    # But devices that share one run must reach their collectives in the same order.
    has_collectives = not is_batched and mesh.size > 1
    if platform == "gpu" and env.backend == "mjx" and not has_collectives:
        return {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
    return {}
