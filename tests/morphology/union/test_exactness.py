"""Compares the endpoints of the union with the original models in C MuJoCo."""

import numpy as np
import pytest

from rjax.morphology.checks import find_unstable_alphas
from tests.support.oracles import assert_exact_endpoints, sample_states, simulate_steps
from tests.support.random_robots import SIZE_COUNT_BY_SHAPE, make_random_pair
from tests.support.small_models import make_model_on_floor, make_two_finger_model

# Keyword arguments of `make_two_finger_model`.
FEATURES = {
    "joint_equality": {"equality": '<joint joint1="a" joint2="b" polycoef="0.1 0.5 0.2 0 0"/>'},
    "connect": {"equality": '<connect body1="a" body2="b" anchor="0.1 -0.1 0.05"/>'},
    "weld": {"equality": '<weld body1="a" body2="b" anchor="0.1 0.02 0" solref="-900 -30"/>'},
    "site_connect": {"equality": '<connect site1="a" site2="b" solref="0.3 1"/>'},
    "inactive_weld": {"equality": '<weld body1="a" active="false"/>'},
    "spatial_tendon": {
        "tendon": '<spatial name="t" stiffness="9" range="0 0.63"><site site="a"/>'
        '<site site="palm"/><site site="b"/></spatial>',
        "actuator": '<motor tendon="t"/>',
    },
    "pulley": {
        "tendon": '<spatial stiffness="9"><site site="a"/><geom geom="palm" sidesite="palm"/>'
        '<site site="b"/><pulley divisor="2"/><site site="a"/><site site="palm"/></spatial>'
    },
    "tendon_servo": {
        "tendon": '<fixed name="t" range="-0.3 0.8" stiffness="1"><joint joint="a" coef="2"/>'
        '<joint joint="b" coef="-1"/></fixed>',
        "actuator": '<position tendon="t" kp="1" kv="0.1" gear="2" forcerange="-0.2 0.4"/>',
    },
    "motor": {"actuator": '<motor joint="a" gear="-3" ctrlrange="-0.1 0.3" damping="0.01 0.002"/>'},
    "servo": {
        "actuator": '<position joint="a" kp="2" kv="0.1" ctrlrange="-1 0.5" armature="0.1"/>'
    },
    "filtered_servo": {"actuator": '<position joint="a" kp="5" gear="2" timeconst="0.05"/>'},
    "damper": {"actuator": '<damper joint="a" kv="0.1" ctrlrange="0 1"/>'},
    "explicit_pair": {"contact": '<pair geom1="floor" geom2="a" condim="4" solref="-900 -9"/>'},
    "frictionless_floor": {"floor_attributes": 'condim="1" priority="1"'},
    "finger_priority": {
        "finger_attributes": 'priority="2" condim="6" friction="0.4 0.1 0.01" contype="4"'
    },
}


def test_union_is_exact_for_builtin_pairs_in_both_directions(pair):
    assert_exact_endpoints(pair.source, pair.target)
    assert_exact_endpoints(pair.target, pair.source)


@pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'")
@pytest.mark.parametrize(("source", "target"), [("hopper", "walker"), ("walker", "cheetah")])
def test_union_is_exact_for_gymnasium_robots(source, target):
    assert_exact_endpoints(source, target)


@pytest.mark.parametrize("seed", range(20))
def test_union_is_exact_and_stable_for_random_pairs(seed):
    morph = assert_exact_endpoints(*make_random_pair(seed))
    for alpha in (1e-4, 0.03, 0.5, 0.97):
        model = morph.mujoco(alpha)
        data = simulate_steps(model, model.qpos0, 0, 0.3, step_count=300)
        assert not data.warning.number.any()
        assert np.abs(data.qvel).max() < 200


@pytest.mark.parametrize("seed", range(6))
def test_union_is_exact_for_convex_collider_shapes(seed):
    # The convex collider is only accurate to about 1e-3 under deep penetration.
    assert_exact_endpoints(*make_random_pair(seed, tuple(SIZE_COUNT_BY_SHAPE)), tolerance=1e-2)


def test_union_is_exact_for_meshes_tendons_pairs_and_ball_joints():
    def make_model(scale, tail="", contact=""):
        return make_model_on_floor(
            f"""<body pos="0 0 0.3" euler="20 10 0"><freejoint/><geom type="mesh" mesh="m"/>
                  <geom size="0.03"/>
                  <body pos="0.2 0 0"><joint name="a" axis="0 {scale - 1.5} 0"/>
                    <geom name="upper" size="0.05"/>
                    <body pos="0.08 0 0"><joint name="b" axis="0 1 0"/>
                    <geom name="lower" size="0.05"/>{tail}</body></body></body>""",
            f"""<asset><mesh name="m" scale="{scale} 1 1"
                             vertex="0 0 0  0.2 0 0  0 0.3 0  0.05 0 0.1"/></asset>
                <tendon><fixed name="t" stiffness="{scale}" range="-0.2 0.2">
                  <joint joint="a" coef="1"/><joint joint="b" coef="-{scale}"/></fixed></tendon>
                <actuator><motor tendon="t" gear="0.1"/>
                  <position joint="a" kp="2" dampratio="1" timeconst="0.1"/></actuator>
                <contact>{contact}</contact>""",
        )

    target = make_model(
        scale=2,
        tail='<body pos="0.1 0 0"><joint type="ball" range="0 30"/><geom size="0.04"/></body>',
        contact='<pair geom1="upper" geom2="lower"/>',
    )
    assert_exact_endpoints(make_model(scale=1), target)


def test_union_is_exact_from_fixed_to_free_base():
    def make_model(root_joint):
        return make_model_on_floor(
            f"""<body pos="0 0 0.12">{root_joint}<geom size="0.1"/>
                  <body pos="0.3 0 0"><joint axis="0 1 0"/><geom pos="0.3 0 0" size="0.1"/></body>
                </body>"""
        )

    assert_exact_endpoints(make_model(""), make_model("<freejoint/>"))


@pytest.mark.parametrize("feature", FEATURES)
def test_union_is_exact_and_stable_for_each_feature_pair(feature):
    source = make_two_finger_model(is_reframed=True, **FEATURES[feature])
    for target_arguments in ({}, *FEATURES.values()):
        morph = assert_exact_endpoints(source, make_two_finger_model(**target_arguments))
        assert not find_unstable_alphas(morph)


def test_union_of_equivalent_models_has_constant_dynamics():
    def make_model(axis, limits, fromto, box_attributes):
        return make_model_on_floor(
            f"""<body pos="0 0 0.4"><freejoint/><geom type="box" {box_attributes}/>
                  <body><joint name="j" axis="{axis}" range="{limits}"/>
                    <geom type="capsule" size="0.05" fromto="{fromto}"/></body></body>""",
            '<actuator><motor joint="j" gear="3" ctrlrange="-1 1"/></actuator>',
        )

    source = make_model("0 1 0", "-10 40", "0 0 0 0.4 0 -0.2", 'size="0.1 0.2 0.3"')
    target = make_model("0 -1 0", "-40 10", "0.4 0 -0.2 0 0 0", 'size="0.2 0.1 0.3" euler="0 0 90"')
    morph = assert_exact_endpoints(source, target)
    midpoint_model = morph.mujoco(0.5)
    for state in sample_states(source):
        data = simulate_steps(midpoint_model, *morph.source.lift(*state))
        _, actual_qvel = morph.source.project(data.qpos, data.qvel)
        assert actual_qvel == pytest.approx(simulate_steps(source, *state).qvel, abs=1e-6)
