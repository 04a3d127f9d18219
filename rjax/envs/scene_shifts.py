"""Maps `Task.shifts`, the per-episode translations of bodies such as a door, to the union."""

from collections.abc import Sequence

import numpy as np

from rjax.errors import InputError, get_entry
from rjax.morphology.model.layout import FREE
from rjax.morphology.morph import Morph


def build_shift_matrix(morph: Morph, body_names: Sequence[str]) -> np.ndarray:
    """Returns a 0/1 matrix [union bodies, body_names] of the bodies that each shift translates.

    The union arranges its bodies by the joints that move them, so one child of the target's world
    body, such as a door with its frame, can become several.
    """
    union_model, target_model = morph.path.template_model, morph.target.robot.model
    root_ids = np.flatnonzero(target_model.body_parentid == 0)[1:].tolist()
    root_ids_by_name = {target_model.body(body_id).name: body_id for body_id in root_ids}
    matrix = np.zeros((union_model.nbody, len(body_names)), np.float32)
    for column, name in enumerate(body_names):
        root_id = get_entry("child of the world body", name, root_ids_by_name)
        if root_id in target_model.jnt_bodyid[target_model.jnt_type == FREE]:
            raise InputError(f"'{name}' has a free joint, so `start` must set its position")
        if target_model.body_mocapid[root_id] >= 0:
            raise InputError(f"'{name}' is a mocap body, which `shifts` cannot move")
        subtree_ids = morph.target.ids["body"][target_model.body_rootid == root_id]
        matrix[union_model.body_rootid[subtree_ids], column] = 1
    return matrix
