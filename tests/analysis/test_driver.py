"""`rjax analyze`, on pairs and on an existing run."""

import json

import numpy as np
import pytest

import rjax
from rjax.analysis import measurements
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.model.role import Role
from rjax.pipeline.transfer import TransferJob
from rjax.policy_io.onnx_policy import export_policy
from tests.support.constant_policy import make_constant_policy
from tests.support.sweeps import SMALL_RUN_OPTIONS, read_csv_rows
from tests.support.toy_problem import make_cruise_env, write_pair_files


def apply_harmless_changes(spec):
    spec.geom("torso_geom").density *= 1.3
    spec.geom("right_leg_geom").size[0] *= 1.1
    spec.geom("floor").friction[0] *= 1.1
    spec.joint("ankle_3").damping *= 1.5
    spec.actuators[2].gear *= 1.1


def reduce_hip_gear(spec):
    spec.actuators[4].gear *= 0.01


def increase_ankle_density(spec):
    spec.geom("third_ankle_geom").density *= 100


def increase_hip_damping(spec):
    spec.joint("hip_4").damping *= 500


@pytest.mark.parametrize(
    ("apply_harmful_change", "expected_group"),
    [
        (reduce_hip_gear, "actuator hip_2"),
        (increase_ankle_density, "mass body"),
        (increase_hip_damping, "joint hip_4"),
    ],
)
@pytest.mark.slow
def test_analyze_ranks_harmful_group_first(
    tmp_path, monkeypatch, apply_harmful_change, expected_group
):
    # The ranking does not use these episodes.
    monkeypatch.setattr(measurements, "_EXPERT_EPISODES_PER_ALPHA", 2)
    target = load_robot("ant").spec.copy()
    apply_harmless_changes(target)
    apply_harmful_change(target)
    analysis = rjax.analyze(
        "ant", target, task="ant", policy="ant", out=tmp_path, derivatives=False
    )
    first, second = analysis.groups[:2]
    assert len(analysis.groups) >= 6
    assert first["group"].startswith(expected_group)
    assert first["effect"] < 3 * second["effect"]
    assert f"The most harmful change is '{first['group']}'." in str(analysis)


def test_analyze_reports_slopes_and_checkpoints_of_run(tmp_path):
    policy_path, source_env = tmp_path / "expert.onnx", make_cruise_env().make_eval_env(Role.SOURCE)
    policy_path.write_bytes(export_policy(make_constant_policy(0.8), source_env, {}))
    options = SMALL_RUN_OPTIONS | {
        "steps": 128 * 200,
        "lr": 3e-3,
        "path": "paced",
        "method": "fixed",
    }
    run = rjax.transfer(
        write_pair_files(tmp_path), policy=policy_path, out=tmp_path / "run", **options
    )
    assert TransferJob.open(run.folder).problem.env.morph.path.route.kind == "paced"
    assert options["steps"] - 128 < run.summary["env_steps"] <= options["steps"]

    analysis = rjax.analyze(run.folder, out=tmp_path / "analysis")
    scores = [row["score"] for row in analysis.path]
    slopes = [row["slope"] for row in analysis.path]
    # The slopes are per step, and an episode has 20 steps.
    assert np.trapezoid(slopes, dx=0.1) * 20 == pytest.approx(scores[-1] - scores[0], rel=0.1)
    rows = read_csv_rows(analysis.folder / "checkpoints.csv")
    assert len(rows) == 2 * 11
    assert float(rows[-1]["score"]) == pytest.approx(run.summary["target_score"], rel=0.05)
    assert json.loads((analysis.folder / "summary.json").read_text()) == analysis.summary
    assert analysis.report.read_text(encoding="utf-8").count("data:image") == 7
