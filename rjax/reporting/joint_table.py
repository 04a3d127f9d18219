"""The table of matched joints that `rjax match` prints and a transfer report shows."""

from typing import NamedTuple

import numpy as np

from rjax.morphology.model.layout import HINGE, SLIDE, get_joint_names
from rjax.morphology.morph import Morph

_MIN_REPORTED_ZERO_OFFSET = 0.01  # in radians or meters


class JointRow(NamedTuple):
    """The names of two matched joints, with "-" for a missing one, and remarks on the match."""

    source: str
    target: str
    remark: str


def build_joint_rows(morph: Morph) -> list[JointRow]:
    """Returns a row for each source joint in order, and then for each unmatched target joint."""
    source_model, target_model = morph.alignment.models
    target_names = get_joint_names(target_model)
    target_id_by_source_id = morph.alignment.match.joints
    rows = []
    for source_id, source_name in enumerate(get_joint_names(source_model)):
        target_id = target_id_by_source_id.get(source_id)
        if target_id is None:
            rows.append(JointRow(source_name, "-", "vanishes"))
        else:
            remarks = _describe_joint_pair(morph, source_id, target_id)
            rows.append(JointRow(source_name, target_names[target_id], ", ".join(remarks)))
    for target_id, target_name in enumerate(target_names):
        if target_id not in target_id_by_source_id.values():
            rows.append(JointRow("-", target_name, "grows"))
    return rows


def _describe_joint_pair(morph: Morph, source_id: int, target_id: int) -> list[str]:
    alignment = morph.alignment
    source_model, target_model = alignment.models
    joint_type = source_model.jnt_type[source_id]
    remarks = []
    if joint_type in (HINGE, SLIDE):
        sign = alignment.get_joint_sign(source_id, target_id)
        source_qpos, target_qpos = alignment.aligned_qpos
        zero_offset = (
            target_qpos[target_model.jnt_qposadr[target_id]]
            - sign * source_qpos[source_model.jnt_qposadr[source_id]]
        )
        if sign < 0:
            remarks.append("reversed")
        if abs(zero_offset) > _MIN_REPORTED_ZERO_OFFSET:
            if joint_type == HINGE:
                remarks.append(f"zero at {np.degrees(zero_offset):+.0f}°")
            else:
                remarks.append(f"zero at {zero_offset:+.3g} m")
    if source_id in morph.reordered_joint_pairs:
        remarks.append("reordered")
    if source_id in alignment.match.doubts:
        remarks.append(f"DOUBTFUL: {alignment.match.doubts[source_id]}")
    return remarks
