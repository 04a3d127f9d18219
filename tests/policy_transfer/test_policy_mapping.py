"""A policy must act the same on its own robot and on the union, whatever the task observes."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path

from rjax.envs.environment import Environment
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph
from rjax.networks.mlp import init_mlp
from rjax.networks.policy import Policy
from rjax.policy_transfer.policy_mapping import map_policy_to_target, map_policy_to_union
from rjax.tasks.loading import make_task
from tests.support.disguises import build_skeleton_model, make_random_skeleton
from tests.support.random_robots import make_random_pair

KEY = jax.random.PRNGKey(0)
HIP_AXES = {"roll": "1 0 0", "pitch": "0 1 0", "yaw": "0 0 1"}


def make_leg_model(*hip_joints):
    """Returns a floating torso with two passive arms and one leg with these actuated hip joints."""
    hip = "".join(
        f'<joint name="{name}" axis="{HIP_AXES[name]}" range="-40 40"/>' for name in hip_joints
    )
    motors = "".join(f'<motor joint="{name}"/>' for name in hip_joints)
    arms = "".join(
        f"""<body pos="0 {offset} 0.3"><joint name="{name}" axis="0 1 0"/>
              <geom size="0.05" pos="0 0 -0.1"/></body>"""
        for name, offset in (("left", 0.2), ("right", -0.2))
    )
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><default><joint armature="0.05" damping="1"/></default><worldbody>
        <geom type="plane" size="0 0 1"/>
        <body pos="0 0 0.9"><freejoint name="root"/><geom size="0.1"/>{arms}
          <body pos="0 0 -0.15">{hip}<geom type="capsule" size="0.04" fromto="0 0 0 0 0 -0.3"/>
            <body pos="0 0 -0.35"><joint name="knee" axis="0 1 0" range="0 120"/>
              <geom type="capsule" size="0.04" fromto="0 0 0 0.05 0 -0.3"/></body></body></body>
        </worldbody><actuator>{motors}</actuator>
      </mujoco>""")


def make_reparameterized_pair():
    """Returns one robot, and the same robot with other frames, joint zeros and heading."""
    rng = np.random.default_rng(3)
    skeleton = make_random_skeleton(rng, 9)
    original, _ = build_skeleton_model(skeleton)
    reparameterized, _ = build_skeleton_model(skeleton, rng, shift_zeros=True, yaw=1.0)
    return original, reparameterized


def make_random_policy(env):
    rng, size = np.random.default_rng(0), env.observation_size
    layers = init_mlp(KEY, (size, 8, env.action_size), 0.5)
    return Policy(layers, mean=0.1 * rng.normal(size=size), std=rng.uniform(1, 2, size))


@functools.partial(jax.jit, static_argnums=0)
def observe_state(env, alpha, qpos, qvel, memory=None):
    """Returns the observation of one state, the task memory and the control bounds."""
    models = env.build_models(jnp.full(1, alpha))
    episodes = env.start_episodes(models.robot_info, KEY)
    episodes = episodes.replace(physics=episodes.physics.replace(qpos=qpos[None], qvel=qvel[None]))
    if memory is not None:
        episodes = episodes.replace(memory=memory)
    episodes = env.update_kinematics(episodes, models)
    obs = env.compute_observation(episodes, models.robot_info).obs
    return obs[0], episodes.memory, models.robot_info.control_bounds[0]


def compute_control(policy, obs, bounds):
    return bounds.mean(axis=1) + np.diff(bounds)[:, 0] / 2 * policy(obs)


@pytest.mark.parametrize(
    ("make_robots", "task_name"),
    [
        (lambda: make_random_pair(1), "ant"),
        (make_reparameterized_pair, "run"),
        (lambda: ("walker", get_robot_path("dm_walker")), "walker"),
        (lambda: (get_robot_path("go1"), get_robot_path("barkour")), "joystick"),
        (lambda: (get_robot_path("panda"), get_robot_path("ur5e")), "reach"),
    ],
)
def test_mapped_policy_gives_same_controls_on_robot_and_union(make_robots, task_name):
    env = Environment(Morph.between(*make_robots()), make_task(task_name), "native")
    rng = np.random.default_rng(1)
    for role in Role:
        embedding, robot_env = env.morph.embeddings[role], env.make_eval_env(role)
        model = embedding.robot.model
        qpos = embedding.robot.structure.home_qpos + 0.2 * rng.normal(size=model.nq)
        qvel = rng.normal(size=model.nv)
        union_qpos, union_qvel, _ = embedding.lift(qpos, qvel, np.zeros(model.nu))
        robot_obs, memory, robot_bounds = observe_state(robot_env, 1.0, qpos, qvel)
        union_obs, _, union_bounds = observe_state(env, float(role), union_qpos, union_qvel, memory)
        if role == Role.SOURCE:
            robot_policy = make_random_policy(robot_env)
            union_policy = map_policy_to_union(env, robot_policy)
        else:
            union_policy = make_random_policy(env)
            robot_policy = map_policy_to_target(env, union_policy)
        np.testing.assert_allclose(
            embedding.ctrl.apply_inverse(compute_control(union_policy, union_obs, union_bounds)),
            compute_control(robot_policy, robot_obs, robot_bounds),
            rtol=1e-3,
            atol=1e-3,
        )


def test_mapped_policy_follows_reordered_joints():
    morph = Morph.between(
        make_leg_model("pitch", "roll", "yaw"), make_leg_model("yaw", "roll", "pitch")
    )
    assert len(morph.reordered_joint_pairs) == 2
    env = Environment(morph, make_task("run"), "native")
    source_env = env.make_eval_env(Role.SOURCE)
    source_policy = make_random_policy(source_env)
    target_policy = map_policy_to_target(env, map_policy_to_union(env, source_policy))

    source_obs = np.random.default_rng(0).normal(size=source_env.observation_size)
    target_obs = source_obs.copy()
    for hip_indices in (slice(7, 10), slice(19, 22)):  # angles, velocities
        target_obs[hip_indices] = source_obs[hip_indices][::-1]
    np.testing.assert_allclose(
        target_policy(target_obs)[::-1], source_policy(source_obs), atol=1e-4
    )
