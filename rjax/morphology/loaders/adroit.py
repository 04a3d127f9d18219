"""The Adroit hand scenes of gymnasium-robotics, and a two-finger gripper derived from the hand.

The gripper has the dimensions given in the REvolveR paper: a narrow palm and two straight fingers
with one hinge each. The arm, the wrist and the scene are unchanged.
"""

import importlib.util
import math
from pathlib import Path

import mujoco

from rjax.errors import InputError

_REMOVED_FINGER_BODIES = ("mfknuckle", "rfknuckle", "lfmetacarpal")
_REMOVED_JOINTS = ("FFJ0", "FFJ1", "FFJ3", "THJ0", "THJ1", "THJ2", "THJ4")
_FINGER_JOINTS = ("FFJ2", "THJ3")
_FINGER_RANGE = (math.pi / 6, 5 * math.pi / 6)
_FINGER_RADIUS = 0.007


def find_scene_file(name: str) -> Path:
    """Returns the MJCF file of the scene in `name`, which has the form "HAND/SCENE"."""
    package = importlib.util.find_spec("gymnasium_robotics")  # Importing it prints a warning.
    if package is None or package.origin is None:
        raise InputError(f"'{name}' requires the 'hand' extra: pip install 'rjax[hand]'.")
    asset_directory = Path(package.origin).parent / "envs" / "assets" / "adroit_hand"
    return asset_directory / f"adroit_{name.partition('/')[2]}.xml"


def convert_to_gripper(spec: mujoco.MjSpec) -> None:
    """Replaces the Adroit hand in `spec` with the gripper, in place."""
    spec.modelname = spec.modelname.replace("ADROIT", "gripper")
    palm = spec.body("palm")
    touch_sites = [site for site in palm.find_all("site") if site.name.startswith("Tch_")]
    hand_sensors = [sensor for sensor in spec.sensors if sensor.name != "S_nail"]
    for element in (*hand_sensors, *spec.tendons, *touch_sites):
        spec.delete(element)
    for joint_name in _REMOVED_JOINTS:
        spec.delete(spec.actuator(f"A_{joint_name}"))
        spec.delete(spec.joint(joint_name))
    for body_name in _REMOVED_FINGER_BODIES:
        spec.delete(spec.body(body_name))
    spec.delete(spec.geom("C_palm1"))

    spec.geom("C_palm0").size = [0.0111, 0.0111, 0.05]
    spec.geom("C_palm0").pos = [0, 0, 0.04]
    spec.body("ffknuckle").pos = [0, -0.01, 0.08]
    spec.body("thbase").pos = [0, -0.01, 0]
    spec.body("thbase").quat = [1, 0, 0, 0]
    for joint_name in _FINGER_JOINTS:
        spec.joint(joint_name).range = _FINGER_RANGE
        spec.actuator(f"A_{joint_name}").ctrlrange = _FINGER_RANGE

    # The visual meshes show the original hand, so the collision geoms are rendered instead.
    for geom in palm.find_all("geom"):
        if geom.name.startswith("V_"):
            spec.delete(geom)
            continue
        geom.group, geom.material, geom.rgba = 1, "MatViz", [0.9, 0.7, 0.5, 1]
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            geom.size[0] = _FINGER_RADIUS
    used_mesh_names = {geom.meshname for geom in spec.geoms}
    for mesh in [mesh for mesh in spec.meshes if mesh.name not in used_mesh_names]:
        spec.delete(mesh)
