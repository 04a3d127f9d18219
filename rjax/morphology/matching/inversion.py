"""Joints that connect the same two halves of a robot, with parent and child exchanged.

If one humanoid's base is its pelvis and another's is its chest, the waist carries the arms in the
first and the legs in the second. No alignment that preserves ancestry can pair the two waists.
"""

import numpy as np

from rjax.morphology.matching.skeleton import Skeleton
from rjax.morphology.matching.types import JointPairs


def find_inverted_joints(source: Skeleton, target: Skeleton, pairs: JointPairs) -> np.ndarray:
    """Returns the `[source joints, target joints]` mask of the joints that are mutually inverted.

    Of the pairs in the limbs of two mobile robots, such joints carry complementary subsets.
    """
    if not (source.structure.is_mobile and target.structure.is_mobile):
        return np.zeros((source.model.njnt, target.model.njnt), bool)
    limb_pairs = {
        source_id: target_id
        for source_id, target_id in pairs.items()
        if source.is_in_limb[source_id] and target.is_in_limb[target_id]
    }
    source_carried = source.is_ancestor[:, list(limb_pairs)]
    target_carried = target.is_ancestor[:, list(limb_pairs.values())]
    is_complementary = (source_carried[:, None] != target_carried).all(axis=2)
    return is_complementary & np.outer(
        source.has_axis & ~source.is_in_limb & source_carried.any(axis=1),
        target.has_axis & ~target.is_in_limb & target_carried.any(axis=1),
    )
