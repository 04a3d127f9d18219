"""Robust statistics, checked on samples of known distributions."""

import numpy as np
import pytest

from rjax.reporting.statistics import (
    compute_confidence_interval,
    compute_interquartile_mean,
    find_significant_leads,
)


def test_interquartile_mean_ignores_outliers():
    assert compute_interquartile_mean([-90, 1, 2, 3, 4, 6, 7, 1000]) == 3.75


def test_confidence_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    for seed_count in (3, 20):
        intervals = [compute_confidence_interval(rng.normal(size=seed_count)) for _ in range(300)]
        low, high = np.transpose(intervals)
        assert ((low < 0) & (high > 0)).mean() == pytest.approx(0.95, abs=0.04)


def test_significant_leads_have_few_false_positives_and_high_power():
    experiments = np.random.default_rng(0).normal(size=(300, 9, 3))  # [trials, groups, seeds]
    ranked = [sorted(groups.tolist(), key=np.mean, reverse=True) for groups in experiments]
    assert np.mean([any(find_significant_leads(groups)) for groups in ranked]) < 0.06
    experiments[:, 0] += 7
    assert np.mean([all(find_significant_leads(groups.tolist())) for groups in experiments]) > 0.9
