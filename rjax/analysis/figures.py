"""The charts and robot images of an analysis report.

The columns keep the names of the CSV files. `slope` is the derivative of the reward with respect to
α. A `group` is a set of model parameters with its own α, and its `effect` is the change in return,
relative to the source's, from moving that group to the target, by a linear regression.
"""

from collections.abc import Sequence

import numpy as np

from rjax.morphology.model.structure import RobotStructure
from rjax.morphology.morph import Morph
from rjax.reporting import charts
from rjax.reporting.html import Figures, make_svg_url, make_webp_url
from rjax.reporting.rendering import render_scenes
from rjax.reporting.scene import Scene
from rjax.reporting.tables import TableRow

_MAX_BAR_COUNT = 16
_STANDARD_ERROR_MULTIPLE = 2  # for bands and error bars
# The relative effect that gets the full color, unless some link has a larger one.
_MIN_COLOR_SCALE = 0.1
_NEUTRAL_COLOR = np.array([0.8, 0.8, 0.8])
_NEGATIVE_COLOR = np.array([0.85, 0.1, 0.1])
_POSITIVE_COLOR = np.array([0.15, 0.4, 0.8])


def plot_metrics_by_alpha(
    path_rows: Sequence[TableRow], checkpoint_rows: Sequence[TableRow]
) -> Figures:
    """Plots the rows of `path.csv` and of `checkpoints.csv` against α."""
    columns = {name: np.array([row[name] for row in path_rows]) for name in path_rows[0]}

    def plot_with_error(name: str) -> bytes:
        mean, margin = columns[name], _STANDARD_ERROR_MULTIPLE * columns[f"{name}_error"]
        band = charts.Band(x=columns["alpha"], y=mean, low=mean - margin, high=mean + margin)
        return charts.plot_bands({"": band}, "α", name)

    svgs = {
        "The expert's score": plot_with_error("score"),
        "Rate of change of the dynamics": charts.plot_line(
            columns["alpha"], columns["dynamics_rate"], "α", "change per unit of α"
        ),
    }
    if path_rows[0]["slope"] is not None:
        svgs["The derivative of the expert's reward"] = plot_with_error("slope")
    if checkpoint_rows:
        svgs["Each checkpoint's score"] = charts.plot_heat_map(
            x=[row["alpha"] for row in checkpoint_rows],
            y=[row["steps"] for row in checkpoint_rows],
            values=[row["score"] for row in checkpoint_rows],
            x_label="α",
            y_label="steps",
        )
    return {caption: make_svg_url(svg) for caption, svg in svgs.items()}


def plot_effects(group_rows: Sequence[TableRow]) -> Figures:
    """Plots the rows of `groups.csv` with the largest absolute effects, in their given order."""
    largest_rows = sorted(group_rows, key=lambda row: -abs(row["effect"]))[:_MAX_BAR_COUNT]
    bars = {
        row["group"]: (100 * row["effect"], 100 * _STANDARD_ERROR_MULTIPLE * row["effect_error"])
        for row in group_rows
        if row in largest_rows
    }
    svg = charts.plot_bars(bars, "% of the return on the source")
    return {"Each group's effect": make_svg_url(svg)}


def render_effects(morph: Morph, effects: np.ndarray) -> Figures:
    """Renders both robots with each link colored by the sum of its groups' `effects` [groups].

    Red is a negative effect, and blue a positive one.
    """
    union = morph.path.template_model
    body_effects = np.bincount(morph.path.groups.body_ids, effects, union.nbody)
    color_scale = max(np.abs(body_effects[1:]).max(), _MIN_COLOR_SCALE)
    geom_effects = (body_effects / color_scale)[union.body_weldid[union.geom_bodyid], None]
    full_colors = np.where(geom_effects < 0, _NEGATIVE_COLOR, _POSITIVE_COLOR)
    colors = _NEUTRAL_COLOR + np.abs(geom_effects).clip(0, 1) * (full_colors - _NEUTRAL_COLOR)
    scenes = []
    for alpha in (0, 1):
        model = morph.mujoco(alpha)
        model.geom_rgba[:, :3] = colors
        structure = RobotStructure(model)
        scenes.append(Scene.from_qpos(structure, structure.home_qpos))
    source_image, target_image = render_scenes(scenes, (440, 290))
    return {
        "The source": make_webp_url([source_image]),
        "The target": make_webp_url([target_image]),
    }
