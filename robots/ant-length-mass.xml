<!-- An Ant with four unlike legs, at 20 times the density of Gymnasium's. -->
<mujoco model="ant-length-mass">
  <option integrator="RK4" timestep="0.01"/>

  <default>
    <joint armature="1" damping="1"/>
    <geom type="capsule" size="0.08" density="100" conaffinity="0" friction="1 0.5 0.5"
          margin="0.01" rgba="0.3 0.55 0.75 1"/>
    <motor ctrlrange="-1 1" gear="150"/>
  </default>

  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64"
             rgb1="0.82 0.84 0.86" rgb2="0.7 0.73 0.76"/>
    <material name="tiles" texture="tiles" texuniform="true"/>
  </asset>

  <worldbody>
    <light directional="true" pos="0 0 3" dir="0 0 -1"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="torso" pos="0 0 0.75">
      <freejoint name="root"/>
      <camera name="track" mode="trackcom" pos="0 -4 1.5" xyaxes="1 0 0 0 0.35 1"/>
      <geom type="sphere" size="0.25"/>
      <body name="mount_1">
        <geom fromto="0 0 0 0.2 0.2 0"/>
        <body name="thigh_1" pos="0.2 0.2 0">
          <joint name="hip_1" axis="0 0 1" range="-30 30"/>
          <geom fromto="0 0 0 0.55 0.55 0"/>
          <body name="shin_1" pos="0.55 0.55 0">
            <joint name="ankle_1" axis="-1 1 0" range="30 70"/>
            <geom fromto="0 0 0 0.2 0.2 0"/>
          </body>
        </body>
      </body>
      <body name="mount_2">
        <geom fromto="0 0 0 -0.2 0.2 0"/>
        <body name="thigh_2" pos="-0.2 0.2 0">
          <joint name="hip_2" axis="0 0 1" range="-30 30"/>
          <geom fromto="0 0 0 -0.1 0.1 0"/>
          <body name="shin_2" pos="-0.1 0.1 0">
            <joint name="ankle_2" axis="1 1 0" range="-70 -30"/>
            <geom fromto="0 0 0 -0.7 0.7 0"/>
          </body>
        </body>
      </body>
      <body name="mount_3">
        <geom fromto="0 0 0 -0.2 -0.2 0"/>
        <body name="thigh_3" pos="-0.2 -0.2 0">
          <joint name="hip_3" axis="0 0 1" range="-30 30"/>
          <geom fromto="0 0 0 -0.1 -0.1 0"/>
          <body name="shin_3" pos="-0.1 -0.1 0">
            <joint name="ankle_3" axis="-1 1 0" range="-70 -30"/>
            <geom fromto="0 0 0 -0.2 -0.2 0"/>
          </body>
        </body>
      </body>
      <body name="mount_4">
        <geom fromto="0 0 0 0.2 -0.2 0"/>
        <body name="thigh_4" pos="0.2 -0.2 0">
          <joint name="hip_4" axis="0 0 1" range="-30 30"/>
          <geom fromto="0 0 0 0.55 -0.55 0"/>
          <body name="shin_4" pos="0.55 -0.55 0">
            <joint name="ankle_4" axis="1 1 0" range="30 70"/>
            <geom fromto="0 0 0 0.7 -0.7 0"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="hip_4"/>
    <motor joint="ankle_4"/>
    <motor joint="hip_1"/>
    <motor joint="ankle_1"/>
    <motor joint="hip_2"/>
    <motor joint="ankle_2"/>
    <motor joint="hip_3"/>
    <motor joint="ankle_3"/>
  </actuator>
</mujoco>
