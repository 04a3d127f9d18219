"""The actuator helpers that environments, policies and planners share."""

import jax
import mujoco
import numpy as np
import pytest

from rjax.morphology.model import actuators
from rjax.morphology.model.structure import RobotStructure

BOUNDS = np.array([[-1.0, 1.0], [0.0, 4.0], [-3.0, -2.0]])


@pytest.fixture(scope="module")
def model():
    return mujoco.MjModel.from_xml_string("""
      <mujoco><compiler angle="radian"/>
        <worldbody>
          <body><joint name="hip"/><geom size="0.1"/><site name="tip"/>
            <body><joint axis="0 1 0"/><geom size="0.1"/></body></body>
        </worldbody>
        <tendon><fixed name="cable"><joint joint="hip" coef="1"/></fixed></tendon>
        <actuator>
          <position joint="hip" kp="10" gear="2"/>
          <motor name="winch" tendon="cable" ctrlrange="0 3"/>
          <general site="tip" gainprm="2" forcerange="-4 8"/>
          <motor joint="hip" gear="-1"/>
          <position joint="hip" kp="5" ctrlrange="0 0.6"/>
        </actuator>
        <keyframe><key name="home" qpos="0.2 0"/></keyframe>
      </mujoco>""")


def test_has_joint_transmission_excludes_tendons_and_sites(model):
    assert actuators.has_joint_transmission(model).tolist() == [True, False, False, True, True]


def test_get_actuated_names_falls_back_to_actuator_names(model):
    assert actuators.get_actuated_names(model) == ["hip", "winch", "actuator 2", "hip", "hip"]


def test_action_to_control_maps_unit_interval_to_bounds_without_clipping():
    actions = np.array([[-1.0], [0.0], [1.0], [2.0]]).repeat(3, axis=1)
    expected = [[-1, 0, -3], [0, 2, -2.5], [1, 4, -2], [2, 6, -1.5]]
    np.testing.assert_array_equal(actuators.action_to_control(actions, BOUNDS), expected)


def test_control_to_action_inverts_action_to_control_with_batched_bounds():
    bounds = np.stack([BOUNDS, 2 * BOUNDS + 1])
    actions = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 3))
    controls = actuators.action_to_control(actions, bounds)
    np.testing.assert_array_equal(controls[1], actuators.action_to_control(actions[1], bounds[1]))
    np.testing.assert_allclose(actuators.control_to_action(controls, bounds), actions)


@pytest.mark.parametrize("convert", [actuators.action_to_control, actuators.control_to_action])
def test_action_scaling_supports_numpy_and_traced_arrays(convert):
    values = np.array([0.5, -0.25, 1.0])
    expected = convert(values, BOUNDS)
    assert isinstance(expected, np.ndarray)
    np.testing.assert_allclose(jax.jit(convert)(values, BOUNDS), expected, rtol=1e-6)


def test_compute_servo_coefficients_gives_control_with_zero_force(model):
    slope, intercept = actuators.compute_servo_coefficients(model)
    assert np.flatnonzero(slope).tolist() == [0, 4]
    data = mujoco.MjData(model)
    data.qpos[0], data.ctrl = 0.3, slope * 0.3 + intercept
    mujoco.mj_forward(model, data)
    assert data.actuator_force[[0, 4]] == pytest.approx([0, 0])


def test_compute_control_bounds_uses_servo_span_control_range_or_force_range(model):
    bounds = actuators.compute_control_bounds(RobotStructure(model), servo_span=0.5)
    np.testing.assert_allclose(bounds, [[-0.6, 1.4], [0, 3], [-2, 4], [-1, 1], [-0.2, 0.6]])


def test_compute_control_map_preserves_servo_setpoint(model):
    structure = RobotStructure(model)
    scale, offset = actuators.compute_control_map(structure, structure, 0, 4, sign=-1, shift=0.1)
    source_angle = 0.3
    source_control = 2 * source_angle  # The source servo has gear 2, and the target servo gear 1.
    assert scale * source_control + offset == pytest.approx(-source_angle + 0.1)


def test_compute_control_map_scales_motors_by_bounds_and_gear_sign(model):
    structure = RobotStructure(model)
    assert actuators.compute_control_map(structure, structure, 3, 1, sign=1, shift=0) == (-1.5, 0)
