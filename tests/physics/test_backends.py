"""The backends, against C MuJoCo."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path

from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.physics.base import FidelityLevel, FidelityOptions, Stepping
from rjax.rollouts.unroll import unroll
from rjax.runs.pair_file import Pair
from rjax.tasks.loading import make_task
from tests.support.contacts import has_steep_capsule_contact
from tests.support.env_steps import KEY
from tests.support.marks import mark_slow
from tests.support.oracles import sample_states, simulate_steps
from tests.support.toy_problem import Cruise


def stack_columns(rows):
    return [np.array(column, float) for column in zip(*rows, strict=True)]


def compute_next_qvel(env, alpha, qpos, qvel, ctrl):
    """Takes one physics step in a batch in which every simulation has its own α."""
    backend = env.physics

    def build_model(alpha):
        timestep = {"opt.timestep": jnp.asarray(backend.model.opt.timestep)}
        fields = env.morph.path.compute_varying_fields(alpha) | timestep
        return backend.build_model(fields, FidelityLevel.FULL)

    @jax.jit
    def step(alpha, qpos, qvel, ctrl):
        states = jax.vmap(backend.make_state)(qpos, qvel)
        stepping = Stepping(substep_count=1, level=FidelityLevel.FULL)
        return backend.step(jax.vmap(build_model)(alpha), states, ctrl, stepping).qvel

    return step(alpha, qpos, qvel, ctrl)


@pytest.mark.parametrize(
    "pair_name", ["ant-leg-emerge", *mark_slow("ant-length-mass", "humanoid-length-mass")]
)
def test_native_and_mjx_step_matches_c_mujoco(pair_name):
    pair = Pair.load(pair_name)
    """At α = 0 and 1, the reference is the robot's original file."""
    morph = Morph.between(pair.source, pair.target)
    options = morph.path.midpoint_model.opt
    options.integrator = mujoco.mjtIntegrator.mjINT_EULER  # RK4 is slow to compile.
    options.solver = mujoco.mjtSolver.mjSOL_NEWTON  # MJX has no PGS.

    rows, contact_count = [], 0
    for alpha, embedding in ((0, morph.source), (0.13, None), (0.6, None), (1, morph.target)):
        model = embedding.robot.model if embedding else morph.mujoco(alpha)
        model.opt.integrator, model.opt.solver = options.integrator, options.solver
        map_to_union = embedding.lift if embedding else lambda *state: state
        for state in sample_states(model, count=60, stride=15):
            data = simulate_steps(model, *state)
            if not has_steep_capsule_contact(model, data):
                contact_count += data.ncon
                _, next_qvel, _ = map_to_union(data.qpos, data.qvel, data.ctrl)
                rows.append((alpha, *map_to_union(*state), next_qvel))
    *inputs, expected_qvel = stack_columns(rows)

    assert contact_count > 20
    for backend in ("mjx", "native"):
        env = Environment(morph, Cruise(), backend, fidelity=None)
        next_qvel = compute_next_qvel(env, *inputs)
        np.testing.assert_allclose(next_qvel, expected_qvel, atol=5e-3, err_msg=backend)


@pytest.mark.slow
def test_warp_step_matches_c_mujoco_and_reports_contact_overflow():
    pytest.importorskip("warp")
    pair = Pair.load("ant-leg-emerge")
    morph, rows = Morph.between(pair.source, pair.target), []
    for alpha in (0, 0.3, 1):
        model = morph.mujoco(alpha)
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        for state in sample_states(model, count=50, stride=15):
            data = simulate_steps(model, *state)
            if not has_steep_capsule_contact(model, data):
                rows.append((alpha, *state, data.qvel, data.ncon))
    alpha, qpos, qvel, ctrl, expected_qvel, contact_counts = stack_columns(rows)

    env = Environment(morph, Cruise(), "warp")
    assert contact_counts.sum() > 20
    next_qvel = compute_next_qvel(env, alpha, qpos, qvel, ctrl)
    np.testing.assert_allclose(next_qvel, expected_qvel, atol=5e-3)

    env = dataclasses.replace(env, fidelity=FidelityOptions(contact_count=1))
    qpos[:, 2] = 0  # The torso is in the floor, so there are many contacts.
    assert np.isnan(compute_next_qvel(env, alpha, qpos, qvel, ctrl)).any(axis=1).all()


@pytest.mark.slow
def test_warp_contact_overflow_fails_only_the_simulation_that_causes_it():
    pytest.importorskip("warp")
    spheres = "".join(f'<geom size="0.1" pos="{0.3 * index} 0 0"/>' for index in range(12))
    model = mujoco.MjModel.from_xml_string(f"""
      <mujoco><worldbody><geom type="plane" size="9 9 1"/>
        <body pos="0 0 1"><freejoint/>{spheres}</body></worldbody></mujoco>""")
    env = Environment(Morph.from_robot(model), Cruise(), "warp", FidelityOptions(contact_count=2))
    upright = [0, 0, 0.09, np.sqrt(0.5), 0, -np.sqrt(0.5), 0]  # One sphere touches the floor.
    qpos = np.array([[0, 0, 0.09, 1, 0, 0, 0], upright, upright])

    next_qvel = compute_next_qvel(env, np.ones(3), qpos, np.zeros((3, 6)), np.zeros((3, 0)))
    data = simulate_steps(model, upright, 0, 0)
    assert data.ncon == 1
    assert np.isnan(next_qvel[0]).all()
    np.testing.assert_allclose(next_qvel[1:], [data.qvel] * 2, atol=1e-4)


@pytest.mark.slow
def test_mjx_training_model_is_accurate_with_stiff_servos():
    """Without the added armature, Spot's servos would be unstable at the coarse timestep."""
    morph = Morph.between(get_robot_path("go1"), get_robot_path("spot"))
    env = Environment(morph, make_task("joystick"), "mjx")
    alphas, action = np.array([0, 0.5, 1]), jnp.full((3, 12), 0.3)

    def act(state, hidden_state, _):
        return action, hidden_state

    @jax.jit
    def compute_final_heights(level):
        rollout = unroll(env, env.reset(KEY, alphas, level), act, 25, key=KEY)
        return rollout.state.episodes.physics.qpos[:, 2]

    expected_heights = []
    control_bounds = jax.jit(env.compute_robot_info)(alphas).control_bounds
    for alpha, bounds in zip(alphas, np.asarray(control_bounds), strict=True):
        model, ctrl = morph.mujoco(alpha), bounds @ np.array([0.35, 0.65])
        data = simulate_steps(model, model.key_qpos[0], 0, ctrl, step_count=125)
        expected_heights.append(data.qpos[2])
    for level in (FidelityLevel.FINE, FidelityLevel.COARSE):
        np.testing.assert_allclose(compute_final_heights(level), expected_heights, atol=0.01)


@pytest.mark.slow
def test_mjx_replaces_unsupported_geoms_with_proxies_of_same_size():
    def make_model(radius):
        corners = " ".join(f"{x} {y} {z}" for x in (0, 0.6) for y in (0, 0.1) for z in (0, 0.1))
        return mujoco.MjModel.from_xml_string(f"""
          <mujoco><asset><mesh name="bar" vertex="{corners}"/></asset>
            <worldbody><geom type="box" size="2 2 0.1" pos="0 0 -0.1"/>
              <body pos="0 1 0.3" euler="90 0 0"><freejoint/>
                <geom name="roller" type="cylinder" size="{radius} 0.4"/></body>
              <body pos="0 0 0.1"><freejoint/><geom name="bar" type="mesh" mesh="bar"/></body>
          </worldbody></mujoco>""")

    env = Environment(Morph.between(make_model(0.1), make_model(0.2)), Cruise(), "mjx")
    assert "in place of: roller, bar." in env.physics.notes[-1]

    @jax.jit
    def compute_resting_qpos(alpha):
        models = env.build_models(alpha)
        states = jax.vmap(env.physics.make_state)(models.robot_info.qpos0, jnp.zeros((2, 12)))
        stepping = Stepping(substep_count=400, level=FidelityLevel.FULL)
        return env.physics.step(models.physics, states, jnp.zeros((2, 0)), stepping).qpos

    heights = compute_resting_qpos(np.array([0.0, 1.0]))[:, [2, 9]]
    np.testing.assert_allclose(heights, [[0.1, 0], [0.2, 0]], atol=0.01)
