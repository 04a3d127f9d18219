"""The `mjx` backend on a GPU, against C MuJoCo. Run these with `pytest -m gpu`."""

import jax
import mujoco
import numpy as np
import onnxruntime
import pytest

import rjax
from rjax.envs.environment import Environment
from rjax.physics.base import FidelityLevel, Stepping
from rjax.runs.pair_file import Pair
from rjax.runs.run_directory import open_run_directory
from rjax.runs.transfer_config import TransferConfig
from tests.pipeline.test_transfer import compute_gymnasium_returns
from tests.support.oracles import sample_states, simulate_steps
from tests.support.toy_problem import Cruise

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")]


def test_mjx_step_matches_c_mujoco_in_full_precision():
    """With TF32 matrix products, which are a GPU's default, the error is 100 times as large."""
    pair = Pair.load("ant-leg-emerge")
    morph = rjax.Morph.between(pair.source, pair.target)
    morph.path.midpoint_model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    rows = []
    for alpha in (0.05, 0.3, 0.7, 1.0):
        model = morph.mujoco(alpha)
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        for state in sample_states(model, stride=15):
            rows.append((alpha, *state, simulate_steps(model, *state).qvel))
    *inputs, expected_qvel = (np.array(column, float) for column in zip(*rows, strict=True))
    env = Environment(morph, Cruise(period=0.01), "mjx", fidelity=None)

    @jax.jit
    def compute_next_qvel(alpha, qpos, qvel, ctrl):
        states = jax.vmap(env.physics.make_state)(qpos, qvel)
        stepping = Stepping(substep_count=1, level=FidelityLevel.FULL)
        return env.physics.step(env.build_models(alpha).physics, states, ctrl, stepping).qvel

    errors = np.abs(compute_next_qvel(*inputs) - expected_qvel).max(axis=1)
    assert np.percentile(errors, 80) < 1e-4  # For the rest, see `has_steep_capsule_contact`.


def test_default_transfer_learns_policy_that_runs_in_gymnasium(tmp_path):
    result = rjax.transfer("ant-length-mass", out=tmp_path)
    assert result.summary["backend"] == "mjx"
    assert result.summary["target_score"] > 3000
    xml_file = str(tmp_path / "target.xml")
    returns = compute_gymnasium_returns(result.policy, "Ant-v5", 9, xml_file=xml_file)
    assert np.median(returns) > 3000

    obs = np.random.default_rng(0).normal(size=(64, 27)).astype(np.float32)
    policy = open_run_directory(tmp_path, TransferConfig).read_policy()
    with jax.default_matmul_precision("highest"):
        expected_actions = np.clip(policy(obs), -1, 1)
    actions = onnxruntime.InferenceSession(result.policy).run(None, {"obs": obs})[0]
    np.testing.assert_allclose(actions, expected_actions, atol=1e-4)
