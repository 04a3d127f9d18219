"""Maps the indices and coordinates of one robot to those of the union."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from rjax.morphology.model.robot import Robot

# The `MjModel` attribute that counts each kind of element.
COUNT_FIELDS = {
    "body": "nbody",
    "jnt": "njnt",
    "qpos": "nq",
    "dof": "nv",
    "geom": "ngeom",
    "site": "nsite",
    "tendon": "ntendon",
    "wrap": "nwrap",
    "eq": "neq",
    "actuator": "nu",
}


@dataclasses.dataclass(frozen=True)
class AffineMap:
    """`matrix @ x + offset` along the last axis, from robot coordinates to union coordinates."""

    matrix: np.ndarray  # [union_size, robot_size]
    offset: np.ndarray  # [union_size]

    @classmethod
    def identity(cls, size: int) -> "AffineMap":
        return cls(np.eye(size), np.zeros(size))

    def __call__(self, robot_values: ArrayLike) -> np.ndarray:
        return np.asarray(robot_values, np.float64) @ self.matrix.T + self.offset

    def apply_inverse(self, union_values: ArrayLike) -> np.ndarray:
        """Applies the left inverse. The columns of `matrix` must be orthogonal."""
        projected = (np.asarray(union_values, np.float64) - self.offset) @ self.matrix
        return projected / (self.matrix**2).sum(axis=0)


@dataclasses.dataclass(frozen=True)
class RobotEmbedding:
    """Converts between the coordinates of a robot and those of the union, in float64.

    The union uses the target's conventions. The source may have other joint signs, joint zeros,
    body frames and control units.

    Attributes:
        robot: The original robot.
        ids: For each kind in `COUNT_FIELDS`, the union id of each element of the robot. It is −1
            for a visual mesh that the union omits.
        present: For each kind, a mask of the union's elements that the robot has.
        qpos: The position map. Joints that the robot lacks map to their locked positions.
        qvel: The velocity map.
        ctrl: The control map.
    """

    robot: Robot
    ids: Mapping[str, np.ndarray]
    present: Mapping[str, np.ndarray]
    qpos: AffineMap
    qvel: AffineMap
    ctrl: AffineMap

    @classmethod
    def from_robot(cls, robot: Robot) -> "RobotEmbedding":
        """Returns the identity embedding of `robot` in its own model."""
        counts = {kind: getattr(robot.model, field) for kind, field in COUNT_FIELDS.items()}
        return cls(
            robot=robot,
            ids={kind: np.arange(count) for kind, count in counts.items()},
            present={kind: np.ones(count, bool) for kind, count in counts.items()},
            qpos=AffineMap.identity(counts["qpos"]),
            qvel=AffineMap.identity(counts["dof"]),
            ctrl=AffineMap.identity(counts["actuator"]),
        )

    def lift(
        self, qpos: ArrayLike, qvel: ArrayLike, ctrl: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Maps the robot's `qpos[..., nq]`, `qvel[..., nv]` and `ctrl[..., nu]` to the union."""
        for name, values in (("qpos", qpos), ("qvel", qvel), ("ctrl", ctrl)):
            expected_size = getattr(self, name).matrix.shape[1]
            if np.shape(values)[-1:] != (expected_size,):
                raise ValueError(
                    f"'{self.robot.name}' has {expected_size} {name} values, but {name} has shape "
                    f"{np.shape(values)}."
                )
        return self.qpos(qpos), self.qvel(qvel), self.ctrl(ctrl)

    def project(self, qpos: ArrayLike, qvel: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Maps the union's `qpos[..., nq]` and `qvel[..., nv]` to the robot."""
        return self.qpos.apply_inverse(qpos), self.qvel.apply_inverse(qvel)


type EmbeddingPair = tuple[RobotEmbedding, RobotEmbedding]  # indexed by Role
