"""The use of MJX's private fields."""

import jax
import mujoco
import numpy as np

from rjax.morphology.interpolation.mjx_constants import get_transmission_jacobians
from rjax.morphology.interpolation.mjx_import import mjx


def test_get_transmission_jacobians_returns_dense_matrices():
    model = mujoco.MjModel.from_xml_string("""
      <mujoco>
        <worldbody>
          <body><joint name="a"/><joint name="b" axis="1 0 0"/><geom size="0.1"/></body>
        </worldbody>
        <tendon><fixed><joint joint="a" coef="2"/><joint joint="b" coef="-1"/></fixed></tendon>
        <actuator><motor joint="b" gear="3"/></actuator>
      </mujoco>""")

    @jax.jit
    def compute_jacobians(model):
        data = mjx.make_data(model)
        for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.transmission):
            data = stage(model, data)
        return get_transmission_jacobians(data)

    actuator_moment, tendon_jacobian = compute_jacobians(mjx.put_model(model))
    np.testing.assert_array_equal(actuator_moment, [[0, 3]])
    np.testing.assert_array_equal(tendon_jacobian, [[2, -1]])
