"""`rjax fuse`."""

import chex
import jax
import mujoco
import numpy as np
import onnxruntime
import pytest

import rjax
from rjax.fusion.job import create_fusion
from rjax.jobs import open_job
from rjax.morphology.model.role import Role
from rjax.networks.architecture import Architecture
from rjax.networks.fusion import fuse_policies
from rjax.networks.policy import Policy
from rjax.policy_io.importing import ImportedPolicy
from rjax.policy_io.onnx_policy import export_policy
from rjax.policy_io.source import PolicySource


@pytest.mark.parametrize("squashed", [(True, True, True), (False, True, False)])
def test_fusion_of_different_architectures_starts_near_the_best_source(squashed):
    rng, sources = np.random.default_rng(0), []
    for index, sizes in enumerate([(5, 8, 2), (5, 16, 4, 2), (5, 6, 6, 2)]):
        policy = Policy.create(jax.random.PRNGKey(index), sizes)
        policy.layers[-1]["kernel"] *= 50
        mean, std = rng.normal(size=5), rng.uniform(1, 2, 5)
        sources.append(policy.replace(mean=mean, std=std, squashed=squashed[index]))
    fused, obs = (
        fuse_policies(sources, 1, True, Architecture((8, 8)), jax.random.PRNGKey(0)),
        rng.normal(size=(100, 5)),
    )
    distances = [np.abs(fused(obs) - source(obs)).mean() for source in sources]
    assert distances[1] < min(distances[0], distances[2]) / 4


def test_fuse_trains_only_the_new_layers_and_exports_one_policy(tmp_path):
    options = {"steps": 6500, "warmup": 2, "replay_ratio": 0.05, "critic_width": 16, "width": 8}
    result = rjax.fuse("push-3", out=tmp_path, episodes=10, capacity=2000, epochs=3, **options)
    job = open_job(result.folder)
    initial, final = job.problem.source_policy.backbone, job.restore_state().policy.backbone
    chex.assert_trees_all_equal(initial.constants, final.constants)
    assert len(initial.constants) == 3
    assert (initial.params["0"]["kernel"] != final.params["0"]["kernel"]).any()
    assert 6500 - 256 < result.summary["env_steps"] <= 6500
    assert rjax.eval(tmp_path)["score"] == result.summary["target_score"]
    obs = np.zeros((3, 15), np.float32)
    (ctrl,) = onnxruntime.InferenceSession(result.policy).run(None, {"obs": obs})
    np.testing.assert_allclose(ctrl, 1.3 * job.run.read_policy()(obs), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("push-3", {"policy": ["push-a"]}, "from 2 to 32 times, not 1"),
        ("push-3", {"policy": ["push-a", "slide-a"]}, "differ in their task"),
        ("push-3", {"policy": ["push-a", "door"]}, "differ in their control period"),
        ("hopper", {"policy": ["ant", "ant"]}, "maps 27 observations to 8 actions"),
        ("push", {"policy": ["push-a", "push-b"]}, "--robot is missing"),
        ("push-3", {"robot": "ant"}, "needs a scene like that of push-1"),
        ("push-3", {"learner": "sac"}, "sac cannot train a fusion"),
        ("push-3", {"capacity": 10}, "--capacity 10 is less"),
        ("push-3", {"steps": 2000}, "evaluating the policies takes 4500"),
    ],
)
def test_fuse_refuses_incompatible_inputs(tmp_path, task, options, cause):
    with pytest.raises(rjax.InputError, match=cause):
        rjax.fuse(task, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def make_arm(link_length):
    link = '<joint axis="0 1 0" name="{}"/><geom type="capsule" size="0.03" fromto="{}"/>'
    upper, lower = (link.format(name, f"0 0 0 {link_length} 0 0") for name in ("a", "b"))
    return mujoco.MjSpec.from_string(f"""
      <mujoco><worldbody><body>{upper}<body pos="{link_length} 0 0">{lower}
        <body pos="{link_length} 0 0"><geom size="0.02"/></body></body></body></worldbody>
        <actuator><motor joint="a" ctrlrange="-99 99"/><motor joint="b" ctrlrange="-99 99"/>
        </actuator></mujoco>""")


def test_fuse_keeps_the_actions_of_reach_policies_from_arms_of_other_lengths(tmp_path):
    short_env, env, long_env = (
        rjax.make_env(make_arm(length), task="reach", env_count=8).make_eval_env(Role.TARGET)
        for length in (0.2, 0.3, 0.5)
    )
    assert (long_env.control_bounds[:, 1] > 2 * env.control_bounds[:, 1]).all()
    policy = Policy.create(jax.random.PRNGKey(0), (env.observation_size, 4, env.action_size))
    policy.layers[-1]["bias"] += 0.8
    paths = [tmp_path / "short.onnx", tmp_path / "long.onnx"]
    for path, source_env in zip(paths, (short_env, long_env), strict=True):
        path.write_bytes(export_policy(policy, source_env, {"task": "reach"}))
    job = create_fusion("reach", make_arm(0.3), paths, tmp_path / "run", {})
    obs = np.random.default_rng(0).normal(size=(20, env.observation_size))
    np.testing.assert_allclose(job.get_initial_policy()(obs), policy(obs), atol=0.05)

    # As the policy of this arm, its torques are too large, and --servo-span would not help.
    with pytest.raises(rjax.InputError, match=r"bounds\. Define wider `control_bounds`"):
        ImportedPolicy.load(PolicySource.resolve(paths[1]), env, episode_count=8, seed=1)
