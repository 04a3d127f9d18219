"""The values of the union's fields between the endpoints."""

import numpy as np
import pytest

from rjax import Morph
from rjax.morphology.loaders.load import load_robot
from rjax.runs.pair_file import Pair
from tests.support.oracles import assert_exact_endpoints, simulate_steps
from tests.support.small_models import make_model_on_floor, make_two_finger_model


def test_interpolation_is_linear_for_lengths_and_geometric_for_masses():
    pair = Pair.load("ant-length-mass")
    midpoint_model = Morph.between(pair.source, pair.target).mujoco(0.5)
    ankle_body = midpoint_model.body(midpoint_model.joint("ankle_1").bodyid[0])
    assert ankle_body.pos == pytest.approx([0.375, 0.375, 0])
    source_mass = load_robot("ant").model.body("torso").mass
    assert midpoint_model.body("torso").mass == pytest.approx(source_mass * 20**0.5)


def test_new_joint_has_inverse_inertia_proportional_to_alpha():
    def make_model(joint):
        return make_model_on_floor(
            f'<body pos="0 0 1">{joint}<geom type="box" size="0.1 0.2 0.3"/></body>'
        )

    morph = Morph.between(make_model(""), make_model("<joint/>"))
    unlocked_weight = morph.mujoco(1).dof_invweight0
    for alpha in (0.01, 0.3, 0.8):
        ratio = morph.mujoco(alpha).dof_invweight0 / unlocked_weight
        assert ratio == pytest.approx(alpha, rel=1e-6)


def test_removed_equality_weakens_monotonically():
    source = make_two_finger_model(equality='<joint joint1="a" joint2="b"/>')
    morph = Morph.between(source, make_two_finger_model())
    initial_qvel = [0, 0, 0, 0, 0, 0, 3, -3]
    violations = []
    for alpha in (0, 0.5, 0.9, 0.99, 1):
        model = morph.mujoco(alpha)
        model.opt.gravity = 0
        qpos = simulate_steps(model, model.qpos0, initial_qvel, 0, step_count=25).qpos
        violations.append(qpos[7] - qpos[8])
    assert violations == sorted(violations)
    assert violations[0] < violations[-1] / 4
    assert violations[-2] == pytest.approx(violations[-1], rel=0.1)


def test_actuator_strength_changes_geometrically_from_motor_to_servo():
    motor_model = make_two_finger_model(actuator='<motor joint="a" gear="200" ctrlrange="-1 1"/>')
    servo_model = make_two_finger_model(actuator='<position joint="a" kp="2" ctrlrange="-1 1"/>')
    morph = assert_exact_endpoints(motor_model, servo_model)
    _, _, max_ctrl = morph.source.lift(motor_model.qpos0, np.zeros(8), [1])
    torques = []
    for alpha in (0, 0.5, 1):
        model = morph.mujoco(alpha)
        torques.append(simulate_steps(model, model.qpos0, 0, max_ctrl).qfrc_actuator[6])
    assert torques == pytest.approx([200, (200 * 1.2) ** 0.5, 2 * 0.6])
