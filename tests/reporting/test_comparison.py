"""`rjax report`, on run directories with synthetic results."""

import json

import pytest

import rjax
from rjax.runs.run_directory import FAILURE_FILE, SUMMARY_FILE, create_run_directory
from rjax.runs.transfer_config import TransferConfig
from tests.support.sweeps import read_csv_rows


@pytest.fixture
def write_run(tmp_path):
    """Returns a function that writes a run. `curve` is (score, α) rows; no `score` is a NaN run."""

    def write(score, curve=((0, 1),), title="ants", **options):
        config = TransferConfig.resolve({"task": "ant", **options}, policy_name="ant")
        config = config.with_names(source="ant", target=f"{title}.xml", title=title)
        run = create_run_directory(tmp_path / str(len(list(tmp_path.iterdir()))), config, {}, {})
        run.write_metrics(
            [
                {"steps": 100 * row_number, "score": training_score, "alpha": alpha}
                for row_number, (training_score, alpha) in enumerate(curve, 1)
            ]
        )
        if score is None:
            run.write(FAILURE_FILE, "NaN")
        else:
            run.write(SUMMARY_FILE, json.dumps({"target_score": score}))
        return run.path

    return write


def test_report_counts_repeated_seed_once(write_run, tmp_path):
    paths = [write_run(9), write_run(9), write_run(1, h=0), write_run(1, h=0)]
    comparison = rjax.report(*paths, out=tmp_path / "out")
    assert [row["runs"] for row in comparison.groups[0].rows] == ["1"] * 4
    assert "the significance of its lead cannot be tested" in str(comparison)


def test_report_accepts_random_search_without_finished_runs(write_run, tmp_path):
    paths = [write_run(None, lr=10.0**-exponent, h=2.0**exponent) for exponent in range(5)]
    assert "No run has finished" in str(rjax.report(*paths, out=tmp_path / "out"))


@pytest.mark.parametrize(("second_mean", "relation"), [(50, "beyond"), (99, "within")])
def test_report_names_best_setting_and_tests_its_lead(write_run, tmp_path, second_mean, relation):
    paths = [
        write_run(mean + noise, h=h, seed=seed)
        for h, mean in ((0, second_mean), (2, 100))
        for seed, noise in enumerate((-3, 3, 0))
    ]
    comparison = rjax.report(*paths, out=tmp_path / "a")
    assert comparison.best == paths[4]
    assert comparison.summary["best_setting"] == {"h": 2.0}
    assert f"Its lead is {relation} the noise" in str(comparison)

    # A setting with a diverged seed ranks lower, however high its other scores are.
    paths += [write_run(500, h=5), write_run(None, h=5, seed=1)]
    assert rjax.report(*paths, out=tmp_path / "b").best == paths[4]


def test_steps_to_threshold_count_only_scores_on_target(write_run, tmp_path):
    reaching_curve, low_curve = [(90, 0), (10, 1), (60, 1)], [(90, 0), (10, 1), (20, 1)]
    paths = [write_run(9, reaching_curve, seed=seed) for seed in (0, 1)]
    paths += [write_run(9, low_curve, seed=2), write_run(1, low_curve, method="finetune")]
    comparison = rjax.report(*paths, out=tmp_path / "out", threshold=50)
    assert [(row["setting"], row["steps to threshold"]) for row in comparison.groups[0].rows] == [
        ("method evolve", "300 (2 of 3 reached it)"),
        ("method finetune", "never"),
    ]
    rows = read_csv_rows(comparison.table)
    assert [row["steps_to_threshold"] for row in rows] == ["300", "300", "", ""]


def test_report_separates_targets_and_escapes_names(write_run, tmp_path):
    paths = [write_run(1, title="=1+<b>$x^$"), write_run(-9)]
    comparison = rjax.report(*paths, out=tmp_path / "out")
    assert len(comparison.groups) == 2
    assert [(row["pair"], row["target_score"]) for row in read_csv_rows(comparison.table)] == [
        ("'=1+<b>$x^$", "1"),
        ("ants", "-9"),
    ]
    assert "+<b>" not in comparison.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["target.xml", "target_assets/0/foot.stl", "task_files/goal.txt"])
def test_report_groups_runs_by_file_contents_instead_of_names(write_run, tmp_path, name):
    paths = [write_run(1), write_run(2, seed=1), write_run(3, title="renamed")]
    for path, content in zip(paths, ("first", "second", "first"), strict=True):
        (path / "target.xml").write_text("<mujoco/>")
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(content)
    groups = rjax.report(*paths, out=tmp_path / "out").groups
    scores = [[setting.score for setting in group.settings] for group in groups]
    assert scores == [[3, 1], [2]]
    assert groups[0].title != groups[1].title
