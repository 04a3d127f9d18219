"""A software renderer for images and animations of robots. It needs no OpenGL.

Each geom is drawn as the convex hull of its projected points, over its shadow, with the painter's
algorithm.
"""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from rjax.morphology.model.structure import RobotStructure
from rjax.morphology.morph import Morph
from rjax.reporting.scene import Scene

if TYPE_CHECKING:
    from rjax.rollouts.evaluation import EpisodeBatch

PREVIEW_ALPHAS = (0, 0.2, 0.4, 0.6, 0.8, 1)
ANIMATION_SECONDS = 3.0

_FRAMES_PER_SECOND = 25
_LAST_FRAME_MILLISECONDS = 500
_SUPERSAMPLING_FACTOR = 2
BACKGROUND_COLOR = (246, 247, 249)
_GRID_COLOR = (216, 220, 226)
_SHADOW_COLOR = (221, 224, 229)


def render_scenes(scenes: Sequence[Scene], size: tuple[int, int]) -> list[Image.Image]:
    """Renders `scenes` as images of `size` (width, height), at one scale that fits them all."""
    points = np.concatenate([scene.project_with_shadows() for scene in scenes])
    low, high = points.min(axis=0), points.max(axis=0)
    resolution = np.array(size) * _SUPERSAMPLING_FACTOR
    scale = 0.92 * np.min(resolution / np.maximum(high - low, 1e-3))
    return [_render_scene(scene, (low + high) / 2, scale, resolution) for scene in scenes]


def render_animations[K](animations: Mapping[K, Sequence[Scene]]) -> dict[K, list[Image.Image]]:
    """Renders the frames of several `animations` at one scale."""
    all_scenes = [scene for scenes in animations.values() for scene in scenes]
    frames = iter(render_scenes(all_scenes, (360, 260)))
    return {key: [next(frames) for _ in scenes] for key, scenes in animations.items()}


def render_morph_path(morph: Morph) -> dict[float, Image.Image]:
    """Renders the robot in its home pose at each of `PREVIEW_ALPHAS`."""
    structures = [RobotStructure(morph.mujoco(alpha)) for alpha in PREVIEW_ALPHAS]
    scenes = [Scene.from_qpos(structure, structure.home_qpos) for structure in structures]
    return dict(zip(PREVIEW_ALPHAS, render_scenes(scenes, (300, 260)), strict=True))


def build_episode_scenes(
    structure: RobotStructure, episodes: "EpisodeBatch", episode_index: int, period: float
) -> list[Scene]:
    """Applies `sample_scenes` to one of `episodes`."""
    qpos = episodes.qpos[: episodes.lengths[episode_index], episode_index]
    return sample_scenes(structure, qpos, period, episodes.scenery_offsets[episode_index])


def sample_scenes(
    structure: RobotStructure,
    qpos: np.ndarray,
    period: float,
    body_offsets: np.ndarray | None = None,
) -> list[Scene]:
    """Resamples the first `ANIMATION_SECONDS` of `qpos` [time, nq] to the animation frame rate.

    `period` is the time between two rows of `qpos`, in seconds.
    """
    times = np.arange(0, min(ANIMATION_SECONDS, len(qpos) * period), 1 / _FRAMES_PER_SECOND)
    steps = [min(int(time / period), len(qpos) - 1) for time in times]
    return [Scene.from_qpos(structure, qpos[step], body_offsets) for step in steps]


def concatenate_images(images: Iterable[Image.Image]) -> Image.Image:
    """Concatenates `images` of equal height horizontally."""
    return Image.fromarray(np.hstack([np.asarray(image) for image in images]))


def encode_webp(frames: Sequence[Image.Image]) -> bytes:
    """Encodes `frames` as a WebP image, which is a looping animation if there are several."""
    buffer = io.BytesIO()
    durations = [1000 // _FRAMES_PER_SECOND] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    frames[0].save(
        buffer, "WEBP", save_all=True, append_images=frames[1:], duration=durations, method=0
    )
    return buffer.getvalue()


def _render_scene(
    scene: Scene, center: np.ndarray, scale: float, resolution: np.ndarray
) -> Image.Image:
    """Renders `scene` around `center` [2] in camera coordinates, at `scale` pixels per meter."""
    image = Image.new("RGB", tuple(resolution), BACKGROUND_COLOR)
    canvas = ImageDraw.Draw(image)

    def project_to_pixels(points: np.ndarray) -> np.ndarray:
        camera_points = (points - scene.camera_target) @ scene.camera_axes[:2].T
        return (camera_points - center) * [scale, -scale] + resolution / 2

    def compute_outline(points: np.ndarray) -> list[float]:
        pixels = project_to_pixels(points)
        return pixels[ConvexHull(pixels, qhull_options="QJ").vertices].ravel().tolist()

    grid_origin = np.floor(scene.camera_target)  # Grid lines are one meter apart.
    for offset in range(-8, 9):
        for segment in ([[offset, -9, 0], [offset, 9, 0]], [[-9, offset, 0], [9, offset, 0]]):
            endpoints = project_to_pixels(grid_origin + segment).ravel().tolist()
            canvas.line(endpoints, _GRID_COLOR, _SUPERSAMPLING_FACTOR)
    for points in scene.geom_points:
        canvas.polygon(compute_outline(points * [1, 1, 0]), _SHADOW_COLOR)
    camera_z = [points.mean(axis=0) @ scene.camera_axes[2] for points in scene.geom_points]
    for index in np.argsort(camera_z):
        outline = compute_outline(scene.geom_points[index])
        fill_color = tuple((scene.geom_colors[index] * 255).astype(int))
        edge_color = tuple((scene.geom_colors[index] * 130).astype(int))
        canvas.polygon(outline, fill_color)
        canvas.line(outline + outline[:2], edge_color, _SUPERSAMPLING_FACTOR)
    return image.reduce(_SUPERSAMPLING_FACTOR)
