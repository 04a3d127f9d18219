"""The options that describe hidden layers, and networks that follow them."""

import math

import jax
import numpy as np
import pytest

from rjax.algorithms.ppo import PPO
from rjax.algorithms.sac import SAC
from rjax.envs.state import Observation
from rjax.errors import InputError
from rjax.networks.activations import Activation
from rjax.networks.architecture import Architecture, widen_mlp
from rjax.networks.mlp import apply_mlp
from rjax.networks.policy import Policy
from tests.support.toy_problem import Cruise, make_cruise_env

KEY = jax.random.PRNGKey(0)
OBS = np.random.default_rng(0).standard_normal((8, 3), np.float32)
OBSERVATION = Observation(obs=OBS, privileged=np.ones((8, 1), np.float32))
ELU_POLICY = Policy.create(KEY, (3, 4, 4, 2), Activation("elu"))


class UnboundedCruise(Cruise):
    has_unbounded_actions = True


def test_widen_mlp_preserves_function_and_trains_new_units():
    layers = widen_mlp(ELU_POLICY.get_unsquashed_layers(), (6, 9), KEY)
    assert Architecture.from_layers(layers) == Architecture((6, 9), Activation("elu"))
    np.testing.assert_allclose(apply_mlp(layers, OBS), ELU_POLICY(OBS), atol=1e-7)
    gradients = jax.jit(jax.grad(lambda layers: apply_mlp(layers, OBS).sum()))(layers)
    assert np.all(gradients[1]["kernel"][4:, :4]) and np.all(gradients[2]["kernel"][4:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_sizes": "64-0"}, "--hidden-sizes must be"),
        ({"hidden_sizes": ""}, "--hidden-sizes must be"),
        ({"critic_hidden_sizes": "wide"}, "--critic-hidden-sizes must be"),
        ({"critic_activation": "rellu"}, "--critic-activation 'rellu'. Did you mean 'relu'"),
        ({"network": "graph", "activation": "elu"}, "are for --network mlp"),
    ],
)
def test_algorithm_rejects_invalid_architecture(options, message):
    with pytest.raises(InputError, match=message):
        PPO(**options)


@pytest.mark.parametrize("algorithm_class", [PPO, SAC])
def test_actor_and_critic_have_separate_architectures(algorithm_class):
    algorithm = algorithm_class(
        hidden_sizes="5-4-3",
        activation="swish",
        has_layer_norm=True,
        critic_hidden_sizes="7",
        critic_activation="elu",
        critic_has_layer_norm=False,
    )
    env = make_cruise_env()
    state = jax.eval_shape(
        lambda: algorithm.init_state(
            KEY, OBSERVATION, algorithm.init_policy(env, KEY), False, env.task
        )
    )
    critic = state.critic.params if algorithm_class is PPO else state.critics.params[0]
    expected_actor = Architecture((5, 4, 3), Activation("swish", "before"))
    assert describe_layers(state.actor.params["layers"]) == expected_actor
    assert describe_layers(critic) == Architecture((7,), Activation("elu"))


def describe_layers(abstract_layers):
    return Architecture.from_layers(jax.tree.map(lambda x: np.zeros(x.shape), abstract_layers))


@pytest.mark.parametrize(("algorithm", "tolerance"), [(PPO(), 1e-4), (SAC(), 0.02)])
def test_initial_state_keeps_unclipped_inputs_and_unbounded_actions(algorithm, tolerance):
    policy, obs = ELU_POLICY.replace(input_limit=math.inf), 200 * OBS

    def compute_actions():
        state = algorithm.init_state(KEY, OBSERVATION, policy, True, UnboundedCruise())
        action, _ = algorithm.sample_action(state, obs, obs[:, :0], np.zeros((8, 2)))
        return policy(obs), action, algorithm.get_policy(state)(obs)

    expected, *actions = jax.jit(compute_actions)()
    assert abs(expected).max() > 1.5
    np.testing.assert_allclose(actions, [expected, expected], rtol=tolerance)


def test_imported_critic_is_used_unless_options_describe_another():
    policy = ELU_POLICY.replace(critic=Policy.create(KEY, (3, 4, 4, 1), Activation("elu")).layers)

    def init_critic(algorithm):
        return algorithm.init_state(KEY, OBSERVATION, policy, True, Cruise()).critic.params

    values = jax.jit(lambda: apply_mlp(init_critic(PPO()), np.c_[OBS, OBSERVATION.privileged]))()
    np.testing.assert_allclose(values, apply_mlp(policy.critic, OBS), atol=1e-7)
    critic = jax.eval_shape(lambda: init_critic(PPO(critic_hidden_sizes="9")))
    assert describe_layers(critic) == Architecture((9,))
