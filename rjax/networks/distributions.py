"""Action distributions."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.stats import norm


class DiagonalGaussian(struct.PyTreeNode):
    """Independent normal distributions. All methods are elementwise, and sum over no axis."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        """Returns the reparameterized sample for standard normal `noise`."""
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, value: jax.Array) -> jax.Array:
        return norm.logpdf((value - self.mean) * jnp.exp(-self.log_std)) - self.log_std

    def compute_kl_divergence(self, other: "DiagonalGaussian") -> jax.Array:
        """Returns KL(self ‖ other)."""
        log_std_ratio = self.log_std - other.log_std
        standardized_shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (jnp.expm1(2 * log_std_ratio) + standardized_shift**2) / 2 - log_std_ratio
