"""Identifies the states in which MJX is known to differ from C MuJoCo."""

import numpy as np
from mujoco import mjtGeom


def has_steep_capsule_contact(model, data) -> bool:
    """MJX orients the friction pyramid of a near-vertical capsule on a plane differently."""
    geom_ids = data.contact.geom2[model.geom_type[data.contact.geom1] == mjtGeom.mjGEOM_PLANE]
    capsule_ids = geom_ids[model.geom_type[geom_ids] == mjtGeom.mjGEOM_CAPSULE]
    return (np.abs(data.geom_xmat[capsule_ids, 8]) > 0.86).any()
