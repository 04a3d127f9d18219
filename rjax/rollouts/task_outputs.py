"""Detection of NaNs and infinities that a task returns for a stable simulation."""

import jax
import jax.numpy as jnp
import numpy as np

from rjax.rollouts.unroll import Transition

OUTPUT_DESCRIPTIONS = (
    "`observe` returned an observation",
    "`hints` returned a value",
    "`judge` returned a reward",
    "`judge` returned a headway",
)


def find_non_finite_outputs(transitions: Transition) -> jax.Array | np.ndarray:
    """Returns whether each of `OUTPUT_DESCRIPTIONS` is ever not finite. NumPy stays on the host."""
    numpy = np if isinstance(transitions.reward, np.ndarray) else jnp
    before, after = transitions.observation, transitions.next_observation
    outputs = (
        (before.obs, after.obs),
        (before.privileged, after.privileged),
        (transitions.reward,),
        (transitions.headway,),
    )
    is_finite = [numpy.stack([numpy.isfinite(x).all() for x in group]).all() for group in outputs]
    return ~numpy.stack(is_finite)


def describe_non_finite_output(is_non_finite: jax.Array | np.ndarray) -> str:
    """Names the first output that the result of `find_non_finite_outputs` marks."""
    return f"the task's {OUTPUT_DESCRIPTIONS[np.argmax(is_non_finite)]} that is NaN or infinite"
