"""The environment of a population, in which each member has its own kinematic tree."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from rjax.design_search.population_physics import (
    MjxMemberModel,
    MjxPopulationBackend,
    NativeModelHandle,
    NativePopulationBackend,
    TemplateIndices,
)
from rjax.envs.environment import Environment
from rjax.envs.state import ModelBatch
from rjax.physics.base import FidelityLevel, PhysicsBackend, Stepping
from rjax.tasks.robot_info import RobotInfo


class MemberModel(struct.PyTreeNode):
    """One member's robot, as an argument of a compiled program.

    The presence arrays are 1 for the template's coordinates that the robot has, and 0 elsewhere.
    """

    qpos_presence: np.ndarray
    dof_presence: np.ndarray
    actuator_presence: np.ndarray
    substep_count: np.int32
    physics: np.int32 | MjxMemberModel  # on `native`, the ID of a `NativeModelHandle`


@dataclasses.dataclass(frozen=True)
class PopulationEnv(Environment):
    """`morph` is a template with the joints of every possible species. `member` is simulated."""

    member: MemberModel | None = dataclasses.field(default=None, compare=False)

    @functools.cached_property
    def physics(self) -> PhysicsBackend:
        if self.backend == "native":
            return NativePopulationBackend(self.morph)
        return MjxPopulationBackend(self.morph)

    def with_member(self, member: MemberModel) -> "PopulationEnv":
        """Returns the environment of one member. `member` may be traced."""
        return dataclasses.replace(self, member=member)

    def load_member(
        self, model: mujoco.MjModel, indices: TemplateIndices
    ) -> tuple[MemberModel, NativeModelHandle | None]:
        """Returns `model` as a member, and a handle to keep alive while the member is simulated."""
        template = self.morph.path.template_model
        handle = None
        physics: np.int32 | MjxMemberModel
        if self.backend == "native":
            handle = NativeModelHandle(model, indices, template)
            physics = np.int32(handle.id)
        else:
            from rjax.morphology.interpolation.mjx_model import put_model  # MJX is slow to import.

            physics = MjxMemberModel(put_model(model), indices)
        member = MemberModel(
            qpos_presence=_make_presence(template.nq, indices.qpos),
            dof_presence=_make_presence(template.nv, indices.dof),
            actuator_presence=_make_presence(template.nu, indices.actuator),
            substep_count=np.int32(round(self.period / model.opt.timestep)),
            physics=physics,
        )
        return member, handle

    def build_models(
        self,
        alpha: jax.Array,
        level: jax.Array | FidelityLevel = FidelityLevel.FULL,
        randomization_key: jax.Array | None = None,
    ) -> ModelBatch:
        """Returns the member's robot for every environment, at full fidelity and unrandomized."""
        member = self.member
        assert member is not None

        def compute_member_info(alpha: jax.Array) -> RobotInfo:
            return self.robot_info_path.evaluate(alpha).replace(
                qpos_presence=member.qpos_presence,
                dof_presence=member.dof_presence,
                actuator_presence=member.actuator_presence,
            )

        return ModelBatch(
            robot_info=jax.vmap(compute_member_info)(alpha),
            physics=member.physics,
            stepping=Stepping(jnp.asarray(member.substep_count), jnp.asarray(FidelityLevel.FULL)),
        )


def _make_presence(size: int, indices: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(size), indices).astype(np.float32)
