"""The design space of a search: the shapes, the world and the size limit of its species."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rjax.design_search.species.shapes import MIRROR_SIGNS, Shape, extract_shapes
from rjax.design_search.species.tree import Limb, Species
from rjax.morphology.model.robot import Robot

# Indices into `DesignSpace.shapes`.
TRUNK_SHAPE_INDEX = 0
LIMB_SHAPE_INDEX = 1
_SEED_SHAPE_COUNT = 2

_SYMMETRY_TOLERANCE = 1e-4  # m


class Mount(NamedTuple):
    """The position of a shape on its parent: a point of the parent's long axis, plus an offset."""

    axial_fraction: float = 0.5
    offset: np.ndarray = np.zeros(3)


@dataclasses.dataclass(frozen=True, eq=False)
class DesignSpace:
    """The parts from which the species of one search are assembled.

    Attributes:
        seed_robot: Provides the world, the trunk and the limb that a mutation adds.
        start_robot: The robot to refine (`--from`), if any.
        max_body_count: The maximum number of bodies of a species.
    """

    seed_robot: Robot
    start_robot: Robot | None
    max_body_count: int

    @property
    def is_mirrored(self) -> bool:
        """Whether species have a free base and are symmetric in x. Otherwise they are planar."""
        return self.seed_robot.structure.has_free_base

    @functools.cached_property
    def shapes(self) -> list[Shape]:
        """The seed's trunk and limb, the start robot's shapes, and then the reflections of all."""
        shapes = extract_shapes(self.seed_robot)[:_SEED_SHAPE_COUNT] + self._start_shapes
        return shapes + [shape.mirror() for shape in shapes]

    @functools.cached_property
    def mounts(self) -> list[Mount]:
        """The default mount of each of `shapes`."""
        mounts = [Mount()] * _SEED_SHAPE_COUNT
        mounts += [self._compute_mount(shape) for shape in self._start_shapes]
        return mounts + [mount._replace(offset=MIRROR_SIGNS * mount.offset) for mount in mounts]

    @property
    def timestep(self) -> float:
        """The seed's timestep, divided by an integer to be at most twice the start robot's.

        With a longer timestep, policies exploit integration error. A good swimmer does so even at
        the seed's timestep, so that is at least halved when a swimmer is refined.
        """
        seed_options = self.seed_robot.model.opt
        if self.start_robot is None:
            return seed_options.timestep
        min_divisor = 2 if seed_options.density > 0 else 1
        divisor = math.ceil(seed_options.timestep / self.start_robot.model.opt.timestep / 2)
        return seed_options.timestep / max(divisor, min_divisor)

    @property
    def max_hinges_per_body(self) -> int:
        return max(len(shape.hinges) for shape in self.shapes)

    def get_mirrored_index(self, shape_index: int) -> int:
        """Returns the index of the reflection of `shapes[shape_index]`."""
        return (shape_index + len(self.shapes) // 2) % len(self.shapes)

    @functools.cached_property
    def start_species(self) -> Species:
        """The start robot as a species. Two limbs that mirror each other become a pair."""
        limbs: list[Limb] = []
        mirrored_slots: dict[int, int] = {}  # the second slot of each pair, by the first
        for slot in range(len(self._start_shapes)):
            if slot in mirrored_slots.values():
                continue
            mirrored_slot = self._find_mirrored_slot(slot, mirrored_slots)
            if mirrored_slot is None:
                limbs.append(self._make_start_limb(slot))
            else:
                mirrored_slots[slot] = mirrored_slot
                limbs.append(self._make_start_limb(slot, mirrored_slot))

        paired_slots = {*mirrored_slots, *mirrored_slots.values()}
        if any(not limb.is_pair and limb.parent_slot in paired_slots for limb in limbs):
            # The two sides branch differently, so no limbs are paired.
            limbs = [self._make_start_limb(slot) for slot in range(len(self._start_shapes))]
        return Species(tuple(limbs))

    @functools.cached_property
    def _start_shapes(self) -> list[Shape]:
        """The shapes of the start robot. The index of a shape is its slot in `start_species`."""
        return [] if self.start_robot is None else extract_shapes(self.start_robot)

    def _make_start_limb(self, *slots: int) -> Limb:
        shape_indices = tuple(_SEED_SHAPE_COUNT + slot for slot in slots)
        return Limb(slots, shape_indices, self._start_shapes[slots[0]].parent_index)

    def _compute_mount(self, shape: Shape) -> Mount:
        if shape.parent_index < 0:
            return Mount()
        parent = self._start_shapes[shape.parent_index]
        parent_base = parent.compute_axis_point(0)
        parent_length = max(np.linalg.norm(parent.compute_axis_point(1) - parent_base), 1e-9)
        position = shape.world_origin - parent.world_origin
        fraction = float(np.clip((position - parent_base) @ parent.long_axis / parent_length, 0, 1))
        return Mount(fraction, position - parent.compute_axis_point(fraction))

    def _find_mirrored_slot(self, slot: int, mirrored_slots: Mapping[int, int]) -> int | None:
        """Returns the first unpaired slot after `slot` whose shape is its reflection, if any."""
        if not self.is_mirrored:
            return None
        shapes = self._start_shapes

        def compute_keypoints(shape: Shape) -> np.ndarray:
            origin = shape.world_origin - shapes[0].world_origin
            return np.stack([origin, origin + shape.center_of_mass])

        expected_keypoints = MIRROR_SIGNS * compute_keypoints(shapes[slot])
        parent_slot = shapes[slot].parent_index
        expected_parent_slot = mirrored_slots.get(parent_slot, parent_slot)
        for other_slot in range(slot + 1, len(shapes)):
            keypoints = compute_keypoints(shapes[other_slot])
            if (
                np.allclose(expected_keypoints, keypoints, atol=_SYMMETRY_TOLERANCE)
                and shapes[other_slot].parent_index == expected_parent_slot
                and other_slot not in mirrored_slots.values()
            ):
                return other_slot
        return None
