"""A compiled species, and the template robot to whose coordinates all species are padded."""

import dataclasses

import mujoco
import numpy as np

from rjax.design_search.population_physics import TemplateIndices
from rjax.design_search.species.compiler import SpeciesRobot, compile_species
from rjax.design_search.species.design_space import DesignSpace
from rjax.design_search.species.tree import TRUNK_SLOT, Species
from rjax.morphology.morph import Morph
from rjax.networks.nervenet import Graph
from rjax.networks.robot_graph import build_robot_graph


@dataclasses.dataclass(frozen=True)
class CompiledDesign:
    """A species as a MuJoCo robot, as a padded graph, and as coordinates of the template."""

    species_robot: SpeciesRobot
    graph: Graph
    template_indices: TemplateIndices

    @classmethod
    def from_species(cls, design_space: DesignSpace, species: Species) -> "CompiledDesign":
        """Compiles `species`, and raises `ValueError` if MuJoCo rejects it."""
        species_robot = compile_species(design_space, species)
        graph = build_robot_graph(
            species_robot.robot.model, species_robot.body_ids, design_space.max_body_count
        )
        return cls(species_robot, graph, _compute_template_indices(design_space, species_robot))


def build_template(design_space: DesignSpace) -> Morph:
    """Returns a robot with the seed's world and trunk, and all possible hinges of every slot."""
    assert design_space.seed_robot.spec is not None
    spec = design_space.seed_robot.spec.copy()
    trunk = spec.worldbody.first_body()
    while limb := trunk.first_body():
        spec.delete(limb)
    trunk.pos = [0, 0, 0]
    for slot in range(1, design_space.max_body_count):
        body = trunk.add_body()
        body.add_geom(size=[0.1] * 3)
        for hinge_index in range(design_space.max_hinges_per_body):
            name = f"{slot}.{hinge_index}"
            body.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_HINGE)
            spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=[-1, 1])
    spec.add_key(name="home")
    return Morph.from_robot(spec)


def _compute_template_indices(
    design_space: DesignSpace, species_robot: SpeciesRobot
) -> TemplateIndices:
    model, body_ids = species_robot.robot.model, species_robot.body_ids
    # Each joint's index among the template's hinges. The entries of root joints are unused.
    joint_hinge_indices = np.zeros(model.njnt, int)
    for slot, body_id in body_ids.items():
        offsets = np.arange(model.body_jntnum[body_id])
        first_hinge_index = (slot - 1) * design_space.max_hinges_per_body
        joint_hinge_indices[model.body_jntadr[body_id] + offsets] = first_hinge_index + offsets
    hinge_indices = joint_hinge_indices[model.body_jntnum[body_ids[TRUNK_SLOT]] :]

    def compute_coordinate_indices(coordinate_count: int) -> np.ndarray:
        root_count = coordinate_count - len(hinge_indices)
        return np.append(np.arange(root_count), root_count + hinge_indices)

    return TemplateIndices(
        qpos=compute_coordinate_indices(model.nq),
        dof=compute_coordinate_indices(model.nv),
        actuator=joint_hinge_indices[model.actuator_trnid[:, 0]],
    )
