"""Parameter groups with one α each."""

import numpy as np
import pytest

from rjax import Morph
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.model.layout import get_field
from tests.support.oracles import sample_states, simulate_steps
from tests.support.random_robots import make_random_pair


def scale_gear(spec):
    spec.actuators[0].gear *= 2


def scale_damping(spec):
    spec.joint("hip_2").damping *= 9


def scale_density(spec):
    spec.geom("left_ankle_geom").density *= 4


def scale_friction(spec):
    spec.geom("floor").friction *= 2


def make_modified_ant(*modifiers):
    spec = load_robot("ant").spec.copy()
    for modify in modifiers:
        modify(spec)
    return spec


def test_one_hot_alpha_applies_only_that_group():
    modifiers = {
        "actuator": scale_gear,
        "joint": scale_damping,
        "mass": scale_density,
        "surface": scale_friction,
    }
    morph = Morph.between("ant", make_modified_ant(*modifiers.values()))
    assert [name.split()[0] for name in morph.groups] == list(modifiers)
    for alpha, modify in zip(np.eye(4), modifiers.values(), strict=True):
        expected_model, actual_model = make_modified_ant(modify).compile(), morph.mujoco(alpha)
        for state in sample_states(expected_model, count=10):
            expected = simulate_steps(expected_model, *state).qvel
            actual = simulate_steps(actual_model, *morph.source.lift(*state)).qvel
            np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_uniform_alpha_vector_equals_scalar_alpha(seed):
    morph = Morph.between(*make_random_pair(seed))
    for alpha in (0.0, 0.3, 1.0):
        expected, actual = morph.mujoco(alpha), morph.mujoco(np.full(len(morph.groups), alpha))
        for name in morph.path.fields:
            np.testing.assert_allclose(
                get_field(actual, name), get_field(expected, name), rtol=1e-12
            )


@pytest.mark.parametrize("seed", range(4))
def test_binary_alpha_vector_gives_valid_model(seed):
    morph = Morph.between(*make_random_pair(seed))
    for alpha in np.random.default_rng(seed).integers(2, size=(10, len(morph.groups))):
        model = morph.mujoco(alpha)
        data = simulate_steps(model, model.key_qpos[0], 0, 0)
        assert np.isfinite(data.qacc).all()
        assert not data.warning.number.any()
