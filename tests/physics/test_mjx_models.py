"""The MJX models of `Morph.at`, against C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest
from mujoco import mjx

from rjax import InputError, Morph
from rjax.morphology.model.layout import get_field
from rjax.runs.pair_file import Pair
from tests.support.random_robots import SIZE_COUNT_BY_SHAPE, make_random_pair

DERIVED_FIELDS = (
    "body_subtreemass",
    "body_invweight0",
    "dof_invweight0",
    "dof_M0",
    "tendon_length0",
    "tendon_invweight0",
    "actuator_acc0",
    "geom_rbound",
    "geom_aabb",
)


def assert_derived_constants_match(morph):
    alphas = np.array([0, 1, *np.random.default_rng(0).uniform(size=4)], np.float32)
    models = jax.jit(jax.vmap(morph.at))(alphas)
    for index, alpha in enumerate(alphas):
        reference = morph.mujoco(float(alpha))
        mujoco.mj_setConst(reference, mujoco.MjData(reference))
        for name in DERIVED_FIELDS:
            expected = get_field(reference, name)
            actual = np.asarray(getattr(models, name))[index].reshape(expected.shape)
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6, err_msg=name)
        assert models.stat.meaninertia[index] == pytest.approx(reference.stat.meaninertia, rel=1e-3)


@pytest.mark.slow
def test_derived_constants_match_set_const_for_builtin_pair(pair):
    assert_derived_constants_match(Morph.between(pair.source, pair.target))


def test_derived_constants_match_set_const_for_random_pair():
    models = make_random_pair(3, tuple(SIZE_COUNT_BY_SHAPE))
    for model in models:  # MJX cannot collide some pairs of these geom types.
        model.geom_contype[:] = model.geom_conaffinity[:] = 0
    assert_derived_constants_match(Morph.between(*models))


@pytest.mark.slow
def test_morph_at_gradient_matches_finite_differences():
    pair = Pair.load("ant-leg-emerge")
    morph = Morph.between(pair.source, pair.target)

    def sum_constants(model):
        return model.body_invweight0.sum() + model.dof_invweight0.sum() + model.geom_rbound.sum()

    compute_gradient = jax.jit(jax.grad(lambda alpha: sum_constants(morph.at(alpha))))
    for alpha in (0.2, 0.7):
        upper, lower = (sum_constants(morph.mujoco(alpha + delta)) for delta in (1e-6, -1e-6))
        assert compute_gradient(alpha) == pytest.approx((upper - lower) / 2e-6, rel=1e-2)
    assert np.isfinite([compute_gradient(0.0), compute_gradient(1.0)]).all()
    assert isinstance(morph.at(0.5), mjx.Model)


def test_morph_builds_c_model_for_robot_that_mjx_rejects():
    def make_model(radius):
        return mujoco.MjModel.from_xml_string(f"""
          <mujoco><worldbody><geom type="box" size="1 1 0.1"/>
            <body pos="0 0 1"><freejoint/><geom type="cylinder" size="{radius} 0.1"/></body>
          </worldbody></mujoco>""")

    morph = Morph.between(make_model(0.1), make_model(0.3))
    assert morph.mujoco(0.5).geom_size[1, 0] == pytest.approx(0.2)
    with pytest.raises(InputError, match=r"MJX cannot simulate.*CYLINDER"):
        morph.at(0.5)
