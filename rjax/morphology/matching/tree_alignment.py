"""The maximum-gain pairing of the nodes of two trees that preserves ancestry.

This is Zhang's constrained alignment of unordered trees (1996): dynamic programming over pairs of
subtrees, with an optimal assignment between their children. It is extended so that a branching node
of one tree, such as a waist, may be absent from the other.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

type _Forest = list[int]  # the roots of its trees
type _NodePair = tuple[int, int]  # (source node, target node)


class _Solution(NamedTuple):
    """The solution of a subproblem: two subtrees or two forests."""

    gain: float
    subproblems: list[_NodePair]  # the pairs of subtrees that it is composed of
    pairs_roots: bool = False  # whether the roots of the two subtrees are paired


def align_trees(
    source_parents: list[int], target_parents: list[int], gains: np.ndarray
) -> dict[int, int]:
    """Returns the map from source to target nodes with the highest total gain, sorted by key.

    Args:
        source_parents: The parent of each source node, or -1. Parents precede their children.
        target_parents: The same for the target.
        gains: `[source nodes, target nodes]`. Only pairs with a positive gain are selected.
    """
    return _TreeAligner(source_parents, target_parents, gains).solve()


class _TreeAligner:
    def __init__(
        self, source_parents: list[int], target_parents: list[int], gains: np.ndarray
    ) -> None:
        self.source_children = _list_children(source_parents)
        self.target_children = _list_children(target_parents)
        self.gains = gains
        self.subtree_gains = np.zeros(gains.shape)

    def solve(self) -> dict[int, int]:
        source_count, target_count = self.gains.shape
        solutions: dict[_NodePair, _Solution] = {}
        for nodes in itertools.product(range(source_count)[::-1], range(target_count)[::-1]):
            solutions[nodes] = self._align_subtrees(*nodes)
            self.subtree_gains[nodes] = solutions[nodes].gain

        pairs = {}
        stack = self._align_forests(self.source_children[-1], self.target_children[-1]).subproblems
        while stack:
            source_node, target_node = stack.pop()
            solution = solutions[source_node, target_node]
            if solution.pairs_roots:
                pairs[source_node] = target_node
            stack += solution.subproblems
        return dict(sorted(pairs.items()))

    def _align_subtrees(self, source_node: int, target_node: int) -> _Solution:
        """Pairs the two roots, skips both or skips one. On a tie, the first of these wins."""
        source_children = self.source_children[source_node]
        target_children = self.target_children[target_node]
        children = self._align_forests(source_children, target_children)
        best = children
        if (root_gain := self.gains[source_node, target_node]) > 0:
            best = _Solution(children.gain + root_gain, children.subproblems, pairs_roots=True)
        subproblems = [(child, target_node) for child in source_children]
        subproblems += [(source_node, child) for child in target_children]
        for nodes in subproblems:
            if (gain := self.subtree_gains[nodes]) > best.gain:
                best = _Solution(gain, [nodes])
        return best

    def _align_forests(self, source_forest: _Forest, target_forest: _Forest) -> _Solution:
        """Assigns trees to trees, after expanding at most one tree of each forest."""
        if len(source_forest) < 2 or len(target_forest) < 2:
            return self._assign_trees(source_forest, target_forest)
        best = _Solution(0.0, [])
        for (source_roots, source_branches), (target_roots, target_branches) in itertools.product(
            _iterate_expansions(source_forest, self.source_children),
            _iterate_expansions(target_forest, self.target_children),
        ):
            candidate = self._assign_trees(source_roots, target_roots)
            source_group = {pair for pair in candidate.subproblems if pair[0] in source_branches}
            target_group = {pair for pair in candidate.subproblems if pair[1] in target_branches}
            # One tree can contain both expanded nodes only if their groups are disjoint or nested.
            is_consistent = source_group & target_group in (set(), source_group, target_group)
            if is_consistent and candidate.gain > best.gain + 1e-9:
                best = candidate
        return best

    def _assign_trees(self, source_forest: _Forest, target_forest: _Forest) -> _Solution:
        """Returns the optimal one-to-one assignment between the trees of two forests."""
        if not source_forest or not target_forest:
            return _Solution(0.0, [])
        if len(source_forest) == 1 or len(target_forest) == 1:
            gain, nodes = max(
                (self.subtree_gains[nodes], nodes)
                for nodes in itertools.product(source_forest, target_forest)
            )
            return _Solution(gain, [nodes])
        gains = self.subtree_gains[np.ix_(source_forest, target_forest)]
        rows, columns = linear_sum_assignment(gains, maximize=True)
        subproblems = [
            (source_forest[row], target_forest[column])
            for row, column in zip(rows, columns, strict=True)
        ]
        return _Solution(gains[rows, columns].sum(), subproblems)


def _list_children(parents: list[int]) -> list[_Forest]:
    """Returns the children of each node. An extra last entry, index -1, lists the roots."""
    children: list[_Forest] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents):
        children[parent].append(node)
    return children


def _iterate_expansions(
    forest: _Forest, children: list[_Forest]
) -> Iterator[tuple[_Forest, _Forest]]:
    """Yields `(roots, branches)` for `forest` and for each expansion of one of its trees.

    An expansion replaces a tree with `branches`, the children of its first branching node.
    """
    yield forest, []
    for root in forest:
        branches = children[root]
        while len(branches) == 1:
            branches = children[branches[0]]
        if branches:
            yield [node for node in forest if node != root] + branches, branches
