"""A species: one robot design, represented as a tree of limbs with attributes."""

import dataclasses
from typing import NamedTuple

TRUNK_SLOT = 0
NO_PARENT = -1


class LimbAttributes(NamedTuple):
    """The deviation of a limb from its shape. Each value is in [-1, 1], and 0 has no effect.

    Attributes:
        length: Scales the length by 1/2 to 2.
        cross_section: Scales the cross-section, the mass and the motor torques by 1/2 to 2.
        joint_range: Scales the range of the hinges by 2/3 to 3/2.
        mount_shift: Moves the limb along its parent, in units of the parent's length.
        pitch: Rotates the limb by up to 100° in the robot's plane.
        yaw: Rotates the limb by up to 100° out of that plane. It only applies to mirrored pairs.
    """

    length: float = 0.0
    cross_section: float = 0.0
    joint_range: float = 0.0
    mount_shift: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0


@dataclasses.dataclass(frozen=True)
class Limb:
    """One body, or a mirrored pair of bodies.

    Attributes:
        slots: The node index of each body in the padded graph. A body keeps its slot in all
            descendants of its species.
        shape_indices: The index of each body's shape in `DesignSpace.shapes`.
        parent_slot: The first slot of the parent limb, or `NO_PARENT` for the trunk.
        attributes: The attributes that both bodies of a pair share.
    """

    slots: tuple[int, ...]
    shape_indices: tuple[int, ...]
    parent_slot: int
    attributes: LimbAttributes = dataclasses.field(default_factory=LimbAttributes)

    @property
    def is_pair(self) -> bool:
        return len(self.slots) == 2


@dataclasses.dataclass(frozen=True)
class Species:
    """A tree of limbs in topological order: the trunk first, and each limb after its parent."""

    limbs: tuple[Limb, ...]

    @property
    def body_count(self) -> int:
        return sum(len(limb.slots) for limb in self.limbs)

    @property
    def parent_slots(self) -> dict[int, int]:
        """The slot of each body's parent, by the slot of the body."""
        slots_by_first_slot = {limb.slots[0]: limb.slots for limb in self.limbs}
        slots_by_first_slot[NO_PARENT] = (NO_PARENT,)
        parent_slots = {}
        for limb in self.limbs:
            parent_limb_slots = slots_by_first_slot[limb.parent_slot]
            parent_slots[limb.slots[0]] = parent_limb_slots[0]
            if limb.is_pair:
                parent_slots[limb.slots[1]] = parent_limb_slots[-1]
        return parent_slots

    def get_subtree(self, root: Limb) -> list[Limb]:
        """Returns `root` and all its descendants, in topological order."""
        subtree = [root]
        for limb in self.limbs:
            if any(limb.parent_slot == ancestor.slots[0] for ancestor in subtree):
                subtree.append(limb)
        return subtree
