"""Reading demonstrations from `.npz` files and Minari datasets."""

import numpy as np
import pytest

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.morph import Morph
from rjax.policy_io.demonstration_files import read_demonstrations, serialize_demonstrations
from rjax.tasks.loading import make_task

RNG = np.random.default_rng(0)
OBSERVATIONS = RNG.normal(size=(30, 45))
ACTIONS = RNG.uniform(-1, 1, (30, 17))
VALID_ARRAYS = {
    "observations": OBSERVATIONS,
    "actions": ACTIONS,
    "rewards": np.ones(30),
    "episode_lengths": np.array([10, 20]),
}


@pytest.fixture(scope="module")
def env():
    return Environment(Morph.from_robot("humanoid"), make_task("humanoid"), "native")


def write_and_read(directory, env, **overrides):
    """Reads `VALID_ARRAYS` with `overrides` from `demos.npz`. `None` removes an array."""
    arrays = {key: array for key, array in (VALID_ARRAYS | overrides).items() if array is not None}
    np.savez(directory / "demos.npz", **arrays)
    return read_demonstrations(str(directory / "demos.npz"), env)


def test_unbounded_actions_are_read_without_clipping(tmp_path, env, monkeypatch):
    monkeypatch.setattr(type(env.task), "has_unbounded_actions", True)
    demonstrations = write_and_read(tmp_path, env, actions=5 * ACTIONS)
    np.testing.assert_allclose(demonstrations.actions, 5 * ACTIONS, atol=1e-6)


def test_read_demonstrations_accepts_equivalent_layouts(tmp_path, env):
    expected = write_and_read(tmp_path, env)
    np.testing.assert_allclose(expected.actions, ACTIONS, atol=1e-6)
    assert np.flatnonzero(expected.is_last).tolist() == [9, 29]
    for overrides in (
        {"actions": None, "controls": 0.4 * ACTIONS},
        {"observations": np.insert(OBSERVATIONS, [10, 30], 7, axis=0)},
        {"observations": np.pad(OBSERVATIONS, ((0, 0), (0, 303)))},
        {"episode_lengths": np.array([[10.0], [20.0]]), "rewards": np.ones((30, 1), int)},
        {"infos": np.array([{"pickled": 1}])},
    ):
        actual = write_and_read(tmp_path, env, **overrides)
        assert serialize_demonstrations(actual) == serialize_demonstrations(expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"observations": None}, "no 'observations', but only: actions"),
        ({"actions": None}, "either 'actions'"),
        ({"actions": np.zeros((0, 17))}, "no steps"),
        ({"actions": np.zeros((30, 8))}, r"'actions' has the shape \[30, 8\].*\[steps, 17\]"),
        ({"observations": np.zeros((2, 15, 45))}, r"has the shape \[2, 15, 45\]"),
        ({"observations": np.zeros((29, 45))}, "29 observations for 30 actions"),
        ({"rewards": np.insert(np.ones(29), 7, np.nan)}, "'rewards' has a NaN .* row 7"),
        ({"actions": np.full((30, 17), 1e300)}, "an infinity in row 0"),
        ({"episode_lengths": np.array([10, 10])}, "add up to the 30"),
        ({"actions": 40 * ACTIONS}, "far outside"),
        ({"actions": ACTIONS.clip(-0.4, 0.4)}, "as 'controls'"),
        ({"actions": ACTIONS.astype(str)}, "must hold numbers"),
        ({"actions": np.array([[1.0], [1.0, 2.0]], object)}, "does not unpickle"),
        ({"actions": np.zeros((1_000_001, 1), "i1")}, "at most 1,000,000"),
        ({"format": 2}, "has format 2"),
    ],
)
def test_read_demonstrations_rejects_invalid_arrays(tmp_path, env, overrides, message):
    with pytest.raises(InputError, match=f"demos.npz'.*{message}"):
        write_and_read(tmp_path, env, **overrides)


@pytest.mark.parametrize(("byte_count", "message"), [(900, "not a complete .npz"), (0, "is empty")])
def test_read_demonstrations_rejects_truncated_file(tmp_path, env, byte_count, message):
    path = tmp_path / "demos.npz"
    np.savez(path, **VALID_ARRAYS)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=message):
        read_demonstrations(str(path), env)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_read_demonstrations_finds_minari_dataset_by_id_or_directory(tmp_path, env, monkeypatch):
    minari, gymnasium = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    observations = np.random.default_rng(1).normal(size=(11, 348))
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.float32(0.4 * ACTIONS[:10]),
        rewards=[1.0] * 10,
        terminations=[False] * 10,
        truncations=[False] * 9 + [True],
    )
    minari.create_dataset_from_buffers("test/walk-v0", [episode] * 2, gymnasium.make("Humanoid-v5"))
    for name in ("minari:test/walk-v0", str(tmp_path / "test" / "walk-v0")):
        demonstrations = read_demonstrations(name, env)
        np.testing.assert_allclose(
            demonstrations.observations[10:], observations[:10, :45], atol=1e-6
        )
        np.testing.assert_allclose(demonstrations.actions[10:], ACTIONS[:10], atol=1e-6)
    with pytest.raises(InputError, match="no Minari dataset"):
        read_demonstrations("minari:test/run-v0", env)
