"""Policy training as a resumable process: several runs that share one compiled program."""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from rjax.envs.environment import Environment
from rjax.physics.base import FidelityLevel
from rjax.pipeline.resume import Position, ResumableProcess, RowLogger
from rjax.runs.run_directory import MetricsRow, RunDirectory
from rjax.runs.training_config import PolicyTrainingConfig
from rjax.training.fidelity_check import is_fidelity_check_due, matches_full_fidelity
from rjax.training.sharding import RunProgress, ShardedTrainer
from rjax.training.state import TrainState

_ALPHA_MILESTONE_COUNT = 5  # The report shows the policy at each fifth of the path.
_LOGGER = logging.getLogger(__name__)


class TrainingProcess(ResumableProcess):
    """Trains runs in groups of equal physics fidelity, with their states resident on the devices.

    Args:
        env: The training environment of all runs.
        runs: The run directories.
        restore_state: Returns the state to continue from, for the index of a run.
        min_run_count: The batch is padded to this size, so that it can reuse a compiled program.
    """

    def __init__(
        self,
        env: Environment,
        runs: Sequence[RunDirectory[PolicyTrainingConfig]],
        restore_state: Callable[[int], TrainState],
        min_run_count: int = 1,
    ) -> None:
        self._env, self._runs = env, runs
        self._restore_state, self._min_run_count = restore_state, min_run_count
        self._host_states: list[TrainState] = []  # stale for the runs in `_group`
        self._positions: list[Position] = []
        self._group: list[int] = []  # the indices of the runs in `_trainer`
        self._group_env = env
        self._trainer: ShardedTrainer | None = None

    def restore(self) -> None:
        self._host_states = jax.device_get([self._restore_state(i) for i in range(len(self._runs))])
        self._positions = [
            Position(int(state.iteration), run.config.iteration_count, run.config.checkpoint_count)
            for run, state in zip(self._runs, self._host_states, strict=True)
        ]

    def get_position(self, index: int) -> Position:
        return self._positions[index]

    def get_state(self, index: int) -> TrainState:
        """Returns the current state of a run, on the host."""
        if self._trainer is not None and index in self._group:
            return self._trainer.get_state(self._group.index(index))
        return self._host_states[index]

    def count_steps(self, index: int) -> int:
        return self._positions[index].completed * self._runs[index].config.batch_size

    def advance(self, log_row: RowLogger, interrupted: threading.Event) -> None:
        if self._trainer is None:
            self._trainer = self._start_next_group()
        raised_levels = {}
        for index, progress in zip(self._group, self._trainer.run_steps(), strict=True):
            previous = self._positions[index]
            self._positions[index] = previous._replace(
                completed=int(progress.iteration), has_failed=not progress.is_finite
            )
            if progress.iteration > previous.completed:
                metrics = {name: float(value) for name, value in progress.mean_metrics.items()}
                log_row(index, {"steps": self.count_steps(index)} | metrics)
                if level := self._check_fidelity(index, previous, progress):
                    raised_levels[index] = level
        if raised_levels or all(self._positions[index].is_final for index in self._group):
            self._end_group(raised_levels)

    def save_checkpoint(self, index: int) -> None:
        # After a NaN update, the rest of the state is from before that update.
        state = self.get_state(index).replace(is_finite=np.True_)
        self._runs[index].checkpoints.save(self._positions[index].completed, state)

    def get_milestone(self, index: int, row: MetricsRow) -> int:
        return int(_ALPHA_MILESTONE_COUNT * row["alpha"]) if self._shows_path() else 0

    def get_tensorboard_directory(self, index: int) -> Path | None:
        run = self._runs[index]
        return run.path / "tensorboard" if run.config.writes_tensorboard else None

    def _shows_path(self) -> bool:
        return self._env.task.has_success and self._env.morph.spec is not None

    def _start_next_group(self) -> ShardedTrainer:
        envs = [
            self._env.for_fidelity_level(int(state.min_fidelity_level))
            for state in self._host_states
        ]
        first_index = next(i for i, position in enumerate(self._positions) if not position.is_final)
        self._group_env = envs[first_index]
        self._group = [index for index, env in enumerate(envs) if env == self._group_env]
        min_run_count = self._min_run_count if self._group_env == self._env else 1
        states = [self._host_states[index] for index in self._group]
        return ShardedTrainer(self._group_env, states, min_run_count)

    def _end_group(self, raised_levels: dict[int, FidelityLevel]) -> None:
        for index in self._group:
            state = self.get_state(index)
            if index in raised_levels:
                level = np.full_like(state.min_fidelity_level, raised_levels[index])
                state = state.replace(min_fidelity_level=level)
            self._host_states[index] = state
        self._trainer = None

    def _check_fidelity(
        self, index: int, previous: Position, progress: RunProgress
    ) -> FidelityLevel | None:
        """Returns the next fidelity level if a check is due and the full model disagrees."""
        level = int(progress.last_metrics["grade"])
        is_due = is_fidelity_check_due(previous.completed, progress.iteration, previous.total)
        if not (is_due and progress.is_finite and level < FidelityLevel.FULL):
            return None
        if matches_full_fidelity(self._group_env, self.get_state(index), progress.last_metrics):
            return None
        next_level = FidelityLevel(level + 1)
        _LOGGER.info(
            f"At step {self.count_steps(index):,} of '{self._runs[index].path}', the policy "
            "performs differently in the full model than in training. Training continues with "
            f"{next_level.name.lower()} physics."
        )
        return next_level
