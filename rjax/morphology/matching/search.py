"""The search over base rotations, poses and tree alignments.

The cost of a pair of joints is

    1.5 · (mean distance + 1 − |cos(angle between the axes)|) + |log(ratio of limb lengths)|,

where the mean is over the anchors, link centers of mass and subtree centers of mass, in units of
each robot's length scale. Similar names lower it. Each conflict raises it: names of different
parts, an actuator on only one of the joints, or a tool flange with another joint.
"""

import dataclasses
from collections.abc import Iterator

import mujoco
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from rjax.morphology.matching.base_rotations import compute_default_rotation, list_base_rotations
from rjax.morphology.matching.inversion import find_inverted_joints
from rjax.morphology.matching.names import compare_joint_names
from rjax.morphology.matching.retargeting import retarget_pose
from rjax.morphology.matching.skeleton import Skeleton, SkeletonPose
from rjax.morphology.matching.tree_alignment import align_trees
from rjax.morphology.matching.types import JointPairs, Match, MatchConstraints
from rjax.morphology.model.layout import get_element_name

_MAX_COST = 4.0  # Two joints with a higher cost stay unmatched.
_MAX_CONFIDENT_COST = 1.5
_SAME_NAME_COST_FACTOR = 0.3
_MIN_PARALLEL_COSINE = 0.85
_CONFLICT_COST_FACTOR = 2.0
_CONFLICT_COST_OFFSET = 0.3
_AMBIGUOUS_COST_RATIO = 1.1  # An alternative within this ratio of a pair's cost causes a warning.
_MAX_CROSSED_COSINE = 0.5  # A pair with such axes makes the pose of its limb unreliable.
_ROTATED_SCORE_FACTOR = 0.9  # penalizes a candidate that does not use the default base rotation
_REFINED_CANDIDATE_COUNT = 3
_MAX_REFINEMENT_ITERATIONS = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Configuration:
    """The poses in which the two robots are compared."""

    base_rotation: Rotation  # of the source
    source_qpos: np.ndarray
    target_qpos: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Candidate:
    """The best alignment in one configuration."""

    configuration: _Configuration
    pairs: JointPairs
    costs: np.ndarray  # [source joints, target joints]
    score: float


def match_joints(
    source: mujoco.MjModel, target: mujoco.MjModel, constraints: MatchConstraints | None = None
) -> Match:
    """Matches the joints of two robots by their positions in the joint tree and in the world.

    Args:
        source: The source robot's model.
        target: The target robot's model.
        constraints: The pairs that are required or forbidden.
    """
    search = _MatchSearch(Skeleton(source), Skeleton(target), constraints or MatchConstraints())
    return search.find_match()


class _MatchSearch:
    def __init__(self, source: Skeleton, target: Skeleton, constraints: MatchConstraints) -> None:
        self.source, self.target = source, target
        self.pinned_pairs, self.is_allowed = constraints.resolve(source.model, target.model)
        self.default_rotation = compute_default_rotation(source, target)
        similarities, has_name_conflict = compare_joint_names(source.model, target.model)
        # The mask of the pairs that have each conflict, by the text of its warning.
        self.conflicts = {"the names denote different parts": has_name_conflict}
        if source.is_actuated.any() and target.is_actuated.any():
            self.conflicts["only one is actuated"] = (
                source.is_actuated[:, None] != target.is_actuated
            )
        if source.flange_joint_id is not None and target.flange_joint_id is not None:
            source_ids, target_ids = np.indices(similarities.shape)
            is_source_flange = source_ids == source.flange_joint_id
            is_target_flange = target_ids == target.flange_joint_id
            self.conflicts["only one spins the tool"] = is_source_flange != is_target_flange
            similarities[is_source_flange & is_target_flange] = 1
        conflict_counts = np.sum(list(self.conflicts.values()), axis=0)
        name_factors = 1 - (1 - _SAME_NAME_COST_FACTOR) * similarities
        self.cost_factors = name_factors * _CONFLICT_COST_FACTOR**conflict_counts
        self.cost_offsets = _CONFLICT_COST_OFFSET * conflict_counts
        self.limb_length_costs = cdist(
            np.log(source.limb_lengths + 0.2)[:, None], np.log(target.limb_lengths + 0.2)[:, None]
        )

    def find_match(self) -> Match:
        best = self._find_best_candidate()
        is_inverted = find_inverted_joints(self.source, self.target, best.pairs)
        pairs = self._pair_inverted_joints(best, is_inverted)
        # Inverted joints move different links, so their poses and costs are not comparable.
        aligned_pairs = {
            source_id: target_id
            for source_id, target_id in pairs.items()
            if not is_inverted[source_id, target_id]
        }
        best = dataclasses.replace(best, pairs=aligned_pairs)
        base_rotation = best.configuration.base_rotation
        return Match(
            joints=pairs,
            pose=self._retarget_to_target_home(best).tolist(),
            turn=base_rotation.as_quat(canonical=True, scalar_first=True).tolist(),
            doubts=dict(self._iterate_warnings(best)),
            inverted=tuple(sorted(pairs.keys() - aligned_pairs.keys())),
        )

    def _pair_inverted_joints(self, candidate: _Candidate, is_inverted: np.ndarray) -> JointPairs:
        """Returns the candidate's pairs, and those of unmatched inverted joints with equal axes."""
        _, cosines = self._compute_costs(candidate.configuration)
        is_eligible = is_inverted & self.is_allowed & (cosines > _MIN_PARALLEL_COSINE)
        gains = np.where(is_eligible & (self.cost_offsets == 0), cosines / self.cost_factors, 0)
        new_pairs = _assign_remaining_joints(gains, candidate.pairs)
        return dict(sorted((candidate.pairs | new_pairs).items()))

    def _find_best_candidate(self) -> _Candidate:
        default, *alternatives = map(self._align, self._iterate_initial_configurations())
        alternatives.sort(key=lambda candidate: -candidate.score)
        results = [
            (candidate, self._refine(candidate))
            for candidate in (default, *alternatives[:_REFINED_CANDIDATE_COUNT])
        ]
        # The poses of two arms may differ so much that only their joint order is informative.
        maximal = self._align(default.configuration, maximize_pair_count=True)
        maximal = self._refine(maximal, maximize_pair_count=True)
        results.append((default, self._refine(self._align(maximal.configuration))))
        scores = [
            initial.score + refined.score - self._compute_pose_penalty(initial, refined)
            for initial, refined in results
        ]
        _, best = results[int(np.argmax(np.round(scores, 6)))]
        return best

    def _iterate_initial_configurations(self) -> Iterator[_Configuration]:
        """Yields the home poses with the default rotation first."""
        source, target = self.source.structure, self.target.structure
        for source_qpos, target_qpos in (
            (source.home_qpos, target.home_qpos),
            (source.mid_range_qpos, target.mid_range_qpos),  # independent of the zero positions
        ):
            for rotation in list_base_rotations(
                self.source, self.target, source_qpos, target_qpos, self.default_rotation
            ):
                yield _Configuration(
                    base_rotation=rotation, source_qpos=source_qpos, target_qpos=target_qpos
                )
        # Two home keyframes may differ more than the zero poses do.
        if source.has_free_base and (
            (self.source.zero_qpos != source.home_qpos).any()
            or (self.target.zero_qpos != target.home_qpos).any()
        ):
            yield _Configuration(
                base_rotation=self.default_rotation,
                source_qpos=self.source.zero_qpos,
                target_qpos=self.target.zero_qpos,
            )

    def _compute_poses(self, configuration: _Configuration) -> tuple[SkeletonPose, SkeletonPose]:
        return (
            self.source.compute_pose(configuration.source_qpos, configuration.base_rotation),
            self.target.compute_pose(configuration.target_qpos),
        )

    def _compute_costs(self, configuration: _Configuration) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cost and the absolute axis cosine of every pair of joints."""
        source_pose, target_pose = self._compute_poses(configuration)
        distance_sums = (
            cdist(source_pose.anchors, target_pose.anchors)
            + cdist(source_pose.link_coms, target_pose.link_coms)
            + cdist(source_pose.subtree_coms, target_pose.subtree_coms)
        )
        cosines = np.abs(source_pose.axes @ target_pose.axes.T)
        cosines = np.where(self.source.has_axis[:, None], cosines, 1)
        costs = 1.5 * (distance_sums / 3 + 1 - cosines) + self.limb_length_costs
        # Ties are broken by name, and then by the order of the joints in the models.
        costs = (costs + 1e-4) * self.cost_factors + self.cost_offsets
        source_ids, target_ids = np.indices(costs.shape)
        return costs + 1e-9 * (source_ids - target_ids) ** 2, cosines

    def _align(
        self, configuration: _Configuration, *, maximize_pair_count: bool = False
    ) -> _Candidate:
        """Aligns the joint trees. With `maximize_pair_count`, no cost is too high for a pair."""
        costs, cosines = self._compute_costs(configuration)
        gains = np.where(self.is_allowed, 1 / (1 + costs) - 1 / (1 + _MAX_COST), -1)

        biased_gains = gains.copy()
        if maximize_pair_count:
            biased_gains[self.is_allowed] += 1
        # Each gain is below 1, so a pinned pair outweighs all others.
        biased_gains[list(self.pinned_pairs), list(self.pinned_pairs.values())] = gains.size
        pairs = align_trees(self.source.parents, self.target.parents, biased_gains)
        pairs |= self.pinned_pairs
        if not maximize_pair_count:
            is_confident = (cosines > _MIN_PARALLEL_COSINE) & (costs < _MAX_CONFIDENT_COST)
            pairs = self._pair_reordered_joints(pairs, gains * is_confident, cosines)
        score = sum(gains[pair] for pair in pairs.items())
        if configuration.base_rotation is not self.default_rotation:
            score *= _ROTATED_SCORE_FACTOR
        return _Candidate(configuration=configuration, pairs=pairs, costs=costs, score=score)

    def _pair_reordered_joints(
        self, pairs: JointPairs, gains: np.ndarray, cosines: np.ndarray
    ) -> JointPairs:
        """Re-pairs by axis the joints of one chain whose order differs between the robots."""
        final_pairs = {
            source_id: target_id
            for source_id, target_id in pairs.items()
            if cosines[source_id, target_id] > _MIN_PARALLEL_COSINE
            or source_id in self.pinned_pairs
        }
        # Two joints are in corresponding chains if they are related to the same existing pairs.
        source_related = _compute_relation_matrix(self.source, list(pairs))
        target_related = _compute_relation_matrix(self.target, list(pairs.values()))
        mismatch_counts = (
            source_related @ (1 - target_related).T + (1 - source_related) @ target_related.T
        )
        new_pairs = _assign_remaining_joints(gains.clip(0) * (mismatch_counts == 0), final_pairs)
        kept_pairs = {
            source_id: target_id
            for source_id, target_id in pairs.items()
            if target_id not in new_pairs.values()
        }
        return dict(sorted((kept_pairs | new_pairs).items()))

    def _refine(self, candidate: _Candidate, *, maximize_pair_count: bool = False) -> _Candidate:
        """Alternates retargeting and alignment until the pairs converge."""
        for _ in range(_MAX_REFINEMENT_ITERATIONS):
            previous_pairs, configuration = candidate.pairs, candidate.configuration
            source_qpos = retarget_pose(
                self.source,
                self.target,
                previous_pairs,
                configuration.base_rotation,
                configuration.source_qpos,
                configuration.target_qpos,
            )
            configuration = dataclasses.replace(configuration, source_qpos=source_qpos)
            candidate = self._align(configuration, maximize_pair_count=maximize_pair_count)
            if candidate.pairs == previous_pairs:
                break
        return candidate

    def _compute_pose_penalty(self, initial: _Candidate, refined: _Candidate) -> float:
        """Penalizes limit violations and pose changes: any two chains can be posed alike."""
        model, qpos = self.source.model, refined.configuration.source_qpos
        limited_joint_ids = [
            joint_id
            for joint_id in refined.pairs
            if model.jnt_limited[joint_id] and self.source.has_axis[joint_id]
        ]
        positions = qpos[model.jnt_qposadr[limited_joint_ids]]
        low, high = model.jnt_range[limited_joint_ids].T
        limit_violation = np.abs(positions - positions.clip(low, high)).clip(0, 1).sum()
        pose_change = np.abs(qpos - initial.configuration.source_qpos).clip(0, 1.5).sum()
        return limit_violation / 2 + pose_change / 8

    def _retarget_to_target_home(self, candidate: _Candidate) -> np.ndarray:
        """Returns the source's `qpos` that resembles the target's home pose."""
        source, target, configuration = self.source, self.target, candidate.configuration
        qpos = source.structure.home_qpos.copy()
        matched_indices = source.model.jnt_qposadr[list(candidate.pairs)]
        qpos[matched_indices] = configuration.source_qpos[matched_indices]
        # The initial guess moves each joint as far as its counterpart moves to reach its home.
        source_pose, target_pose = self._compute_poses(configuration)
        target_displacements = target.structure.home_qpos - configuration.target_qpos
        for source_id, target_id in candidate.pairs.items():
            if source.has_axis[source_id]:
                sign = np.copysign(1, source_pose.axes[source_id] @ target_pose.axes[target_id])
                displacement = target_displacements[target.model.jnt_qposadr[target_id]]
                qpos[source.model.jnt_qposadr[source_id]] += sign * displacement
        return retarget_pose(
            source,
            target,
            candidate.pairs,
            configuration.base_rotation,
            qpos,
            target.structure.home_qpos,
        )

    def _iterate_warnings(self, candidate: _Candidate) -> Iterator[tuple[int, str]]:
        """Yields the source joint ID and the reason for each low-confidence pair."""
        _, cosines = self._compute_costs(candidate.configuration)
        unreliable_joints = self._find_unreliable_joints(candidate.pairs, cosines)
        is_ancestor = self.target.is_ancestor
        is_unmatched = ~np.isin(np.arange(len(is_ancestor)), list(candidate.pairs.values()))
        for source_id, target_id in candidate.pairs.items():
            if source_id in self.pinned_pairs:
                continue
            cost = candidate.costs[source_id, target_id]
            is_in_same_chain = is_ancestor[target_id] | is_ancestor[:, target_id]
            is_alternative = self.is_allowed[source_id] & (~is_in_same_chain | is_unmatched)
            alternative_costs = np.where(is_alternative, candidate.costs[source_id], np.inf)
            conflicts = [
                text for text, mask in self.conflicts.items() if mask[source_id, target_id]
            ]
            cosine = cosines[source_id, target_id]
            if cosine < _MIN_PARALLEL_COSINE:
                yield source_id, f"the axes differ by {np.degrees(np.arccos(cosine)):.0f}°"
            elif conflicts:
                yield source_id, conflicts[0]
            elif alternative_costs.min() < _AMBIGUOUS_COST_RATIO * cost:
                name = get_element_name(self.target.model, "joint", int(alternative_costs.argmin()))
                yield source_id, f"{name} is a similarly good match"
            elif cost > _MAX_CONFIDENT_COST:
                yield source_id, "the joints are far apart"
            elif source_id in unreliable_joints:
                name = get_element_name(self.source.model, "joint", unreliable_joints[source_id])
                yield source_id, f"it depends on the match of {name}"

    def _find_unreliable_joints(self, pairs: JointPairs, cosines: np.ndarray) -> dict[int, int]:
        """Maps source joints to an unpinned joint of their limb whose pair has crossed axes.

        Retargeting cannot align the joints below such a pair, nor confirm a reordering above it.
        """
        source_ids, target_ids = list(pairs), list(pairs.values())
        has_other_order = (
            self.source.is_ancestor[np.ix_(source_ids, source_ids)]
            != self.target.is_ancestor[np.ix_(target_ids, target_ids)]
        )
        is_reordered = (has_other_order | has_other_order.T).any(axis=1)
        is_ancestor = self.source.is_ancestor
        return {
            source_id: crossed_id
            for crossed_id, target_id in pairs.items()
            if cosines[crossed_id, target_id] < _MAX_CROSSED_COSINE
            and crossed_id not in self.pinned_pairs
            for index, source_id in enumerate(source_ids)
            if is_ancestor[crossed_id, source_id]
            or (is_reordered[index] and is_ancestor[source_id, crossed_id])
        }


def _assign_remaining_joints(gains: np.ndarray, pairs: JointPairs) -> JointPairs:
    """Returns the optimal assignment, with nonzero `gains`, of the joints outside `pairs`."""
    gains = gains.copy()
    gains[list(pairs)] = gains[:, list(pairs.values())] = 0
    source_ids, target_ids = linear_sum_assignment(gains, maximize=True)
    return {
        source_id: target_id
        for source_id, target_id in zip(source_ids.tolist(), target_ids.tolist(), strict=True)
        if gains[source_id, target_id]
    }


def _compute_relation_matrix(skeleton: Skeleton, joint_ids: list[int]) -> np.ndarray:
    """Returns `[njnt, len(joint_ids)]` integers: 1 where one joint is an ancestor of the other."""
    return (skeleton.is_ancestor | skeleton.is_ancestor.T)[:, joint_ids].astype(int)
