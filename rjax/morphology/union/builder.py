"""Builds the `MjSpec` of the union.

This module decides only the structure, and uses placeholders for parameter values. Compilation can
change masses and gains, so the real values are copied from the two compiled robots afterward.
"""

from collections.abc import Callable, Hashable

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtWrap
from scipy.spatial.transform import Rotation

from rjax.morphology.model import layout
from rjax.morphology.model.frames import quat_to_rotation
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.union import assets, pairing
from rjax.morphology.union.alignment import RobotAlignment
from rjax.morphology.union.body_frames import compute_body_frames
from rjax.morphology.union.body_tree import UnionBody, build_body_tree
from rjax.morphology.union.embedding import COUNT_FIELDS
from rjax.morphology.union.id_pairs import IdMap, IdPair, get_owner, get_present_ids, merge_ids
from rjax.morphology.union.sensors import add_sensors

type _SpecElement = (
    mujoco.MjsBody
    | mujoco.MjsJoint
    | mujoco.MjsGeom
    | mujoco.MjsSite
    | mujoco.MjsTendon
    | mujoco.MjsEquality
    | mujoco.MjsActuator
)


class UnionBuilder:
    """Builds a spec with the elements of both robots. `contacts` adds the contact rules.

    Attributes:
        spec: The spec of the union.
        alignment: The two models and their joint match.
        body_frames: For each role, the frames of the union's bodies.
        frame_rotations: For each role, the rotation from each body's original frame to its frame
            in the union.
        recentered_geoms: The geoms whose meshes the compiler centers a second time.
    """

    def __init__(self, robots: tuple[Robot, Robot], alignment: RobotAlignment) -> None:
        self.alignment = alignment
        self.spec = mujoco.MjSpec()
        self.spec.modelname = "union"
        self.spec.compiler.degree = False
        self.spec.add_key(name="home")
        self.recentered_geoms: list[mujoco.MjsGeom] = []
        self._robots, self._models = robots, alignment.models
        self._elements: dict[str, dict[IdPair, _SpecElement]] = {
            kind: {} for kind in layout.ACCESSOR_BY_PREFIX
        }
        self._used_names: set[tuple[str, str]] = set()

        bodies = build_body_tree(alignment)
        self.body_frames = compute_body_frames(alignment, bodies)
        self.frame_rotations = [self._compute_frame_rotations(bodies, role) for role in Role]
        self._add_bodies(bodies)
        self._add_referencing_elements("tendon", self._add_tendon)
        self._add_referencing_elements("eq", self._add_equality)
        self._add_referencing_elements("actuator", self._add_actuator)
        add_sensors(self.spec, self._models, self._find_union_name)

    @property
    def merged_ids(self) -> dict[str, IdMap]:
        """For each kind, the source and target elements that are one element of the union."""
        return {
            kind: {
                source_id: target_id
                for source_id, target_id in elements
                if source_id is not None and target_id is not None
            }
            for kind, elements in self._elements.items()
        }

    def compute_union_ids(self, role: Role, union_model: mujoco.MjModel) -> dict[str, np.ndarray]:
        """Returns `RobotEmbedding.ids` for `role`. `union_model` is the compiled `spec`."""
        model = self._models[role]
        union_ids = {
            kind: np.full(getattr(model, field), -1) for kind, field in COUNT_FIELDS.items()
        }
        for kind, elements in self._elements.items():
            for ids, element in elements.items():
                if ids[role] is not None:
                    union_ids[kind][ids[role]] = element.id
        for parent_kind, kind, get_indices in (
            ("jnt", "qpos", layout.get_qpos_indices),
            ("jnt", "dof", layout.get_dof_indices),
            ("tendon", "wrap", layout.get_wrap_indices),
        ):
            for element_id, union_id in enumerate(union_ids[parent_kind]):
                union_ids[kind][get_indices(model, element_id)] = get_indices(union_model, union_id)
        return union_ids

    def _compute_frame_rotations(self, bodies: list[UnionBody], role: Role) -> Rotation:
        index_by_id = {body.ids[role]: index for index, body in enumerate(bodies)}
        indices = [index_by_id[body_id] for body_id in range(self._models[role].nbody)]
        original_rotations = quat_to_rotation(self.alignment.reference_data[role].xquat)
        return self.body_frames[role].rotations[indices].inv() * original_rotations

    def _add_bodies(self, bodies: list[UnionBody]) -> None:
        spec_bodies = [self.spec.worldbody]
        for body in bodies[1:]:
            spec_bodies.append(self._add_body(spec_bodies[body.parent], body))
        for spec_body, body in zip(spec_bodies, bodies, strict=True):
            self._elements["body"][body.ids] = spec_body
            for ids in self._merge_attachments("geom", body.ids):
                self._elements["geom"][ids] = self._add_geom(spec_body, ids)
            for ids in self._merge_attachments("site", body.ids):
                self._elements["site"][ids] = self._add_site(spec_body, ids)

    def _add_body(self, parent: mujoco.MjsBody, body: UnionBody) -> mujoco.MjsBody:
        if get_present_ids(body.ids):
            name = self._reserve_name("body", body.ids)
        else:
            name = self._reserve_name("jnt", body.joints[-1], namespace="body")
        spec_body = parent.add_body(name=name, mass=1, inertia=[1, 1, 1], ipos=[0, 0, 0])
        spec_body.explicitinertial = True
        spec_body.simple = False  # The compiler fixes this optimization, but α can invalidate it.
        for ids in body.joints:
            model, joint_id = self._get_original(ids)
            joint = spec_body.add_joint(
                name=self._reserve_name("jnt", ids), type=int(model.jnt_type[joint_id])
            )
            joint.actgravcomp = bool(model.jnt_actgravcomp[joint_id])
            joint.armature = 1
            self._enable_limits(joint, "jnt", ids, prefixes=("", "actfrc"))
            self._elements["jnt"][ids] = joint
        return spec_body

    def _merge_attachments(self, kind: str, body_ids: IdPair) -> list[IdPair]:
        """Pairs the geoms or sites of one body by distance, with a preference for equal names."""
        source, target = self._models
        source_positions = self._compute_attachment_positions(kind, Role.SOURCE, body_ids)
        target_positions = self._compute_attachment_positions(kind, Role.TARGET, body_ids)

        def get_key(role: Role, element_id: int) -> Hashable:
            return pairing.get_geom_key(self._models[role], element_id) if kind == "geom" else None

        def compute_cost(source_id: int, target_id: int) -> float:
            cost = float(np.linalg.norm(source_positions[source_id] - target_positions[target_id]))
            if getattr(source, kind)(source_id).name == getattr(target, kind)(target_id).name != "":
                cost *= pairing.SAME_NAME_COST_FACTOR
            return cost

        source_ids, target_ids = list(source_positions), list(target_positions)
        matches = pairing.pair_elements(source_ids, target_ids, get_key, compute_cost)
        return merge_ids(source_ids, target_ids, matches)

    def _compute_attachment_positions(
        self, kind: str, role: Role, body_ids: IdPair
    ) -> dict[int, np.ndarray]:
        """Returns the position in the union's body frame of each geom or site, by original id."""
        model, body_id = self._models[role], body_ids[role]
        if body_id is None:
            return {}
        element_ids = np.flatnonzero(getattr(model, f"{kind}_bodyid") == body_id).tolist()
        if kind == "geom":
            element_ids = assets.filter_visual_meshes(model, element_ids)
        rotation, positions = self.frame_rotations[role][body_id], getattr(model, f"{kind}_pos")
        return {element_id: rotation.apply(positions[element_id]) for element_id in element_ids}

    def _add_geom(self, body: mujoco.MjsBody, ids: IdPair) -> mujoco.MjsGeom:
        role, geom_id = get_owner(ids)
        model = self._models[role]
        geom = body.add_geom(
            name=self._reserve_name("geom", ids), type=int(model.geom_type[geom_id])
        )
        geom.size = [1, 1, 1]
        for attribute in ("contype", "conaffinity", "condim", "priority", "group"):
            setattr(geom, attribute, int(getattr(model, f"geom_{attribute}")[geom_id]))
        if geom.type == mjtGeom.mjGEOM_MESH:
            geom.meshname = geom.name
            is_identical = assets.add_mesh(self.spec, geom.name, self._robots[role], geom_id)
            if not is_identical:
                self.recentered_geoms.append(geom)
        elif geom.type == mjtGeom.mjGEOM_HFIELD:
            geom.hfieldname = geom.name
            assets.add_height_field(self.spec, geom.name, model, geom_id)
        return geom

    def _add_site(self, body: mujoco.MjsBody, ids: IdPair) -> mujoco.MjsSite:
        model, site_id = self._get_original(ids)
        return body.add_site(
            name=self._reserve_name("site", ids),
            group=4,
            type=int(model.site_type[site_id]),
            size=model.site_size[site_id],
        )

    def _add_referencing_elements(
        self, kind: str, add_element: Callable[[IdPair], _SpecElement]
    ) -> None:
        source_ids, target_ids = (
            range(getattr(model, COUNT_FIELDS[kind])) for model in self._models
        )
        matches = pairing.pair_by_references(self._models, kind, self.merged_ids)
        for ids in merge_ids(source_ids, target_ids, matches):
            self._elements[kind][ids] = add_element(ids)

    def _add_tendon(self, ids: IdPair) -> mujoco.MjsTendon:
        role, tendon_id = get_owner(ids)
        model = self._models[role]
        tendon = self.spec.add_tendon(name=self._reserve_name("tendon", ids))
        tendon.tensionref = int(model.tendon_tensionref[tendon_id])
        names = iter(self._get_referenced_names("tendon", ids))
        for wrap_id in layout.get_wrap_indices(model, tendon_id):
            parameter = model.wrap_prm[wrap_id]
            match mjtWrap(model.wrap_type[wrap_id]):
                case mjtWrap.mjWRAP_JOINT:
                    tendon.wrap_joint(next(names), parameter)
                case mjtWrap.mjWRAP_SITE:
                    tendon.wrap_site(next(names))
                case mjtWrap.mjWRAP_PULLEY:
                    tendon.wrap_pulley(parameter)
                case _:
                    site_id = int(parameter)
                    side_site = self._get_union_name("site", role, site_id) if site_id >= 0 else ""
                    tendon.wrap_geom(next(names), side_site)
        self._enable_limits(tendon, "tendon", ids, prefixes=("", "actfrc"))
        return tendon

    def _add_equality(self, ids: IdPair) -> mujoco.MjsEquality:
        model, equality_id = self._get_original(ids)
        equality = self.spec.add_equality(
            name=self._reserve_name("eq", ids), type=int(model.eq_type[equality_id])
        )
        equality.objtype = int(model.eq_objtype[equality_id])
        equality.active = self._is_set_in_either_robot("eq_active0", ids)
        names = self._get_referenced_names("eq", ids)
        equality.name1 = names[0]
        equality.name2 = names[1] if len(names) > 1 else ""
        return equality

    def _add_actuator(self, ids: IdPair) -> mujoco.MjsActuator:
        model, actuator_id = self._get_original(ids)
        actuator = self.spec.add_actuator(name=self._reserve_name("actuator", ids))
        for attribute in ("trntype", "dyntype", "group"):
            setattr(actuator, attribute, int(getattr(model, f"actuator_{attribute}")[actuator_id]))
        actuator.actearly = bool(model.actuator_actearly[actuator_id])
        for attribute in ("gaintype", "biastype"):  # In both enums, 1 is affine, which covers 0.
            is_affine = self._is_set_in_either_robot(f"actuator_{attribute}", ids)
            setattr(actuator, attribute, int(is_affine))
        (actuator.target,) = self._get_referenced_names("actuator", ids)
        self._enable_limits(actuator, "actuator", ids, prefixes=("ctrl", "force", "act"))
        return actuator

    def _enable_limits(
        self, element: _SpecElement, kind: str, ids: IdPair, prefixes: tuple[str, ...]
    ) -> None:
        """Sets each `<prefix>limited` flag that either robot sets, since it is static in MJX."""
        for prefix in prefixes:
            is_limited = self._is_set_in_either_robot(f"{kind}_{prefix}limited", ids)
            setattr(element, f"{prefix}limited", int(is_limited))
            setattr(element, f"{prefix}range", [0, 1 if is_limited else 0])

    def _is_set_in_either_robot(self, field: str, ids: IdPair) -> bool:
        return any(
            getattr(self._models[role], field)[element_id]
            for role, element_id in get_present_ids(ids)
        )

    def _get_original(self, ids: IdPair) -> tuple[mujoco.MjModel, int]:
        """Returns the model and id that define an element: the target's, if it has the element."""
        role, element_id = get_owner(ids)
        return self._models[role], element_id

    def _get_referenced_names(self, kind: str, ids: IdPair) -> list[str]:
        role, element_id = get_owner(ids)
        references = pairing.get_references(self._models[role], kind, element_id)
        return [
            self._get_union_name(other_kind, role, other_id) for other_kind, other_id in references
        ]

    def _get_union_name(self, kind: str, role: Role, element_id: int) -> str:
        name = self._find_union_name(kind, role, element_id)
        assert name is not None
        return name

    def _find_union_name(self, kind: str, role: Role, element_id: int) -> str | None:
        elements = self._elements[kind].items()
        return next((element.name for ids, element in elements if ids[role] == element_id), None)

    def _reserve_name(self, kind: str, ids: IdPair, namespace: str | None = None) -> str:
        """Returns the element's original name, with apostrophes appended until it is unique."""
        namespace = namespace or kind
        model, element_id = self._get_original(ids)
        name = layout.get_element_name(model, layout.ACCESSOR_BY_PREFIX[kind], element_id)
        while (namespace, name) in self._used_names or name == "world":
            name += "'"
        self._used_names.add((namespace, name))
        return name
