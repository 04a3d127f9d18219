"""Correspondence between the joints of the source and the target robot.

The matcher compares joints in world coordinates, so it is invariant to body frames, axis signs and
the division into bodies. Names and actuators are additional evidence. For several rotations of the
base, it aligns the two joint trees, retargets the source's pose to the target's, and aligns the
trees again.
"""

from rjax.morphology.matching.search import match_joints
from rjax.morphology.matching.types import Match, MatchConstraints

__all__ = ["Match", "MatchConstraints", "match_joints"]
