"""The figures of a transfer's report that show the path between the robots."""

import functools

import numpy as np

from rjax.envs.environment import Environment
from rjax.morphology.model.structure import RobotStructure
from rjax.morphology.morph import Morph
from rjax.pipeline.problem import Problem
from rjax.reporting.charts import plot_line
from rjax.reporting.html import Figures, make_svg_url, make_webp_url
from rjax.reporting.rendering import (
    PREVIEW_ALPHAS,
    build_episode_scenes,
    render_animations,
    render_morph_path,
)
from rjax.reporting.scene import Scene
from rjax.rollouts.evaluation import evaluate_policy
from rjax.runs.run_directory import RunDirectory
from rjax.runs.transfer_config import TransferConfig
from rjax.training.state import TrainState
from rjax.utils.interrupts import defer_interrupt

_SCORE_ALPHAS = np.linspace(0, 1, 11)
_EPISODES_PER_SCORE = 2
_EPISODES_PER_ANIMATION = 3  # The one with the median return is shown.


def draw_path(morph: Morph) -> Figures:
    """Draws the robot in its home pose at several α."""
    images = render_morph_path(morph)
    return {f"α = {alpha:g}": make_webp_url([image]) for alpha, image in images.items()}


def draw_path_episodes(
    run: RunDirectory[TransferConfig], env: Environment, initial_state: TrainState
) -> Figures:
    """Animates the episodes of `build_path_scenes`."""
    animations = render_animations(build_path_scenes(run, env, initial_state))
    return {f"α = {alpha:g}": make_webp_url(frames) for alpha, frames in animations.items()}


def build_path_scenes(
    run: RunDirectory[TransferConfig], env: Environment, initial_state: TrainState
) -> dict[float, list[Scene]]:
    """Returns an episode at several α, each under the checkpoint that was trained nearest to it."""
    env, numbers = env.make_nominal_env(), run.checkpoints.list_numbers()
    row_alphas = {row["steps"] // run.config.batch_size: row["alpha"] for row in run.read_metrics()}
    checkpoint_alphas = {n: row_alphas[n] for n in numbers if n in row_alphas} | {0: 0.0}
    scenes = {}
    for alpha in PREVIEW_ALPHAS:
        # Ties go to the earliest checkpoint at the source, and to the latest elsewhere.
        candidates = sorted(checkpoint_alphas, reverse=alpha > 0)
        number = min(candidates, key=lambda n: abs(checkpoint_alphas[n] - alpha))
        state = run.checkpoints.restore(number, initial_state) if number in numbers else None
        policy, alphas = (state or initial_state).policy, np.full(_EPISODES_PER_ANIMATION, alpha)
        with defer_interrupt():
            episodes = evaluate_policy(env, policy, alphas, run.config.seed)
        structure = RobotStructure(env.morph.mujoco(alpha))
        scenes[alpha] = build_episode_scenes(structure, episodes, episodes.median_index, env.period)
    return scenes


@functools.lru_cache(maxsize=8)  # Cells of a sweep share their problem, and so this chart.
def plot_source_policy_scores(problem: Problem) -> str:
    """Returns the data URL of a chart of the untrained source policy's score against α."""
    env, alphas = problem.env.make_nominal_env(), np.repeat(_SCORE_ALPHAS, _EPISODES_PER_SCORE)
    with defer_interrupt():
        episodes = evaluate_policy(env, problem.union_policy, alphas, 0)
    scores = episodes.scores.reshape(-1, _EPISODES_PER_SCORE).mean(axis=1)
    return make_svg_url(plot_line(_SCORE_ALPHAS, scores, "α", "score"))
