"""Seeded random robots, and physically equivalent models of them in other conventions."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation


def make_random_skeleton(rng, joint_count):
    """Returns a tree of joints in world coordinates. Each has a parent and one link to `end`."""
    joints = [{"parent": None, "anchor": np.array([0, 0, 1.0]), "end": np.array([0.05, 0, 1.0])}]
    for index in range(1, joint_count):
        parent = index - 1 if rng.random() < 0.6 else rng.integers(index)
        shares_anchor = parent == index - 1 > 0 and rng.random() < 0.25  # as hip hinges do
        anchor = joints[parent]["anchor" if shares_anchor else "end"]
        attachment_offset = rng.normal(size=3) * 0.1
        if parent == 0:
            anchor = anchor + attachment_offset
        joints[parent]["shares_anchor_with_child"] = shares_anchor
        low = rng.uniform(-1.5, -0.2)
        joint_type = "hinge" if shares_anchor else rng.choice(["hinge"] * 6 + ["slide", "ball"])
        joints.append(
            {
                "parent": parent,
                "type": joint_type,
                "anchor": anchor,
                "axis": Rotation.random(rng=rng).apply([0, 0, 1]),
                "end": anchor + Rotation.random(rng=rng).apply([0, 0, rng.uniform(0.2, 0.4)]),
                "range": np.array([low, low + rng.uniform(1.7, 3.5)]),
                "limited": rng.random() < 0.8,
                "gear": rng.uniform(1, 5),
            }
        )
    for index, joint in enumerate(joints):
        has_one_child = sum(other["parent"] == index for other in joints) == 1
        joint["has_link"] = not (
            joint.get("shares_anchor_with_child") and has_one_child and joint["type"] == "hinge"
        )
    return joints


def build_skeleton_model(skeleton, rng=None, *, yaw=0.0, shift_zeros=False):
    """Returns a model of `skeleton`, and the name that each joint of `skeleton` has in it.

    Args:
        skeleton: A result of `make_random_skeleton`.
        rng: If given, it randomizes names, element order, frames, origins, axis signs, gears and
            `ref`, splits bodies, and adds welded bodies.
        yaw: The rotation of the whole robot about the z axis, in radians.
        shift_zeros: Whether `qpos0` is another pose than that of `skeleton`.
    """
    builder = _ModelBuilder(skeleton, rng, shift_zeros)
    return builder.build_model(yaw), builder.names


class _Frame(NamedTuple):
    """A body frame in world coordinates."""

    origin: np.ndarray
    rotation: Rotation

    def to_local(self, points):
        return self.rotation.apply(points - self.origin, inverse=True)


class _ModelBuilder:
    def __init__(self, skeleton, rng, shift_zeros):
        self.skeleton, self.shift_zeros = skeleton, shift_zeros
        self.is_randomized = rng is not None
        self.rng = rng or np.random.default_rng(0)
        self.names = [f"j{index}" for index in self._shuffle(range(len(skeleton)))]
        self.spec = mujoco.MjSpec()
        self.motors = []  # (joint name, gear)

    def build_model(self, yaw):
        spec = self.spec
        spec.compiler.degree, spec.option.tolerance = False, 1e-14
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        world_frame = _Frame(np.zeros(3), Rotation.identity())
        transform = Rotation.from_euler("z", yaw).apply
        self._add_subtree(0, spec.worldbody, world_frame, transform, reuse_body=False)
        control_limit = 10 if self.is_randomized else 1
        for index in self._shuffle(range(len(self.motors))):
            name, gear = self.motors[index]
            actuator = spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            actuator.gear[0] = gear / control_limit
            actuator.ctrlrange = [-control_limit, control_limit]
        return spec.compile()

    def _shuffle(self, indices):
        return self.rng.permutation(list(indices)).tolist() if self.is_randomized else indices

    def _sample_sign(self):
        return self.rng.choice([1, -1]) if self.is_randomized else 1

    def _add_body(self, parent, parent_frame, position):
        """Adds a body at or near the world point `position`, and returns it with its frame."""
        frame = _Frame(position, Rotation.identity())
        if self.is_randomized:
            frame = _Frame(position + self.rng.normal(size=3) * 0.1, Rotation.random(rng=self.rng))
        quat = (parent_frame.rotation.inv() * frame.rotation).as_quat(scalar_first=True)
        return parent.add_body(pos=parent_frame.to_local(frame.origin), quat=quat), frame

    def _add_subtree(self, index, body, frame, transform, *, reuse_body):
        """`transform` maps a point of the skeleton to its position in this model at `qpos0`."""
        joint = self.skeleton[index]
        anchor = transform(joint["anchor"])
        if not reuse_body:
            body, frame = self._add_body(body, frame, anchor)
        if joint["parent"] is None:
            body.add_freejoint(name=self.names[index])
        else:
            transform = self._add_joint(index, body, frame, transform)

        merge_child = not joint["has_link"] and (not self.is_randomized or self.rng.random() < 0.5)
        if joint["has_link"]:
            self._add_link(body, frame, anchor, transform(joint["end"]))
        elif not merge_child:
            _add_negligible_mass(body, frame, anchor)
        children = [child for child, other in enumerate(self.skeleton) if other["parent"] == index]
        for child in self._shuffle(children):
            self._add_subtree(child, body, frame, transform, reuse_body=merge_child)

    def _add_joint(self, index, body, frame, transform):
        """Adds a non-root joint, and returns the transform that applies to its subtree."""
        joint, name = self.skeleton[index], self.names[index]
        anchor = transform(joint["anchor"])
        axis = transform(joint["anchor"] + joint["axis"]) - anchor
        sign = self._sample_sign()
        element = body.add_joint(name=name, pos=frame.to_local(anchor), armature=0.05, damping=1)
        element.type = getattr(mujoco.mjtJoint, f"mjJNT_{joint['type'].upper()}")
        if joint["type"] == "ball":
            return transform
        zero_offset = self.rng.uniform(-2, 2)
        if not (self.shift_zeros and joint["type"] == "hinge" and joint["limited"]):
            zero_offset = 0.0
        element.axis = sign * frame.rotation.apply(axis, inverse=True)
        element.ref = self.rng.normal() if self.is_randomized else 0
        element.range = np.sort(sign * (joint["range"] - zero_offset)) + element.ref
        element.limited = int(joint["limited"])
        self.motors.append((name, joint["gear"] * self._sample_sign()))
        rotation = Rotation.from_rotvec(zero_offset * axis)
        return lambda point: rotation.apply(transform(point) - anchor) + anchor

    def _add_link(self, body, frame, start, end):
        """Adds a capsule to `body`, or at random to a new body that is welded to it."""
        if self.is_randomized and self.rng.random() < 0.3:
            _add_negligible_mass(body, frame, start)
            body, frame = self._add_body(body, frame, start)
        body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            size=[0.04, 0, 0],
            fromto=frame.to_local(np.array([start, end])).ravel(),
            contype=0,
        )


def _add_negligible_mass(body, frame, position):
    """MuJoCo requires a positive mass in every moving body."""
    body.add_geom(
        size=[0.01] * 3, pos=frame.to_local(position), mass=1e-9, contype=0, conaffinity=0
    )
