"""The continuous family of robots between a source and a target."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rjax.errors import InputError, format_single_line
from rjax.morphology.interpolation.contacts import build_pair_interpolators
from rjax.morphology.interpolation.endpoints import compute_endpoint_values
from rjax.morphology.interpolation.field_rules import build_field_interpolators
from rjax.morphology.interpolation.groups import OPTIONS_GROUP, build_parameter_groups
from rjax.morphology.interpolation.interpolator import FieldInterpolator
from rjax.morphology.interpolation.path import MorphPath
from rjax.morphology.interpolation.routes import Route
from rjax.morphology.interpolation.self_collision import suppress_self_collisions
from rjax.morphology.loaders.load import RobotLike, load_robot, load_robot_pair
from rjax.morphology.matching import Match, match_joints
from rjax.morphology.model.layout import get_joint_names
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.role import Role
from rjax.morphology.union.alignment import RobotAlignment
from rjax.morphology.union.builder import UnionBuilder
from rjax.morphology.union.contacts import add_contact_rules
from rjax.morphology.union.conversion import embed_robot
from rjax.morphology.union.embedding import EmbeddingPair, RobotEmbedding
from rjax.morphology.union.validation import check_morphable

if TYPE_CHECKING:
    from mujoco import mjx

# These cannot be interpolated, so they are copied from the nearer endpoint.
_DISCRETE_OPTIONS = (
    "integrator",
    "solver",
    "cone",
    "jacobian",
    "iterations",
    "ls_iterations",
    "noslip_iterations",
    "ccd_iterations",
    "ccd_tolerance",
    "fricmix",
    "solmix",
    "disableflags",
    "enableflags",
    "disableactuator",
)
_VIEWER_STATISTICS = ("extent", "center", "meansize", "meanmass")


@dataclasses.dataclass(frozen=True, eq=False)
class Morph:
    """The robots from a source (α = 0) to a target (α = 1), as one model parameterized by α.

    That model, the *union*, has every element of both robots. At each endpoint its dynamics are
    exactly those of the corresponding robot.

    Attributes:
        source: The source robot. `lift` maps its state to the union, and `project` maps it back.
        target: The same for the target robot.
        path: The parameters of the union as functions of α.
        alignment: The two models and their joint match.
        spec: The spec of the union, with placeholder parameters. None after `from_robot`.
    """

    source: RobotEmbedding
    target: RobotEmbedding
    path: MorphPath
    alignment: RobotAlignment
    spec: mujoco.MjSpec | None = None

    @classmethod
    def between(
        cls,
        source: RobotLike,
        target: RobotLike,
        *,
        matcher: Callable[[mujoco.MjModel, mujoco.MjModel], Match] = match_joints,
    ) -> "Morph":
        """Builds the morph between two robots.

        Args:
            source: The robot at α = 0: a path, a built-in name, an `MjSpec` or an `MjModel`.
            target: The robot at α = 1, in any of the same forms.
            matcher: Computes the joint match from the source and target models.

        Raises:
            InputError: If a robot has an unsupported feature, or no union exists for the match.
        """
        source_robot, target_robot = load_robot_pair(source, target)
        check_morphable(source_robot)
        check_morphable(target_robot)
        models = source_robot.model, target_robot.model
        alignment = RobotAlignment(models, matcher(*models))
        try:
            return cls._build_union(source_robot, target_robot, alignment)
        except (ValueError, mujoco.FatalError) as error:
            raise InputError(
                f"cannot build the union of '{source_robot.name}' and '{target_robot.name}': "
                f"{format_single_line(error)}."
            ) from None

    @classmethod
    def _build_union(
        cls, source_robot: Robot, target_robot: Robot, alignment: RobotAlignment
    ) -> "Morph":
        builder = UnionBuilder((source_robot, target_robot), alignment)
        spec = builder.spec
        _copy_discrete_options(target_robot.model.opt, spec.option)
        model = spec.compile()
        source, source_values = embed_robot(builder, model, source_robot, Role.SOURCE)
        target, target_values = embed_robot(builder, model, target_robot, Role.TARGET)
        embeddings = source, target
        pairs = add_contact_rules(spec, model, embeddings)
        model = spec.compile()

        start, end = compute_endpoint_values(
            model, embeddings, (source_values, target_values), alignment.aligned_qpos
        )
        fields = build_pair_interpolators(pairs, embeddings)
        fields |= build_field_interpolators(model, embeddings, start, end)
        # `lift` must put the joints that a robot lacks at their locked positions.
        np.copyto(source.qpos.offset, start["qpos0"], where=~source.present["qpos"])
        np.copyto(target.qpos.offset, end["qpos0"], where=~target.present["qpos"])

        path = suppress_self_collisions(MorphPath(model, fields), embeddings)
        morph = cls(source=source, target=target, path=path, alignment=alignment, spec=spec)
        groups = build_parameter_groups(model, path.fields, embeddings, morph.reordered_joint_pairs)
        return dataclasses.replace(morph, path=dataclasses.replace(path, groups=groups))

    @classmethod
    def from_robot(cls, robot: RobotLike) -> "Morph":
        """Returns the constant morph that is the unmodified `robot` at every α."""
        embedding = RobotEmbedding.from_robot(load_robot(robot))
        model = embedding.robot.model
        identity_match = Match(
            joints={joint_id: joint_id for joint_id in range(model.njnt)},
            pose=embedding.robot.structure.home_qpos.tolist(),
        )
        return cls(
            source=embedding,
            target=embedding,
            path=MorphPath(model, fields={}),
            alignment=RobotAlignment((model, model), identity_match),
        )

    def with_route(self, route: Route | None) -> "Morph":
        """Returns a copy in which a scalar α follows `route`. With None, all groups use that α."""
        return dataclasses.replace(self, path=dataclasses.replace(self.path, route=route))

    def staged(self, stages: Mapping[str, Sequence[float]]) -> "Morph":
        """Returns a copy in which some groups change only within an interval of α.

        Args:
            stages: `(start, end)` for each group name or glob pattern, such as
                `{"mass *": (0.5, 1)}`. Later patterns override earlier ones.
        """
        return self.with_route(Route.from_stages(self.groups, stages) if stages else None)

    def with_timestep_group(self) -> "Morph":
        """Returns a morph that has the "options" group, which a varying control period requires."""
        if OPTIONS_GROUP in self.groups:
            return self
        route = self.path.route
        if route:
            waypoints = np.column_stack([route.waypoints, route.knots])
            route = dataclasses.replace(route, waypoints=waypoints)
        groups = self.path.groups.with_timestep_group()
        path = dataclasses.replace(self.path, groups=groups, route=route)
        return dataclasses.replace(self, path=path)

    @property
    def groups(self) -> list[str]:
        """The names of the groups of varying parameters, in the order of an α vector."""
        return list(self.path.groups.names)

    def at(self, alpha: jax.typing.ArrayLike) -> "mjx.Model":
        """Returns the MJX model at `alpha`. Supports `jit`, `vmap` and `grad`.

        Args:
            alpha: A scalar or `[len(groups)]`, from 0 to 1.
        """
        self._check_alpha_shape(np.shape(alpha))
        model, compute_updates = self._mjx_template
        return model.tree_replace(compute_updates(jnp.asarray(alpha, float)))

    def mujoco(self, alpha: ArrayLike) -> mujoco.MjModel:
        """Returns a new C MuJoCo model at `alpha`, computed in float64.

        Args:
            alpha: A scalar or `[len(groups)]`, from 0 to 1.
        """
        alpha = np.asarray(alpha, np.float64)
        self._check_alpha_shape(alpha.shape)
        if not ((alpha >= 0) & (alpha <= 1)).all():
            raise InputError(f"alpha must be from 0 to 1, not {alpha}.")
        model = self.path.build_model(alpha)
        if self.spec is not None:
            model.key_qpos[0] = self.path.interpolate(self.home_qpos, alpha, rows_like="qpos0")
            model.key_act[0] = self.home_act.evaluate(alpha.mean())
        nearer_model = (self.source if alpha.mean() < 0.5 else self.target).robot.model
        _copy_discrete_options(nearer_model.opt, model.opt)
        for name in _VIEWER_STATISTICS:
            setattr(model.stat, name, getattr(nearer_model.stat, name))
        return model

    @property
    def embeddings(self) -> EmbeddingPair:
        """`(source, target)`, indexed by `Role`."""
        return self.source, self.target

    @property
    def home_qpos(self) -> FieldInterpolator:
        """The union's `qpos` in the home pose, as a function of α."""
        return FieldInterpolator(
            self.source.qpos(self.source.robot.structure.home_qpos),
            self.target.qpos(self.target.robot.structure.home_qpos),
        )

    @property
    def home_act(self) -> FieldInterpolator:
        """The union's `act` in the home pose, as a function of α."""
        return FieldInterpolator(
            self.lift_activations(Role.SOURCE, self.source.robot.structure.home_act),
            self.lift_activations(Role.TARGET, self.target.robot.structure.home_act),
        )

    def lift_activations(self, role: Role, act: np.ndarray) -> np.ndarray:
        """Maps a robot's `act[..., na]` to the union, where it has the scale of the control."""
        if self.spec is None:
            return act
        embedding = self.embeddings[role]
        rows = self.path.template_model.actuator_actnum > 0
        columns = embedding.robot.model.actuator_actnum > 0
        return act @ embedding.ctrl.matrix[np.ix_(rows, columns)].T

    @property
    def joint_pairs(self) -> dict[str, str]:
        """The matched joints, as `{source name: target name}`."""
        source_names, target_names = map(get_joint_names, self.alignment.models)
        return {
            source_names[source_id]: target_names[target_id]
            for source_id, target_id in self.alignment.match.joints.items()
        }

    @property
    def reordered_joint_pairs(self) -> dict[int, int]:
        """The ids of matched joints that are separate in the union: one locks as one unlocks."""
        return {
            source_id: target_id
            for source_id, target_id in self.alignment.match.joints.items()
            if self.source.ids["jnt"][source_id] != self.target.ids["jnt"][target_id]
        }

    def _check_alpha_shape(self, shape: tuple[int, ...]) -> None:
        if shape not in ((), (len(self.groups),)):
            raise InputError(
                f"alpha must be a scalar or have one value for each of the {len(self.groups)} "
                f"groups, but has shape {shape}. For a batch, use jax.vmap."
            )

    def __eq__(self, other: object) -> bool:
        """Compares by content, so that equal morphs share compiled programs."""
        return isinstance(other, Morph) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @functools.cached_property
    def _digest(self) -> bytes:
        structure = [*self.path.fields, *self.groups, *self.reordered_joint_pairs]
        route = self.path.route.to_json(self.groups) if self.path.route else None
        digest = hashlib.sha256(f"{structure!r}{route!r}".encode())
        for embedding in self.embeddings:
            model_bytes = np.zeros(mujoco.mj_sizeModel(embedding.robot.model), np.uint8)
            mujoco.mj_saveModel(embedding.robot.model, None, model_bytes)
            qpos_map = embedding.qpos
            for array in (model_bytes, *embedding.ids.values(), qpos_map.matrix, qpos_map.offset):
                digest.update(array.tobytes())
        return digest.digest()

    @functools.cached_property
    def _mjx_template(self) -> tuple["mjx.Model", Callable[[jax.Array], dict[str, jax.Array]]]:
        """The MJX model at α = 0.5, and the jitted function from α to its replacement fields."""
        from rjax.morphology.interpolation import mjx_model  # MJX is slow to import.

        midpoint_model = self.path.midpoint_model
        model = mjx_model.put_model(midpoint_model)

        def compute_updates(alpha: jax.Array) -> dict[str, jax.Array]:
            fields = self.path.compute_varying_fields(alpha)
            folded_fields = mjx_model.fold_actuator_terms(midpoint_model, fields)
            return mjx_model.compute_model_updates(model, folded_fields)

        return model, jax.jit(compute_updates)


def _copy_discrete_options(original: mujoco.MjOption, destination: mujoco.MjOption) -> None:
    for name in _DISCRETE_OPTIONS:
        setattr(destination, name, getattr(original, name))
