"""Running statistics and input normalization."""

import jax
import jax.numpy as jnp
import numpy as np

from rjax.networks.mlp import apply_mlp, init_mlp
from rjax.networks.normalization import RunningStatistics, normalize_inputs, renormalize_mlp


def test_running_statistics_equal_statistics_of_all_samples():
    samples = np.random.default_rng(0).normal([5, -1], [0.5, 3], (100, 2)) + np.arange(100)[:, None]
    statistics = RunningStatistics.create(jnp.zeros(2), jnp.ones(2), 0)
    for batch in np.split(samples, [10, 70]):
        statistics = statistics.update(batch)
    np.testing.assert_allclose(
        [statistics.mean, statistics.std], [samples.mean(0), samples.std(0)], rtol=1e-5
    )


def test_renormalize_mlp_preserves_outputs():
    key = jax.random.PRNGKey(0)
    layers = init_mlp(key, (4, 8, 2), 1.0)
    inputs = jax.random.normal(key, (50, 4))  # The statistics cover the first three columns.
    old_statistics = RunningStatistics.create(jnp.zeros(3), jnp.ones(3), 10)
    new_statistics = old_statistics.update(3 * inputs[:, :3] + 1)

    def compute_outputs(layers, statistics):
        normalized = normalize_inputs(inputs[:, :3], statistics.mean, statistics.std)
        return apply_mlp(layers, inputs.at[:, :3].set(normalized))

    new_layers = renormalize_mlp(layers, old_statistics, new_statistics)
    np.testing.assert_allclose(
        compute_outputs(new_layers, new_statistics),
        compute_outputs(layers, old_statistics),
        atol=1e-5,
    )
