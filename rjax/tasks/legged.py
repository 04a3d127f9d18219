"""The base of the tasks for any legged robot: its height, its orientation and fall detection."""

import jax
import jax.numpy as jnp
import mujoco
from jax.scipy.spatial.transform import Rotation

from rjax.errors import InputError
from rjax.morphology.model.layout import compute_kinematics
from rjax.morphology.model.robot import Robot
from rjax.physics.base import PhysicsState
from rjax.tasks.base import Task
from rjax.tasks.robot_info import RobotInfo

_MIN_TILT_COSINE = 0.5  # 60°
_MIN_HEIGHT_RATIO = 0.65  # of the height of the center of mass in the home pose


class LeggedTask(Task):
    """A task for a mobile robot that terminates when the robot tilts too far or sinks too low."""

    base = "free"
    reads: tuple[str, ...] = ("subtree_com",)

    def check(self, robot: Robot) -> None:
        if not robot.structure.is_mobile:
            raise InputError(
                f"'{robot.name}' is fixed to the world. For this task, its joints must begin with "
                "a free joint, or with two slides and a hinge."
            )

    def measure(self, robot: Robot) -> dict[str, float]:
        """Returns the home height of the center of mass above the feet, and the ground's z."""
        model, structure = robot.model, robot.structure
        data = compute_kinematics(model, structure.home_qpos)
        mujoco.mj_comPos(model, data)
        foot_height = structure.compute_min_height(structure.home_qpos)
        return {
            "height": data.subtree_com[model.body_rootid[structure.base_body_id], 2] - foot_height,
            "ground": foot_height if structure.ground_height is None else structure.ground_height,
        }

    def get_center_of_mass(self, robot: RobotInfo, sim: PhysicsState) -> jax.Array:
        return sim.subtree_com[robot.parts.root_body]

    def has_fallen(self, robot: RobotInfo, sim: PhysicsState) -> jax.Array:
        root_qpos = robot.parts.root_qpos
        if len(root_qpos) == 3:  # a planar base, whose last joint is the hinge
            tilt_cosine = jnp.cos((sim.qpos - robot.home)[root_qpos[2]])
        else:
            tilt_cosine = compute_rotation_from_home(robot, sim).as_matrix()[2, 2]
        height = self.get_center_of_mass(robot, sim)[2] - robot.measures["ground"]
        min_height = _MIN_HEIGHT_RATIO * robot.measures["height"]
        return (tilt_cosine < _MIN_TILT_COSINE) | (height < min_height)


def compute_rotation_from_home(robot: RobotInfo, sim: PhysicsState) -> Rotation:
    """Returns the rotation of a free base relative to its home pose, in the world frame."""
    return get_base_orientation(robot, sim.qpos) * get_base_orientation(robot, robot.home).inv()


def get_base_orientation(robot: RobotInfo, qpos: jax.Array) -> Rotation:
    """Returns the orientation of a free base. `Rotation` takes a scalar-last quaternion."""
    return Rotation.from_quat(qpos[robot.parts.root_qpos[[4, 5, 6, 3]]])
