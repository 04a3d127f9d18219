"""Conversion of a file, a built-in name, an `MjSpec` or an `MjModel` to a `Robot`."""

import copy
import dataclasses
import importlib.resources
import os
from pathlib import Path

import mujoco
import numpy as np

from rjax.errors import InputError, format_single_line
from rjax.morphology.loaders import adroit, arm, names, urdf, urdf_semantics, xml_outline
from rjax.morphology.loaders.urdf import UrdfOptions
from rjax.morphology.model.actuators import check_scalar_actuators, has_position_servo
from rjax.morphology.model.robot import Robot
from rjax.morphology.model.structure import HOME_KEYFRAME_NAMES, RobotStructure
from rjax.utils.paths import PathLike

type RobotLike = PathLike | mujoco.MjSpec | mujoco.MjModel | Robot

SIZE_LIMITS = {"joints": 256, "bodies": 512, "geoms": 2048}


def load_robot(
    robot: RobotLike, urdf_options: UrdfOptions | None = None, reference: Robot | None = None
) -> Robot:
    """Loads and compiles a robot.

    Args:
        robot: An MJCF or URDF file, a built-in or Menagerie name, a MuJoCo object, which is copied,
            or a `Robot`, which is returned unchanged.
        urdf_options: The properties that a URDF file does not specify.
        reference: The robot whose base type, actuator type and home pose are the defaults of
            `urdf_options`.
    """
    if isinstance(robot, Robot):
        return robot
    if isinstance(robot, mujoco.MjModel):
        name = robot.names.split(b"\0")[0].decode()
        _check_size(name, joints=robot.njnt, bodies=robot.nbody, geoms=robot.ngeom)
        check_scalar_actuators(robot, name)
        return Robot(name=name, model=copy.copy(robot), spec=None)
    if not isinstance(robot, str | os.PathLike | mujoco.MjSpec):
        raise InputError(f"a robot must be a file, a name, an MjSpec or an MjModel, not {robot!r}.")

    urdf_options = urdf_options or UrdfOptions()
    if reference is not None:
        urdf_options = urdf_options.with_defaults(
            base="free" if reference.structure.is_mobile else "fixed",
            actuators="servo" if has_position_servo(reference.model) else "motor",
        )
    name = robot.modelname if isinstance(robot, mujoco.MjSpec) else os.fspath(robot)
    try:
        notes: list[str] = []
        if isinstance(robot, mujoco.MjSpec):
            spec = robot.copy()
        elif is_urdf(robot):
            spec, notes = _read_urdf(name, urdf_options)
        else:
            spec = _read_mjcf(name)
        _check_size(name, joints=len(spec.joints), bodies=len(spec.bodies), geoms=len(spec.geoms))
        if is_urdf(robot):
            notes += urdf.complete_spec(
                spec, urdf_options, reference.structure if reference else None
            )
        try:
            model = spec.compile()
        except ValueError:
            notes += _remove_missing_visual_meshes(spec)
            model = spec.compile()
        check_scalar_actuators(model, name)
        notes += _describe_home_pose(RobotStructure(model))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load '{name}': {format_single_line(error)}.") from None
    return Robot(
        name=name, model=model, spec=spec, notes=tuple(f"'{name}': {note}" for note in notes)
    )


def load_robot_pair(
    source: RobotLike, target: RobotLike, urdf_options: UrdfOptions | None = None
) -> tuple[Robot, Robot]:
    """Loads two robots. A URDF file takes the defaults of `urdf_options` from the other robot."""
    if is_urdf(source) and not is_urdf(target):
        target_robot = load_robot(target)
        return load_robot(source, urdf_options, reference=target_robot), target_robot
    source_robot = load_robot(source, urdf_options)
    if is_urdf(source) and urdf_options:
        # `home` names joints of the source. The target gets the pose through the match.
        urdf_options = dataclasses.replace(urdf_options, home=None)
    return source_robot, load_robot(target, urdf_options, reference=source_robot)


def find_robot_file(name: str) -> Path:
    """Resolves a path, a built-in name or a Menagerie name. An existing file takes precedence."""
    if Path(name).is_file():
        return Path(name).absolute()
    if name in names.GYMNASIUM_ROBOTS:
        assets = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets"
        return Path(str(assets / names.GYMNASIUM_ROBOTS[name]))
    if name in names.HAND_SCENE_NAMES:
        return adroit.find_scene_file(name)
    if name in names.HAND_DESCRIPTIONS:
        scenes = ", ".join(names.HAND_SCENES)
        raise InputError(f"'{name}' needs a scene, as --task or as {name}/SCENE: {scenes}.")
    if is_builtin_name(name):
        return _find_menagerie_file(name)
    builtin_names = [*names.GYMNASIUM_ROBOTS, *names.HAND_DESCRIPTIONS, *names.ARM_VARIANTS]
    raise InputError(
        f"there is no robot file '{name}'. Pass an MJCF or URDF file, "
        f"{names.MENAGERIE_PREFIX}NAME, or one of: {', '.join(builtin_names)}."
    )


def is_builtin_name(name: str) -> bool:
    """Returns whether `name` is a built-in robot or a robot of MuJoCo Menagerie."""
    if name.startswith(names.MENAGERIE_PREFIX) or name in (
        *names.GYMNASIUM_ROBOTS,
        *names.HAND_DESCRIPTIONS,
        *names.HAND_SCENE_NAMES,
        *names.ARM_VARIANTS,
    ):
        return True
    try:
        import mujoco_menagerie
    except ImportError:
        return False
    return name in mujoco_menagerie.names()


def add_floor(robot: Robot) -> Robot:
    """Returns `robot` with a ground plane if it is mobile, has gravity and has no ground yet."""
    model, structure = robot.model, robot.structure
    has_gravity = (
        model.opt.gravity.any() and not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY
    )
    if not structure.is_mobile or not has_gravity or structure.ground_height is not None:
        return robot
    is_dynamic = model.body_treeid[model.geom_bodyid] >= 0
    collision_bits = np.bitwise_or.reduce(
        model.geom_contype[is_dynamic] | model.geom_conaffinity[is_dynamic]
    )
    if not collision_bits:
        raise InputError(
            f"'{robot.name}' has no floor, and no geom that could collide with one. A custom task "
            "that needs no floor can set `floor = False`."
        )
    assert robot.spec is not None, "Call `ensure_spec` before `add_floor`."
    height = 0.0
    if structure.home_keyframe_id is not None:
        height = min(structure.compute_min_height(structure.home_qpos), 0.0)
    spec = robot.spec.copy()
    # A plane must not inherit `fromto`, also when the saved XML is parsed. NaN means "unset", and
    # the existing geoms keep their own copies of the value.
    spec.default.geom.fromto[0] = np.nan
    floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    floor.pos, floor.condim = [0, 0, height], 3
    floor.contype = floor.conaffinity = int(collision_bits)
    note = f"'{robot.name}': it has no floor, so one is added at z = {height:.3g}."
    return dataclasses.replace(robot, model=spec.compile(), spec=spec, notes=(*robot.notes, note))


def is_urdf(robot: RobotLike) -> bool:
    """Returns whether `robot` is a file with the root element <robot> or the suffix `.urdf`."""
    if not isinstance(robot, str | os.PathLike) or not Path(robot).is_file():
        return False
    root_tag = xml_outline.get_tag(xml_outline.read_xml_outline(Path(robot))).lower()
    return root_tag == "robot" or (root_tag != "mujoco" and Path(robot).suffix.lower() == ".urdf")


def _read_urdf(name: str, options: UrdfOptions) -> tuple[mujoco.MjSpec, list[str]]:
    path = find_robot_file(name)
    root = xml_outline.read_xml_outline(path)
    urdf_semantics.check_macros_expanded(name, root)
    _check_size(name, bodies=len(root.findall("{*}link")))
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(urdf_semantics.log_parser_warning)
    try:
        spec = _parse_as_xml(path)
        return urdf_semantics.apply_urdf_semantics(name, spec, root, path, options.package_root)
    finally:
        mujoco.set_mju_user_warning(previous_handler)


def _read_mjcf(name: str) -> mujoco.MjSpec:
    is_file = Path(name).is_file()
    if name in names.ARM_VARIANTS and not is_file:
        return arm.build_arm_scene(name)
    path = find_robot_file(name)
    xml_outline.check_expansion(name, path, xml_outline.read_xml_outline(path))
    if path.suffix != ".xml" and path.suffix.lower() in (".xml", ".mjcf"):
        spec = _parse_as_xml(path)
    else:
        spec = mujoco.MjSpec.from_file(str(path))
    if name.startswith("gripper/") and not is_file:
        adroit.convert_to_gripper(spec)
    return spec


def _parse_as_xml(path: Path) -> mujoco.MjSpec:
    # MuJoCo selects its parser by the suffix, and recognizes only lowercase ones.
    return mujoco.MjSpec.from_file(f"{path}.xml", include={f"{path}.xml": path.read_bytes()})


def _check_size(name: str, **counts: int) -> None:
    for kind, count in counts.items():
        if count > SIZE_LIMITS[kind]:
            raise InputError(
                f"'{name}' has {count:,} {kind}, and rjax supports at most {SIZE_LIMITS[kind]:,}."
            )


def _describe_home_pose(structure: RobotStructure) -> list[str]:
    """Returns a note about the assumed home pose if the model does not name one."""
    if structure.home_keyframe_id is not None:
        keyframe_name = structure.model.key(structure.home_keyframe_id).name
        if keyframe_name.lower() in HOME_KEYFRAME_NAMES:
            return []
        return [f"its home pose is its only keyframe ({keyframe_name})."]
    if structure.has_free_base and has_position_servo(structure.model):
        return [
            "it has no keyframe named home, so its servos are centered on the joints' zero "
            "positions. If it cannot stand in that pose, add the keyframe, or pass --home."
        ]
    return []


def _find_menagerie_file(name: str) -> Path:
    """Resolves `menagerie:ROBOT[/ENTRY]`. The Menagerie package downloads the files on demand."""
    try:
        import mujoco_menagerie
    except ImportError:
        raise InputError(
            f"'{name}' requires the 'menagerie' extra: pip install 'rjax[menagerie]'."
        ) from None
    robot_name, _, entry = name.removeprefix(names.MENAGERIE_PREFIX).partition("/")
    try:
        return Path(mujoco_menagerie.get(robot_name).xml(entry or None))
    except mujoco_menagerie.MenagerieError as error:
        raise InputError(
            f"'{name}' cannot be fetched from Menagerie: {format_single_line(error)}."
        ) from None


def _remove_missing_visual_meshes(spec: mujoco.MjSpec) -> list[str]:
    """Deletes the meshes whose files are missing, unless one affects contacts or inertia.

    Returns a note if anything was deleted.
    """
    missing_meshes = {
        mesh.name or Path(mesh.file).stem: mesh
        for mesh in spec.meshes
        if mesh.file
        and mesh.file not in spec.assets
        and not Path(spec.modelfiledir, spec.meshdir, mesh.file).exists()
    }
    dependent_geoms = [geom for geom in spec.geoms if geom.meshname in missing_meshes]
    paired_geom_names = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    always_infers_inertia = (
        spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    )

    def affects_dynamics(geom: mujoco.MjsGeom) -> bool:
        is_massless = geom.mass == 0 or (np.isnan(geom.mass) and geom.density == 0)
        infers_inertia = always_infers_inertia or not geom.parent.explicitinertial
        can_collide = geom.contype or geom.conaffinity or geom.name in paired_geom_names
        return bool(can_collide or (infers_inertia and not is_massless))

    if not missing_meshes or any(map(affects_dynamics, dependent_geoms)):
        return []
    for element in (*dependent_geoms, *missing_meshes.values()):
        spec.delete(element)
    return [f"{len(missing_meshes)} visual meshes are omitted because their files are missing."]
