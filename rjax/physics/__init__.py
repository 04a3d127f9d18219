"""Physics backends behind one interface: C MuJoCo, MJX and MJX with Warp."""

import jax

# Scoring always runs on the CPU. JAX reads its platforms once, at its first computation, and the
# first one in the list remains the default.
if jax.config.jax_platforms and "cpu" not in jax.config.jax_platforms.split(","):
    jax.config.update("jax_platforms", f"{jax.config.jax_platforms},cpu")
