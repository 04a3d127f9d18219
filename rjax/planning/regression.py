"""Fits time-varying linear dynamics to far fewer rollouts than the dynamics have inputs.

As in Levine and Abbeel (2014), a Gaussian mixture over all recent transitions provides a prior
covariance for each time step, and the dynamics are the conditional of the resulting Gaussian.

Unlike there, the mixture only assigns transitions to clusters. The covariance of a cluster is that
of the deviations between rollouts at the same time step, because the variation of the state along
the trajectory would dominate otherwise.
"""

import importlib.util
import warnings
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from rjax.errors import InputError

_RIDGE = 1e-4  # relative to the variance of an input
_MIN_CLUSTER_SAMPLES_PER_INPUT = 4
_PRIOR_STRENGTH = 20  # in rollouts
_EM_ITERATION_COUNT = 5
_MIN_STD = 1e-5


class LinearDynamics(NamedTuple):
    """A time-varying linear-Gaussian model of the dynamics."""

    jacobians: ArrayLike  # [time, output, input]
    noise_covariance: ArrayLike  # [time, state, state]


def require_scikit_learn() -> None:
    """Raises `InputError` unless scikit-learn, which `fit_linear_dynamics` needs, is installed."""
    if importlib.util.find_spec("sklearn") is None:
        raise InputError(
            "--method local requires the 'planning' extra: pip install 'rjax[planning]'."
        )


def fit_linear_dynamics(
    inputs: np.ndarray, outputs: np.ndarray, state_size: int, max_cluster_count: int
) -> LinearDynamics:
    """Fits the dynamics to the last iteration. All iterations contribute to the prior.

    Args:
        inputs: The state and the action of each transition, as [time, iteration, rollout, input].
        outputs: The output of each transition, as [time, iteration, rollout, output].
        state_size: The number of leading entries of an input and an output that are the state.
        max_cluster_count: The maximum number of mixture components.
    """
    input_size = inputs.shape[-1]
    # The regression target is the change of the state.
    state_identity = np.eye(outputs.shape[-1], input_size) * (np.arange(input_size) < state_size)
    samples = np.concatenate([inputs, outputs - inputs @ state_identity.T], -1, dtype=float)
    deviations = samples - samples.mean(axis=2, keepdims=True)
    scale = deviations.std(axis=(0, 1, 2)).clip(_MIN_STD)
    deviations /= scale

    flat_deviations = deviations.reshape(-1, len(scale))
    sample_count = len(flat_deviations)
    supported_cluster_count = sample_count // (_MIN_CLUSTER_SAMPLES_PER_INPUT * input_size)
    responsibilities = _compute_responsibilities(
        samples[..., : input_size + state_size].reshape(sample_count, -1),
        cluster_count=int(np.clip(supported_cluster_count, 1, max_cluster_count)),
    )
    cluster_covariances = np.array(
        [
            flat_deviations.T * weights @ flat_deviations / (weights.sum() + 1e-9)
            for weights in responsibilities.T
        ]
    )
    cluster_weights = responsibilities.reshape(*samples.shape[:3], -1)[:, -1].mean(axis=1)
    prior_covariance = np.tensordot(cluster_weights, cluster_covariances, 1)
    last_deviations = deviations[:, -1]
    scatter = last_deviations.mT @ last_deviations + _PRIOR_STRENGTH * prior_covariance
    covariance = scatter / (last_deviations.shape[1] + _PRIOR_STRENGTH)

    input_covariance = covariance[:, :input_size, :input_size]
    cross_covariance = covariance[:, :input_size, input_size:]
    jacobians = np.linalg.solve(input_covariance + _RIDGE * np.eye(input_size), cross_covariance).mT
    next_state = slice(input_size, input_size + state_size)
    explained_covariance = jacobians[:, :state_size] @ cross_covariance[..., :state_size]
    noise_covariance = covariance[:, next_state, next_state] - explained_covariance
    return LinearDynamics(
        jacobians=state_identity + jacobians * scale[input_size:, None] / scale[:input_size],
        noise_covariance=noise_covariance * scale[next_state, None] * scale[next_state],
    )


def _compute_responsibilities(samples: np.ndarray, cluster_count: int) -> np.ndarray:
    """Fits a Gaussian mixture to `samples`, and returns the posterior as [sample, cluster]."""
    from sklearn.mixture import GaussianMixture  # It is optional, and takes a second to import.

    samples = (samples - samples.mean(axis=0)) / samples.std(axis=0).clip(_MIN_STD)
    mixture = GaussianMixture(
        cluster_count,
        covariance_type="diag",
        reg_covar=1e-3,
        max_iter=_EM_ITERATION_COUNT,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):  # EM is stopped before it converges.
        return mixture.fit(samples).predict_proba(samples)
