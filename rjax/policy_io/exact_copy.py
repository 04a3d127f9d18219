"""Makes a trainable copy of a user's policy from its weights, and verifies it on visited states."""

import dataclasses
import functools

import jax
import numpy as np

from rjax.networks.mlp import Layers, apply_mlp, scale_outputs
from rjax.networks.normalization import MIN_STD
from rjax.networks.policy import Policy
from rjax.policy_io.adapter import PolicyAdapter, Trial
from rjax.rollouts.evaluation import EpisodeBatch, evaluate_policy

_VERIFIED_STATE_COUNT = 1024
# In units of action. rjax's own graph must agree up to rounding, or it is read as any other.
_EXPORT_TOLERANCE = 1e-4
_COPY_TOLERANCE = 1e-2  # admits a graph that computes in float16


def load_exported_copy(adapter: PolicyAdapter, episode_count: int, seed: int) -> Trial | None:
    """Returns a policy that rjax exported for this robot, unless its graph has been changed."""
    policy = adapter.source.load_trainable_policy(adapter.env)
    if policy is None:
        return None
    episodes = evaluate_policy(adapter.env, policy, np.ones(episode_count), seed)
    trial = Trial(policy, episodes, not adapter.source.metadata.get("raw_action"))
    return trial if _compute_error(adapter, trial) <= _EXPORT_TOLERANCE else None


def read_exact_copy(adapter: PolicyAdapter, episode_count: int, seed: int) -> Trial | None:
    """Returns the first MLP read from the policy that acts as it does, with its episodes."""
    if adapter.needs_extra_observation:
        return None
    for mlp in adapter.policy.read_mlps():
        trial = adapter.evaluate_conventions(
            functools.partial(_make_trainable, mlp, adapter.output_bounds),
            lambda policy: evaluate_policy(adapter.env, policy, np.ones(episode_count), seed),
        )
        if _compute_error(adapter, trial) <= _COPY_TOLERANCE:
            adapter.check_control_range(trial)
            return dataclasses.replace(trial, policy=_rescale_critic(trial.policy, trial.episodes))
    return None


def _make_trainable(policy: Policy, control_bounds: np.ndarray, outputs_controls: bool) -> Policy:
    """Returns `policy` with actions as outputs, and a `std` that running statistics can hold."""
    std = np.maximum(policy.std, np.float32(MIN_STD))

    def rescale_inputs(layers: Layers) -> Layers:
        kernel = layers[0]["kernel"] * (std / policy.std)[:, None]
        return [layers[0] | {"kernel": kernel}, *layers[1:]]

    layers = rescale_inputs(jax.device_get(policy.get_unsquashed_layers()))
    if outputs_controls:
        layers[-1] = layers[-1] | {"bias": layers[-1]["bias"] - control_bounds.mean(axis=1)}
        layers = scale_outputs(layers, 2 / np.diff(control_bounds)[:, 0])
    critic = policy.critic and rescale_inputs(policy.critic)
    policy = policy.replace(layers=layers, std=std, squashed=False, critic=critic)
    return jax.tree.map(lambda array: np.asarray(array, np.float32), policy.with_final_tanh())


def _sample_steps(episodes: EpisodeBatch, values: jax.Array) -> np.ndarray:
    """Returns evenly spaced rows of `values` [time, envs, size] from within the episodes."""
    rows = np.asarray(values)[episodes.mask]
    return rows[np.linspace(0, len(rows) - 1, _VERIFIED_STATE_COUNT, dtype=int)]


def _compute_error(adapter: PolicyAdapter, trial: Trial) -> float:
    """Returns the largest difference between the effective actions of `trial` and the original."""
    transitions = trial.episodes.transitions
    obs = _sample_steps(trial.episodes, transitions.observation.obs)
    with jax.default_matmul_precision("highest"):
        expected = adapter.compute_actions(obs, trial.outputs_controls)
    actions = np.stack([expected, _sample_steps(trial.episodes, transitions.action)])
    if not adapter.env.task.has_unbounded_actions:
        actions = adapter.apply_control_limits(actions.clip(-1, 1))
    return float(np.ptp(actions, axis=0).max())


def _rescale_critic(policy: Policy, episodes: EpisodeBatch) -> Policy:
    """Scales the critic's values to a root mean square of 1, as training scales its rewards."""
    if policy.critic is None:
        return policy
    obs = _sample_steps(episodes, episodes.transitions.observation.obs)
    rms = np.sqrt(np.mean(np.square(apply_mlp(policy.critic, policy.normalize(obs)))))
    return policy.replace(critic=scale_outputs(policy.critic, 1 / rms) if rms > 0 else None)
