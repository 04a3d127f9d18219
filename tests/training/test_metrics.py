"""Training metrics."""

import pytest

from rjax.training.metrics import compute_expected_return


@pytest.mark.parametrize("termination_rate", [0.0, 1e-3, 0.1, 1.0])
def test_compute_expected_return_equals_geometric_sum(termination_rate):
    expected = 2 * sum((1 - termination_rate) ** step for step in range(1000))
    assert compute_expected_return(2.0, termination_rate, 1000) == pytest.approx(expected, rel=1e-4)
