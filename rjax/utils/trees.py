"""Operations on the leading axis of pytrees."""

from collections.abc import Sequence

import jax
import numpy as np


def stack_trees[T](trees: Sequence[T]) -> T:
    """Stacks pytrees of equal structure along a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def index_tree[T](tree: T, index: object) -> T:
    """Returns `tree` with `leaf[index]` in place of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
