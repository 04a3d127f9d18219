"""Derivatives with respect to α, against finite differences and a closed form."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from rjax.derivatives import return_derivative, state_derivative
from rjax.morphology.morph import Morph
from tests.support.oracles import simulate_steps
from tests.support.toy_problem import make_cruise_env

FINGER_XML = """
  <body name="finger" pos="0.2 0 0"><joint name="knuckle" axis="0 1 0" armature="0.01"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.1 0 0"/></body>"""


def make_arm(length, mass, gear, tip_xml=""):
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><option timestep="0.01"/><default><geom contype="0" conaffinity="0"/></default>
        <worldbody><body name="upper"><joint name="shoulder" axis="0 1 0" damping="0.1"/>
          <geom type="capsule" size="0.03" fromto="0 0 0 {length} 0 0" mass="1"/>
          <body name="lower" pos="{length} 0 0"><joint name="elbow" axis="0 1 0"/>
            <geom type="capsule" size="0.03" fromto="0 0 0 0.2 0 0" mass="{mass}"/>{tip_xml}
        </body></body></worldbody>
        <actuator><motor name="lift" joint="shoulder" gear="{gear}" ctrlrange="-1 1"/></actuator>
      </mujoco>""")


@pytest.mark.slow
def test_state_derivative_matches_finite_differences_including_endpoints():
    qpos, qvel, ctrl = np.array([0.3, -0.5, 0.2]), np.array([1.0, -2, 0]), np.array([0.7])
    group_alphas = np.array([np.zeros(4), [0.2, 0.9, 0.5, 0.1], np.ones(4)])
    scalar_alphas = np.array([0.0, 0.4, 1.0])
    with jax.enable_x64():
        morph = Morph.between(make_arm(0.3, 1, 2), make_arm(0.5, 3, 5, FINGER_XML))
        assert morph.groups == ["actuator lift", "limb finger", "mass lower", "shape upper"]

        @jax.jit
        @jax.vmap
        def differentiate_qvel(alpha):
            return state_derivative(morph, alpha, qpos, qvel, ctrl, steps=5)[1]

        group_derivatives = np.array(differentiate_qvel(group_alphas))
        scalar_derivatives = np.array(differentiate_qvel(scalar_alphas))

    def simulate_qvel(alpha):
        return simulate_steps(morph.mujoco(alpha), qpos, qvel, ctrl, step_count=5).qvel

    def compute_finite_difference(alpha, direction):
        low, high = np.clip(alpha - 1e-5 * direction, 0, 1), np.clip(alpha + 1e-5 * direction, 0, 1)
        return (simulate_qvel(high) - simulate_qvel(low)) / np.max(high - low)

    for actual, alpha in zip(group_derivatives, group_alphas, strict=True):
        expected = [compute_finite_difference(alpha, direction) for direction in np.eye(4)]
        np.testing.assert_allclose(actual, np.transpose(expected), rtol=0.01, atol=1e-4)
    expected = [compute_finite_difference(alpha, 1) for alpha in scalar_alphas]
    np.testing.assert_allclose(scalar_derivatives, expected, rtol=0.01, atol=1e-4)


def test_return_derivative_matches_closed_form():
    """The velocity is `gear * ctrl` after one step, and the critic's value is twice that."""
    env, alpha = make_cruise_env("mjx"), jnp.array([0, 0.5, 1])

    @jax.jit
    def differentiate_return(alpha):
        return return_derivative(
            env,
            policy=lambda obs: jnp.full_like(obs, 0.5),
            critic=lambda obs: 2 * obs[:, 0],
            alpha=alpha,
            episodes=env.reset(jax.random.PRNGKey(0), alpha),
            steps=3,
            discount=0.9,
        )

    velocity = 0.5 * 1.25 * 3.2**alpha
    expected = (-2 * (velocity - 1) * (1 + 0.9 + 0.81) + 0.9**3 * 2) * velocity * np.log(3.2)
    np.testing.assert_allclose(differentiate_return(alpha), expected, rtol=0.01)
