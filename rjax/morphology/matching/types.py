"""The input constraints and the result of joint matching."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from rjax.errors import InputError, make_unknown_name_error
from rjax.morphology.model.layout import get_joint_names
from rjax.morphology.model.role import Role

type JointPairs = dict[int, int]  # source joint ID -> target joint ID


@dataclasses.dataclass(frozen=True)
class Match:
    """The joint correspondence and relative pose of two robots. It determines all other pairings.

    Attributes:
        joints: The target joint ID for each matched source joint ID. Both have the same joint type.
        pose: The source's `qpos` that best resembles the target's home pose.
        turn: The base rotation that then gives the source the target's heading, as a scalar-first
            quaternion.
        doubts: A warning for each low-confidence pair, by source joint ID. It is not serialized.
        inverted: The source joint IDs of the pairs whose parent and child sides are exchanged in
            the target, so that equal axes give opposite motions.
    """

    joints: Mapping[int, int]
    pose: Sequence[float]
    turn: Sequence[float] = (1.0, 0.0, 0.0, 0.0)
    doubts: Mapping[int, str] = dataclasses.field(default_factory=dict)
    inverted: Sequence[int] = ()

    def to_json(self) -> dict[str, Any]:
        table = {"joints": list(self.joints.items()), "pose": self.pose, "turn": self.turn}
        return table | {"inverted": self.inverted} if self.inverted else table

    @classmethod
    def from_json(cls, table: Mapping[str, Any]) -> "Match":
        return cls(
            joints=dict(table["joints"]),
            pose=table["pose"],
            turn=table["turn"],
            inverted=tuple(table.get("inverted", ())),
        )


@dataclasses.dataclass(frozen=True)
class MatchConstraints:
    """User constraints on the match, by source joint name.

    Attributes:
        pin: The target joint that a source joint must match, or "" to leave it unmatched.
        forbid: The target joints that a source joint must not match.
    """

    pin: Mapping[str, str] = dataclasses.field(default_factory=dict)
    forbid: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def resolve(
        self, source: mujoco.MjModel, target: mujoco.MjModel
    ) -> tuple[JointPairs, np.ndarray]:
        """Returns the pinned pairs, and the `[source.njnt, target.njnt]` mask of allowed pairs."""
        joint_names = {Role.SOURCE: get_joint_names(source), Role.TARGET: get_joint_names(target)}

        def find_joint_id(role: Role, name: str) -> int:
            if name not in joint_names[role]:
                raise make_unknown_name_error(f"joint of the {role.label}", name, joint_names[role])
            return joint_names[role].index(name)

        is_allowed = source.jnt_type[:, None] == target.jnt_type
        pinned_pairs: JointPairs = {}
        for source_name, target_name in self.pin.items():
            source_id = find_joint_id(Role.SOURCE, source_name)
            if not target_name:
                is_allowed[source_id] = False
                continue
            target_id = find_joint_id(Role.TARGET, target_name)
            if target_id in pinned_pairs.values():
                raise InputError(f"two joints are pinned to '{target_name}'.")
            if not is_allowed[source_id, target_id]:
                raise InputError(
                    f"'{source_name}' is pinned to '{target_name}', a joint of another type."
                )
            pinned_pairs[source_id] = target_id
        for source_id, target_id in pinned_pairs.items():
            is_allowed[source_id] = is_allowed[:, target_id] = False
            is_allowed[source_id, target_id] = True

        for source_name, target_names in self.forbid.items():
            for target_name in [target_names] if isinstance(target_names, str) else target_names:
                source_id = find_joint_id(Role.SOURCE, source_name)
                target_id = find_joint_id(Role.TARGET, target_name)
                if pinned_pairs.get(source_id) == target_id:
                    raise InputError(
                        f"'{source_name}' with '{target_name}' is both pinned and forbidden."
                    )
                is_allowed[source_id, target_id] = False
        return pinned_pairs, is_allowed
