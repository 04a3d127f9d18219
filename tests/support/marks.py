"""Marks for single cases of parametrized tests."""

import pytest


def mark_slow(*values):
    """Returns one slow case for each value of a single parameter."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
