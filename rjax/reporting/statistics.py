"""Robust statistics for small numbers of seeds, following Agarwal et al., 2021."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_CONFIDENCE_LEVEL = 0.95
_BOOTSTRAP_SAMPLE_COUNT = 2000


def compute_interquartile_mean(scores: ArrayLike, axis: int = -1) -> np.ndarray:
    """Returns the 25% trimmed mean along `axis`: the plain mean for fewer than four scores."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def compute_confidence_interval(scores: ArrayLike) -> tuple[float, float] | None:
    """Returns the 95% interval of the interquartile mean of `scores` [n], or `None` if n < 2.

    A percentile bootstrap is far too narrow for a few seeds, so this combines the bootstrap's
    standard error with Student's t.
    """
    values = np.asarray(scores, float)
    count = len(values)
    if count < 2:
        return None
    samples = np.random.default_rng(0).choice(values, (_BOOTSTRAP_SAMPLE_COUNT, count))
    standard_error = compute_interquartile_mean(samples).std() * np.sqrt(count / (count - 1))
    center = compute_interquartile_mean(values)
    half_width = standard_error * stats.t.ppf((1 + _CONFIDENCE_LEVEL) / 2, count - 1)
    return float(center - half_width), float(center + half_width)


def find_significant_leads(groups: Sequence[Sequence[float]]) -> list[bool]:
    """Returns, for each of `groups[1:]`, whether the mean of `groups[0]` is significantly higher.

    This is Tukey's range test, which corrects for selecting the best of many groups. A pair of
    groups uses its own pooled variance where that exceeds the pooled variance of all groups.
    """
    counts = np.array([len(group) for group in groups])
    means = np.array([np.mean(group) for group in groups])
    squared_deviations = np.array([np.var(group) for group in groups]) * counts
    dofs = counts - 1  # degrees of freedom
    if len(groups) < 2 or not dofs.any():
        return [False] * (len(groups) - 1)
    pair_variances = (squared_deviations[0] + squared_deviations[1:]) / (dofs[0] + dofs[1:]).clip(1)
    variances = np.maximum(pair_variances, squared_deviations.sum() / dofs.sum())
    standard_errors = np.sqrt(variances / 2 * (1 / counts[0] + 1 / counts[1:]))
    critical_value = _compute_critical_value(len(groups), dofs.sum())
    return (means[0] - means[1:] > critical_value * standard_errors).tolist()


@functools.cache
def _compute_critical_value(group_count: int, degrees_of_freedom: int) -> float:
    return float(stats.studentized_range.ppf(_CONFIDENCE_LEVEL, group_count, degrees_of_freedom))
