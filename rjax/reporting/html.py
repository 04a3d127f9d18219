"""Self-contained HTML reports, with images embedded as data URLs."""

import base64
from collections.abc import Sequence

import jinja2
from PIL.Image import Image

from rjax.reporting.rendering import encode_webp

type Figures = dict[str, str]  # data URLs by caption

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rjax.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
)


def render_template(name: str, **values: object) -> str:
    """Renders `templates/<name>.html.jinja`. All `values` are HTML-escaped."""
    return _TEMPLATES.get_template(f"{name}.html.jinja").render(**values)


def make_svg_url(svg: bytes) -> str:
    """Returns the data URL of an SVG document."""
    return _make_data_url("image/svg+xml", svg)


def make_webp_url(frames: Sequence[Image]) -> str:
    """Returns the data URL of a WebP image, which is animated if there are several `frames`."""
    return _make_data_url("image/webp", encode_webp(frames))


def _make_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
