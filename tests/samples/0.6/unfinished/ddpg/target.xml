<mujoco model="push-1">
  <option timestep="0.01" tolerance="1e-06" integrator="implicitfast" cone="elliptic">
    <flag midphase="disable"/>
  </option>

  <default>
    <geom contype="0" conaffinity="0"/>
    <velocity ctrlrange="-1.3 1.3" kv="200"/>
    <default class="arm">
      <joint armature="0.01" damping="0.3"/>
      <geom size="0.035" type="capsule" rgba="0.75 0.77 0.8 1" mass="0.2"/>
    </default>
  </default>

  <worldbody>
    <geom name="table" size="1.5 1 1" type="plane" contype="1" priority="1" friction="0.1"/>
    <geom name="obstacle" size="0.02" fromto="0.45 0.3 0 0.45 0.3 0.1" type="capsule" contype="3" rgba="0.8 0.3 0.3 1"/>
    <light pos="0 0 2" type="directional"/>
    <body name="base" childclass="arm" gravcomp="1">
      <joint name="base"/>
      <geom size="0.05" fromto="0 0 0.04 0 0 0.3"/>
      <body name="shoulder" pos="0 0 0.3" gravcomp="1">
        <joint name="shoulder" axis="0 1 0"/>
        <joint name="upper_arm" axis="0.2 0 0.35"/>
        <geom fromto="0 0 0 0.2 0 0.35"/>
        <body name="elbow" pos="0.2 0 0.35" gravcomp="1">
          <joint name="elbow" axis="0 1 0"/>
          <joint name="forearm" axis="0.25 0 -0.45"/>
          <geom size="0.03" fromto="0 0 0 0.25 0 -0.45"/>
          <body name="hand" pos="0.25 0 -0.45" gravcomp="1">
            <joint name="wrist" axis="0 1 0"/>
            <joint name="hand"/>
            <geom size="0.02" fromto="0 0 0 0 0 -0.14"/>
            <geom name="hand" size="0.025 0.025 0.026" pos="0 0 -0.17" type="box" contype="1" conaffinity="2" friction="0.6" rgba="0.35 0.55 0.8 1"/>
          </body>
        </body>
      </body>
    </body>
    <body name="target" pos="0.45 0 0.03">
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
      <joint name="hand_x" type="slide" range="-0.25 0.25" axis="1 0 0"/>
      <joint name="hand_y" type="slide" range="-0.3 0.3" axis="0 1 0"/>
    </body>
    <body name="object" pos="0.55 0 0.015">
      <freejoint name="object"/>
      <geom name="object" size="0.03 0.03 0.015" type="box" conaffinity="1" friction="0.6" rgba="0.9 0.6 0.3 1" mass="0.3"/>
    </body>
    <body name="goal" pos="0.45 0 0">
      <geom size="0.05 0.0005" type="cylinder" rgba="0.3 0.7 0.4 1"/>
    </body>
  </worldbody>

  <equality>
    <weld body1="target" body2="hand" solimp="0.99 0.999"/>
  </equality>

  <actuator>
    <velocity name="hand_x" joint="hand_x"/>
    <velocity name="hand_y" joint="hand_y"/>
  </actuator>
</mujoco>
