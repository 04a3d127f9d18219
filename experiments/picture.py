"""Renders the README's images. The hand's is from the door run of `hand.py`."""

from pathlib import Path

import numpy as np
from common import parse_runs_directory
from PIL import Image, ImageDraw

from rjax import Morph
from rjax.pipeline.path_figures import build_path_scenes
from rjax.pipeline.transfer import TransferJob
from rjax.reporting.rendering import (
    concatenate_images,
    encode_webp,
    render_animations,
    render_morph_path,
)
from rjax.runs.pair_file import Pair

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def render_ant_morph() -> None:
    pair = Pair.load("ant-length-mass")
    images = render_morph_path(Morph.between(pair.source, pair.target))
    concatenate_images(images.values()).save(DOCS_DIRECTORY / "morph.webp", quality=90)


def render_hand_transfer(run_directory: Path) -> None:
    """Animates an episode at each of six α, in a 2 × 3 grid."""
    job = TransferJob.open(run_directory)
    scenes = build_path_scenes(job.run, job.problem.env, job.make_initial_state())
    animations = render_animations(scenes)
    for alpha, frames in animations.items():
        for frame in frames:
            ImageDraw.Draw(frame).text((12, 8), f"alpha = {alpha:g}", "black", font_size=16)
    grid_frames = []
    for frames in zip(*animations.values(), strict=True):
        tiles = [np.asarray(frame) for frame in frames]
        grid_frames.append(Image.fromarray(np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])))
    (DOCS_DIRECTORY / "hand.webp").write_bytes(encode_webp(grid_frames))


if __name__ == "__main__":
    runs_directory = parse_runs_directory(__doc__)
    render_ant_morph()
    render_hand_transfer(runs_directory / "hand-door-evolve-sparse-0")
