"""The Hand Manipulation Suite, against gymnasium-robotics and C MuJoCo."""

import contextlib
import functools
import os
from pathlib import Path

import gymnasium
import jax
import mujoco
import numpy as np
import onnxruntime
import pytest
from hand import load_dapg_policy

import rjax
from rjax.envs.environment import Environment
from rjax.morphology import checks
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.model.role import Role
from rjax.physics.base import FidelityLevel
from rjax.policy_io.onnx_policy import load_policy
from rjax.policy_transfer.consistency import check_task_consistency
from rjax.policy_transfer.policy_mapping import map_policy_to_union
from rjax.rollouts.evaluation import evaluate_host_policy, evaluate_policy, reset_episodes
from rjax.runs.pair_file import Pair
from rjax.tasks.loading import make_task
from rjax.utils.paths import BUILTIN_EXPERTS
from rjax.utils.trees import index_tree
from tests.support.env_steps import KEY, reset_env

with contextlib.redirect_stderr(None):
    pytest.importorskip("gymnasium_robotics")

GRIPPER_TASK_NAMES = ["door", "hammer", "relocate"]
TASK_NAMES = [*GRIPPER_TASK_NAMES, "pen"]


@functools.cache
def make_adroit_env(task_name, reward="dense"):
    morph = rjax.Morph.from_robot(f"adroit/{task_name}")
    return Environment(morph, make_task(task_name, reward), "native")


@functools.cache
def make_pair_env(task_name, backend="native"):
    pair = Pair.load(f"hand-{task_name}")
    morph = pair.build_morph(load_robot(pair.source), load_robot(pair.target))
    return Environment(morph, make_task(task_name), backend)


def load_expert(task_name):
    return load_policy(BUILTIN_EXPERTS[task_name], task_name)[0]


@functools.cache
def evaluate_expert(task_name, reward="dense"):
    return evaluate_policy(
        make_adroit_env(task_name, reward), load_expert(task_name), np.ones(4), 0
    )


def make_reference_env(task_name):
    return gymnasium.make(f"AdroitHand{task_name.title()}-v1").unwrapped


class ScriptedGenerator:
    """Replaces a NumPy generator, and returns `values` as its uniform samples."""

    def __init__(self, values):
        self._values = iter(values)

    def uniform(self, low, high):
        value = float(next(self._values))
        assert low <= value <= high
        return value


@jax.jit(static_argnums=(0, 3))
def step_episodes(env, episodes, action, level=FidelityLevel.FULL):
    return env.step(env.make_state(episodes, env.build_models(episodes.alpha, level), KEY), action)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_hand_task_matches_gymnasium_robotics(task_name):
    env, batch = make_adroit_env(task_name), evaluate_expert(task_name)
    index = int(batch.returns.argmax())
    episodes, _ = reset_episodes(env, np.ones(4), 0)
    reference_env = make_reference_env(task_name)
    reference_env._np_random = ScriptedGenerator(episodes.memory.scene_parameters[index])
    obs, _ = reference_env.reset()
    np.testing.assert_allclose(batch.transitions.observation.obs[0, index], obs, atol=1e-5)

    data, errors = reference_env.data, []
    steps_at_goal = nail_contact_count = 0
    for action in batch.transitions.action[:-1]:
        # Contact dynamics are chaotic, so both take each step from the same state.
        physics = index_tree(jax.device_get(episodes.physics), index)
        data.qpos, data.qvel = physics.qpos, physics.qvel
        data.qacc_warmstart = physics.qacc_warmstart
        obs, reward, *_, info = reference_env.step(action[index])
        state = jax.device_get(step_episodes(env, episodes, action))
        episodes = state.episodes
        if task_name != "pen":  # The package adds the reach distance, which the paper subtracts.
            grasped = data.site("S_handle") if task_name == "door" else data.body("Object")
            reward -= 0.2 * np.linalg.norm(data.site("S_grasp").xpos - grasped.xpos)
        obs_error = state.info["final_observation"].obs[index] - obs
        errors.append(np.abs([*obs_error, state.reward[index] - reward]))
        steps_at_goal += info["success"]
        nail_contact_count += task_name == "hammer" and obs[-1] > 0
    assert np.max(errors) < 5e-3
    assert np.median(np.max(errors, axis=1)) < 2e-5
    assert steps_at_goal > 25
    assert episodes.memory.steps_at_goal[index] == steps_at_goal
    assert nail_contact_count or task_name != "hammer"


@pytest.mark.parametrize(
    ("task_name", "expected_rate", "episode_count", "tolerance"),
    [*((name, 1, 20, 0.05) for name in GRIPPER_TASK_NAMES), ("pen", 0.8, 100, 0.15)],
)
def test_dapg_policy_has_published_success_rate(task_name, expected_rate, episode_count, tolerance):
    if not (data_directory := os.environ.get("RJAX_ADROIT_DATA")):
        pytest.skip("requires the DAPG authors' policies in RJAX_ADROIT_DATA")
    policy = load_dapg_policy(Path(data_directory), task_name)
    env = make_adroit_env(task_name)
    batch = evaluate_host_policy(env, lambda obs, _: policy(obs), episode_count, 0)
    assert batch.score == pytest.approx(expected_rate, abs=tolerance)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_builtin_expert_succeeds_in_gymnasium_robotics(task_name):
    env, task = make_reference_env(task_name), make_task(task_name)
    session, success_count = onnxruntime.InferenceSession(BUILTIN_EXPERTS[task_name]), 0
    for seed in range(8):
        obs, steps_at_goal = env.reset(seed=seed)[0], 0
        for _ in range(task.horizon):
            ctrl = session.run(None, {"obs": obs[None].astype("float32")})[0][0]
            obs, *_, info = env.step((ctrl - env.act_mean) / env.act_rng)
            steps_at_goal += info["success"]
        success_count += steps_at_goal > task.success_step_threshold
    assert success_count >= 7


@pytest.mark.parametrize(
    ("task_name", "expected_rewards"), [("door", {0, 2, 10, 20}), ("relocate", {0, 1, 11, 31})]
)
def test_sparse_reward_takes_published_values(task_name, expected_rewards):
    assert set(evaluate_expert(task_name, "sparse").transitions.reward.ravel()) == expected_rewards


@pytest.mark.parametrize("task_name", GRIPPER_TASK_NAMES)
def test_gripper_has_two_visible_fingers_in_unchanged_scene(task_name):
    hand, gripper = (load_robot(f"{name}/{task_name}").model for name in ("adroit", "gripper"))
    palm_id = gripper.body("palm").id
    finger_body_ids = [
        body_id
        for body_id in range(palm_id + 1, gripper.nbody)
        if gripper.body_rootid[body_id] == gripper.body_rootid[palm_id]
    ]
    joint_ids = np.flatnonzero(np.isin(gripper.jnt_bodyid, finger_body_ids))
    assert [gripper.joint(joint_id).name for joint_id in joint_ids] == ["FFJ2", "THJ3"]
    np.testing.assert_allclose(gripper.jnt_range[joint_ids], [[np.pi / 6, 5 * np.pi / 6]] * 2)

    is_gripper_geom = np.isin(gripper.geom_bodyid, [palm_id, *finger_body_ids])
    assert is_gripper_geom.sum() == 7
    assert (gripper.geom_group[is_gripper_geom] < 3).all()
    assert (gripper.geom_rgba[is_gripper_geom, 3] == 1).all()

    def get_scene_values(model, field):
        is_scene_geom = model.body_rootid[model.geom_bodyid] != model.body("forearm").id
        return getattr(model, field)[is_scene_geom]

    assert gripper.opt == hand.opt
    for field in ("geom_type", "geom_size", "geom_friction", "geom_condim", "geom_pos"):
        np.testing.assert_array_equal(
            get_scene_values(hand, field), get_scene_values(gripper, field)
        )


@pytest.mark.parametrize("task_name", GRIPPER_TASK_NAMES)
@pytest.mark.slow
def test_expert_has_same_rewards_in_union(task_name):
    env, expected = make_pair_env(task_name), evaluate_expert(task_name)
    check_task_consistency(env)
    batch = evaluate_policy(env, map_policy_to_union(env, load_expert(task_name)), np.zeros(4), 0)
    np.testing.assert_allclose(
        batch.transitions.reward[:15], expected.transitions.reward[:15], atol=1e-3
    )
    assert batch.score == expected.score == 1


@pytest.mark.parametrize("task_name", GRIPPER_TASK_NAMES)
def test_hand_pair_has_exact_endpoints_and_stable_path(task_name):
    morph = make_pair_env(task_name).morph
    assert max(checks.compute_endpoint_error(morph, role) for role in Role) < 1e-8
    assert not checks.find_unstable_alphas(morph)


def test_range_of_removed_joint_shrinks_as_it_locks():
    morph = rjax.Morph.between("adroit/door", "gripper/door")
    widths = [np.ptp(morph.mujoco(alpha).joint("FFJ1").range) for alpha in (0, 0.5, 1)]
    np.testing.assert_allclose(widths, [1.571, 0.8, 0.035], atol=0.01)


@pytest.mark.slow
def test_mjx_backend_applies_scene_shifts_and_computes_touch_sensor():
    native_env, mjx_env = make_pair_env("hammer"), make_pair_env("hammer", "mjx")
    policy = map_policy_to_union(native_env, load_expert("hammer"))
    nail_id = native_env.robot_info_path.parts.site("S_target")
    expected, contact_count = reset_env(native_env, KEY, np.zeros(2)), 0
    for _ in range(100):
        episodes, action = expected.episodes, policy(expected.obs)
        actual = step_episodes(mjx_env, episodes, action, FidelityLevel.FINE)
        expected = step_episodes(native_env, episodes, action, FidelityLevel.FINE)
        nail_positions = actual.episodes.physics.site_xpos[:, nail_id]
        expected_positions = expected.episodes.physics.site_xpos[:, nail_id]
        np.testing.assert_allclose(nail_positions, expected_positions, atol=0.01)
        contact_count += (actual.obs[:, -1] * expected.obs[:, -1] > 0).sum()
    assert abs(nail_positions[0, 2] - nail_positions[1, 2]) > 0.02
    assert contact_count


@pytest.mark.slow
def test_short_transfer_exports_policy_for_gripper(tmp_path):
    result = rjax.transfer("hand-door", out=tmp_path, steps=4000, envs=4, episodes=2)
    summary = result.summary
    assert (summary["measure"], summary["source_score"], summary["alpha"]) == ("success", 1, 1)
    report = result.report.read_text()
    assert all(f"α = {alpha:g}<" in report for alpha in (0, 0.2, 0.4, 0.6, 0.8, 1))
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "target.xml"))
    session = onnxruntime.InferenceSession(result.policy)
    (ctrl,) = session.run(None, {"obs": np.zeros((1, 19), np.float32)})
    assert ctrl.shape == (1, model.nu) == (1, 8)
