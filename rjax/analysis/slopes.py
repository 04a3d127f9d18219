"""Derivatives of the per-step reward with respect to the α of each parameter group.

They are finite differences of C MuJoCo in float64, since `rjax.derivatives` would spend minutes
compiling MJX. The differentiated quantity is an n-step return that is bootstrapped with a critic.
"""

import contextlib
import functools
import gc
import logging
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from scipy import stats

from rjax.algorithms.gae import compute_gae
from rjax.envs.environment import Environment
from rjax.envs.state import EpisodeState
from rjax.imitation import regression
from rjax.networks.policy import Policy
from rjax.rollouts.probes import compute_bootstrapped_return
from rjax.rollouts.unroll import Transition
from rjax.utils.system import FAST_COMPILE_OPTIONS

SLOPE_STEP_COUNT = 4

_DISCOUNT = 0.95
# The returns of the last steps of a rollout are too truncated to be targets for the critic.
_CRITIC_EXCLUDED_STEP_COUNT = 60
# A larger step would often cross the discontinuity at the onset of a contact.
_FINITE_DIFFERENCE_STEP = 1e-8
# α stays this far from 0 and 1, where joints that only one robot has are fully locked.
_ENDPOINT_MARGIN = 1e-4
_TANGENT_STEP = 1e-3
_WINSORIZED_QUANTILES = (0.02, 0.98)
_LOGGER = logging.getLogger(__name__)


def estimate_group_slopes(
    env: Environment,
    policy: Policy,
    alpha: np.ndarray,
    episodes: EpisodeState,
    transitions: Transition,
) -> np.ndarray | None:
    """Returns the slopes [envs, groups], or `None` if the task does not support float64.

    This clears JAX's caches.

    Args:
        env: An environment on the native backend.
        policy: The policy for the union.
        alpha: The position of each environment on the path, [envs].
        episodes: The states to differentiate at, as NumPy arrays [envs, ...].
        transitions: The rollout that led to `episodes`, [time, envs]. The critic is fitted to it.
    """
    critic, value_scale = _fit_critic(transitions)
    episodes = jax.tree.map(_cast_to_64_bits, episodes)
    group_alphas = _compute_group_alphas(env, alpha).clip(_ENDPOINT_MARGIN, 1 - _ENDPOINT_MARGIN)
    arguments = env, policy, critic, value_scale, episodes
    with _enable_float64():
        if not _preserves_float64(*arguments, group_alphas):
            _LOGGER.warning("The task computes in a 32-bit type, so slopes are not available.")
            return None
        returns = np.asarray(_compute_returns(*arguments, group_alphas))
        perturbed_returns = [
            np.asarray(_compute_returns(*arguments, group_alphas + perturbation))
            for perturbation in _FINITE_DIFFERENCE_STEP * np.eye(group_alphas.shape[1])
        ]
    slopes = (np.column_stack(perturbed_returns) - returns[:, None]) / _FINITE_DIFFERENCE_STEP
    return slopes / np.sum(_DISCOUNT ** np.arange(SLOPE_STEP_COUNT))


def compute_path_tangents(env: Environment, alphas: np.ndarray) -> np.ndarray:
    """Returns the derivative of each group's α with respect to the path's, [alphas, groups]."""
    lower, upper = (alphas - _TANGENT_STEP).clip(0), (alphas + _TANGENT_STEP).clip(max=1)
    differences = _compute_group_alphas(env, upper) - _compute_group_alphas(env, lower)
    return differences / (upper - lower)[:, None]


def compute_winsorized_mean(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean of `slopes` along the first axis, and its standard error.

    The outer 2% on each side are clipped, since the few states at the onset of a contact would
    dominate the mean.
    """
    low, high = np.quantile(slopes, _WINSORIZED_QUANTILES, axis=0, method="nearest")
    clipped = slopes.clip(low, high)
    return clipped.mean(axis=0), np.asarray(stats.sem(clipped))


def _compute_group_alphas(env: Environment, alphas: np.ndarray) -> np.ndarray:
    """Maps positions on the path [n] to the α of each group, [n, groups]."""
    path, group_count = env.morph.path, len(env.morph.groups)
    return np.array(
        [np.broadcast_to(path.compute_group_alphas(alpha), group_count) for alpha in alphas]
    )


def _fit_critic(transitions: Transition) -> tuple[Policy, float]:
    """Regresses the discounted return on (observation, α). Returns the MLP and its output scale."""
    zeros = jnp.zeros_like(transitions.reward)
    # With zero values and λ = 1, the advantages are the Monte Carlo returns.
    returns = compute_gae(
        transitions.reward, zeros, zeros, transitions.terminated, transitions.done, _DISCOUNT, 1
    )
    inputs = np.concatenate([transitions.observation.obs, transitions.alpha[..., None]], axis=-1)
    inputs = np.concatenate(inputs[:-_CRITIC_EXCLUDED_STEP_COUNT])
    targets = np.asarray(returns)[:-_CRITIC_EXCLUDED_STEP_COUNT].reshape(-1, 1)
    value_scale = max(float(np.sqrt(np.mean(targets**2))), 1e-9)
    key = jax.random.PRNGKey(0)
    critic = Policy.create(key, (inputs.shape[1], 64, 64, 1))
    critic = critic.replace(mean=inputs.mean(axis=0), std=inputs.std(axis=0) + 0.02)
    return regression.fit_policy(critic, inputs, targets / value_scale, key), value_scale


@functools.partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILE_OPTIONS)
def _compute_returns(
    env: Environment,
    policy: Policy,
    critic: Policy,
    value_scale: float,
    episodes: EpisodeState,
    group_alphas: jax.Array,
) -> jax.Array:
    """Returns the n-step return [envs] of `episodes` on the robots at `group_alphas`."""

    def compute_value(obs: jax.Array) -> jax.Array:
        return value_scale * critic(jnp.column_stack([obs, episodes.alpha]))[:, 0]

    return compute_bootstrapped_return(
        env, policy, compute_value, group_alphas, episodes, SLOPE_STEP_COUNT, _DISCOUNT
    )


def _preserves_float64(*arguments: object) -> bool:
    """Returns whether `_compute_returns` traces in float64 without a cast to float32."""
    try:
        return not _contains_downcast(_compute_returns.trace(*arguments).jaxpr.jaxpr)
    except TypeError:  # The branches of a conditional or a loop carry have different dtypes.
        return False


def _contains_downcast(jaxpr: Jaxpr) -> bool:
    return any(
        _is_downcast(equation) or any(map(_contains_downcast, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _is_downcast(equation: JaxprEqn) -> bool:
    """Casts of Booleans and Python constants are harmless, since those have no derivative."""
    if equation.params.get("new_dtype") != np.float32:
        return False
    operand = equation.invars[0].aval
    is_float64 = getattr(operand, "dtype", None) == np.float64
    return is_float64 and not getattr(operand, "weak_type", False)


def _cast_to_64_bits(array: np.ndarray) -> np.ndarray:
    return array.astype({"f": np.float64, "i": np.int64}.get(array.dtype.kind, array.dtype))


@contextlib.contextmanager
def _enable_float64() -> Iterator[None]:
    """Enables 64-bit types, and clears JAX's caches on entry and exit.

    JAX reuses the dtype that a NumPy constant has in any trace that is still referenced.
    """
    _clear_traces()
    try:
        with jax.enable_x64():
            yield
    finally:
        _clear_traces()


def _clear_traces() -> None:
    jax.clear_caches()
    gc.collect()
