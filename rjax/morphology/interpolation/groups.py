"""Partitions the varying parameters into named groups, each of which can have its own α.

A group contains the parameters that must change together to keep the robot consistent: a link's
shape and the positions of its children, a joint's zero and its frame, or a whole limb that one
robot lacks. A link is a set of welded bodies, and is named after its first body.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from rjax.morphology.interpolation.blending import Array
from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.morphology.model.layout import get_element_name
from rjax.morphology.union.embedding import EmbeddingPair

OPTIONS_GROUP = "options"
_BASE_POSE_LABEL = ""  # not a group: these rows use the mean α of the shape and limb groups
_SURFACE_ATTRIBUTES = ("friction", "solref", "solimp", "surfacevel", "adhesion")
_JOINT_LIMIT_FIELDS = ("jnt_margin", "jnt_range", "jnt_solref", "jnt_solimp")


@dataclasses.dataclass(frozen=True)
class ParameterGroups:
    """Assigns each row of each field to one element of an α vector.

    Attributes:
        names: The group names, in the order of the α vector.
        row_groups: For each field, the group index of each row. The index `len(names)` selects the
            α of the base pose, which also applies to rows that belong to no group.
        base_pose_weights: `[group_count]` weights whose sum of α values is the α of the base pose.
        body_ids: The union body that each group belongs to, or 0.
    """

    names: Sequence[str] = ()
    row_groups: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    base_pose_weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    body_ids: Sequence[int] = ()

    def compute_row_alphas(self, group_alphas: Array, field: str | None) -> Array:
        """Returns the α of each row of `field` or, if it is None, the α of the base pose."""
        xp = group_alphas.__array_namespace__()
        # Averaging differences makes the mean exact when all values are equal.
        differences = group_alphas - group_alphas[0]
        base_alpha = (group_alphas[0] + (differences * self.base_pose_weights).sum())[None]
        base_alpha = xp.where(base_alpha < 0, 0, xp.where(base_alpha > 1, 1, base_alpha))
        return xp.concat([group_alphas, base_alpha])[self.row_groups[field] if field else -1]

    def with_timestep_group(self) -> "ParameterGroups":
        """Returns a copy with `OPTIONS_GROUP` appended, containing only `opt.timestep`."""
        group_count = len(self.names)
        row_groups = {
            field: np.where(indices == group_count, group_count + 1, indices)
            for field, indices in self.row_groups.items()
        }
        row_groups["opt.timestep"] = np.array(group_count)
        return ParameterGroups(
            names=[*self.names, OPTIONS_GROUP],
            row_groups=row_groups,
            base_pose_weights=np.append(self.base_pose_weights, 0.0 if group_count else 1.0),
            body_ids=[*self.body_ids, 0],
        )


def build_parameter_groups(
    union_model: mujoco.MjModel,
    fields: Mapping[str, FieldInterpolator],
    embeddings: EmbeddingPair,
    reordered_joint_pairs: Mapping[int, int],
) -> ParameterGroups:
    """Labels the rows of all `fields`, and makes a group of each label that has a varying row."""
    labeler = _RowLabeler(union_model, embeddings, reordered_joint_pairs)
    labels = {field: np.array(labeler.label_rows(field), str) for field in fields}
    varying_labels: set[str] = set()
    for field, interpolator in fields.items():
        is_varying = _find_varying_rows(union_model, field, interpolator)
        varying_labels.update(labels[field][is_varying].tolist())
    names = sorted(varying_labels - {_BASE_POSE_LABEL})
    index_by_name = {name: index for index, name in enumerate(names)}
    get_indices = np.vectorize(lambda label: index_by_name.get(label, len(names)), [int])

    weights = np.array([name.startswith(("shape ", "limb ")) for name in names], float)
    if not weights.any():
        weights = np.ones(len(names))
    return ParameterGroups(
        names=names,
        row_groups={field: get_indices(row_labels) for field, row_labels in labels.items()},
        base_pose_weights=weights / max(weights.sum(), 1),
        body_ids=[labeler.body_id_by_label.get(name, 0) for name in names],
    )


def _find_varying_rows(
    union_model: mujoco.MjModel, field: str, interpolator: FieldInterpolator
) -> np.ndarray:
    """Returns a mask of the rows that affect the dynamics and vary by more than file rounding."""
    magnitude = np.maximum(np.abs(interpolator.start), np.abs(interpolator.end))
    if magnitude.ndim > 1:
        magnitude = magnitude.max(axis=-1, keepdims=True, initial=0)
    is_varying = np.abs(interpolator.end - interpolator.start) > 1e-5 * magnitude + 1e-12
    for term in interpolator.extra_terms:
        is_varying = is_varying | (term != 0)
    if field.startswith("opt."):
        return np.asarray(is_varying.any() and "tolerance" not in field)

    is_row_varying = is_varying.any(axis=tuple(range(1, is_varying.ndim)))
    if field == "geom_rgba":
        return np.zeros_like(is_row_varying)
    if field == "geom_size":
        return is_row_varying & (union_model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE.value)
    if field in _JOINT_LIMIT_FIELDS:
        return is_row_varying & union_model.jnt_limited
    return is_row_varying


class _RowLabeler:
    """Computes the group name of each row of a field. Run directories store these names."""

    def __init__(
        self,
        model: mujoco.MjModel,
        embeddings: EmbeddingPair,
        reordered_joint_pairs: Mapping[int, int],
    ) -> None:
        source, target = embeddings
        self.body_id_by_label: dict[str, int] = {}
        self._model = model
        is_source_link = np.isin(model.body_weldid, model.body_weldid[source.present["body"]])
        is_target_link = np.isin(model.body_weldid, model.body_weldid[target.present["body"]])
        self._is_unmatched_link = is_source_link != is_target_link
        self._is_shared_joint = source.present["jnt"] & target.present["jnt"]
        root_joint_ids = target.ids["jnt"][target.robot.structure.root_joint_ids]
        self._is_root_joint = np.isin(np.arange(model.njnt), root_joint_ids)

        labels = [self._label_body_joints(body_id) for body_id in model.jnt_bodyid.tolist()]
        # One joint of a reordered pair must lock at the rate at which the other unlocks.
        for source_id, target_id in reordered_joint_pairs.items():
            source_label = labels[source.ids["jnt"][source_id]]
            target_label = labels[target.ids["jnt"][target_id]]
            labels = [target_label if label == source_label else label for label in labels]
        self._joint_labels = labels

    def label_rows(self, field: str) -> str | list[str]:
        """Returns the label of each row of `field`, or one label for an option."""
        model = self._model
        kind, _, attribute = field.partition("_")
        if field.startswith("opt."):
            return OPTIONS_GROUP
        if field.startswith("qpos"):
            joint_ids = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), "right") - 1
            return [
                _BASE_POSE_LABEL if self._is_root_joint[joint_id] else self._joint_labels[joint_id]
                for joint_id in joint_ids
            ]
        match kind:
            case "body" if attribute in ("pos", "quat"):
                return [self._label_body_pose(body_id, attribute) for body_id in range(model.nbody)]
            case "body":
                category = "mass" if attribute in ("mass", "gravcomp") else "shape"
                return [self._label_link(category, body_id) for body_id in range(model.nbody)]
            case "jnt" if attribute == "pos":
                return [self._label_link("shape", body_id) for body_id in model.jnt_bodyid]
            case "jnt":
                return self._joint_labels
            case "dof":
                return [self._joint_labels[joint_id] for joint_id in model.dof_jntid]
            case "actuator":
                return [self._label_actuator(actuator_id) for actuator_id in range(model.nu)]
            case "tendon":
                return self._label_by_name("tendon", model.ntendon)
            case "wrap":
                tendon_labels = self._label_by_name("tendon", model.ntendon)
                return np.repeat(tendon_labels, model.tendon_num).tolist()
            case "eq":
                return [
                    f"equality {get_element_name(model, 'eq', equality_id)}"
                    for equality_id in range(model.neq)
                ]
            case "pair":
                body_ids = np.maximum(
                    model.geom_bodyid[model.pair_geom1], model.geom_bodyid[model.pair_geom2]
                )
            case _:
                body_ids = getattr(model, f"{kind}_bodyid")
        category = "surface" if attribute.startswith(_SURFACE_ATTRIBUTES) else "shape"
        return [self._label_link(category, body_id) for body_id in body_ids]

    def _label_by_name(self, kind: str, count: int) -> list[str]:
        return [f"{kind} {get_element_name(self._model, kind, index)}" for index in range(count)]

    def _label_link(self, category: str, body_id: int) -> str:
        link_id = int(self._model.body_weldid[body_id])
        if self._is_unmatched_link[link_id]:
            category = "limb"
        name = get_element_name(self._model, "body", link_id)
        return self._register_label(f"{category} {name}", link_id)

    def _label_body_joints(self, body_id: int) -> str:
        if self._is_unmatched_link[body_id]:
            return self._label_link("limb", body_id)
        joint_ids = np.flatnonzero(self._model.jnt_bodyid == body_id).tolist()
        names = [get_element_name(self._model, "joint", joint_id) for joint_id in joint_ids]
        return self._register_label(f"joint {'+'.join(names)}", body_id)

    def _label_body_pose(self, body_id: int, attribute: str) -> str:
        joint_ids = np.flatnonzero(self._model.jnt_bodyid == body_id)
        if self._is_root_joint[joint_ids].any():
            return _BASE_POSE_LABEL
        if len(joint_ids) and attribute == "quat":
            return self._joint_labels[joint_ids[0]]
        return self._label_link("shape", self._model.body_parentid[body_id])

    def _label_actuator(self, actuator_id: int) -> str:
        model = self._model
        name = get_element_name(model, "actuator", actuator_id)
        if not has_joint_transmission(model)[actuator_id]:
            return f"actuator {name}"
        joint_id = model.actuator_trnid[actuator_id, 0]
        if not self._is_shared_joint[joint_id]:
            return self._joint_labels[joint_id]
        if name == f"actuator {actuator_id}":  # The actuator has no name in the original model.
            name = get_element_name(model, "joint", joint_id)
        return self._register_label(f"actuator {name}", model.jnt_bodyid[joint_id])

    def _register_label(self, label: str, body_id: int) -> str:
        self.body_id_by_label.setdefault(label, int(body_id))
        return label
