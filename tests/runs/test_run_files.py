"""Output directories, pair files, option defaults and the checkpoint schema."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rjax.errors import InputError
from rjax.morphology.loaders.load import find_robot_file
from rjax.networks.optimizer import OptimizedParams
from rjax.runs.checkpoints import CheckpointStore
from rjax.runs.migrations import migrate_checkpoint_from_format_5
from rjax.runs.output_directory import reserve_output_directory
from rjax.runs.pair_file import Pair
from rjax.runs.schema import STORED_NAMES
from rjax.runs.training_config import SingleRobotConfig

FAILING_WRITES_SCRIPT = """
import pathlib, resource, numpy as np
from rjax.cli.process_setup import configure_logging
from rjax.runs.checkpoints import CheckpointStore

configure_logging()
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
for _ in range(10):
    try:
        state = {str(i): np.random.rand(3 + i % 5 * 20_000) for i in range(60)}
        CheckpointStore(pathlib.Path("checkpoints")).save(1, state)
    except OSError as error:
        print(error)
"""


def test_pair_file_saved_by_windows_has_paths_relative_to_itself(tmp_path):
    directory = tmp_path / "mes robots à moi"
    directory.mkdir()
    shutil.copy(find_robot_file("ant"), directory / "mine.xml")
    text = 'source = "ant"\ntarget = "mine.xml"\ntask = "ant"\npolicy = "ant"\n'
    (directory / "pair.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    expected = Pair("ant", str(directory / "mine.xml"), policy="ant", options={"task": "ant"})
    assert Pair.load(str(directory / "pair.toml")) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="no file size limit")
def test_checkpoint_write_failure_raises_one_error_and_prints_nothing(tmp_path):
    command = [sys.executable, "-c", FAILING_WRITES_SCRIPT]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.count("File too large\n") == 10
    assert process.stderr == ""


def test_reserve_output_directory_gives_concurrent_runs_distinct_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match="full"), reserve_output_directory(None, "ant"):
        raise OSError("full")
    assert not list(tmp_path.iterdir())
    with (
        reserve_output_directory(None, "ant") as first,
        reserve_output_directory(None, "ant") as second,
    ):
        assert (first, second) == (Path("runs/ant"), Path("runs/ant-2"))


def test_reserve_output_directory_reports_a_broken_symlink(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").symlink_to("unmounted")
    with pytest.raises(InputError, match="Give --out"), reserve_output_directory(None, "ant"):
        pass


@pytest.mark.parametrize(
    ("given", "env_count", "learning_rate"),
    [({}, 8192, 3e-3), ({"envs": 256}, 256, 1.5e-3), ({"envs": 8192, "steps": 3e6}, 8192, 3e-3)],
)
def test_accelerator_learning_rate_follows_the_batch_size(given, env_count, learning_rate):
    config = SingleRobotConfig.resolve({"task": "ant", **given}, accelerator=True)
    assert config.env.backend == "mjx"
    assert (config.algorithm.env_count, config.algorithm.learning_rate) == (
        env_count,
        learning_rate,
    )


@pytest.mark.parametrize("stored_class", STORED_NAMES, ids=lambda cls: cls.__name__)
def test_schema_names_every_field_once(stored_class):
    fields = dataclasses.fields(stored_class)
    names = STORED_NAMES[stored_class]
    assert names.keys() == {f.name for f in fields if f.metadata.get("pytree_node", True)}
    stored_names = [name for name in names.values() if name is not None]
    assert len(set(stored_names)) == len(stored_names)


def test_adam_moments_follow_their_parameters_when_keys_sort_differently(tmp_path):
    """The key "backbone" is stored as "core", and "bias" sorts between the two."""
    params = {"backbone": np.ones(2), "bias": np.ones(3), "layers": np.ones(1)}
    optimized = OptimizedParams.create(params)
    gradients = {name: (index + 1) / 10 * params[name] for index, name in enumerate(params)}
    store = CheckpointStore(tmp_path)
    store.save(0, optimized.apply_gradients(gradients, 0.1))
    renamed = {"core": np.ones(2), "bias": np.ones(3), "layers": np.ones(1)}
    first_moment = store.restore(0, OptimizedParams.create(renamed)).optimizer_state[1].mu
    np.testing.assert_allclose(first_moment, [0.02, 0.02, 0.02, 0.01, 0.01, 0.03], rtol=1e-5)


def test_migration_splits_moments_in_the_order_of_format_5():
    paths = ["core-weights-10-kernel", "core-weights-2-kernel", "core-fixed-links"]
    paths += ["layers-2-bias", "layers-2-kernel", "layers-10-bias", "log_std"]
    arrays = {f"actor-params-{path}": np.zeros(1) for path in sorted(paths)}
    migrated = migrate_checkpoint_from_format_5(arrays | {"actor-moments-1-mu": np.arange(7)})
    assert [migrated[f"actor-adam_mu-{path}"].item() for path in paths] == list(range(7))
