"""Charts, returned as SVG documents."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

type ReferenceLines = Mapping[str, float]  # y of at most two horizontal lines, by legend label

_PRIMARY_COLOR = "#2b6cb0"
_MUTED_COLOR = "#a0aec0"
_REFERENCE_LINE_COLORS = ("#b7791f", "#2f855a")
_MAX_TICK_COUNT = 12  # per heat map axis; a larger grid also gets no text in its cells


class Band(NamedTuple):
    """A line `y(x)` with a shaded region from `low` to `high`. All have shape [points]."""

    x: ArrayLike
    y: ArrayLike
    low: ArrayLike
    high: ArrayLike


def plot_line(
    x: ArrayLike,
    y: ArrayLike,
    x_label: str,
    y_label: str,
    reference_lines: ReferenceLines | None = None,
) -> bytes:
    """Plots `y` against `x`, both of shape [points]."""
    figure, axes = _create_figure(x_label, y_label)
    axes.plot(x, y, color=_PRIMARY_COLOR, marker="o", markersize=2)
    _decorate_line_axes(axes, {}, reference_lines or {})
    return _encode_svg(figure)


def plot_bands(
    bands: Mapping[str, Band],
    x_label: str,
    y_label: str,
    reference_lines: ReferenceLines | None = None,
) -> bytes:
    """Plots `bands`. Their keys are the legend labels, which a single band does not show."""
    figure, axes = _create_figure(x_label, y_label)
    lines = {}
    for label, (x, y, low, high) in bands.items():
        (lines[label],) = axes.plot(x, y, linewidth=1.2)
        axes.fill_between(x, low, high, color=lines[label].get_color(), alpha=0.12, linewidth=0)
    _decorate_line_axes(axes, lines if len(lines) > 1 else {}, reference_lines or {})
    return _encode_svg(figure)


def plot_bars(bars: Mapping[str, tuple[float, float]], x_label: str) -> bytes:
    """Plots one horizontal bar per `label: (value, error)` entry, from top to bottom."""
    figure, axes = _create_figure(x_label, "")
    values, errors = np.transpose(list(bars.values()))
    positions = -np.arange(len(bars))
    axes.barh(positions, values, xerr=errors, color=_PRIMARY_COLOR, error_kw={"lw": 0.8})
    axes.set_yticks(positions, bars, size="x-small", parse_math=False)
    return _encode_svg(figure)


def plot_contacts(contacts: np.ndarray, period: float) -> bytes:
    """Plots a bar wherever `contacts` [time, feet] is true. `period` is the step in seconds."""
    figure, axes = _create_figure("seconds", "foot, from the rear left around the front")
    times = period * np.arange(len(contacts))
    for foot, has_contact in enumerate(contacts.T, start=1):
        axes.fill_between(times, foot - 0.3, foot + 0.3, has_contact, color=_PRIMARY_COLOR, lw=0)
    axes.set_yticks(range(1, contacts.shape[1] + 1))
    return _encode_svg(figure)


def plot_heat_map(
    x: Sequence[float],
    y: Sequence[float],
    values: Sequence[float],
    x_label: str,
    y_label: str,
    format_value: Callable[[float], str] | None = None,
) -> bytes:
    """Plots `values[i]` at `(x[i], y[i])` as a color.

    Points that fill at least half of a grid are drawn as cells, with `format_value(value)` as their
    text if the grid is small. Other points are drawn as a scatter plot.
    """
    figure, axes = _create_figure(x_label, y_label)
    x_ticks, column_indices = np.unique(x, return_inverse=True)
    y_ticks, row_indices = np.unique(y, return_inverse=True)
    if 2 * len(values) < len(y_ticks) * len(x_ticks):
        points = axes.scatter(x, y, c=values)
        axes.set_xscale(_choose_axis_scale(x_ticks))
        axes.set_yscale(_choose_axis_scale(y_ticks))
        figure.colorbar(points)
        return _encode_svg(figure)

    grid = np.full((len(y_ticks), len(x_ticks)), np.nan)
    grid[row_indices, column_indices] = values
    image = axes.imshow(grid, origin="lower", aspect="auto", interpolation="none")
    for axis, ticks in ((axes.xaxis, x_ticks), (axes.yaxis, y_ticks)):
        indices = np.arange(0, len(ticks), math.ceil(len(ticks) / _MAX_TICK_COUNT))
        axis.set_ticks(indices, [f"{tick:.3g}" for tick in ticks[indices]], size="small")
    if format_value and max(grid.shape) <= _MAX_TICK_COUNT:
        font_size = min(9, 40 / len(x_ticks))
        for column, row, value in zip(column_indices, row_indices, values, strict=True):
            is_bright = np.asarray(image.norm(np.asarray(value))) > 0.5
            color = "black" if is_bright else "white"
            text = format_value(value)
            axes.text(column, row, text, color=color, ha="center", va="center", size=font_size)
    figure.colorbar(image)
    return _encode_svg(figure)


def plot_family_tree(edges: np.ndarray, is_highlighted: np.ndarray) -> bytes:
    """Plots the parent-child edges of a design search.

    Args:
        edges: The (generation, fitness) of both endpoints of each edge, [edges, 2, 2].
        is_highlighted: Which edges to emphasize, bool[edges].
    """
    figure, axes = _create_figure("generation", "fitness")
    layers = ((edges, _MUTED_COLOR, 0.4), (edges[is_highlighted], _PRIMARY_COLOR, 1.2))
    for segments, color, line_width in layers:
        # A NaN vertex after each segment lets one polyline draw all of them.
        vertices = np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
        axes.plot(vertices[:, 0], vertices[:, 1], color=color, linewidth=line_width)
    return _encode_svg(figure)


def _choose_axis_scale(sorted_ticks: np.ndarray) -> str:
    return "log" if 0 < 10 * sorted_ticks[0] <= sorted_ticks[-1] else "linear"


def _decorate_line_axes(
    axes: "Axes", labeled_lines: Mapping[str, "Line2D"], reference_lines: ReferenceLines
) -> None:
    """Adds the reference lines, the legend and the grid, and extends the view to the origin."""
    from matplotlib.ticker import EngFormatter

    lines = dict(labeled_lines)
    for (label, y), color in zip(reference_lines.items(), _REFERENCE_LINE_COLORS, strict=False):
        lines[label] = axes.axhline(y, color=color, linestyle="--", linewidth=1)
    if lines:
        legend = axes.legend(lines.values(), lines, frameon=False, fontsize="x-small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    if axes.get_xlabel() == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.grid(alpha=0.25)


def _create_figure(x_label: str, y_label: str) -> tuple["Figure", "Axes"]:
    # Importing Matplotlib takes almost a second, so it is deferred until a chart is drawn.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _encode_svg(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type")))
    return buffer.getvalue()
