<!-- What `rjax design walker` starts from: the world, the trunk, and the limb that it adds. -->
<mujoco model="walker">
  <compiler angle="radian"/>
  <option timestep="0.01">
    <flag island="disable" midphase="disable"/>
  </option>
  <default>
    <geom type="capsule" conaffinity="0" friction="0.8" rgba="0.35 0.55 0.8 1"/>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 3"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" friction="0" rgba="0.8 0.85 0.8 1"/>
    <body name="trunk" pos="0 0 0.3">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 0 1"/>
      <joint axis="0 1 0"/>
      <geom fromto="-0.35 0 0 0.35 0 0" size="0.05"/>
      <body name="limb">
        <joint name="limb" axis="0 1 0" range="-0.7 0.7" damping="3" stiffness="20" armature="0.1"/>
        <geom fromto="0 0 0 0 0 -0.25" size="0.045" rgba="0.9 0.6 0.3 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="limb" gear="40" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
