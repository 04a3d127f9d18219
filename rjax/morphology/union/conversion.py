"""Converts a robot's parameters to the union's frames, joint signs, joint zeros and units."""

import mujoco
import numpy as np
from mujoco import mjtBias, mjtEq, mjtGain, mjtObj, mjtWrap
from scipy.spatial.transform import Rotation

from rjax.morphology.model import actuators, layout
from rjax.morphology.model.frames import align_quat_signs, quat_to_rotation, rotation_to_quat
from rjax.morphology.model.layout import BALL, FREE
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.model.structure import RobotStructure
from rjax.morphology.union.builder import UnionBuilder
from rjax.morphology.union.embedding import COUNT_FIELDS, AffineMap, RobotEmbedding
from rjax.morphology.union.fields import KIND_BY_FIELD, FieldValues
from rjax.morphology.union.id_pairs import IdMap
from rjax.morphology.union.pairing import get_references


def embed_robot(
    builder: UnionBuilder, union_model: mujoco.MjModel, robot: Robot, role: Role
) -> tuple[RobotEmbedding, FieldValues]:
    """Returns the embedding of `robot` in `union_model`, and its values of `KIND_BY_FIELD`.

    The values have the union's shapes. Rows of elements that the robot lacks are zero, except in
    `body_pos` and `body_quat`.
    """
    return _RobotConverter(builder, union_model, robot, role).convert()


class _RobotConverter:
    """Converts a copy of the robot's fields in place, and then scatters their rows to the union."""

    def __init__(
        self, builder: UnionBuilder, union_model: mujoco.MjModel, robot: Robot, role: Role
    ) -> None:
        self.builder, self.union_model, self.robot, self.role = builder, union_model, robot, role
        self.model, self.alignment = robot.model, builder.alignment
        self.union_ids = builder.compute_union_ids(role, union_model)
        self.body_frames = builder.body_frames[role]
        self.frame_rotations = builder.frame_rotations[role]
        self.joint_body_ids = union_model.jnt_bodyid[self.union_ids["jnt"]]
        self.fields = {name: layout.get_field(self.model, name) for name in KIND_BY_FIELD}
        # For hinges, slides and tendons: union position = sign * robot position + shift.
        counts = {"jnt": self.model.njnt, "tendon": self.model.ntendon}
        self.signs = {kind: np.ones(count) for kind, count in counts.items()}
        self.shifts = {kind: np.zeros(count) for kind, count in counts.items()}

    def convert(self) -> tuple[RobotEmbedding, FieldValues]:
        self.fields["geom_rgba"] = layout.get_geom_colors(self.model)
        self._convert_recentered_meshes()
        self._convert_attachments()
        qpos_map, qvel_map = self._compute_state_maps()
        self._convert_joints()
        self._convert_tendons()
        self._convert_equalities()
        ctrl_map = self._convert_actuators()

        present = {
            kind: np.isin(np.arange(getattr(self.union_model, field)), self.union_ids[kind])
            for kind, field in COUNT_FIELDS.items()
        }
        embedding = RobotEmbedding(
            robot=self.robot,
            ids=self.union_ids,
            present=present,
            qpos=qpos_map,
            qvel=qvel_map,
            ctrl=ctrl_map,
        )
        return embedding, self._scatter_fields(qpos_map)

    def _scatter_fields(self, qpos_map: AffineMap) -> FieldValues:
        values = {}
        for name, kind in KIND_BY_FIELD.items():
            is_included = self.union_ids[kind] >= 0
            values[name] = np.zeros(getattr(self.union_model, name).shape)
            values[name][self.union_ids[kind][is_included]] = self.fields[name][is_included]
        values["qpos0"] = qpos_map(self.model.qpos0)
        values["qpos_spring"] = qpos_map(self.model.qpos_spring)
        parents, frames = self.union_model.body_parentid, self.body_frames
        values["body_pos"] = frames.to_local(parents, frames.origins)
        values["body_quat"] = rotation_to_quat(frames.rotations[parents].inv() * frames.rotations)
        return values

    def _get_target_matches(self, kind: str) -> IdMap:
        """Returns the target elements whose conventions this robot's elements must adopt."""
        return self.builder.merged_ids[kind] if self.role == Role.SOURCE else {}

    def _convert_recentered_meshes(self) -> None:
        union_model, fields = self.union_model, self.fields
        recentered_ids = [geom.id for geom in self.builder.recentered_geoms]
        for geom_id in np.flatnonzero(np.isin(self.union_ids["geom"], recentered_ids)):
            union_id = self.union_ids["geom"][geom_id]
            mesh_id = union_model.geom_dataid[union_id]
            mesh_pos, mesh_quat = union_model.mesh_pos[mesh_id], union_model.mesh_quat[mesh_id]
            pos, quat = fields["geom_pos"][geom_id], fields["geom_quat"][geom_id]
            mujoco.mju_mulPose(pos, quat, pos.copy(), quat.copy(), mesh_pos, mesh_quat)
            fields["geom_size"][geom_id] = union_model.geom_size[union_id]

    def _convert_attachments(self) -> None:
        """Rotates the inertial frames, geoms and sites into the union's body frames."""
        for pos_field, quat_field, body_ids in (
            ("body_ipos", "body_iquat", np.arange(self.model.nbody)),
            ("geom_pos", "geom_quat", self.model.geom_bodyid),
            ("site_pos", "site_quat", self.model.site_bodyid),
        ):
            rotations = self.frame_rotations[body_ids]
            self.fields[pos_field] = rotations.apply(self.fields[pos_field])
            self.fields[quat_field] = rotation_to_quat(
                rotations * quat_to_rotation(self.fields[quat_field])
            )

    def _compute_state_maps(self) -> tuple[AffineMap, AffineMap]:
        """Returns the `qpos` and `qvel` maps, and fills in the joints' `signs` and `shifts`."""
        model, union_model = self.model, self.union_model
        signs, shifts = self.signs["jnt"], self.shifts["jnt"]
        source_qpos, target_qpos = self.alignment.aligned_qpos
        target = self.alignment.models[Role.TARGET]
        matches = self._get_target_matches("jnt")
        qpos_map = AffineMap(np.zeros((union_model.nq, model.nq)), np.zeros(union_model.nq))
        qvel_map = AffineMap(np.zeros((union_model.nv, model.nv)), np.zeros(union_model.nv))
        for joint_id, joint_type in enumerate(model.jnt_type):
            qpos_ids = layout.get_qpos_indices(model, joint_id)
            dof_ids = layout.get_dof_indices(model, joint_id)
            qpos_block, qvel_block = np.eye(len(qpos_ids)), np.eye(len(dof_ids))
            target_id = matches.get(joint_id)
            if joint_type in (FREE, BALL):
                rotation = self._compute_joint_frame_rotation(joint_id)
                qpos_block[-4:, -4:] = _compute_quat_transform(rotation, joint_type)
                qvel_block[-3:, -3:] = rotation.as_matrix()
                if joint_type == FREE and target_id is not None:
                    # q and −q are the same rotation: choose the sign closer to the target's.
                    target_quat = target_qpos[layout.get_qpos_indices(target, target_id)][-4:]
                    mapped_quat = (qpos_block @ source_qpos[qpos_ids])[-4:]
                    qpos_block[-4:] *= np.copysign(1, mapped_quat @ target_quat)
            elif target_id is not None:
                sign = self.alignment.get_joint_sign(joint_id, target_id)
                qpos_block[:] = qvel_block[:] = signs[joint_id] = sign
                target_position = target_qpos[target.jnt_qposadr[target_id]]
                shifts[joint_id] = np.round(target_position - sign * source_qpos[qpos_ids[0]], 12)
            union_qpos_ids = self.union_ids["qpos"][qpos_ids]
            qpos_map.matrix[np.ix_(union_qpos_ids, qpos_ids)] = qpos_block
            qpos_map.offset[union_qpos_ids] = shifts[joint_id]
            qvel_map.matrix[np.ix_(self.union_ids["dof"][dof_ids], dof_ids)] = qvel_block
        return qpos_map, qvel_map

    def _compute_joint_frame_rotation(self, joint_id: int) -> Rotation:
        """Returns the rotation from a joint's original body frame to its union body frame."""
        quat = self.alignment.reference_data[self.role].xquat[self.model.jnt_bodyid[joint_id]]
        union_frame = self.body_frames.rotations[self.joint_body_ids[joint_id]]
        rotation = union_frame.inv() * quat_to_rotation(quat)
        return rotation if rotation.magnitude() > 1e-14 else Rotation.identity()

    def _convert_joints(self) -> None:
        fields, data = self.fields, self.alignment.reference_data[self.role]
        signs, shifts = self.signs["jnt"][:, None], self.shifts["jnt"][:, None]
        has_axis = ~np.isin(self.model.jnt_type, (FREE, BALL))[:, None]
        rotations = self.body_frames.rotations[self.joint_body_ids]
        axes = rotations.apply(signs * data.xaxis, inverse=True)
        fields["jnt_axis"] = np.where(has_axis, axes, [0, 0, 1])
        fields["jnt_pos"] = self.body_frames.to_local(self.joint_body_ids, data.xanchor)
        fields["jnt_range"] = np.sort(fields["jnt_range"] * signs, axis=1) + shifts
        fields["jnt_actfrcrange"] = np.sort(fields["jnt_actfrcrange"] * signs, axis=1)
        fields["jnt_stiffnesspoly"][:, 0] *= self.signs["jnt"]

    def _convert_tendons(self) -> None:
        model, wrap_parameters = self.model, self.fields["wrap_prm"]
        is_joint = model.wrap_type == mjtWrap.mjWRAP_JOINT
        joint_ids = model.wrap_objid[is_joint]
        # The parameters of other wraps are mostly site ids, which differ in the union.
        wrap_parameters[~is_joint] = self.union_model.wrap_prm[self.union_ids["wrap"][~is_joint]]
        wrap_parameters[is_joint] *= self.signs["jnt"][joint_ids]
        wrap_shifts = np.zeros(model.nwrap)
        wrap_shifts[is_joint] = wrap_parameters[is_joint] * self.shifts["jnt"][joint_ids]
        for tendon_id in range(model.ntendon):
            wrap_ids = layout.get_wrap_indices(model, tendon_id)
            self.shifts["tendon"][tendon_id] = wrap_shifts[wrap_ids].sum()
        for name in ("tendon_range", "tendon_lengthspring"):
            self.fields[name] += self.shifts["tendon"][:, None]

    def _convert_equalities(self) -> None:
        model, rotations, signs = self.model, self.frame_rotations, self.signs["jnt"]
        for equality_id, data in enumerate(self.fields["eq_data"]):
            object_ids = [object_id for _, object_id in get_references(model, "eq", equality_id)]
            if model.eq_type[equality_id] == mjtEq.mjEQ_JOINT:
                data[:5] *= signs[object_ids[0]] * signs[object_ids[-1]] ** np.arange(5)
            elif model.eq_objtype[equality_id] == mjtObj.mjOBJ_BODY:
                is_weld = model.eq_type[equality_id] == mjtEq.mjEQ_WELD
                # A weld stores the anchor in its second body first.
                anchor_body_ids = object_ids[::-1] if is_weld else object_ids
                data[:6] = rotations[anchor_body_ids].apply(data[:6].reshape(2, 3)).ravel()
                if is_weld:
                    first, second = rotations[object_ids[0]], rotations[object_ids[1]]
                    relative_rotation = first * quat_to_rotation(data[6:10]) * second.inv()
                    data[6:10] = rotation_to_quat(relative_rotation)

    def _convert_actuators(self) -> AffineMap:
        """Gives matched actuators the target's gear and control units. Returns the `ctrl` map."""
        model, fields, target = self.model, self.fields, self.alignment.models[Role.TARGET]
        fields["actuator_gainprm"][model.actuator_gaintype == mjtGain.mjGAIN_FIXED, 1:] = 0
        fields["actuator_biasprm"][model.actuator_biastype == mjtBias.mjBIAS_NONE] = 0
        matches = self._get_target_matches("actuator")
        target_structure = RobotStructure(target)
        length_ratio, length_offset = np.ones(model.nu), np.zeros(model.nu)
        control_scale, control_offset = np.ones(model.nu), np.zeros(model.nu)
        for actuator_id, gear in enumerate(fields["actuator_gear"]):
            kind, driven_id = get_references(model, "actuator", actuator_id)[0]
            if kind == "jnt" and model.jnt_type[driven_id] in (FREE, BALL):
                torque_axis = gear[3:] if model.jnt_type[driven_id] == FREE else gear[:3]
                torque_axis[:] = self._compute_joint_frame_rotation(driven_id).apply(torque_axis)
                continue
            sign, shift = self.signs[kind][driven_id], self.shifts[kind][driven_id]
            gear[0] *= sign
            length_offset[actuator_id] = gear[0] * shift
            target_id = matches.get(actuator_id)
            if target_id is not None and gear[0] and target.actuator_gear[target_id, 0]:
                length_ratio[actuator_id] = gear[0] / target.actuator_gear[target_id, 0]
                gear[0] = target.actuator_gear[target_id, 0]
                scale, offset = actuators.compute_control_map(
                    self.robot.structure, target_structure, actuator_id, target_id, sign, shift
                )
                control_scale[actuator_id], control_offset[actuator_id] = scale, offset
        actuators.reparameterize_actuators(
            fields, length_ratio, length_offset, control_scale, control_offset
        )
        selection = np.eye(self.union_model.nu)[:, self.union_ids["actuator"]]
        return AffineMap(selection * control_scale, selection @ control_offset)


def _compute_quat_transform(rotation: Rotation, joint_type: int) -> np.ndarray:
    """Returns the `[4, 4]` matrix that maps a free or ball joint's quaternion to a new frame."""
    inverse = align_quat_signs(np.array([1, 0, 0, 0]), rotation_to_quat(rotation.inv()))
    columns = np.eye(4)
    for column in columns:
        mujoco.mju_mulQuat(column, column.copy(), inverse)
        if joint_type == BALL:
            mujoco.mju_mulQuat(column, inverse * [1, -1, -1, -1], column.copy())
    return columns.T
