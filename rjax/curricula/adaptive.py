"""The default curriculum (`evolve`), which adapts to the policy but reaches the target on time.

It measures performance by `headway`: the part of the reward that a stationary robot does not earn.
Headway is discounted by the termination rate, because a robot that falls forward also earns it.

1. **Path evaluation.** The first rollouts spread the environments over α in [0, 1]. They cost no
   extra steps, since the algorithm trains its critic on them. The window then skips the initial
   range of α in which the expert keeps `min_headway_ratio` of its performance on the source. If
   that is the whole path, the rest of the run is fine-tuning.
2. **Progression.** The window moves at the rate that reaches the target at `arrival_fraction`, and
   faster whenever the policy matches the expert's performance on the source. The rate is
   recomputed from the remaining budget, so the saved steps go to the difficult ranges.

The window never waits for a score threshold, which may be unattainable on the target.

A task with a success criterion has a sparse signal, which is lost permanently if the window moves
too far. There, each successful episode advances the window and each unsuccessful one moves it back,
which holds the success rate at `target_success_rate`. That target drops while the window is behind
schedule.
"""

import jax
import jax.numpy as jnp
import optax

from rjax.curricula.base import AlphaWindow
from rjax.curricula.fixed import FixedCurriculum
from rjax.options import option
from rjax.rollouts.unroll import Transition

ALPHA_BIN_COUNT = 8  # resolution of the path evaluation
_MIN_EVALUATION_STEPS = 64  # per environment: enough to reach a steady gait
_MAX_EVALUATION_STEPS = 256  # per environment
_EVALUATION_SAMPLE_COUNT = 8192  # over all environments, within those bounds
_TERMINATION_HORIZON_STEPS = 500  # over which terminations discount the headway
_FAST_ALPHA_STEP = 0.02  # per rollout of at least `_FAST_STEP_SAMPLE_COUNT` transitions
_FAST_STEP_SAMPLE_COUNT = 4096
_MAX_ALPHA_RETREAT = 0.1  # The policy no longer performs on robots that are farther back.
_MIN_SUCCESS_RATE_SCALE = 0.3  # lower bound of the factor on `target_success_rate`


class AdaptiveWindow(AlphaWindow):
    """The window, with the results of the path evaluation.

    Attributes:
        headway_sums: The headway per environment during the path evaluation, [ALPHA_BIN_COUNT].
        termination_sums: The terminations per environment, likewise.
        evaluated_step_count: The steps per environment that these sums cover.
        progress: The fraction of the step budget that was spent at the last update.
        max_low: The largest `low` so far, on a task with a success criterion.
    """

    headway_sums: jax.Array
    termination_sums: jax.Array
    evaluated_step_count: jax.Array
    progress: jax.Array
    max_low: jax.Array


class AdaptiveCurriculum(FixedCurriculum):
    """Evaluates the expert on the path, skips the easy initial range, and traverses the rest."""

    min_headway_ratio: float = option(
        "keep",
        0.4,
        "Initial robots on which the expert keeps this fraction of its headway are skipped.",
        low=0,
        high=1,
    )
    target_success_rate: float = option(
        "bar", 0.35, "Success rate above which the window advances.", low=0.01, high=0.99
    )
    alpha_step_per_episode: float = option(
        "pace", 1e-3, "Change of α per episode, as a factor on (success − --bar).", low=0, high=1
    )

    def init_window(self) -> AdaptiveWindow:
        return AdaptiveWindow(
            low=jnp.zeros(()),
            width=jnp.ones(()),
            headway_sums=jnp.zeros(ALPHA_BIN_COUNT),
            termination_sums=jnp.zeros(ALPHA_BIN_COUNT),
            evaluated_step_count=jnp.zeros(()),
            progress=jnp.zeros(()),
            max_low=jnp.zeros(()),
        )

    def update_window(
        self, window: AlphaWindow, transitions: Transition, progress: jax.Array
    ) -> AlphaWindow:
        assert isinstance(window, AdaptiveWindow)
        if transitions.success is None:
            is_evaluating = window.evaluated_step_count < _get_evaluation_length(transitions)
            next_window = optax.tree.where(
                is_evaluating,
                self._evaluate_path(window, transitions),
                self._advance_by_headway(window, transitions, progress),
            )
        else:
            next_window = self._advance_by_success_rate(
                window, transitions.success.sum(), transitions.done.sum(), progress
            )
        low = jnp.where(progress < self.arrival_fraction, next_window.low, 1)
        return next_window.replace(low=low, progress=progress)

    def _evaluate_path(self, window: AdaptiveWindow, transitions: Transition) -> AdaptiveWindow:
        """Adds a rollout to the sums of each α bin, and skips the easy bins after the last one."""
        bin_indices = (transitions.alpha[0] * ALPHA_BIN_COUNT).astype(int)
        bin_weights = jax.nn.one_hot(bin_indices, ALPHA_BIN_COUNT)
        bin_weights /= bin_weights.sum(axis=0).clip(1)
        headway_sums = window.headway_sums + transitions.headway.sum(axis=0) @ bin_weights
        termination_sums = (
            window.termination_sums + transitions.terminated.sum(axis=0) @ bin_weights
        )
        step_count = window.evaluated_step_count + len(transitions.headway)

        performance = _discount_headway(headway_sums / step_count, termination_sums / step_count)
        is_easy = (performance >= self.min_headway_ratio * performance[0]) & (performance[0] > 0)
        easy_fraction = jnp.cumprod(is_easy).mean()
        is_complete = step_count >= _get_evaluation_length(transitions)
        low = jnp.where(easy_fraction < 1, jnp.maximum(easy_fraction - self.window_width, 0), 1)
        return window.replace(
            low=jnp.where(is_complete, low, 0),
            width=jnp.where(is_complete, self.window_width, 1),
            headway_sums=headway_sums,
            termination_sums=termination_sums,
            evaluated_step_count=step_count,
        )

    def _advance_by_headway(
        self, window: AdaptiveWindow, transitions: Transition, progress: jax.Array
    ) -> AdaptiveWindow:
        remaining_budget = self.arrival_fraction - window.progress
        scheduled_step = (1 - window.low) * (progress - window.progress) / remaining_budget
        source_performance = _discount_headway(
            window.headway_sums[0] / window.evaluated_step_count,
            window.termination_sums[0] / window.evaluated_step_count,
        )
        performance = _discount_headway(transitions.headway.mean(), transitions.terminated.mean())
        is_easy = (performance >= source_performance) & (source_performance > 0)
        sample_scale = min(transitions.headway.size / _FAST_STEP_SAMPLE_COUNT, 1)
        fast_step = is_easy * _FAST_ALPHA_STEP * sample_scale
        low = jnp.minimum(window.low + jnp.maximum(scheduled_step, fast_step), 1)
        return window.replace(low=low)

    def _advance_by_success_rate(
        self,
        window: AdaptiveWindow,
        success_count: jax.Array,
        episode_count: jax.Array,
        progress: jax.Array,
    ) -> AdaptiveWindow:
        # The remaining budget over the remaining path is below 1 while behind schedule.
        schedule_ratio = (1 - progress / self.arrival_fraction) / (1 - window.low).clip(1e-6)
        rate_scale = schedule_ratio.clip(_MIN_SUCCESS_RATE_SCALE, 1)
        required_success_count = episode_count * self.target_success_rate * rate_scale
        alpha_step = self.alpha_step_per_episode * (success_count - required_success_count)
        low = jnp.maximum(window.low + alpha_step, window.max_low - _MAX_ALPHA_RETREAT).clip(0, 1)
        return window.replace(
            low=low, width=jnp.asarray(self.window_width), max_low=jnp.maximum(window.max_low, low)
        )


def _get_evaluation_length(transitions: Transition) -> int:
    """Returns the steps per environment that the path evaluation takes."""
    step_count = _EVALUATION_SAMPLE_COUNT // transitions.headway.shape[1]
    return max(_MIN_EVALUATION_STEPS, min(step_count, _MAX_EVALUATION_STEPS))


def _discount_headway(headway: jax.Array, termination_rate: jax.Array) -> jax.Array:
    return headway / (1 + _TERMINATION_HORIZON_STEPS * termination_rate)
