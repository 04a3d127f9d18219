"""The scene of the `push` and `slide` tasks: a 7-joint arm at a table.

As in the Fetch tasks, the hand is welded to an actuated target body and the arm's joints are
passive. The controls are the x and y velocities of the target body.
"""

import mujoco

from rjax.morphology.loaders.names import ARM_VARIANTS

_SCENE_TEMPLATE = """
<mujoco model="{name}">
  <option timestep="0.01" integrator="implicitfast" cone="elliptic" tolerance="1e-6">
    <flag midphase="disable"/>
  </option>
  <default>
    <geom contype="0" conaffinity="0"/>
    <default class="arm">
      <geom type="capsule" size="0.035" mass="0.2" rgba="0.75 0.77 0.8 1"/>
      <joint damping="0.3" armature="0.01"/>
    </default>
    <velocity kv="200" ctrlrange="-1.3 1.3"/>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 2"/>
    <geom name="table" type="plane" size="1.5 1 1" contype="1" priority="1" friction="{friction}"/>
    <geom name="obstacle" type="capsule" fromto="0.45 0.3 0 0.45 0.3 0.1" size="0.02" contype="3"
          rgba="0.8 0.3 0.3 1"/>
    <body name="base" childclass="arm" gravcomp="1">
      <joint name="base" axis="0 0 1"/>
      <geom fromto="0 0 0.04 0 0 0.3" size="0.05"/>
      <body name="shoulder" pos="0 0 0.3" gravcomp="1">
        <joint name="shoulder" axis="0 1 0"/>
        <joint name="upper_arm" axis="0.2 0 0.35"/>
        <geom fromto="0 0 0 0.2 0 0.35"/>
        <body name="elbow" pos="0.2 0 0.35" gravcomp="1">
          <joint name="elbow" axis="0 1 0"/>
          <joint name="forearm" axis="0.25 0 -0.45"/>
          <geom fromto="0 0 0 0.25 0 -0.45" size="0.03"/>
          <body name="hand" pos="0.25 0 -0.45" gravcomp="1">
            <joint name="wrist" axis="0 1 0"/>
            <joint name="hand" axis="0 0 1"/>
            <geom fromto="0 0 0 0 0 -0.14" size="0.02"/>
            <geom name="hand" type="box" pos="0 0 -0.17" size="0.025 0.025 0.026" contype="1"
                  conaffinity="2" friction="0.6" rgba="0.35 0.55 0.8 1"/>
          </body>
        </body>
      </body>
    </body>
    <body name="target" pos="0.45 0 0.03">
      <joint name="hand_x" type="slide" axis="1 0 0" range="-0.25 {max_hand_x}"/>
      <joint name="hand_y" type="slide" axis="0 1 0" range="-0.3 0.3"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
    </body>
    <body name="object" pos="0.55 0 {height}">
      <freejoint name="object"/>
      <geom name="object" type="{shape}" size="{size}" mass="0.3" conaffinity="1" friction="0.6"
            rgba="0.9 0.6 0.3 1"/>
    </body>
    <body name="goal" pos="0.45 0 0">
      <geom type="cylinder" size="0.05 0.0005" rgba="0.3 0.7 0.4 1"/>
    </body>
  </worldbody>
  <equality>
    <weld body1="target" body2="hand" solimp="0.99 0.999 0.001"/>
  </equality>
  <actuator>
    <velocity name="hand_x" joint="hand_x"/>
    <velocity name="hand_y" joint="hand_y"/>
  </actuator>
</mujoco>
"""


def build_arm_scene(name: str) -> mujoco.MjSpec:
    """Returns the spec of `ARM_VARIANTS[name]`. In `slide-*`, the goal is out of reach."""
    variant = ARM_VARIANTS[name]
    return mujoco.MjSpec.from_string(
        _SCENE_TEMPLATE.format(
            name=name,
            friction=variant.friction,
            shape=variant.shape,
            size=" ".join(map(str, variant.size)),
            height=variant.size[-1],
            max_hand_x=0.2 if name.startswith("slide") else 0.25,
        )
    )
