"""Attaches the bodies of both robots to the merged joint tree.

Each body is attached where the same joints move it as in its own model. The result therefore does
not depend on whether a model puts three hinges on one body or on three, or welds bodies together.
"""

import dataclasses
from collections.abc import Sequence

import mujoco
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rjax.morphology.model import layout
from rjax.morphology.model.layout import BALL, FREE
from rjax.morphology.model.role import Role
from rjax.morphology.union.alignment import RobotAlignment
from rjax.morphology.union.id_pairs import IdPair, get_owner, get_present_ids, merge_ids
from rjax.morphology.union.joint_tree import WORLD, JointTree, build_joint_tree
from rjax.morphology.union.pairing import SAME_NAME_COST_FACTOR

_LOG_MASS_COST_WEIGHT = 0.3
_MAX_CROSS_JOINT_COST = 1.5  # Above this cost, bodies on different joints are not paired.
_MAX_JOINTS_PER_BODY = 3


@dataclasses.dataclass
class UnionBody:
    """A body of the union. `ids` is `(None, None)` for a body that exists only for its joints."""

    parent: int
    joints: list[IdPair]
    ids: IdPair


def build_body_tree(alignment: RobotAlignment) -> list[UnionBody]:
    """Returns the bodies of the union in depth-first order, starting with the world."""
    tree = build_joint_tree(alignment)
    bodies_by_joint = _assign_bodies_to_joints(alignment, tree)
    bodies = [UnionBody(parent=-1, joints=[], ids=(0, 0))]

    def add_subtree(node: IdPair, parent: int) -> None:
        """Adds the bodies that `node` moves, in the target's order where possible."""
        for ids in bodies_by_joint[node]:
            if ids != bodies[parent].ids:
                bodies.append(UnionBody(parent=parent, joints=[], ids=ids))
        for child in tree.get_children(node):
            joints = _collect_body_joints(alignment, tree, child, bodies_by_joint)
            ids = _select_jointed_body(alignment, joints[-1], bodies_by_joint[joints[-1]])
            bodies.append(UnionBody(parent=parent, joints=joints, ids=ids))
            add_subtree(joints[-1], len(bodies) - 1)

    add_subtree(WORLD, 0)
    return bodies


def _assign_bodies_to_joints(
    alignment: RobotAlignment, tree: JointTree
) -> dict[IdPair, list[IdPair]]:
    """Pairs the bodies, and returns those that are rigidly attached after each joint."""
    source, target = alignment.models
    last_joints = [
        _find_last_joints(alignment.models[role], tree.robot_parents[role]) for role in Role
    ]
    node_by_id = [{node[role]: node for node in tree.nodes} for role in Role]
    node_by_last_joints = {
        tuple(tree.find_nearest_joint(node, role) for role in Role): node for node in tree.nodes
    }

    costs = _compute_body_costs(alignment)
    scores = np.zeros(costs.shape)
    node_by_body_pair: dict[IdPair, IdPair] = {}
    for source_id in range(1, source.nbody):
        for target_id in range(1, target.nbody):
            source_joint = last_joints[Role.SOURCE][source_id]
            target_joint = last_joints[Role.TARGET][target_id]
            node = node_by_last_joints.get((source_joint, target_joint))
            if node is None:
                continue
            cost = costs[source_id, target_id]
            if source.body(source_id).name == target.body(target_id).name != "":
                cost *= SAME_NAME_COST_FACTOR
            if node_by_id[Role.SOURCE][source_joint] == node_by_id[Role.TARGET][target_joint]:
                scores[source_id, target_id] = 1 / (1 + cost)
            else:
                scores[source_id, target_id] = max(1 - cost / _MAX_CROSS_JOINT_COST, 0) / 2
            node_by_body_pair[source_id, target_id] = node

    rows, columns = linear_sum_assignment(scores, maximize=True)
    matches = {
        source_id: target_id
        for source_id, target_id in zip(rows.tolist(), columns.tolist(), strict=True)
        if scores[source_id, target_id]
    }
    bodies_by_joint: dict[IdPair, list[IdPair]] = {node: [] for node in tree.nodes}
    for ids in merge_ids(range(1, source.nbody), range(1, target.nbody), matches):
        role, body_id = get_present_ids(ids)[0]
        node = node_by_body_pair.get(ids) or node_by_id[role][last_joints[role][body_id]]
        bodies_by_joint[node].append(ids)
    return bodies_by_joint


def _compute_body_costs(alignment: RobotAlignment) -> np.ndarray:
    """Returns `[source.nbody, target.nbody]` distances in position and log mass fraction."""
    positions = [pose.body_coms for pose in alignment.aligned_poses]
    log_masses = [
        np.log(model.body_mass / model.body_mass.sum().clip(1e-9) + 1e-3)[:, None]
        for model in alignment.models
    ]
    return cdist(*positions) + _LOG_MASS_COST_WEIGHT * cdist(*log_masses)


def _find_last_joints(model: mujoco.MjModel, joint_parents: list[int]) -> list[int]:
    """Returns the deepest joint that moves each body, or −1. `joint_parents` may reorder slides."""
    depths = layout.compute_ancestor_matrix(joint_parents).sum(axis=0)
    last_joints = []
    for body_id in range(model.nbody):
        joint_id = layout.find_nearest_joint(model, body_id)
        if joint_id >= 0:
            is_on_same_body = model.jnt_bodyid == model.jnt_bodyid[joint_id]
            joint_id = int(np.where(is_on_same_body, depths, 0).argmax())
        last_joints.append(joint_id)
    return last_joints


def _collect_body_joints(
    alignment: RobotAlignment,
    tree: JointTree,
    first_joint: IdPair,
    bodies_by_joint: dict[IdPair, list[IdPair]],
) -> list[IdPair]:
    """Returns the longest chain of joints from `first_joint` that can share one body."""

    def can_share_body(joint: IdPair) -> bool:
        is_scalar = alignment.get_joint_type(joint) not in (FREE, BALL)
        return is_scalar and not alignment.has_zero_offset(joint)

    joints = [first_joint]
    while len(joints) < _MAX_JOINTS_PER_BODY and not bodies_by_joint[joints[-1]]:
        children = tree.get_children(joints[-1])
        if len(children) != 1 or not (can_share_body(joints[-1]) and can_share_body(children[0])):
            break
        joints.append(children[0])
    return joints


def _select_jointed_body(
    alignment: RobotAlignment, joint: IdPair, candidates: Sequence[IdPair]
) -> IdPair:
    """Returns the candidate that can hold `joint`, or `(None, None)`. Others are welded to it."""
    role, joint_id = get_owner(joint)
    original_body_id = alignment.models[role].jnt_bodyid[joint_id]
    # A free joint's coordinates locate the body origin, and a zero offset is interpolated as a
    # rotation about that origin. Both require the anchor to be there.
    is_free = alignment.get_joint_type(joint) == FREE
    needs_anchor_at_origin = is_free or alignment.has_zero_offset(joint)
    for body in candidates:
        if body[role] != original_body_id:
            continue
        if not needs_anchor_at_origin or alignment.is_anchor_at_origin(joint, body):
            return body
    return None, None
