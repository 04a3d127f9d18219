"""The natural policy gradient with a normalized step (Kakade, 2001; Rajeswaran et al., 2017).

With the gradient g and the policy's Fisher matrix F, the step is √(2δ / gᵀF⁻¹g) · F⁻¹g, whose KL
divergence is δ to second order. Conjugate gradients compute F⁻¹g from Fisher-vector products.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.scipy.sparse.linalg import cg

from rjax.algorithms.base import ActorParams, Metrics
from rjax.algorithms.on_policy import OnPolicyAlgorithm
from rjax.algorithms.on_policy_state import OnPolicyState, OptimizationInputs
from rjax.networks.distributions import DiagonalGaussian
from rjax.options import option, override_default


class NPG(OnPolicyAlgorithm):
    """One actor step per rollout, with the KL divergence `max_kl`."""

    env_count: int = override_default(OnPolicyAlgorithm, "envs", 64)
    unroll_length: int = override_default(OnPolicyAlgorithm, "unroll", 50)
    gae_lambda: float = override_default(OnPolicyAlgorithm, "gae_lambda", 0.95)
    fisher_damping: float = option(
        "damping", 0.1, "Value added to the diagonal of the Fisher matrix.", low=1e-9
    )
    cg_iteration_count: int = option(
        "cg_steps", 10, "Number of conjugate gradient iterations.", low=1, high=1000, static=True
    )

    def optimize_networks(
        self, state: OnPolicyState, inputs: OptimizationInputs
    ) -> tuple[OnPolicyState, Metrics]:
        samples, params = inputs.samples, state.actor.params

        def compute_distribution(params: ActorParams) -> DiagonalGaussian:
            return state.compute_distribution(params, samples.inputs)

        def compute_objective(params: ActorParams) -> jax.Array:
            indices = jnp.arange(len(samples.advantage))
            demonstration_loss = inputs.compute_demonstration_loss(params, indices)
            distribution = compute_distribution(params)
            log_ratio = samples.compute_log_ratio(distribution)
            penalty = self.regularization_weight * samples.compute_regularization_loss(distribution)
            return (log_ratio * samples.advantage).mean() - demonstration_loss - penalty

        gradients = jax.grad(compute_objective)(params)
        multiply_by_fisher = _make_fisher_product(compute_distribution, params, samples.action_mask)

        def multiply_by_damped_fisher(vector: ActorParams) -> ActorParams:
            return optax.tree.add_scale(multiply_by_fisher(vector), self.fisher_damping, vector)

        direction, _ = cg(multiply_by_damped_fisher, gradients, maxiter=self.cg_iteration_count)

        def compute_kl(step_size: jax.Array) -> jax.Array:
            updated = compute_distribution(optax.tree.add_scale(params, step_size, direction))
            kl = compute_distribution(params).compute_kl_divergence(updated)
            return (kl * samples.action_mask).sum(axis=-1).mean()

        target_kl = self.max_kl * inputs.lr_scale * inputs.is_warmed_up
        step_size = jnp.sqrt(2 * target_kl / optax.tree.vdot(gradients, direction).clip(1e-12))
        # Shorten the step if the second-order model underestimates its divergence.
        step_size *= jnp.sqrt(jnp.minimum(target_kl / compute_kl(step_size).clip(1e-12), 1))
        critic_lr_scale = inputs.lr_scale * state.critic_lr_scale
        critic, critic_losses = jax.lax.scan(
            lambda critic, indices: self.update_critic(critic, samples[indices], critic_lr_scale),
            state.critic,
            inputs.minibatch_indices,
        )
        actor = state.actor.replace(params=optax.tree.add_scale(params, step_size, direction))
        metrics = {
            "kl": compute_kl(step_size),
            "critic_loss": critic_losses.mean(),
            "lr": step_size,
        }
        return state.replace(actor=actor, critic=critic), metrics


def _make_fisher_product(
    compute_distribution: Callable[[ActorParams], DiagonalGaussian],
    params: ActorParams,
    action_mask: jax.Array,
) -> Callable[[ActorParams], ActorParams]:
    """Returns v ↦ Fv. The Fisher information of a Gaussian is 1/σ² in its mean and 2 in log σ."""
    distribution, apply_jvp = jax.linearize(compute_distribution, params)
    apply_vjp = jax.linear_transpose(apply_jvp, params)
    weights = action_mask / len(action_mask)

    def multiply_by_fisher(vector: ActorParams) -> ActorParams:
        tangent = apply_jvp(vector)
        cotangent = DiagonalGaussian(
            mean=weights * jnp.exp(-2 * distribution.log_std) * tangent.mean,
            log_std=2 * weights.sum(axis=0) * tangent.log_std,
        )
        return apply_vjp(cotangent)[0]

    return multiply_by_fisher
