"""The tabletop tasks, the guided reward and hindsight replay."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import rjax
from rjax.algorithms.hindsight import relabel_goals
from rjax.algorithms.replay import ReplayBuffer
from rjax.morphology.loaders.arm import build_arm_scene
from rjax.morphology.loaders.names import ARM_VARIANTS
from rjax.pipeline.creation import make_robot_env
from rjax.rollouts.unroll import unroll
from rjax.runs.training_config import SingleRobotConfig
from rjax.utils.trees import index_tree

KEY = jax.random.PRNGKey(0)
SLIDE_VARIANTS = [name for name, variant in ARM_VARIANTS.items() if variant.friction < 0.2]


def make_training_env(variant, backend="native", reward="dense"):
    options = {"task": variant.partition("-")[0], "backend": backend, "reward": reward}
    return make_robot_env(variant, SingleRobotConfig.resolve(options).env)


def apply_actions(env, actions):
    """Returns the transitions [time, envs] of an open-loop action sequence."""

    def collect_transitions(actions):
        state = env.reset(KEY, jnp.ones(actions.shape[1]))
        rollout = unroll(
            env,
            state,
            lambda _, hidden, action: (action, hidden),
            len(actions),
            key=KEY,
            step_inputs=actions,
        )
        return rollout.transitions

    return jax.device_get(jax.jit(collect_transitions)(actions))


@pytest.mark.parametrize("variant", SLIDE_VARIANTS)
def test_struck_object_slides_the_coulomb_distance_and_the_arm_tracks_its_target(variant):
    model = build_arm_scene(variant).compile()
    data = mujoco.MjData(model)
    data.ctrl, data.joint("object").qvel[0] = [-0.2, -0.2], 0.6
    mujoco.mj_step(model, data, 200)
    expected_distance = 0.6**2 / (2 * 9.81 * ARM_VARIANTS[variant].friction)
    assert data.body("object").xpos[0] - 0.55 == pytest.approx(expected_distance, rel=0.06)
    assert model.njnt - 3 == 7
    np.testing.assert_allclose(data.geom("hand").xpos, data.body("target").xpos, atol=2e-3)


@pytest.mark.slow
def test_backends_agree_on_a_strike():
    actions, displacements = np.tile(np.float32([0.5, 0]), (12, 8, 1)), []
    for backend in ("native", "mjx"):
        transitions = apply_actions(make_training_env("slide-2", backend), actions)
        start, end = transitions.observation.obs[0], transitions.next_observation.obs[-1]
        displacements.append(end[:, 7] - start[:, 7])
    assert displacements[0].max() > 0.15
    assert np.median(np.abs(displacements[0] - displacements[1])) < 0.02


def test_guided_reward_matches_the_published_formula():
    reward = rjax.GuidedReward(miss=2, reach=3, carry=5, avoid=7, margin=0.2)
    actual = reward(jnp.array([0.3, 0.4]), jnp.array([0, 0.1]), jnp.array([0.06, 0.08]))
    assert actual == pytest.approx(-2 - 3 * 0.1 - 5 * 0.5 + 7 * (np.log(0.1) - np.log(0.2)))
    assert reward(jnp.array([0.04, 0]), jnp.zeros(2), jnp.ones(2)) == pytest.approx(-5 * 0.04)


def test_hindsight_samples_the_rest_of_the_episode_and_rewards_the_new_goal():
    """Three rollouts of 40 steps are inserted, so both the episodes and the ring buffer wrap."""
    env, env_count, rng = make_training_env("push-1", reward="sparse"), 4, np.random.default_rng(0)
    transitions = apply_actions(env, rng.uniform(-1, 1, (120, env_count, 2)).astype(np.float32))
    # `alpha` serves as a unique identifier of each transition.
    identifiers = np.arange(120 * env_count, dtype=np.float32).reshape(120, env_count)
    transitions = transitions.replace(alpha=identifiers)
    buffer = ReplayBuffer.create(
        300, index_tree(transitions.observation, 0), 2, None, stores_step_count=True
    )
    for start in (0, 40, 80):
        buffer = buffer.insert(index_tree(transitions, slice(start, start + 40)))
    indices = rng.integers(300, size=4000)
    sampled, future = (
        buffer[indices],
        buffer[buffer.sample_future_indices(indices, KEY, env_count, 50)],
    )
    step, env_index = np.divmod(sampled.alpha, env_count)
    future_step, future_env_index = np.divmod(future.alpha, env_count)
    assert (env_index == future_env_index).all()
    assert (step // 50 == future_step // 50).all()
    assert (future_step >= step).all()
    assert np.unique(future_step[step == 50]).size > 10

    batch = relabel_goals(env.task, sampled, future.next_observation.obs, 0.5)
    displacement = (future.next_observation.obs - sampled.next_observation.obs)[:2000, 7:9]
    expected_reward = -1.0 * (np.linalg.norm(displacement, axis=1) > 0.05)
    np.testing.assert_array_equal(batch.reward[:2000], expected_reward)
    assert set(batch.reward[:2000].tolist()) == {0, -1}
    goals = [
        o.obs[:2000, 7:9] + o.obs[:2000, 13:] for o in (batch.observation, batch.next_observation)
    ]
    np.testing.assert_allclose(*goals, atol=1e-6)
    np.testing.assert_array_equal(batch.observation.obs[2000:], sampled.observation.obs[2000:])
