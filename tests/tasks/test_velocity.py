"""The task `velocity`: its robots, its observations and its disturbances."""

import dataclasses

import jax
import mujoco
import numpy as np
import pytest

import rjax
from rjax.envs.randomization import RandomizationOptions
from rjax.morphology.model.role import Role
from rjax.pipeline.velocity.setup import read_robot_spec
from rjax.policy_io.policy_specs import format_policy_spec
from rjax.policy_transfer.consistency import check_task_consistency
from tests.support.quadruped import (
    JOINT_NAMES,
    POLICY_SPEC,
    compute_reference_frame,
    make_quadruped_xml,
)

KEY = jax.random.PRNGKey(0)
TARGET_SCALE = 1.2


@pytest.fixture(scope="module")
def make_env(tmp_path_factory):
    """The target is larger, is turned in its file, and has other joint signs and another order."""
    directory = tmp_path_factory.mktemp("velocity")
    source, target, spec = (directory / name for name in ("source.xml", "target.xml", "spec.toml"))
    source.write_text(make_quadruped_xml())
    leg_order = ("RR", "FL", "RL", "FR")
    target.write_text(
        make_quadruped_xml(TARGET_SCALE, axis_sign=-1, is_turned=True, leg_order=leg_order)
    )
    spec.write_text(format_policy_spec(POLICY_SPEC))
    return lambda **options: rjax.make_env(
        source, target, **{"task": "velocity", "policy_spec": spec, "env_count": 1, **options}
    )


@pytest.fixture(scope="module")
def env(make_env):
    return make_env()


def test_target_spec_follows_from_the_source_by_dynamic_similarity(env):
    spec = read_robot_spec(env.morph.target.robot)
    assert spec.joint_names == JOINT_NAMES
    assert spec.observations == POLICY_SPEC.observations
    np.testing.assert_allclose(spec.default_joint_pos, np.negative(POLICY_SPEC.default_joint_pos))
    np.testing.assert_allclose(spec.stiffness, 40 * TARGET_SCALE**4, rtol=1e-3)
    np.testing.assert_allclose(spec.damping, TARGET_SCALE**4.5, rtol=1e-3)
    model = env.morph.target.robot.model
    np.testing.assert_allclose(model.actuator_forcerange[:, 1], 10 * TARGET_SCALE**4)
    np.testing.assert_array_equal(model.key_qpos[0, 3:7], [1, 0, 0, 0])


def test_period_is_simulated_exactly_as_the_spec_states_it(make_env):
    env = make_env(period=0.007)  # The file's timestep is 0.005 s.
    assert read_robot_spec(env.morph.target.robot).control_period == 0.007
    assert (env.source_period, env.period) == pytest.approx((0.02, 0.007))
    assert env.task.horizon * env.period == pytest.approx(10, abs=0.007)


def test_options_override_the_gains_and_the_pose_of_the_target(make_env):
    env = make_env(kp="*hip=70,*knee=90", kd="2", home="*hip=-0.4,*knee=0.8")
    spec = read_robot_spec(env.morph.target.robot)
    assert spec.stiffness == (70,) * 4 + (90,) * 4
    assert spec.damping == (2,) * 8
    assert spec.default_joint_pos == (-0.4,) * 4 + (0.8,) * 4
    assert read_robot_spec(env.morph.source.robot) == POLICY_SPEC


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kp": "30,40"}, "--kp '30,40' must have the form"),
        ({"kp": "ankle=3"}, "'ankle' matches no joint"),
        ({"kd": "-1"}, "--kd must not be negative"),
        ({"reward_weights": "enrgy=1"}, "Did you mean 'energy'"),
        ({"reward_weights": "energy=lots"}, "needs a number"),
        ({"task": "run"}, "--policy-spec is only for the task 'velocity'"),
    ],
)
def test_invalid_options_are_refused(make_env, options, cause):
    with pytest.raises(rjax.InputError, match=cause):
        make_env(**options)


def test_observations_and_motion_match_a_pd_loop_in_c_mujoco(env):
    source_env = env.make_eval_env(Role.SOURCE)
    state, step = jax.jit(source_env.reset)(KEY, 1.0), jax.jit(source_env.step)
    model = source_env.morph.target.robot.model
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    data.qpos, command = state.episodes.physics.qpos[0], state.episodes.memory.command[0]
    action, previous_frame = np.zeros(8), None
    for _ in range(6):
        frame = compute_reference_frame(model, data, POLICY_SPEC, command, action)
        expected = np.concatenate([*frame[:3], (previous_frame or frame)[3], *frame[3:]])
        np.testing.assert_allclose(state.obs[0], expected, atol=2e-4)
        action, previous_frame = rng.uniform(-3, 3, 8), frame  # Actions are not clipped to ±1.
        state = step(state, action[None].astype(np.float32))
        data.ctrl = POLICY_SPEC.default_joint_pos + POLICY_SPEC.action_scale * action
        mujoco.mj_step(model, data, 4)

    mujoco.mj_forward(model, data)
    joints = [data.joint(name) for name in JOINT_NAMES]
    torques = 40 * (data.ctrl - np.ravel([j.qpos for j in joints])) - np.ravel(
        [j.qvel for j in joints]
    )
    np.testing.assert_allclose(np.ravel([j.qfrc_actuator for j in joints]), torques.clip(-10, 10))


def test_task_means_the_same_in_the_union_as_on_both_robots(env):
    assert check_task_consistency(env) is None


def test_pushes_and_latency_have_their_stated_distributions(env):
    target_env = dataclasses.replace(env.make_eval_env(Role.TARGET), env_count=None)
    robot_info = target_env.compute_robot_info(np.ones(20_000, np.float32))
    episodes = jax.jit(target_env.start_episodes)(robot_info, KEY)
    options = RandomizationOptions(push_interval=0.2, max_push_speed=2, max_latency=0.01)
    qvel = np.asarray(options.apply_pushes(episodes, robot_info, 1.0).qvel)
    speeds = np.linalg.norm(qvel[:, :2], axis=1)
    assert not qvel[:, 2:].any()
    assert (speeds > 0).mean() == pytest.approx(0.02 / 0.2, rel=0.1)
    assert (speeds[speeds > 0].mean(), speeds.max()) == pytest.approx((1, 2), rel=0.05)
    fractions = options.sample_latency_fraction(episodes, robot_info)
    assert (fractions.mean(), fractions.max()) == pytest.approx((0.25, 0.5), rel=0.02)
