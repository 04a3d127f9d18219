"""Interpolates contact and constraint solver parameters."""

from collections.abc import Sequence

import mujoco
import numpy as np

from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.union.contacts import PAIR_ATTRIBUTES, ExplicitPair
from rjax.morphology.union.embedding import EmbeddingPair


def build_pair_interpolators(
    pairs: Sequence[ExplicitPair], embeddings: EmbeddingPair
) -> dict[str, FieldInterpolator]:
    """Returns the interpolators of the `pair_*` fields. The spec of `pairs` must be compiled."""
    if not pairs:
        return {}
    pairs = sorted(pairs, key=lambda pair: pair.element.id)
    fields = {
        f"pair_{attribute}": FieldInterpolator(
            np.array([pair.source_parameters[attribute] for pair in pairs]),
            np.array([pair.target_parameters[attribute] for pair in pairs]),
        )
        for attribute in PAIR_ATTRIBUTES
    }
    fields["pair_solref"] = unify_solref_formats(fields["pair_solref"], embeddings)
    source_depths, target_depths = np.transpose([pair.barrier_depths for pair in pairs])
    add_margin_barriers(fields, "pair", source_depths, target_depths)
    return fields


def add_margin_barriers(
    fields: dict[str, FieldInterpolator],
    kind: str,
    source_depths: np.ndarray,
    target_depths: np.ndarray,
) -> None:
    """Makes the margin of a "geom" or "pair" tend to −∞ at an endpoint where its depth is nonzero.

    The negative margin is sufficient for MJX. C MuJoCo's convex collider does not support one, so
    an equal and opposite gap keeps the contact detection distance unchanged.
    """
    for name, sign in ((f"{kind}_margin", -1), (f"{kind}_gap", 1)):
        fields[name] = fields[name].with_barriers(sign * source_depths, sign * target_depths)


def convert_solref_to_direct(solref: np.ndarray, model: mujoco.MjModel) -> np.ndarray:
    """Returns `solref[n, 2]` of `model` in the direct format, `(-stiffness, -damping)`."""
    is_clamped = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_REFSAFE
    min_time_constant = 2 * model.opt.timestep if is_clamped else 0.0
    time_constant = solref[:, :1].clip(min_time_constant + 1e-15)
    damping_ratio = solref[:, 1:].clip(1e-15)
    direct = -np.concatenate([1 / (time_constant * damping_ratio) ** 2, 2 / time_constant], axis=1)
    return np.where(solref[:, :1] > 0, direct, solref)


def unify_solref_formats(solref: FieldInterpolator, embeddings: EmbeddingPair) -> FieldInterpolator:
    """Converts the rows whose endpoints have different formats to the direct format."""
    source, target = embeddings
    is_mixed = (solref.start[:, :1] > 0) != (solref.end[:, :1] > 0)
    direct_start = convert_solref_to_direct(solref.start, source.robot.model)
    direct_end = convert_solref_to_direct(solref.end, target.robot.model)
    return FieldInterpolator(
        np.where(is_mixed, direct_start, solref.start), np.where(is_mixed, direct_end, solref.end)
    )
