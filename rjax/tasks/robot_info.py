"""The description of the interpolated robot that a task's JAX functions receive."""

import dataclasses

import jax
import mujoco
import numpy as np
from flax import struct

from rjax.errors import InputError, make_unknown_name_error


@dataclasses.dataclass(frozen=True, eq=False)
class ModelIndices:
    """Indices into the arrays of a `PhysicsState`. They are the same at every α.

    Each method returns the first of `names` that exists, for elements that the two robots name
    differently.
    """

    model: mujoco.MjModel
    base: int  # the body that the root joints move
    root_body: int  # the robot's top-level body, whose `subtree_com` is its center of mass
    root_qpos: np.ndarray  # of the free joint, or of the two slides and the hinge
    root_qvel: np.ndarray
    horizontal_qpos: np.ndarray  # the root's horizontal translations, x first
    vertical_qpos: np.ndarray  # the root's translation along z, if it has one
    joint_qpos: np.ndarray  # of the robot's other joints, without those of objects in the scene
    joint_qvel: np.ndarray
    omitted_sensor_names: frozenset[str] = frozenset()  # of the robots, but not of the union

    def body(self, *names: str) -> int:
        """Returns a body's row in `xpos` and the other body arrays."""
        return self._find_id("body", self.model.nbody, names)

    def site(self, *names: str) -> int:
        """Returns a site's row in `site_xpos` and `site_xmat`."""
        return self._find_id("site", self.model.nsite, names)

    def geom(self, *names: str) -> int:
        """Returns a geom's row in `geom_xpos`."""
        return self._find_id("geom", self.model.ngeom, names)

    def qpos(self, *names: str) -> int:
        """Returns a joint's first index in `qpos`."""
        return int(self.model.jnt_qposadr[self._find_id("joint", self.model.njnt, names)])

    def qvel(self, *names: str) -> int:
        """Returns a joint's first index in `qvel`."""
        return int(self.model.jnt_dofadr[self._find_id("joint", self.model.njnt, names)])

    def sensor(self, *names: str) -> int:
        """Returns a sensor's first index in `sensordata`."""
        if omitted_names := sorted(self.omitted_sensor_names.intersection(names)):
            raise InputError(
                f"the sensor '{omitted_names[0]}' cannot be morphed: it has a delay or an "
                "interval, is a user sensor, or refers to a camera or a mesh that the union omits."
            )
        return int(self.model.sensor_adr[self._find_id("sensor", self.model.nsensor, names)])

    def actuator(self, *names: str) -> int:
        """Returns an actuator's index in `action` and `actuator_force`."""
        return self._find_id("actuator", self.model.nu, names)

    def _find_id(self, kind: str, count: int, names: tuple[str, ...]) -> int:
        get_element = getattr(self.model, kind)
        ids = {name: index for index in range(count) if (name := get_element(index).name)}
        for name in names:
            if name in ids:
                return ids[name]
        raise make_unknown_name_error(kind, "' or '".join(names), ids)


class RobotInfo(struct.PyTreeNode):
    """The robot at one α, in the coordinates of the union. Tasks receive it as `robot`."""

    alpha: jax.Array
    qpos0: jax.Array
    home: jax.Array  # [nq]: the default pose
    joint_ranges: jax.Array  # [njnt, 2]
    period: jax.Array  # the control period in seconds
    timestep: jax.Array  # of the robot's file, at every fidelity level
    control_bounds: jax.Array  # [nu, 2]: the controls for the actions -1 and 1
    unscaled_control_bounds: jax.Array  # in the units of each robot's file, like `ctrl` in `judge`
    qpos_presence: jax.Array  # [nq]: from 0 where the robot lacks the element to 1 where it has it
    dof_presence: jax.Array  # [nv]
    actuator_presence: jax.Array  # [nu]
    tip_weights: jax.Array  # [nbody]: `tip_weights @ sim.xpos` is the end effector's position
    measures: dict[str, jax.Array]  # `Task.measure`, interpolated
    parts: ModelIndices = struct.field(pytree_node=False)

    def average_over_actuators(self, values: jax.Array) -> jax.Array:
        """Returns the mean of `values` [nu], weighted by `actuator_presence`."""
        return values @ self.actuator_presence / self.actuator_presence.sum()
