"""A diagram of two robots' joint trees, in which matched joints share a number and a color."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rjax.morphology.model.layout import compute_joint_parents, get_joint_names
from rjax.morphology.model.role import Role
from rjax.morphology.union.alignment import RobotAlignment
from rjax.reporting.rendering import BACKGROUND_COLOR
from rjax.reporting.scene import compute_camera_axes

_AZIMUTH = np.radians(55)  # oblique, so that left and right limbs do not overlap
_UNMATCHED_COLOR = "#80858c"
_LINK_COLOR = "#c3c8d0"
# In pixels:
_FONT_SIZE = 14
_ROW_HEIGHT = 22
_MARGIN = 40
_MIN_HEIGHT = 480
_MARKER_RADIUS = 5


class JointLabel(NamedTuple):
    text: str
    color: str


def build_joint_labels(alignment: RobotAlignment, role: Role) -> list[JointLabel]:
    """Returns a label for each joint of one robot. A matched joint's starts with the pair index."""
    names = get_joint_names(alignment.models[role])
    labels = [JointLabel(f"{name} (unmatched)", _UNMATCHED_COLOR) for name in names]
    for pair_index, pair in enumerate(alignment.match.joints.items(), start=1):
        warning = " DOUBTFUL" if pair[Role.SOURCE] in alignment.match.doubts else ""
        hue = round(137.5 * pair_index) % 360  # The golden angle separates consecutive hues.
        labels[pair[role]] = JointLabel(
            f"{pair_index}  {names[pair[role]]}{warning}", f"hsl({hue}, 80%, 34%)"
        )
    return labels


def render_match_diagram(alignment: RobotAlignment, width: int) -> Image.Image:
    """Renders the source and the target side by side in the aligned pose, `width` pixels wide."""
    row_count = (max(model.njnt for model in alignment.models) + 1) // 2
    height = max(_MIN_HEIGHT, row_count * _ROW_HEIGHT + 2 * _MARGIN)
    image = Image.new("RGB", (width, height), BACKGROUND_COLOR)
    for role in Role:
        image.paste(_render_robot(alignment, role, width // 2, height), (role * (width // 2), 0))
    return image


def _render_robot(alignment: RobotAlignment, role: Role, width: int, height: int) -> Image.Image:
    """Renders one joint tree in the middle 40% of an image, between two columns of labels."""
    image = Image.new("RGB", (width, height), BACKGROUND_COLOR)
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT_SIZE)
    canvas.text((width / 2, _MARGIN / 2), role.label, "black", font, anchor="mm")
    model, pose = alignment.models[role], alignment.aligned_poses[role]
    if not model.njnt:
        return image

    points = np.stack([pose.anchors, pose.link_coms]) @ compute_camera_axes(_AZIMUTH)[:2].T
    low, high = points.min(axis=(0, 1)), points.max(axis=(0, 1))
    scale = np.min(np.array([0.36 * width, height - 3 * _MARGIN]) / np.maximum(high - low, 1e-3))
    anchors, link_coms = (points - (low + high) / 2) * [scale, -scale] + [width / 2, height / 2]
    parent_ids = compute_joint_parents(model)
    for joint_id, parent_id in enumerate(parent_ids):
        if parent_id >= 0:
            canvas.line([*anchors[parent_id], *anchors[joint_id]], _LINK_COLOR, 5)
        if joint_id not in parent_ids:
            canvas.line([*anchors[joint_id], *link_coms[joint_id]], _LINK_COLOR, 5)

    labels = build_joint_labels(alignment, role)
    max_label_width = max(font.getlength(f" {label.text} ") for label in labels)
    font = ImageFont.load_default(_FONT_SIZE * min(1, 0.29 * width / max_label_width))
    columns = np.array_split(np.argsort(anchors[:, 0], kind="stable"), 2)
    for joint_ids, x, text_anchor in zip(
        columns, (0.3 * width, 0.7 * width), ("rm", "lm"), strict=True
    ):
        rows = np.linspace(_MARGIN, height - _MARGIN, 2 * len(joint_ids) + 1)[1::2]
        for joint_id, y in zip(joint_ids[np.argsort(anchors[joint_ids, 1])], rows, strict=True):
            text, color = labels[joint_id]
            canvas.line([x, y, *anchors[joint_id]], color)
            canvas.circle(anchors[joint_id].tolist(), _MARKER_RADIUS, color)
            canvas.text((x, y), f" {text} ", color, font, anchor=text_anchor)
    return image
