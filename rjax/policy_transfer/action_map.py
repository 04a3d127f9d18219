"""Linear maps between the actions of each robot and those of the union model."""

import numpy as np

from rjax.morphology.model.actuators import get_actuator_sign, has_joint_transmission
from rjax.morphology.model.role import Role
from rjax.morphology.morph import Morph


def compute_source_action_map(morph: Morph) -> np.ndarray:
    """Returns the matrix [union actions, source actions] from the source's actions to the union's.

    If the actuators of two matched joints could not be merged, both receive the action.
    """
    matrix = np.sign(morph.source.ctrl.matrix)
    source_model, target_model = morph.alignment.models
    source_actuators = _find_unmerged_actuators(morph, Role.SOURCE)
    target_actuators = _find_unmerged_actuators(morph, Role.TARGET)
    for source_joint, target_joint in morph.alignment.match.joints.items():
        if source_joint in source_actuators and target_joint in target_actuators:
            source_actuator = source_actuators[source_joint]
            target_actuator = target_actuators[target_joint]
            matrix[morph.target.ids["actuator"][target_actuator], source_actuator] = (
                morph.alignment.get_joint_sign(source_joint, target_joint)
                * get_actuator_sign(source_model, source_actuator)
                * get_actuator_sign(target_model, target_actuator)
            )
    return matrix


def compute_target_action_map(morph: Morph) -> np.ndarray:
    """Returns the matrix [union actions, target actions] that selects the target's actions."""
    return np.sign(morph.target.ctrl.matrix)


def _find_unmerged_actuators(morph: Morph, role: Role) -> dict[int, int]:
    """Returns, by joint id, the joint actuators of the robot `role` that the other robot lacks."""
    model = morph.alignment.models[role]
    union_ids = morph.embeddings[role].ids["actuator"]
    is_in_other_robot = morph.embeddings[role.other].present["actuator"]
    return {
        model.actuator_trnid[actuator, 0]: actuator
        for actuator, drives_joint in enumerate(has_joint_transmission(model))
        if drives_joint and not is_in_other_robot[union_ids[actuator]]
    }
