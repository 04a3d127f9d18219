"""Baselines that imitate the source's demonstrated observations, without their actions."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp

from rjax.algorithms.base import UpdateInputs
from rjax.curricula.auxiliary import AuxiliaryLearner, AuxiliaryState
from rjax.imitation.demonstrations import Demonstrations
from rjax.networks.mlp import Layers, apply_mlp, init_mlp
from rjax.networks.normalization import normalize_inputs
from rjax.networks.optimizer import OptimizedParams
from rjax.options import option, override_default

_HIDDEN_SIZE = 128
_BATCH_SIZE = 256
_MIN_GRADIENT_STEP_COUNT = 8  # per rollout
_LABELED_TRANSITION_COUNT = 4096  # per rollout
_STD_EPSILON = 0.02

type _Encoder = Callable[[jax.Array, jax.Array], jax.Array]  # (obs, next_obs) -> features
type _Loss = Callable[[Layers, jax.Array, jax.Array, jax.Array], jax.Array]


class StateImitationLearner(AuxiliaryLearner):
    """Trains an MLP whose input is a pair of consecutive observations."""

    uses_demonstrated_actions: ClassVar[bool] = False

    learning_rate: float = option(
        "model_lr",
        1e-3,
        "Learning rate of the inverse dynamics model (soil) or the discriminator (irl).",
        low=0,
        high=1,
    )

    def _fit_model(
        self,
        model: OptimizedParams,
        inputs: UpdateInputs,
        encode: _Encoder,
        compute_loss: _Loss,
        key: jax.Array,
    ) -> OptimizedParams:
        """Minimizes `compute_loss(layers, features, actions, key)` on minibatches of a rollout."""
        transitions = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), inputs.transitions)
        features = encode(transitions.observation.obs, transitions.next_observation.obs)
        actions = inputs.clip_actions(transitions.action) * transitions.action_mask

        def train_on_minibatch(
            model: OptimizedParams, keys: jax.Array
        ) -> tuple[OptimizedParams, None]:
            indices = jax.random.randint(keys[0], (_BATCH_SIZE,), 0, len(features))
            gradients = jax.grad(compute_loss)(
                model.params, features[indices], actions[indices], keys[1]
            )
            return model.apply_gradients(gradients, self.learning_rate), None

        step_count = max(len(features) // _BATCH_SIZE, _MIN_GRADIENT_STEP_COUNT)
        return jax.lax.scan(train_on_minibatch, model, jax.random.split(key, (step_count, 2)))[0]


class SoilLearner(StateImitationLearner):
    """State-only imitation learning (Radosavovic et al., 2021).

    An inverse dynamics model of the target predicts the action that leads from each demonstrated
    observation to the next. These predictions are the targets of the demonstration loss.
    """

    def init_state(
        self, key: jax.Array, observation_size: int, action_size: int
    ) -> OptimizedParams:
        return _init_model(key, observation_size, output_size=action_size)

    def update(
        self, state: AuxiliaryState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[OptimizedParams, UpdateInputs]:
        assert state is not None
        assert inputs.demonstrations is not None
        encode = _make_encoder(inputs.demonstrations)

        def compute_loss(
            layers: Layers, features: jax.Array, actions: jax.Array, _: jax.Array
        ) -> jax.Array:
            return jnp.mean((apply_mlp(layers, features) - actions) ** 2)

        fit_key, sample_key = jax.random.split(key)
        model = self._fit_model(state, inputs, encode, compute_loss, fit_key)
        obs, next_obs = _sample_observation_pairs(
            inputs.demonstrations, sample_key, _LABELED_TRANSITION_COUNT
        )
        actions = inputs.clip_actions(apply_mlp(model.params, encode(obs, next_obs)))
        is_last = jnp.ones(len(obs), bool)  # The samples are not consecutive.
        labeled = Demonstrations(observations=obs, actions=actions, rewards=None, is_last=is_last)
        return model, dataclasses.replace(inputs, demonstrations=labeled)


class IrlLearner(StateImitationLearner):
    """Learns a reward for state transitions (Torabi et al., 2018), which replaces the task's.

    A discriminator d is regressed to 1 on demonstrated transitions and to −1 on the policy's, with
    a gradient penalty. The reward is max(0, 1 − (d − 1)²/4), as in Peng et al. (2021).
    """

    learning_rate: float = override_default(StateImitationLearner, "model_lr", 3e-4)
    gradient_penalty: float = option(
        "slope_penalty", 3.0, "Weight of the discriminator's squared input gradient.", low=0
    )

    def init_state(
        self, key: jax.Array, observation_size: int, action_size: int
    ) -> OptimizedParams:
        return _init_model(key, observation_size, output_size=1)

    def update(
        self, state: AuxiliaryState, inputs: UpdateInputs, key: jax.Array
    ) -> tuple[OptimizedParams, UpdateInputs]:
        demonstrations = inputs.demonstrations
        assert state is not None
        assert demonstrations is not None
        encode = _make_encoder(demonstrations)

        def compute_loss(
            layers: Layers, policy_features: jax.Array, _: jax.Array, key: jax.Array
        ) -> jax.Array:
            demo_features = encode(*_sample_observation_pairs(demonstrations, key, _BATCH_SIZE))
            demo_scores, apply_vjp = jax.vjp(
                lambda features: apply_mlp(layers, features), demo_features
            )
            (input_gradients,) = apply_vjp(jnp.ones_like(demo_scores))
            squared_gradient_norm = (input_gradients**2).sum(axis=-1).mean()
            errors = (demo_scores - 1) ** 2 + (apply_mlp(layers, policy_features) + 1) ** 2
            return errors.mean() + self.gradient_penalty * squared_gradient_norm

        model = self._fit_model(state, inputs, encode, compute_loss, key)

        def compute_reward(obs: jax.Array, next_obs: jax.Array) -> jax.Array:
            scores = apply_mlp(model.params, encode(obs, next_obs))[..., 0]
            return jax.nn.relu(1 - (scores - 1) ** 2 / 4)

        return model, dataclasses.replace(
            inputs, demonstrations=None, reward_function=compute_reward
        )


def _init_model(key: jax.Array, observation_size: int, output_size: int) -> OptimizedParams:
    sizes = (2 * observation_size, _HIDDEN_SIZE, _HIDDEN_SIZE, output_size)
    return OptimizedParams.create(init_mlp(key, sizes, output_scale=0.1))


def _make_encoder(demonstrations: Demonstrations) -> _Encoder:
    """Returns the map to an observation and its change, normalized over `demonstrations`."""
    demo_obs = jnp.asarray(demonstrations.observations)
    has_successor = ~demonstrations.is_last[:, None]
    mean, std = demo_obs.mean(axis=0), demo_obs.std(axis=0) + _STD_EPSILON
    demo_changes = demonstrations.next_observations - demo_obs
    change_std = demo_changes.std(axis=0, where=has_successor) + _STD_EPSILON * std
    # The observations of parts that the source lacks are constant, and are masked out.
    feature_mask = jnp.tile(demonstrations.varying_mask, 2)

    def encode(obs: jax.Array, next_obs: jax.Array) -> jax.Array:
        change = normalize_inputs(next_obs, obs, change_std)
        return jnp.concatenate([normalize_inputs(obs, mean, std), change], axis=-1) * feature_mask

    return encode


def _sample_observation_pairs(
    demonstrations: Demonstrations, key: jax.Array, pair_count: int
) -> tuple[jax.Array, jax.Array]:
    """Returns random demonstrated observations and their successors, [pair_count, observations]."""
    obs = jnp.asarray(demonstrations.observations)
    indices = jax.random.randint(key, (pair_count,), 0, len(obs))
    indices -= jnp.asarray(demonstrations.is_last)[indices]  # A last step has no successor.
    return obs[indices], obs[indices + 1]
