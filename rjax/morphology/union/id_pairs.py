"""Identifies an element of the union by its ids in the source and the target model."""

from collections.abc import Iterable, Mapping

import mujoco

from rjax.morphology.model.role import Role

type ModelPair = tuple[mujoco.MjModel, mujoco.MjModel]
type IdPair = tuple[int | None, int | None]  # indexed by Role; None if that robot lacks the element
type IdMap = dict[int, int]  # source id -> target id


def merge_ids(
    source_ids: Iterable[int], target_ids: Iterable[int], matches: Mapping[int, int]
) -> list[IdPair]:
    """Returns the target's elements in order, followed by the source's unmatched ones."""
    source_by_target = {target_id: source_id for source_id, target_id in matches.items()}
    merged: list[IdPair] = [
        (source_by_target.get(target_id), target_id) for target_id in target_ids
    ]
    merged += [(source_id, None) for source_id in source_ids if source_id not in matches]
    return merged


def get_present_ids(ids: IdPair) -> list[tuple[Role, int]]:
    """Returns `(role, id)` for each robot that has the element, source first."""
    return [(role, element_id) for role in Role if (element_id := ids[role]) is not None]


def get_owner(ids: IdPair) -> tuple[Role, int]:
    """Returns `(role, id)` in the target if it has the element, and otherwise in the source."""
    return get_present_ids(ids)[-1]
