"""Expansion and validation of a sweep's option values."""

import numpy as np
import pytest

import rjax
from rjax.sweeps.grid import SweepOptions, expand_grid


def test_random_search_is_seeded_distinct_and_within_ranges():
    def sample_cells(seed):
        options = {"lr": "1e-5:1e-1", "h": "-1:1", "epochs": "1:4", "xi": [0, 0.5], "seed": seed}
        return expand_grid(
            ["a", "b"], options, SweepOptions(random_setting_count=400, seed_count=2)
        )

    cells = sample_cells(0)
    learning_rates = [cell["lr"] for cell in cells]
    assert cells == sample_cells(0)
    assert learning_rates != [cell["lr"] for cell in sample_cells(1)]
    assert len({tuple(cell.values()) for cell in cells}) == 800
    log_quantiles = np.quantile(np.log10(learning_rates), [0, 0.5, 1])
    np.testing.assert_allclose(log_quantiles, [-5, -3, -1], atol=0.3)
    h_quantiles = np.quantile([cell["h"] for cell in cells], [0, 0.5, 1])
    np.testing.assert_allclose(h_quantiles, [-1, 0, 1], atol=0.15)
    assert {cell["epochs"] for cell in cells} == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"h": []}, "--h has no values"),
        ({"h": ","}, "--h has no values"),
        ({"h": "0,x"}, "not '0,x'"),
        ({"h": "1,1.0"}, "--h has 1.0 twice"),
        ({"xi": "0,05"}, "write a decimal point"),
        ({"steps": "100,000"}, "no thousands separator"),
        ({"xi": "0.1,2"}, "--xi must be from 0 to 1"),
        ({"xi": "0:1"}, "needs --random"),
        ({"xi": "1:0", "random": 3}, "with LOW < HIGH"),
        ({"h": "0,1", "random": 3}, "more than the grid's 2"),
        ({"h": range(50), "warmup": range(100), "seeds": 100}, "500,000 cells"),
        ({"warmup": range(10**12)}, "--warmup has more than"),
        ({"seeds": 0}, "--seeds must be"),
        ({"method": "evolve,evolv"}, "unknown --method 'evolv'"),
        ({"ksi": 1}, "unknown option 'ksi'"),
        ({"steps": [100, 10**6]}, "--steps 100 is too few"),
        ({"policy": "humanoid"}, "maps 45 observations"),
    ],
)
def test_sweep_rejects_invalid_grid_and_leaves_no_files(tmp_path, options, message):
    with pytest.raises(rjax.InputError, match=message):
        rjax.sweep("ant-length-mass", out=tmp_path / "new" / "sweep", **options)
    assert not list(tmp_path.iterdir())
