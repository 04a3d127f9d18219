"""The role of a robot in a transfer."""

import enum


class Role(enum.IntEnum):
    """Source or target. The value is the robot's α, and its index in a `(source, target)` tuple."""

    SOURCE = 0
    TARGET = 1

    @property
    def other(self) -> "Role":
        """The opposite role."""
        return Role(1 - self)

    @property
    def label(self) -> str:
        """The lowercase name, for messages and file names."""
        return ("source", "target")[self]
