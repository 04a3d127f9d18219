"""`RobotInfo` as a function of α: computed for the source and the target, and interpolated."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rjax.errors import InputError
from rjax.morphology.interpolation.blending import Array, blend_geometric, lerp
from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.model import layout
from rjax.morphology.morph import Morph
from rjax.tasks.base import Task
from rjax.tasks.robot_info import ModelIndices, RobotInfo

# The control periods of the source and the target in seconds. `None` selects the task's period.
type Periods = tuple[float | None, float | None]

# The model field whose parameter groups apply to the rows of each field of `RobotInfo`. The other
# fields follow the groups that determine the base pose.
_REFERENCE_FIELDS = {
    "qpos0": "qpos0",
    "home": "qpos0",
    "qpos_presence": "qpos0",
    "joint_ranges": "jnt_range",
    "dof_presence": "dof_armature",
    "period": "opt.timestep",
    "timestep": "opt.timestep",
    "control_bounds": "actuator_gear",
    "unscaled_control_bounds": "actuator_gear",
    "actuator_presence": "actuator_gear",
}


class RobotInfoPath:
    """The information that a task has about each robot of a morph.

    Attributes:
        interpolators: One for each array field of `RobotInfo` except `alpha`.
        parts: The indices into the union's arrays, which do not depend on α.
    """

    def __init__(self, morph: Morph, task: Task, periods: Periods, servo_span: float) -> None:
        self.interpolators = {
            **_make_structure_interpolators(morph),
            **_make_timing_interpolators(morph, task, periods),
            **_make_control_interpolators(morph, task, servo_span),
        }
        self.parts = _find_model_indices(morph)
        self._measure_interpolators = _make_measure_interpolators(morph, task)
        self._path = morph.path

    def evaluate(self, alpha: jax.Array) -> RobotInfo:
        """Returns the information at one `alpha`, which is a scalar or has the shape [groups]."""
        group_alphas = self._path.compute_group_alphas(alpha)
        fields = {
            name: self._path.interpolate(interpolator, group_alphas, _REFERENCE_FIELDS.get(name))
            for name, interpolator in self.interpolators.items()
        }
        measures = {
            name: self._path.interpolate(interpolator, group_alphas)
            for name, interpolator in self._measure_interpolators.items()
        }
        arrays = jax.tree.map(
            lambda leaf: jnp.asarray(leaf, float), fields | {"measures": measures}
        )
        return RobotInfo(alpha=alpha.mean(), parts=self.parts, **arrays)


def _make_structure_interpolators(morph: Morph) -> dict[str, FieldInterpolator]:
    union_model, source, target = morph.path.template_model, morph.source, morph.target
    source_tip, target_tip = (
        np.eye(union_model.nbody)[
            embedding.ids["body"][embedding.robot.structure.end_effector_body_id]
        ]
        for embedding in morph.embeddings
    )
    constant_qpos0 = FieldInterpolator(union_model.qpos0, union_model.qpos0)
    constant_ranges = FieldInterpolator(union_model.jnt_range, union_model.jnt_range)
    interpolators = {
        "joint_ranges": morph.path.fields.get("jnt_range", constant_ranges),
        "qpos0": morph.path.fields.get("qpos0", constant_qpos0),
        "home": morph.home_qpos,
        "tip_weights": FieldInterpolator(source_tip, target_tip),
    }
    for kind in ("qpos", "dof", "actuator"):
        interpolators[f"{kind}_presence"] = FieldInterpolator(
            source.present[kind].astype(float), target.present[kind].astype(float)
        )
    return interpolators


def _make_timing_interpolators(
    morph: Morph, task: Task, periods: Periods
) -> dict[str, FieldInterpolator]:
    timesteps = np.array([embedding.robot.model.opt.timestep for embedding in morph.embeddings])
    substep_counts = [
        task.get_substep_count(timestep, period)
        for timestep, period in zip(timesteps, periods, strict=True)
    ]
    return {
        "period": FieldInterpolator(*(timesteps * substep_counts)),
        "timestep": FieldInterpolator(*timesteps),
    }


def _make_control_interpolators(
    morph: Morph, task: Task, servo_span: float
) -> dict[str, FieldInterpolator]:
    union_bounds, unscaled_bounds = [], []
    for embedding in morph.embeddings:
        bounds = task.control_bounds(embedding.robot, servo_span)
        union_bounds.append(embedding.ctrl(bounds.T).T)
        unscaled_bounds.append(np.sign(embedding.ctrl.matrix) @ bounds)
    return {
        "control_bounds": _make_bounds_interpolator(morph, *union_bounds),
        "unscaled_control_bounds": _make_bounds_interpolator(morph, *unscaled_bounds),
    }


def _make_bounds_interpolator(
    morph: Morph, source_bounds: np.ndarray, target_bounds: np.ndarray
) -> FieldInterpolator:
    """Takes bounds [nu, 2]. An actuator that only one robot has keeps that robot's bounds."""
    source_bounds, target_bounds = np.sort(source_bounds), np.sort(target_bounds)
    return FieldInterpolator(
        np.where(morph.source.present["actuator"][:, None], source_bounds, target_bounds),
        np.where(morph.target.present["actuator"][:, None], target_bounds, source_bounds),
        blend=_blend_bounds,
    )


def _blend_bounds(start: np.ndarray, end: np.ndarray, alpha: Array) -> Array:
    """Blends the centers of ranges linearly, and their widths geometrically like actuator gains."""
    center = lerp(start.mean(axis=1)[:, None], end.mean(axis=1)[:, None], alpha)
    return center + blend_geometric(np.diff(start), np.diff(end), alpha) * np.array([-0.5, 0.5])


def _make_measure_interpolators(morph: Morph, task: Task) -> dict[str, FieldInterpolator]:
    source_measures, target_measures = (task.measure(each.robot) for each in morph.embeddings)
    interpolators = {}
    for name in source_measures:
        start, end = np.asarray(source_measures[name]), np.asarray(target_measures[name])
        if start.shape != end.shape:
            raise InputError(
                f"the task's measure '{name}' has the shape {start.shape} on the source, but "
                f"{end.shape} on the target."
            )
        interpolators[name] = FieldInterpolator(start, end)
    return interpolators


def _find_model_indices(morph: Morph) -> ModelIndices:
    """The root joints are those of the target, whose conventions the union follows."""
    union_model, target = morph.path.template_model, morph.target
    structure, target_model = target.robot.structure, target.robot.model
    root_joint_ids = target.ids["jnt"][structure.root_joint_ids]
    source_joint_ids, target_joint_ids = (
        embedding.ids["jnt"][embedding.robot.structure.joint_ids] for embedding in morph.embeddings
    )
    other_joint_ids = np.setdiff1d(np.union1d(source_joint_ids, target_joint_ids), root_joint_ids)

    def collect_indices(
        get_indices: Callable[[mujoco.MjModel, int], np.ndarray], joint_ids: Iterable[int]
    ) -> np.ndarray:
        indices = [get_indices(union_model, joint_id) for joint_id in joint_ids]
        return np.concatenate([np.zeros(0, int), *indices])

    if structure.has_free_base:
        translation_axes = np.eye(3)
    else:
        data = layout.compute_kinematics(target_model, target_model.qpos0)
        translation_axes = data.xaxis[structure.root_joint_ids[:2]]
    world_axes = np.abs(translation_axes).argmax(axis=1)  # 0, 1 or 2 for x, y or z
    root_qpos = collect_indices(layout.get_qpos_indices, root_joint_ids)
    base_id = int(target.ids["body"][structure.base_body_id])
    if structure.is_mobile:
        # A joint that only the source has can lie between the root joints and the target's base.
        root_joint_body_id = int(union_model.jnt_bodyid[root_joint_ids[-1]])
        if structure.has_free_base or union_model.body_weldid[base_id] != root_joint_body_id:
            base_id = root_joint_body_id
    return ModelIndices(
        model=union_model,
        base=base_id,
        root_body=int(union_model.body_rootid[base_id]),
        root_qpos=root_qpos,
        root_qvel=collect_indices(layout.get_dof_indices, root_joint_ids),
        horizontal_qpos=root_qpos[np.argsort(world_axes)[: (world_axes < 2).sum()]],
        vertical_qpos=root_qpos[np.flatnonzero(world_axes == 2)],
        joint_qpos=collect_indices(layout.get_qpos_indices, other_joint_ids),
        joint_qvel=collect_indices(layout.get_dof_indices, other_joint_ids),
        omitted_sensor_names=(
            _get_sensor_names(target_model) | _get_sensor_names(morph.source.robot.model)
        )
        - _get_sensor_names(union_model),
    )


def _get_sensor_names(model: mujoco.MjModel) -> frozenset[str]:
    return frozenset(model.sensor(sensor_id).name for sensor_id in range(model.nsensor))
