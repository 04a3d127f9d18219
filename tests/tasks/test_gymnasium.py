"""The locomotion tasks, against Gymnasium's environments."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.tasks.loading import make_task
from tests.support.env_steps import KEY, replace_physics, reset_env, step_env

WITHOUT_CONTACT_TERMS = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}
WITHOUT_INERTIA_TERMS = {
    f"include_{name}_in_observation": False for name in ("cinert", "cvel", "qfrc_actuator")
}
GYMNASIUM_ENVS = {
    "ant": ("Ant-v5", WITHOUT_CONTACT_TERMS),
    "humanoid": ("Humanoid-v5", WITHOUT_CONTACT_TERMS | WITHOUT_INERTIA_TERMS),
    "hopper": ("Hopper-v5", {}),
    "walker": ("Walker2d-v5", {}),
    "cheetah": ("HalfCheetah-v5", {}),
    "swimmer": ("Swimmer-v5", {}),
}


@pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'")
@pytest.mark.parametrize("name", GYMNASIUM_ENVS)
def test_locomotion_task_matches_gymnasium(name):
    env_id, env_options = GYMNASIUM_ENVS[name]
    reference_env = gymnasium.make(env_id, **env_options).unwrapped
    env = Environment(Morph.from_robot(name), make_task(name), "native")
    state = reset_env(env, KEY, np.ones(1))
    rng, termination_count = np.random.default_rng(0), 0
    for _ in range(200):
        episodes = jax.device_get(state.episodes)
        qpos, qvel = episodes.physics.qpos[0], episodes.physics.qvel[0]
        if episodes.step_count[0] == 0:
            reference_env.reset()
            reference_env.set_state(qpos, qvel)
        # The dynamics are chaotic, so both take each step from the same state.
        reference_env.data.qpos, reference_env.data.qvel = qpos, qvel
        action = rng.uniform(-1, 1, env.action_size)
        state = jax.device_get(step_env(env, state, action[None]))
        obs, reward, terminated, *_ = reference_env.step(action * reference_env.action_space.high)
        np.testing.assert_allclose(state.info["final_observation"].obs[0], obs, atol=2e-3)
        assert state.reward[0] == pytest.approx(reward, abs=2e-3)
        assert state.terminated[0] == terminated
        termination_count += terminated
    assert termination_count > 0 or name in ("cheetah", "swimmer")

    initial_obs = np.asarray(reset_env(env, KEY, np.ones(2000)).obs)
    expected_obs = np.array([reference_env.reset(seed=seed)[0] for seed in range(2000)])
    np.testing.assert_allclose(initial_obs.std(axis=0), expected_obs.std(axis=0), rtol=0.1)
    np.testing.assert_allclose(initial_obs.mean(axis=0), expected_obs.mean(axis=0), atol=0.015)


def test_sparse_reward_counts_each_milestone_once():
    env = Environment(Morph.from_robot("ant"), make_task("ant", "sparse"), "native")
    state, rewards = reset_env(env, KEY, np.ones(1)), []
    for x in (-4, 1, 3.2, 3.4, 2, 3.2, 6.2):
        qpos = state.episodes.physics.qpos.at[0, :3].set([x, 0, 0.75])
        state = step_env(env, replace_physics(state, qpos=qpos), jnp.zeros((1, 8)))
        rewards.append(float(state.reward[0]))
    assert rewards == [0, 0, 1, 0, 0, 0, 1]
