"""The steps from the robots and the task that a user names to an `Environment`."""

import dataclasses
from pathlib import Path

import mujoco

from rjax.envs.environment import Environment
from rjax.envs.randomization import RandomizationOptions
from rjax.envs.robot_info_path import Periods
from rjax.errors import InputError
from rjax.morphology.loaders import mjcf_overrides, names
from rjax.morphology.loaders.decompile import ensure_spec
from rjax.morphology.loaders.load import RobotLike, add_floor, is_urdf, load_robot, load_robot_pair
from rjax.morphology.loaders.urdf import UrdfOptions
from rjax.morphology.model.robot import Robot
from rjax.morphology.morph import Morph
from rjax.options import option
from rjax.physics.base import CONTACT_FORCE_SENSOR_TYPE, FidelityOptions
from rjax.tasks.base import Task
from rjax.tasks.loading import attribute_errors_to_task
from rjax.tasks.velocity import Velocity


@dataclasses.dataclass(frozen=True)
class ControlOptions:
    """Overrides of the task's control period and action range."""

    period: float | None = option(
        "period",
        None,
        "Control period of the target, in seconds. By default, the task's.",
        low=1e-5,
        high=10,
    )
    source_period: float | None = option(
        "source_period",
        None,
        "Control period of the source, in seconds. By default, the policy's or the task's.",
        low=1e-5,
        high=10,
    )
    servo_span: float | None = option(
        "servo_span",
        None,
        "Offset of a position servo's target from the home pose for an action of ±1, in radians. "
        "By default, the task's.",
        low=1e-3,
    )


def load_task_robot(
    robot: RobotLike, task: Task, task_name: str | None, urdf_options: UrdfOptions
) -> Robot:
    """Loads one robot. For a URDF, the task supplies the defaults of `urdf_options`."""
    robot = _resolve_robot_name(robot, task_name)
    _check_urdf_options_apply(urdf_options, robot)
    loaded_robot = load_robot(robot, urdf_options.with_defaults(task.base, task.actuators))
    return loaded_robot if is_urdf(robot) else _override_mjcf(loaded_robot, task, urdf_options)


def load_task_robots(
    source: RobotLike,
    target: RobotLike,
    task: Task | None,
    task_name: str | None,
    urdf_options: UrdfOptions,
) -> tuple[Robot, Robot]:
    """Loads a pair. For a URDF, the task and then the other robot supply the default options.

    `home` applies to the first URDF, or else to the target. `actuators` applies to both robots,
    except to an MJCF source with a URDF target.
    """
    options = urdf_options.with_defaults(task.base, task.actuators) if task else urdf_options
    source, target = _resolve_robot_name(source, task_name), _add_hand_scene(target, task_name)
    _check_urdf_options_apply(urdf_options, source, target)
    source_robot, target_robot = load_robot_pair(source, target, options)
    if is_urdf(target):
        return source_robot, target_robot
    without_home = dataclasses.replace(urdf_options, home=None)
    if is_urdf(source):
        return source_robot, _override_mjcf(target_robot, task, without_home)
    source_robot = _override_mjcf(source_robot, task, without_home)
    return source_robot, _override_mjcf(target_robot, task, urdf_options)


def prepare_robot(robot: Robot, task: Task, task_name: str) -> Robot:
    """Checks that `robot` suits the task, and adds a spec for saving and a floor if needed."""
    if not robot.model.nu:
        raise InputError(f"'{robot.name}' has no actuators, so a policy has nothing to control.")
    with attribute_errors_to_task(task_name):
        task.check(robot)
    robot = mjcf_overrides.add_control_ranges(ensure_spec(robot))
    if "cfrc_ext" in task.reads:
        robot = _add_contact_force_sensor(robot)
    return add_floor(robot) if task.floor else robot


def build_env(
    morph: Morph,
    task: Task,
    *,
    backend: str,
    fidelity: FidelityOptions | None,
    periods: Periods,
    randomization: RandomizationOptions,
    servo_span: float | None,
) -> Environment:
    """Returns the environment, with a parameter group for the control period if that varies."""
    env = Environment(
        morph=morph,
        task=task,
        backend=backend,
        fidelity=fidelity,
        periods=periods,
        randomization=randomization,
        servo_span=servo_span,
    )
    if env.robot_info_path.interpolators["period"].is_varying:
        return dataclasses.replace(env, morph=morph.with_timestep_group())
    return env


def _override_mjcf(robot: Robot, task: Task | None, options: UrdfOptions) -> Robot:
    """Applies the `home` and `actuators` that the user has set."""
    if isinstance(task, Velocity):  # Its policy spec sets the pose and the servos.
        if options.actuators == "motor":
            raise InputError("--actuators motor cannot apply: the task 'velocity' uses servos.")
        return robot
    if options.home:
        robot = mjcf_overrides.override_home(ensure_spec(robot), options)
    if options.actuators:
        robot = mjcf_overrides.override_actuators(ensure_spec(robot), options.actuators)
    return robot


def _check_urdf_options_apply(options: UrdfOptions, *robots: RobotLike) -> None:
    # A `Robot` has been loaded with these options already.
    if any(isinstance(robot, Robot) or is_urdf(robot) for robot in robots):
        return
    for flag, value in (("--base", options.base), ("--package-root", options.package_root)):
        if value is not None:
            raise InputError(f"{flag} is only for a URDF file, and no robot here is one.")


def _add_contact_force_sensor(robot: Robot) -> Robot:
    """Returns `robot` with a sensor for which MuJoCo computes `cfrc_ext`."""
    if (robot.model.sensor_type == CONTACT_FORCE_SENSOR_TYPE).any():
        return robot
    assert robot.spec is not None
    spec = robot.spec.copy()
    site = spec.worldbody.add_site(name="cfrc_ext", group=5)
    spec.add_sensor(
        type=CONTACT_FORCE_SENSOR_TYPE, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=site.name
    )
    return dataclasses.replace(robot, model=spec.compile(), spec=spec)


def _resolve_robot_name(robot: RobotLike, task_name: str | None) -> RobotLike:
    """Also maps a name such as "ant.xml" to Gymnasium's robot, unless that file exists."""
    robot = _add_hand_scene(robot, task_name)
    if isinstance(robot, str) and not Path(robot).exists():
        names_by_file = {file: name for name, file in names.GYMNASIUM_ROBOTS.items()}
        return names_by_file.get(robot, robot)
    return robot


def _add_hand_scene(robot: RobotLike, task_name: str | None) -> RobotLike:
    """Maps "adroit" and "gripper" to that hand in the scene of the task."""
    is_hand = (
        isinstance(robot, str) and robot in names.HAND_DESCRIPTIONS and not Path(robot).is_file()
    )
    return f"{robot}/{task_name}" if is_hand and task_name in names.HAND_SCENES else robot
