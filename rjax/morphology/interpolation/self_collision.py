"""Suppresses self-collisions that exist only in intermediate robots.

Link lengths change with α but meshes do not, so geoms that are separated at both endpoints can
interpenetrate in between. The resulting contact forces would make the simulation diverge.
"""

import dataclasses

import mujoco
import numpy as np

from rjax.morphology.interpolation.blending import Array, lerp
from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.interpolation.path import MorphPath
from rjax.morphology.model.layout import compute_kinematics
from rjax.morphology.union.embedding import EmbeddingPair

_SAMPLE_ALPHAS = (0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97)
_PENETRATION_TOLERANCE = 1e-3  # meters
_DEPTH_SAFETY_FACTOR = 1.2


def suppress_self_collisions(path: MorphPath, embeddings: EmbeddingPair) -> MorphPath:
    """Returns `path` with negative margins for geoms that interpenetrate in the home pose."""
    depths_by_kind = _compute_midpoint_depths(path, embeddings)
    fields = dict(path.fields)
    for kind, depths in depths_by_kind.items():
        if depths.any():
            for name, sign in ((f"{kind}_margin", -1), (f"{kind}_gap", 1)):
                fields[name] = dataclasses.replace(fields[name], midpoint_offset=sign * depths)
    if depths_by_kind["geom"].any():
        for name in ("geom_contype", "geom_conaffinity"):  # C MuJoCo then skips these geoms.
            fields[name] = _disable_between_endpoints(fields[name], depths_by_kind["geom"] > 0)
    return dataclasses.replace(path, fields=fields)


def _compute_midpoint_depths(path: MorphPath, embeddings: EmbeddingPair) -> dict[str, np.ndarray]:
    """Returns the margin reduction at α = 0.5 that each "geom" and each "pair" requires."""
    template = path.template_model
    source_home, target_home = (
        embedding.qpos(embedding.robot.structure.home_qpos) for embedding in embeddings
    )
    is_mobile = any(embedding.robot.structure.is_mobile for embedding in embeddings)
    pair_geom_ids = np.sort([template.pair_geom1, template.pair_geom2], axis=0).T
    geom_depths, pair_depths = np.zeros(template.ngeom), np.zeros(template.npair)
    for alpha in _SAMPLE_ALPHAS:
        model = path.build_model(alpha)
        data = compute_kinematics(model, lerp(source_home, target_home, alpha))
        mujoco.mj_collision(model, data)
        for contact in data.contact:
            is_penetrating = contact.dist < min(contact.includemargin, 0) - _PENETRATION_TOLERANCE
            if not (is_penetrating and _is_self_contact(model, contact.geom, is_mobile)):
                continue
            depth = -_DEPTH_SAFETY_FACTOR * contact.dist / (4 * alpha * (1 - alpha))
            geom_ids = np.sort(contact.geom)
            pair_ids = np.flatnonzero((pair_geom_ids == geom_ids).all(axis=1))
            if len(pair_ids):
                pair_depths[pair_ids] = np.maximum(pair_depths[pair_ids], depth)
            else:  # Choose the higher geom, because the lower one may be a foot.
                geom_id = geom_ids[data.geom_xpos[geom_ids, 2].argmax()]
                geom_depths[geom_id] = max(geom_depths[geom_id], depth)
    return {"geom": geom_depths, "pair": pair_depths}


def _is_self_contact(model: mujoco.MjModel, geom_ids: np.ndarray, is_mobile: bool) -> bool:
    """Returns whether two geoms are in one tree, or one is on the mount of a fixed-base robot."""
    body_ids = model.geom_bodyid[geom_ids]
    is_same_tree = np.ptp(model.body_rootid[body_ids]) == 0
    touches_mount = not is_mobile and body_ids.all() and model.body_treeid[body_ids].min() < 0
    return bool(is_same_tree or touches_mount)


def _disable_between_endpoints(
    masks: FieldInterpolator, is_disabled: np.ndarray
) -> FieldInterpolator:
    def blend_masks(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
        return masks.blend(start, end, alpha) * ~(is_disabled & (alpha > 0) & (alpha < 1))

    return dataclasses.replace(masks, blend=blend_masks)
