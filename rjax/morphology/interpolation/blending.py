"""Blend functions `(start, end, alpha) -> value`, for NumPy and JAX.

A NumPy `alpha` gives float64 for C MuJoCo. A JAX `alpha` gives arrays that support `jit`, `vmap`
and `grad`. `alpha` must broadcast against `start` and `end`. Masks are applied by multiplication,
which works for both libraries.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# A NumPy or JAX array or scalar. The library of a result depends on both `alpha` and whether the
# value is constant, which a type variable cannot express.
type Array = Any
type BlendFunction = Callable[[np.ndarray, np.ndarray, Array], Array]


def lerp(start: Array, end: Array, alpha: Array) -> Array:
    """Interpolates linearly."""
    return (1 - alpha) * start + alpha * end


def slerp(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
    """Interpolates unit vectors or quaternions `[..., n]` along the great circle."""
    chord_length = np.linalg.norm(end - start, axis=-1, keepdims=True).clip(1e-9, 1.999)
    angle = 2 * np.arcsin(chord_length / 2)
    sin = alpha.__array_namespace__().sin
    return (sin(angle * (1 - alpha)) * start + sin(angle * alpha) * end) / np.sin(angle)


def blend_geometric(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
    """Interpolates in log space, or linearly where `start` or `end` is not positive."""
    is_positive = (start > 0) & (end > 0)
    ratio = np.divide(end, start, out=np.ones_like(start), where=is_positive)
    return is_positive * start * ratio**alpha + ~is_positive * lerp(start, end, alpha)


def make_exponential_blend(ratio: np.ndarray) -> BlendFunction:
    """Returns `lerp` with the weight `(ratio**alpha - 1) / (ratio - 1)`.

    A quantity that is linear in the blended values and changes by the factor `ratio` between the
    endpoints then changes geometrically.
    """
    log_ratio = np.log(ratio)
    is_constant = np.abs(log_ratio) < 1e-6
    log_ratio = np.where(is_constant, 1, log_ratio)

    def blend_exponential(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
        weight = alpha.__array_namespace__().expm1(log_ratio * alpha) / np.expm1(log_ratio)
        return lerp(start, end, is_constant * alpha + ~is_constant * weight)

    return blend_exponential


def blend_toward_maximum(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
    """Interpolates with quartic easing, so that α = 0.5 is close to `maximum(start, end)`."""
    increasing_part = (end > start) * lerp(start, end, 1 - (1 - alpha) ** 4)
    return increasing_part + (end <= start) * lerp(start, end, alpha**4)


def blend_flags(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
    """Returns `maximum(start, end)`, except at an endpoint whose value is 0."""
    return np.maximum(start, end) * (lerp(start, end, alpha) > 0)
