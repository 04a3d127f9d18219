"""`rjax design`. All searches have the same shapes, so they share their compiled programs."""

import dataclasses
import json

import mujoco
import numpy as np
import onnxruntime
import pytest

import rjax
from rjax.design_search import compiled_design
from rjax.design_search.history import Origin
from rjax.design_search.job import DesignSearchJob
from rjax.morphology.loaders.load import find_robot_file
from rjax.utils.trees import index_tree

SMALL_OPTIONS = {
    "population": 4,
    "envs": 4,
    "unroll": 8,
    "updates": 4,
    "nodes": 5,
    "width": 8,
    "steps": 128 * 21,
    "episodes": 2,
    "candidates": 2,
    "network": "graph++",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return rjax.design("walker", out=tmp_path_factory.mktemp("design"), **SMALL_OPTIONS)


def read_history(run_path):
    return json.loads((run_path / "species.json").read_text())


def make_search(run_path, **evolution_overrides):
    """Returns a search in its initial state, with the configuration of an existing run."""
    run = DesignSearchJob.open(run_path).run
    evolution = dataclasses.replace(run.config.evolution, **evolution_overrides)
    config = dataclasses.replace(run.config, evolution=evolution)
    return DesignSearchJob(dataclasses.replace(run, config=config)).search


def get_output_kernels(search):
    backbone = search.population.states.algorithm_state.actor.params["backbone"]
    return backbone.params["act"]["kernel"]


def test_design_writes_a_standard_run_directory(result):
    file_names = {path.name for path in result.folder.iterdir()}
    assert file_names >= {"config.toml", "robot.xml", "target.xml", "metrics.csv", "policy.onnx"}
    assert result.summary["env_steps"] == SMALL_OPTIONS["steps"]
    assert rjax.eval(result.folder)["score"] == result.summary["target_score"]
    assert result.summary["coarse_score"] != result.summary["target_score"]
    assert "family tree" in result.report.read_text()
    *_, last_generation, validation = read_history(result.folder)["generations"]
    assert validation["members"] == last_generation["members"]
    assert (np.array(validation["fitness"]) <= last_generation["fitness"]).all()
    assert result.summary["winner"] == validation["members"][np.argmax(validation["fitness"])]


def test_exported_policy_matches_padded_policy_of_the_population(result):
    """The exported policy runs in ONNX Runtime, on observations computed from C MuJoCo alone."""
    job, generations = (
        DesignSearchJob.open(result.folder),
        read_history(result.folder)["generations"],
    )
    states = job.run.checkpoints.restore(len(generations), job.search.state)["population"]
    member_index = generations[-1]["members"].index(result.summary["winner"])
    padded_policy = index_tree(states, member_index).policy

    model = mujoco.MjModel.from_xml_path(str(result.folder / "robot.xml"))
    slots = [int(model.actuator(index).name.rpartition("_")[2]) for index in range(model.nu)]
    hinge_indices = np.array(slots) - 1
    data, session = mujoco.MjData(model), onnxruntime.InferenceSession(result.policy)
    onnx_state = hidden_state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for _ in range(10):
        _, height, pitch = data.qpos[:3]
        trunk_obs = [4 * height, 2 * np.sin(pitch), np.cos(pitch), *data.qvel[:3] / 2]
        joint_obs = np.array([2 * data.qpos[3:], data.qvel[3:] / 5])
        padded_joint_obs = np.zeros((2, SMALL_OPTIONS["nodes"] - 1))
        padded_joint_obs[:, hinge_indices] = joint_obs

        obs = np.append(trunk_obs, joint_obs)[None].astype(np.float32)
        ctrl, onnx_state = session.run(None, {"obs": obs, "state": onnx_state})
        padded_obs = np.append(trunk_obs, padded_joint_obs)[None]
        action, hidden_state = padded_policy.apply(padded_obs, hidden_state)
        np.testing.assert_allclose(ctrl, action[:, hinge_indices].clip(-1, 1), atol=1e-5)
        data.ctrl = ctrl[0]
        mujoco.mj_step(model, data, 16)
    assert model.opt.timestep == 0.01 / 4
    assert np.abs(onnx_state).max() > 0.01


def interrupt_at_generation_4(run, row):
    if row["generation"] == 4:
        raise KeyboardInterrupt


def test_design_does_not_recompile_for_new_trees(result, tmp_path, compilations):
    compilations.clear()
    with pytest.raises(KeyboardInterrupt):
        rjax.design(
            "walker", out=tmp_path, progress=interrupt_at_generation_4, seed=1, **SMALL_OPTIONS
        )
    assert not compilations
    limb_counts = {len(member["species"]) for member in read_history(tmp_path)["members"]}
    assert len(limb_counts) > 1


def test_interrupted_search_resumes_to_identical_result(result, tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        rjax.design("walker", out=tmp_path, progress=interrupt_at_generation_4, **SMALL_OPTIONS)
    with pytest.raises(rjax.InputError, match="no winner yet"):
        rjax.eval(tmp_path)
    metrics_path = tmp_path / "metrics.csv"
    metrics_path.write_bytes(metrics_path.read_bytes()[:-2])  # within the last number
    resumed = rjax.resume(tmp_path)
    assert "metrics.csv' lacks the rows" in caplog.text
    assert resumed.summary["env_steps"] == result.summary["env_steps"]
    assert read_history(resumed.folder) == read_history(result.folder)
    assert resumed.policy.read_bytes() == result.policy.read_bytes()


@pytest.mark.parametrize("inherits", [True, False])
def test_child_inherits_parameters_of_its_parent(result, inherits):
    search = make_search(
        result.folder, inherits_parameters=inherits, gradient_sharing=0, perturbs_survivors=False
    )
    search.run_generation()
    previous_ids = search.history.generations[0].species_ids
    previous_kernels = get_output_kernels(search)
    species_ids = search._replace_worst_members(np.random.default_rng(0))
    kernels = get_output_kernels(search)
    assert len(set(species_ids) - set(previous_ids)) == 2
    for member_index, species_id in enumerate(species_ids):
        parent_id = search.history.records[species_id].parent_id
        is_survivor = parent_id is None
        source_index = member_index if is_survivor else previous_ids.index(parent_id)
        has_same_kernel = (kernels[member_index] == previous_kernels[source_index]).all()
        assert has_same_kernel == (inherits or is_survivor)


def test_search_without_elimination_only_perturbs_survivors(result):
    search = make_search(result.folder, elimination_fraction=0)
    search.run_generation()
    search.run_generation()
    assert {record.origin for record in search.history.records} == {Origin.RANDOM, Origin.DRIFT}


def test_search_counts_and_drops_diverged_and_invalid_species(result, monkeypatch):
    compile_species, call_count = compiled_design.compile_species, 0

    def compile_with_faults(design_space, species):
        nonlocal call_count
        call_count += 1
        species_robot = compile_species(design_space, species)
        if call_count == 1:
            species_robot.robot.model.actuator_gear[:] *= 1e12
        if call_count == 2:
            raise ValueError("injected compile error")
        return species_robot

    search = make_search(result.folder)
    search.compile_design.cache_clear()
    monkeypatch.setattr(compiled_design, "compile_species", compile_with_faults)
    search.run_generation()
    search.run_generation()
    first, second = search.history.generations
    assert first.compile_failure_count == 1
    assert first.fitness[0] is None
    assert first.fitness.count(None) == 1
    assert first.species_ids[0] not in second.species_ids
    assert None not in second.fitness


@pytest.mark.slow
def test_design_on_mjx_matches_native(tmp_path):
    options = {"method": "mlp", "population": 2, "envs": 2, "unroll": 8, "updates": 2, "nodes": 2}
    options |= {"steps": 32 * 5, "pruning": False, "episodes": 1}
    fitness = {}
    for backend in ("native", "mjx"):
        result = rjax.design("fish", out=tmp_path / backend, backend=backend, **options)
        generations = read_history(result.folder)["generations"]
        fitness[backend] = [generation["fitness"] for generation in generations]
    assert np.abs(fitness["native"]).max() > 0.5
    np.testing.assert_allclose(fitness["mjx"], fitness["native"], atol=0.1)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bird", {}, "unknown kind of robot 'bird'"),
        ("walker", {"steps": 1000}, "--steps 1000 is too few"),
        ("walker", {"method": "evolve"}, "--method 'evolve'"),
        ("walker", {"network": "mlp"}, "does not support --network mlp"),
        ("walker", {"network": "graph++", "unroll": 6}, "a multiple of 4"),
        ("walker", {"start": "ant"}, "slides along x and z"),
        ("walker", {"start": "cheetah", "nodes": 5}, "has 7 moving bodies, and --nodes is 5"),
        ("walker", {"start": "cheetah", "method": "random"}, "takes no --from"),
        ("walker", {"start": "servo.xml"}, "'thigh_joint' is not a hinge with exactly one motor"),
        ("fish", {"start": "humanoid"}, "no fluid to swim in"),
        ("walker", {"start": "swimmer"}, "slides along x and z"),
    ],
)
def test_design_rejects_invalid_arguments_without_output(
    tmp_path, monkeypatch, kind, options, message
):
    monkeypatch.chdir(tmp_path)
    hopper_xml = find_robot_file("hopper").read_text()
    (tmp_path / "servo.xml").write_text(hopper_xml.replace("<motor c", "<position c"))
    with pytest.raises(rjax.InputError, match=message):
        rjax.design(kind, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["servo.xml"]
