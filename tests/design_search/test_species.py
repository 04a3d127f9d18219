"""Species, their mutations and their compilation, checked in C MuJoCo."""

import mujoco
import numpy as np
import pytest

from rjax.design_search.history import decode_species, encode_species
from rjax.design_search.species.compiler import compile_species
from rjax.design_search.species.design_space import DesignSpace
from rjax.design_search.species.mutations import Mutation, apply_mutation, sample_species
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.model.layout import compute_kinematics
from tests.support.design_spaces import DESIGN_SPACES, WALKER_SEED
from tests.support.oracles import simulate_steps


def assert_valid_robot(design_space, species, rng):
    species_robot = compile_species(design_space, species)
    robot, body_ids = species_robot.robot, species_robot.body_ids
    model = mujoco.MjModel.from_xml_string(robot.spec.to_xml())
    for slot, parent_slot in species.parent_slots.items():
        assert model.body_parentid[body_ids[slot]] == body_ids.get(parent_slot, 0)
    assert body_ids.keys() == species.parent_slots.keys()

    data = simulate_steps(model, model.qpos0, np.zeros(model.nv), rng.uniform(-1, 1, model.nu), 30)
    assert model.nu > 0
    assert not data.warning.number.any()
    assert 0 < np.abs(data.qvel).max() < 200
    if design_space.is_mirrored:
        centers = compute_kinematics(model, model.qpos0).xipos[1:]
        distances = np.linalg.norm(centers[:, None] * [-1, 1, 1] - centers, axis=2)
        assert distances.min(axis=1).max() < 1e-5
    else:
        assert robot.structure.compute_min_height(model.qpos0) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", DESIGN_SPACES)
def test_apply_mutation_produces_valid_robots(name):
    design_space, rng = DESIGN_SPACES[name], np.random.default_rng(0)
    if design_space.start_robot is None:
        species = sample_species(design_space, rng)
    else:
        species = design_space.start_species
    applied_mutations = set()
    for mutation in list(Mutation) * 15:
        child = apply_mutation(mutation, design_space, species, rng)
        if child is None:
            continue
        assert child != species
        species = child
        applied_mutations.add(mutation)
        assert decode_species(encode_species(species)) == species
        assert len(species.parent_slots) == species.body_count >= 2
        assert set(species.parent_slots) <= set(range(design_space.max_body_count))
        assert np.abs([limb.attributes for limb in species.limbs]).max() <= 1
        assert_valid_robot(design_space, species, rng)
    assert applied_mutations == set(Mutation)


@pytest.mark.parametrize("name", ["from_cheetah", "from_walker", "from_fish"])
def test_start_species_matches_joint_accelerations_of_start_robot(name):
    design_space, rng = DESIGN_SPACES[name], np.random.default_rng(0)
    original_model = design_space.start_robot.model
    species_model = compile_species(design_space, design_space.start_species).robot.model
    hinge_count = original_model.nu
    angles, ctrl = rng.uniform(-0.3, -0.1, hinge_count), rng.uniform(-1, 1, hinge_count)

    def compute_accelerations(model):
        data = mujoco.MjData(model)
        data.qpos[-hinge_count:], data.ctrl = angles, ctrl
        data.qpos[1] += 3  # away from the floor
        mujoco.mj_forward(model, data)
        return data.qacc[-hinge_count:]

    expected, actual = compute_accelerations(original_model), compute_accelerations(species_model)
    np.testing.assert_allclose(expected, actual, rtol=1e-6, atol=1e-6)


def test_start_species_keeps_torque_limits_floor_friction_and_gravity():
    spec = load_robot("hopper").spec
    spec.option.gravity = [0, 0, -1.6]
    spec.geom("floor").friction[0] = 5
    spec.joint("leg_joint").actfrcrange = [-5, 5]
    design_space = DesignSpace(WALKER_SEED, load_robot(spec), max_body_count=10)
    model = compile_species(design_space, design_space.start_species).robot.model
    assert model.opt.timestep == 0.01 / 3  # The hopper's timestep is 0.002.
    assert model.actuator_gear[:, 0].tolist() == [200, 5, 200]
    assert model.opt.gravity[2] == -1.6
    assert set(model.geom_friction[1:, 0]) == {5}


def test_mirrored_pairs_move_symmetrically_under_equal_actions():
    design_space = DESIGN_SPACES["fish"]
    samples = (sample_species(design_space, np.random.default_rng(seed)) for seed in range(100))
    species = next(
        species
        for species in samples
        if species.body_count > 4 and all(limb.is_pair for limb in species.limbs[1:])
    )
    model = compile_species(design_space, species).robot.model
    ctrl = np.resize([0.9, -0.5, 0.3], model.nu)
    data = simulate_steps(model, model.qpos0, np.zeros(model.nv), ctrl, 20)
    assert np.abs(data.qpos[7:]).min() > 1e-3
    np.testing.assert_allclose(data.qpos[[0, 5, 6]], 0, atol=1e-9)  # no lateral motion, roll or yaw
