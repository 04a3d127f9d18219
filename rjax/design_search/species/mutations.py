"""The four mutations of Neural Graph Evolution (Wang et al., 2019), and random species.

In a mirrored design space, a limb in the plane of symmetry stays in that plane, and every
descendant of a mirrored pair is a mirrored pair.
"""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from rjax.design_search.species.design_space import (
    LIMB_SHAPE_INDEX,
    TRUNK_SHAPE_INDEX,
    DesignSpace,
)
from rjax.design_search.species.tree import NO_PARENT, TRUNK_SLOT, Limb, LimbAttributes, Species


class Mutation(enum.Enum):
    """The kinds of mutation."""

    ADD_NODE = enum.auto()
    ADD_SUBTREE = enum.auto()
    DELETE_SUBTREE = enum.auto()
    PERTURB = enum.auto()


MUTATION_PROBABILITIES = {
    Mutation.ADD_NODE: 0.1,
    Mutation.ADD_SUBTREE: 0.1,
    Mutation.DELETE_SUBTREE: 0.1,
    Mutation.PERTURB: 0.7,
}

_PERTURBATION_STD = np.array(
    LimbAttributes(
        length=0.08, cross_section=0.1, joint_range=0.1, mount_shift=0.04, pitch=0.03, yaw=0.03
    )
)
_ATTRIBUTE_DECIMALS = 4
_PAIR_PROBABILITY = 0.5
_UNASSIGNED_SLOT = -1


def add_node(design_space: DesignSpace, species: Species, rng: Generator) -> Species | None:
    """Attaches a new limb to a random body. Returns `None` if there is no free slot."""
    attributes = _round_attributes(rng.uniform(-1, 1, len(LimbAttributes._fields)))
    limb = Limb((_UNASSIGNED_SLOT,), (LIMB_SHAPE_INDEX,), NO_PARENT, attributes)
    return _attach_subtree(design_space, species, [limb], rng)


def add_subtree(design_space: DesignSpace, species: Species, rng: Generator) -> Species | None:
    """Attaches a copy of a random subtree to a random body. Returns `None` if it does not fit."""
    subtree = species.get_subtree(_choose_limb(species.limbs[1:], rng))
    return _attach_subtree(design_space, species, subtree, rng)


def delete_subtree(design_space: DesignSpace, species: Species, rng: Generator) -> Species | None:
    """Deletes a random subtree. Returns `None` if no motor would remain."""
    deleted_limbs = species.get_subtree(_choose_limb(species.limbs[1:], rng))
    remaining_limbs = tuple(limb for limb in species.limbs if limb not in deleted_limbs)
    has_motor = any(
        hinge.max_torque
        for limb in remaining_limbs
        for hinge in design_space.shapes[limb.shape_indices[0]].hinges
    )
    return Species(remaining_limbs) if has_motor else None


def perturb_attributes(species: Species, rng: Generator, noise_scale: float = 1) -> Species:
    """Adds Gaussian noise, multiplied by `noise_scale`, to every attribute of every limb."""
    limbs = []
    for limb in species.limbs:
        noise = noise_scale * _PERTURBATION_STD * rng.standard_normal(len(_PERTURBATION_STD))
        attributes = _round_attributes((np.array(limb.attributes) + noise).clip(-1, 1))
        limbs.append(dataclasses.replace(limb, attributes=attributes))
    return Species(tuple(limbs))


def apply_mutation(
    mutation: Mutation,
    design_space: DesignSpace,
    species: Species,
    rng: Generator,
    noise_scale: float = 1,
) -> Species | None:
    """Returns the child that `mutation` produces, or `None` if it is not applicable."""
    match mutation:
        case Mutation.ADD_NODE:
            return add_node(design_space, species, rng)
        case Mutation.ADD_SUBTREE:
            return add_subtree(design_space, species, rng)
        case Mutation.DELETE_SUBTREE:
            return delete_subtree(design_space, species, rng)
        case Mutation.PERTURB:
            return perturb_attributes(species, rng, noise_scale)


def sample_mutant(
    design_space: DesignSpace, species: Species, rng: Generator, noise_scale: float
) -> tuple[Species, Mutation]:
    """Samples mutations until one is applicable, and returns the child and that mutation."""
    mutations = list(MUTATION_PROBABILITIES)
    probabilities = list(MUTATION_PROBABILITIES.values())
    while True:
        mutation = mutations[rng.choice(len(mutations), p=probabilities)]
        child = apply_mutation(mutation, design_space, species, rng, noise_scale)
        if child is not None:
            return child, mutation


def sample_species(design_space: DesignSpace, rng: Generator) -> Species:
    """Returns a trunk with a random number of limbs that have random parents and attributes."""
    length_and_cross_section = _round_attributes(rng.uniform(-1, 1, 2))
    trunk = Limb((TRUNK_SLOT,), (TRUNK_SHAPE_INDEX,), NO_PARENT, length_and_cross_section)
    species = Species((trunk,))
    body_count = rng.integers(2, design_space.max_body_count + 1)
    while species.body_count < body_count:
        species = add_node(design_space, species, rng) or species
    return species


def _attach_subtree(
    design_space: DesignSpace, species: Species, subtree: Sequence[Limb], rng: Generator
) -> Species | None:
    """Copies `subtree` into free slots below a random limb, or returns `None` if they run out."""
    parent = _choose_limb(species.limbs, rng)
    is_paired = parent.is_pair or (design_space.is_mirrored and rng.random() < _PAIR_PROBABILITY)
    used_slots = species.parent_slots
    free_slots = [slot for slot in range(design_space.max_body_count) if slot not in used_slots]
    new_limbs: list[Limb] = []
    new_first_slots = {subtree[0].parent_slot: parent.slots[0]}
    for limb in subtree:
        shape_indices, attributes = limb.shape_indices, limb.attributes
        if is_paired and not limb.is_pair:
            shape_indices = (shape_indices[0], design_space.get_mirrored_index(shape_indices[0]))
        body_count = len(shape_indices)
        if body_count > len(free_slots):
            return None
        if not new_limbs:
            mount_shift = _sample_mount_shift(design_space, parent, shape_indices[0], rng)
            attributes = attributes._replace(mount_shift=mount_shift)
        slots, free_slots = tuple(free_slots[:body_count]), free_slots[body_count:]
        new_limbs.append(Limb(slots, shape_indices, new_first_slots[limb.parent_slot], attributes))
        new_first_slots[limb.slots[0]] = slots[0]
    return Species((*species.limbs, *new_limbs))


def _sample_mount_shift(
    design_space: DesignSpace, parent: Limb, shape_index: int, rng: Generator
) -> float:
    # The mount position is later clipped to [0, 1], so half of the children of a limb other than
    # the trunk are mounted at its tip.
    low = -1 if parent.parent_slot == NO_PARENT else 0
    shift = rng.uniform(low, 1) + 0.5 - design_space.mounts[shape_index].axial_fraction
    return round(float(np.clip(shift, -1, 1)), _ATTRIBUTE_DECIMALS)


def _round_attributes(values: np.ndarray) -> LimbAttributes:
    return LimbAttributes(*values.round(_ATTRIBUTE_DECIMALS).tolist())


def _choose_limb(limbs: Sequence[Limb], rng: Generator) -> Limb:
    return limbs[int(rng.integers(len(limbs)))]
