<mujoco model="walker">
  <compiler angle="radian"/>

  <option timestep="0.01">
    <flag midphase="disable" island="disable"/>
  </option>

  <default>
    <geom type="capsule" conaffinity="0" friction="0.8" rgba="0.35 0.55 0.8 1"/>
  </default>

  <worldbody>
    <geom name="floor" size="0 0 1" type="plane" conaffinity="1" friction="0" rgba="0.8 0.85 0.8 1"/>
    <light pos="0 0 3" type="directional"/>
    <body name="trunk" pos="0 0 0.3">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide"/>
      <joint axis="0 1 0"/>
      <geom size="0.05" fromto="-0.35 0 0 0.35 0 0"/>
      <body name="limb">
        <joint name="limb" stiffness="20" range="-0.7 0.7" armature="0.1" damping="3" axis="0 1 0"/>
        <geom size="0.045" fromto="0 0 0 0 0 -0.25" rgba="0.9 0.6 0.3 1"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="limb" ctrlrange="-1 1" gear="40"/>
  </actuator>
</mujoco>
