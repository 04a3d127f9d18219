"""The table of methods."""

import numpy as np
import pytest

from rjax.curricula.methods import METHODS
from tests.support.curriculum_simulation import simulate_alphas


@pytest.mark.parametrize("name", ["finetune", "scratch"])
def test_target_only_method_stays_at_target(name):
    assert (simulate_alphas(METHODS[name].curriculum()) == 1).all()


def test_uniform_method_covers_whole_path():
    alphas = simulate_alphas(METHODS["uniform"].curriculum())
    assert alphas[-1] == pytest.approx((np.arange(256) + 0.5) / 256)
