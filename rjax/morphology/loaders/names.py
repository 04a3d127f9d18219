"""Names of the built-in robots. This module imports neither MuJoCo nor JAX."""

from typing import NamedTuple

MENAGERIE_PREFIX = "menagerie:"

# Robot name -> MJCF file in the gymnasium package.
GYMNASIUM_ROBOTS = {
    "ant": "ant.xml",
    "humanoid": "humanoid.xml",
    "hopper": "hopper.xml",
    "walker": "walker2d_v5.xml",
    "cheetah": "half_cheetah.xml",
    "swimmer": "swimmer.xml",
}

HAND_DESCRIPTIONS = {
    "adroit": "The five-finger Adroit hand",
    "gripper": "A two-finger gripper on the Adroit arm",
}
HAND_SCENES = ("door", "hammer", "relocate", "pen")
HAND_SCENE_NAMES = [f"{hand}/{scene}" for hand in HAND_DESCRIPTIONS for scene in HAND_SCENES]


class ArmVariant(NamedTuple):
    """The parameters of the arm scene that differ between variants."""

    friction: float  # sliding friction of the table
    shape: str  # geom type of the object
    size: tuple[float, ...]  # MuJoCo geom size of the object: half-sizes in meters

    @property
    def description(self) -> str:
        sizes = " × ".join(f"{200 * half_size:g}" for half_size in self.size)
        return (
            f"An arm, a {self.shape} of {sizes} cm, and a table with a friction of {self.friction}."
        )


# The variants with a letter are the sources of policy fusion; those with a number are its targets.
ARM_VARIANTS = {
    "push-a": ArmVariant(0.6, "box", (0.025, 0.025, 0.02)),
    "push-b": ArmVariant(1.0, "cylinder", (0.03, 0.015)),
    "push-c": ArmVariant(0.8, "box", (0.035, 0.035, 0.015)),
    "push-1": ArmVariant(0.1, "box", (0.03, 0.03, 0.015)),
    "push-2": ArmVariant(0.12, "cylinder", (0.04, 0.015)),
    "push-3": ArmVariant(0.15, "box", (0.05, 0.02, 0.015)),
    "slide-a": ArmVariant(0.06, "cylinder", (0.03, 0.015)),
    "slide-b": ArmVariant(0.1, "box", (0.025, 0.025, 0.015)),
    "slide-c": ArmVariant(0.16, "cylinder", (0.04, 0.015)),
    "slide-1": ArmVariant(0.08, "cylinder", (0.035, 0.015)),
    "slide-2": ArmVariant(0.13, "box", (0.03, 0.03, 0.015)),
    "slide-3": ArmVariant(0.045, "box", (0.02, 0.035, 0.015)),
}
