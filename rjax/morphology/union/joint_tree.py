"""Merges the joint trees of two robots. A matched pair becomes one joint wherever possible."""

import dataclasses
import functools

import numpy as np

from rjax.errors import InputError
from rjax.morphology.model import layout
from rjax.morphology.model.layout import FREE, SLIDE
from rjax.morphology.model.role import Role
from rjax.morphology.union.alignment import RobotAlignment
from rjax.morphology.union.id_pairs import IdMap, IdPair, get_owner, get_present_ids, merge_ids

WORLD: IdPair = (-1, -1)  # the root of a joint tree


@dataclasses.dataclass(frozen=True)
class JointTree:
    """The joints of the union.

    Attributes:
        parents: The parent of each joint. The keys are in the target's order.
        robot_parents: For each role, the parent id of each of that robot's joints, or −1.
            Consecutive slides of the source are reordered to agree with the target.
    """

    parents: dict[IdPair, IdPair]
    robot_parents: tuple[list[int], list[int]]

    @functools.cached_property
    def nodes(self) -> list[IdPair]:
        return [WORLD, *self.parents]

    def get_children(self, node: IdPair) -> list[IdPair]:
        return [child for child, parent in self.parents.items() if parent == node]

    def find_nearest_joint(self, node: IdPair, role: Role) -> int:
        """Returns the id in one robot of `node` or its nearest ancestor in that robot, or −1."""
        while (joint_id := node[role]) is None:
            node = self.parents[node]
        return joint_id


def build_joint_tree(alignment: RobotAlignment) -> JointTree:
    """Returns a tree that contains the joint trees of both robots.

    Raises:
        InputError: If no such tree exists for the match.
    """
    robot_parents = (
        _compute_reordered_source_parents(alignment),
        layout.compute_joint_parents(alignment.models[Role.TARGET]),
    )
    tree = JointTree(_merge_parents(alignment, robot_parents), robot_parents)
    for node, parent in tree.parents.items():
        for role, joint_id in get_present_ids(node):
            if tree.find_nearest_joint(parent, role) != robot_parents[role][joint_id]:
                name = layout.get_element_name(alignment.models[role], "joint", joint_id)
                raise InputError(f"the kinematic trees branch differently above '{name}'")
    return tree


def _compute_reordered_source_parents(alignment: RobotAlignment) -> list[int]:
    """Returns the source's joint parents, with a body's consecutive slides in the target's order.

    Slides commute, so this does not change the kinematics.
    """
    model, matches = alignment.models[Role.SOURCE], alignment.match.joints
    joint_ids = np.arange(model.njnt)
    run_labels = np.where(model.jnt_type == SLIDE, model.jnt_bodyid, -1 - joint_ids)
    run_starts = np.flatnonzero(np.diff(run_labels, prepend=np.inf))
    order = list(range(model.njnt))
    for run in np.split(joint_ids, run_starts[1:]):
        matched = [joint_id for joint_id in run.tolist() if joint_id in matches]
        for index, joint_id in zip(matched, sorted(matched, key=matches.__getitem__), strict=True):
            order[index] = joint_id
    parents = [0] * model.njnt
    for index, parent in enumerate(layout.compute_joint_parents(model)):
        parents[order[index]] = order[parent] if parent >= 0 else -1
    return parents


def _find_mergeable_joints(alignment: RobotAlignment, ancestors: list[np.ndarray]) -> IdMap:
    """Returns the matched pairs that have the same ancestry and `actgravcomp` in both robots."""
    matches = dict(alignment.match.joints)
    while matches:
        source_ids, target_ids = list(matches), list(matches.values())
        conflicts = (
            ancestors[Role.SOURCE][np.ix_(source_ids, source_ids)]
            != ancestors[Role.TARGET][np.ix_(target_ids, target_ids)]
        )
        if not conflicts.any():
            break
        del matches[source_ids[(conflicts | conflicts.T).sum(axis=1).argmax()]]
    source, target = alignment.models
    return {
        source_id: target_id
        for source_id, target_id in matches.items()
        if source.jnt_actgravcomp[source_id] == target.jnt_actgravcomp[target_id]
    }


def _merge_parents(
    alignment: RobotAlignment, robot_parents: tuple[list[int], list[int]]
) -> dict[IdPair, IdPair]:
    """Returns the parent of each joint of the union.

    A joint whose subtree has merged joints attaches to the deepest joint whose subtree includes
    all of them. Any other joint keeps the parent that it has in its own robot.
    """
    source, target = alignment.models
    ancestors = [layout.compute_ancestor_matrix(parents) for parents in robot_parents]
    merged = _find_mergeable_joints(alignment, ancestors)
    merged_ids = list(merged), list(merged.values())
    nodes = merge_ids(range(source.njnt), range(target.njnt), merged)
    node_by_id = [{node[role]: node for node in (*nodes, WORLD)} for role in Role]

    merged_descendants = {}
    for node in nodes:
        role, joint_id = get_owner(node)
        merged_descendants[node] = set(np.flatnonzero(ancestors[role][joint_id, merged_ids[role]]))

    def get_sort_key(node: IdPair) -> tuple[int, ...]:
        role, joint_id = get_owner(node)
        is_free = alignment.models[role].jnt_type[joint_id] == FREE
        is_merged = None not in node
        depth = ancestors[role][:, joint_id].sum()
        return -len(merged_descendants[node]), not is_free, is_merged, -role, depth

    parents: dict[IdPair, IdPair] = {}
    inserted: list[IdPair] = []
    for node in sorted(nodes, key=get_sort_key):
        if descendants := merged_descendants[node]:
            candidates = [other for other in inserted if descendants <= merged_descendants[other]]
            parents[node] = candidates[-1] if candidates else WORLD
            inserted.append(node)
        else:
            role, joint_id = get_owner(node)
            parents[node] = node_by_id[role][robot_parents[role][joint_id]]
    return {node: parents[node] for node in nodes}
