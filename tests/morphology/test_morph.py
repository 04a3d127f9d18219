"""The public interface of `Morph`."""

import mujoco
import numpy as np
import pytest

from rjax import InputError, Morph
from rjax.morphology.loaders.load import find_robot_file
from rjax.runs.pair_file import Pair
from tests.support.small_models import make_model_on_floor


@pytest.fixture(scope="module")
def growing_ant_morph():
    pair = Pair.load("ant-leg-emerge")
    return Morph.between(pair.source, pair.target)


def test_joint_pairs_lists_matched_joints(growing_ant_morph):
    names = ["root", *(f"{joint}_{leg}" for leg in "1234" for joint in ("hip", "ankle"))]
    assert growing_ant_morph.joint_pairs == {name: name for name in names}


def test_joint_pairs_matches_unnamed_limbs_by_position():
    def make_model(limb_positions):
        limbs = "".join(
            f'<body pos="{position}"><joint/><geom size="0.05"/></body>'
            for position in limb_positions
        )
        return make_model_on_floor(
            f'<body pos="0 0 1"><freejoint/><geom size="0.1"/>{limbs}</body>'
        )

    morph = Morph.between(
        make_model(["1 0 0", "0 1 0"]), make_model(["0 0 1", "0 1.2 0", "0.9 0 0"])
    )
    assert morph.joint_pairs == {"joint 0": "joint 0", "joint 1": "joint 3", "joint 2": "joint 2"}


def test_project_inverts_lift(growing_ant_morph):
    source = growing_ant_morph.source
    state = [np.random.default_rng(0).normal(size=(3, size)) for size in (15, 14, 8)]
    qpos, qvel, ctrl = source.lift(*state)
    assert (qpos.shape, qvel.shape, ctrl.shape) == ((3, 19), (3, 18), (3, 12))
    for actual, expected in zip(source.project(qpos, qvel), state[:2], strict=True):
        assert actual.dtype == np.float64
        np.testing.assert_array_equal(actual, expected)


def test_lift_rejects_wrong_shape(growing_ant_morph):
    with pytest.raises(ValueError, match="15 qpos values"):
        growing_ant_morph.source.lift(np.zeros((3, 19)), np.zeros((3, 18)), np.zeros((3, 12)))


def test_between_accepts_path_spec_and_model():
    path = find_robot_file("hopper")
    spec = mujoco.MjSpec.from_file(str(path))
    expected = Morph.between(path, "walker").mujoco(0.3).body_mass
    for source in (spec, spec.compile()):
        actual = Morph.between(source, "walker").mujoco(0.3).body_mass
        np.testing.assert_array_equal(actual, expected)


def test_between_names_unsupported_element():
    rocket = make_model_on_floor(
        '<body><joint/><geom size="0.1"/><site name="nozzle"/></body>',
        '<actuator><motor name="thruster" site="nozzle"/></actuator>',
    )
    with pytest.raises(InputError, match=r"neither a joint nor a tendon \(thruster\)"):
        Morph.between("hopper", rocket)


def test_mujoco_rejects_alpha_out_of_range(growing_ant_morph):
    with pytest.raises(InputError, match="alpha must be from 0 to 1"):
        growing_ant_morph.mujoco(1.5)
