"""Small robots with the kinematic structure of published ones, defined in world coordinates."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

X, Y, Z = np.eye(3)
SIDES = {"left": 1, "right": -1}


class Hinge(NamedTuple):
    name: str
    anchor: tuple[float, float, float]
    axis: np.ndarray
    limits: tuple[float, float] = (-2.0, 2.0)
    is_actuated: bool = True


def create_spec(*, is_mobile, base_rotation=None):
    """Returns a spec with one body, "base", at the origin."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    base = spec.worldbody.add_body(name="base")
    base.quat = (base_rotation or Rotation.identity()).as_quat(scalar_first=True)
    base.add_geom(size=[0.1 if is_mobile else 0.02, 0, 0], contype=0, conaffinity=0)
    if is_mobile:
        base.add_freejoint(name="root")
    return spec


def add_chain(spec, hinges, tip, *, parent="base", radius=0.03):
    """Adds a body for each of `hinges` below `parent`. The last link ends at the point `tip`."""
    body = spec.body(parent)
    for hinge, end in zip(hinges, [*(hinge.anchor for hinge in hinges[1:]), tip], strict=True):
        body = body.add_body(name=hinge.name)
        body.add_joint(
            name=hinge.name, pos=hinge.anchor, axis=hinge.axis, range=hinge.limits, armature=0.01
        )
        body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            size=[radius, 0, 0],
            fromto=[*hinge.anchor, *end],
            contype=0,
            conaffinity=0,
        )
        if hinge.is_actuated:
            spec.add_actuator(target=hinge.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)


def build_short_armed_humanoid():
    """Like the Fourier N1: the forearms point forward, and each wrist has only a twist joint."""
    spec = create_spec(is_mobile=True)
    add_chain(spec, [Hinge("waist_yaw_joint", (0, 0, 0.03), Z)], (0, 0, 0.4), radius=0.09)
    for side, sign in SIDES.items():
        leg_y, arm_y = 0.12 * sign, 0.18 * sign
        leg = [
            Hinge(f"{side}_hip_pitch_joint", (0, 0.05 * sign, -0.07), Y),
            Hinge(f"{side}_hip_roll_joint", (0, leg_y, -0.09), sign * X, (-0.3, 1.6)),
            Hinge(f"{side}_hip_yaw_joint", (0, leg_y, -0.17), Z),
            Hinge(f"{side}_knee_pitch_joint", (0, leg_y, -0.38), Y, (-0.1, 2.4)),
            Hinge(f"{side}_ankle_roll_joint", (0, leg_y, -0.65), X, (-0.4, 0.4)),
            Hinge(f"{side}_ankle_pitch_joint", (0, leg_y, -0.66), Y, (-0.8, 0.8)),
        ]
        add_chain(spec, leg, (0.06, leg_y, -0.72), radius=0.05)
        arm = [
            Hinge(f"{side}_shoulder_pitch_joint", (0, 0.1 * sign, 0.29), Y, (-3, 3)),
            Hinge(f"{side}_shoulder_roll_joint", (0, arm_y, 0.29), sign * X, (-0.2, 2.8)),
            Hinge(f"{side}_shoulder_yaw_joint", (0, arm_y, 0.19), Z),
            Hinge(f"{side}_elbow_pitch_joint", (0, arm_y, 0.08), Y, (-0.3, 1.7)),
            Hinge(f"{side}_wrist_yaw_joint", (0.1, arm_y, 0.08), -X),
        ]
        add_chain(spec, arm, (0.16, arm_y, 0.08), parent="waist_yaw_joint")
    return spec.compile()


def build_biped_with_passive_joints():
    """Like Cassie: the knee is near the hip, and the shin, tarsus and linkage are passive."""
    spec = create_spec(is_mobile=True)
    for side, sign in SIDES.items():
        y = 0.135 * sign
        leg = [
            Hinge(f"{side}-hip-roll", (0.02, y, 0), X, (-0.3, 0.3)),
            Hinge(f"{side}-hip-yaw", (-0.05, y, 0), Z, (-0.4, 0.4)),
            Hinge(f"{side}-hip-pitch", (-0.05, y, -0.09), -Y, (-1.4, 0.9)),
            Hinge(f"{side}-knee", (0.01, y, -0.2), -Y, (-1.7, 0.5)),
            Hinge(f"{side}-shin", (0.01, y, -0.27), -Y, (-0.3, 0.3), is_actuated=False),
            Hinge(f"{side}-tarsus", (-0.26, y, -0.61), -Y, (-0.5, 1.5), is_actuated=False),
            Hinge(f"{side}-foot", (0, y, -0.95), -Y, (-0.9, 1)),
        ]
        add_chain(spec, leg, (0.04, y, -1))
        linkage = [
            Hinge(f"{side}-foot-crank", (-0.25, y, -0.68), -Y, is_actuated=False),
            Hinge(f"{side}-plantar-rod", (-0.29, y, -0.71), -Y, is_actuated=False),
        ]
        add_chain(spec, linkage, (-0.05, y, -0.98), parent=f"{side}-tarsus", radius=0.01)
    return spec.compile()


def build_offset_wrist_arm():
    """Like the UR10e: three parallel pitch joints, and a flange that points down."""
    spec = create_spec(is_mobile=False)
    limits = (-2 * np.pi, 2 * np.pi)
    hinges = [
        Hinge("shoulder_pan_joint", (0, 0, 0.1), Z, limits),
        Hinge("shoulder_lift_joint", (-0.17, 0, 0.18), -X, limits),
        Hinge("elbow_joint", (-0.04, 0, 0.79), -X, (-np.pi, np.pi)),
        Hinge("wrist_1_joint", (-0.04, 0.57, 0.79), -X, limits),
        Hinge("wrist_2_joint", (-0.17, 0.57, 0.79), Y, limits),
        Hinge("wrist_3_joint", (-0.17, 0.69, 0.79), -Z, limits),
    ]
    add_chain(spec, hinges, (-0.17, 0.69, 0.67))
    return spec.compile()


def build_flexion_first_hand():
    """Like the left LEAP hand: the fingers point along x, and each flexes before it abducts."""
    spec = create_spec(is_mobile=False)
    for finger, y in {"if": 0.045, "mf": 0, "rf": -0.045}.items():
        hinges = [
            Hinge(f"{finger}_mcp", (0, y, 0), -Y, (-0.3, 2.2)),
            Hinge(f"{finger}_rot", (0.038, y, 0), Z, (-1, 1)),
            Hinge(f"{finger}_pip", (0.053, y, 0), -Y, (-0.5, 1.9)),
            Hinge(f"{finger}_dip", (0.089, y, 0), -Y, (-0.4, 2)),
        ]
        add_chain(spec, hinges, (0.14, y, 0), radius=0.012)
    thumb = [
        Hinge("th_cmc", (-0.06, 0.04, 0), X, (-0.3, 2.1)),
        Hinge("th_axl", (-0.06, 0.055, 0), Y, (-0.3, 2.1)),
        Hinge("th_mcp", (-0.06, 0.072, 0), -Z, (-0.5, 2.4)),
        Hinge("th_ipl", (-0.06, 0.118, 0), -Z, (-1.3, 1.9)),
    ]
    add_chain(spec, thumb, (-0.06, 0.18, 0), radius=0.012)
    return spec.compile()


def build_twist_first_hand(base_rotation=None):
    """Like the left Allegro hand: the ring finger is listed first, and each finger twists first."""
    spec = create_spec(is_mobile=False, base_rotation=base_rotation)
    for finger, y in {"rf": -0.044, "mf": 0, "ff": 0.044}.items():
        hinges = [
            Hinge(f"{finger}j0", (0, y, 0), X, (-0.5, 0.5)),
            Hinge(f"{finger}j1", (0.016, y, 0), -Y, (-0.2, 1.6)),
            Hinge(f"{finger}j2", (0.07, y, 0), -Y, (-0.2, 1.7)),
            Hinge(f"{finger}j3", (0.109, y, 0), -Y, (-0.2, 1.6)),
        ]
        add_chain(spec, hinges, (0.14, y, 0), radius=0.012)
    thumb = [
        Hinge("thj0", (-0.046, 0.02, -0.018), X, (0.26, 1.4)),
        Hinge("thj1", (-0.076, 0.057, -0.013), Y, (-0.1, 1.2)),
        Hinge("thj2", (-0.078, 0.075, -0.013), -Z, (-0.2, 1.6)),
        Hinge("thj3", (-0.082, 0.126, -0.013), -Z, (-0.2, 1.7)),
    ]
    add_chain(spec, thumb, (-0.086, 0.175, -0.013), radius=0.012)
    return spec.compile()
