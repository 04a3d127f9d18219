"""The figures of a plan: animations of its episodes, and its actual and predicted rewards."""

from collections.abc import Sequence

import numpy as np

from rjax.envs.environment import Environment
from rjax.reporting.charts import plot_line
from rjax.reporting.html import Figures, make_svg_url, make_webp_url
from rjax.reporting.rendering import build_episode_scenes, render_animations
from rjax.rollouts.evaluation import EpisodeBatch
from rjax.runs.run_directory import MetricsRow

_ANIMATED_EPISODE_COUNT = 3


def draw_plan_figures(
    env: Environment, episodes: EpisodeBatch, metrics_rows: Sequence[MetricsRow]
) -> dict[str, Figures]:
    """Returns the figures of a finished plan, by section heading."""
    structure, scenes = env.morph.target.robot.structure, {}
    for index, episode_return in enumerate(episodes.returns[:_ANIMATED_EPISODE_COUNT]):
        caption = f"Episode {index + 1}, with a return of {episode_return:,.0f}"
        scenes[caption] = build_episode_scenes(structure, episodes, index, env.period)
    animations = render_animations(scenes)

    rewards = np.asarray(episodes.transitions.reward)[: episodes.lengths[0], 0]
    rows = [row for row in metrics_rows if row["episode"] == 0]
    charts = {
        "Reward in the first episode": plot_line(
            env.period * np.arange(len(rewards)), rewards, "seconds", "reward"
        ),
        "Predicted reward per step in the first episode": plot_line(
            [row["steps"] for row in rows], [row["reward"] for row in rows], "steps", "reward"
        ),
    }
    return {
        "Planned motion": {
            caption: make_webp_url(frames) for caption, frames in animations.items()
        },
        "Planning": {caption: make_svg_url(chart) for caption, chart in charts.items()},
    }
