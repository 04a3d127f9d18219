"""Staged routes, as pair files define them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rjax
from rjax.envs.environment import Environment
from rjax.morphology.loaders.load import load_robot
from rjax.runs.pair_file import Pair
from tests.support.toy_problem import Cruise


@pytest.fixture(scope="module")
def staged_morph():
    stages = {"mass *": [0.5, 1], "shape *": [0, 0.4], "shape shin_1": [0.2, 0.6]}
    pair = dataclasses.replace(Pair.load("ant-length-mass"), stages=stages)
    return pair.build_morph(load_robot(pair.source), load_robot(pair.target))


def test_stages_change_groups_only_within_their_intervals(staged_morph):
    source, staged, target = (staged_morph.mujoco(alpha) for alpha in (0, 0.4, 1))
    np.testing.assert_array_equal(staged.body_mass, source.body_mass)
    shin_ids = [staged.body(name).geomadr[0] for name in ("shin_1", "shin_2")]
    start, actual, end = (model.geom_size[shin_ids, 1] for model in (source, staged, target))
    np.testing.assert_allclose((actual - start) / (end - start), [0.5, 1])


def test_stages_agree_between_mjx_and_c_mujoco(staged_morph):
    expected = staged_morph.mujoco(0.4).geom_size
    np.testing.assert_allclose(staged_morph.at(0.4).geom_size, expected, rtol=1e-6)


def test_stages_have_exact_endpoints_in_float32(staged_morph):
    group_alphas = jax.jit(jax.vmap(staged_morph.path.compute_group_alphas))(jnp.array([0, 1.0]))
    np.testing.assert_array_equal(group_alphas.T, [[0, 1]] * len(staged_morph.groups))


def test_stages_affect_environment_equality(staged_morph):
    staged_env = Environment(staged_morph, Cruise(), "native")
    assert staged_env != Environment(staged_morph.with_route(None), Cruise(), "native")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('"mas *" = [0, 1]', "matches no group. Groups: mass shin_1"),
        ('"mass *" = [0.5, 0.2]', "two increasing α"),
        ('"mass *" = 0.5', "two increasing α"),
    ],
)
def test_match_rejects_invalid_stages(tmp_path, line, expected_message):
    pair_text = Pair.load("ant-length-mass").format_toml(tmp_path)
    path = tmp_path / "pair.toml"
    path.write_text(f"{pair_text}\n[stages]\n{line}\n")
    with pytest.raises(rjax.InputError, match=expected_message):
        rjax.match(path)
