"""A NumPy implementation of MuJoCo's collision filters."""

import mujoco
import numpy as np

type GeomPair = tuple[int, int]  # in increasing order


def find_collision_candidates(model: mujoco.MjModel) -> set[GeomPair]:
    """Returns the geom pairs that pass the filters. Explicit `<pair>` elements are ignored."""
    body_ids = model.geom_bodyid
    weld_ids = model.body_weldid[body_ids]
    is_static = model.body_treeid[body_ids] < 0
    is_compatible = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    is_filtered = (weld_ids[:, None] == weld_ids) | (is_static[:, None] & is_static)
    if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT:
        parent_weld_ids = model.body_weldid[model.body_parentid[weld_ids]]
        is_filtered |= (parent_weld_ids[:, None] == weld_ids) & (weld_ids != 0)
    is_filtered |= np.isin((body_ids[:, None] << 16) + body_ids, model.exclude_signature)
    is_candidate = np.triu((is_compatible | is_compatible.T) & ~(is_filtered | is_filtered.T))
    return {(first, second) for first, second in np.argwhere(is_candidate).tolist()}
