"""Supervised regression of a policy onto target actions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rjax.networks.architecture import Architecture
from rjax.networks.mlp import Layers
from rjax.networks.policy import Policy, PolicyBackbone, apply_network

type _Params = tuple[Layers, PolicyBackbone | None]
type _Carry = tuple[_Params, optax.OptState]

_BATCH_SIZE = 256
_MLP_UPDATE_COUNT = 6000
_BACKBONE_UPDATE_COUNT = 1000
_BPTT_LENGTH = 8
_NOISE_TABLE_SIZE = 4096  # Sampling noise once is cheaper than sampling it for each batch.
_LEARNING_RATE = 3e-3
_FINAL_LEARNING_RATE_SCALE = 0.01
_HUBER_DELTA = 0.2
_STD_EPSILON = 0.02


def create_student(
    observations: np.ndarray, actions: np.ndarray, architecture: Architecture, key: jax.Array
) -> Policy:
    """Returns an untrained policy, normalized for `observations` [rows, observation_size]."""
    sizes = (observations.shape[1], *architecture.hidden_sizes, actions.shape[1])
    return Policy.create(key, sizes, architecture.activation).replace(
        mean=observations.mean(axis=0), std=observations.std(axis=0) + _STD_EPSILON
    )


@functools.partial(jax.jit, static_argnames="max_update_count")
def fit_policy(
    policy: Policy,
    observations: jax.Array,
    actions: jax.Array,
    key: jax.Array,
    input_noise_std: float = 0.0,
    sequence_stride: int = 1,
    max_update_count: int = _MLP_UPDATE_COUNT,
) -> Policy:
    """Returns `policy` after minimizing a Huber loss with Adam.

    Args:
        policy: The initial policy. Its normalization is unchanged.
        observations: The inputs, [rows, observation_size].
        actions: The targets, [rows, action_size].
        key: The PRNG key for minibatches and noise.
        input_noise_std: The Gaussian noise on the normalized inputs.
        sequence_stride: The number of rows between consecutive steps of one environment. A
            recurrent policy is trained on short sequences.
        max_update_count: The upper limit on gradient steps.
    """
    update_count = _BACKBONE_UPDATE_COUNT if policy.backbone else _MLP_UPDATE_COUNT
    update_count = min(update_count, max_update_count)
    sequence_length = _BPTT_LENGTH if policy.hidden_state_size else 1
    row_count, observation_size = observations.shape
    optimizer = optax.adam(
        optax.cosine_decay_schedule(_LEARNING_RATE, update_count, _FINAL_LEARNING_RATE_SCALE)
    )
    inputs = policy.normalize(observations)
    noise_table = input_noise_std * jax.random.normal(
        jax.random.fold_in(key, 1), (_NOISE_TABLE_SIZE, observation_size)
    )

    def compute_loss(params: _Params, start_rows: jax.Array) -> jax.Array:
        layers, backbone = params

        def step(hidden_state: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
            noisy_inputs = inputs[rows] + noise_table[jnp.roll(rows, 1) % _NOISE_TABLE_SIZE]
            outputs, hidden_state = apply_network(layers, backbone, noisy_inputs, hidden_state)
            losses = optax.huber_loss(outputs - actions[rows], delta=_HUBER_DELTA)
            return hidden_state, jnp.mean(losses)

        rows = (start_rows + sequence_stride * jnp.arange(sequence_length)[:, None]) % row_count
        _, losses = jax.lax.scan(step, policy.init_hidden_state(len(start_rows)), rows)
        return losses.mean()

    def update_params(carry: _Carry, start_rows: jax.Array) -> tuple[_Carry, None]:
        params, optimizer_state = carry
        gradients = jax.grad(compute_loss)(params, start_rows)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), None

    params = (policy.layers, policy.backbone)
    batches = jax.random.randint(key, (update_count, _BATCH_SIZE // sequence_length), 0, row_count)
    (params, _), _ = jax.lax.scan(update_params, (params, optimizer.init(params)), batches)
    layers, backbone = params
    return policy.replace(layers=layers, backbone=backbone)
