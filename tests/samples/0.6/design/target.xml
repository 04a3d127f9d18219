<mujoco model="walker">
  <compiler angle="radian"/>

  <option timestep="0.0025">
    <flag midphase="disable" island="disable"/>
  </option>

  <default>
    <geom type="capsule" conaffinity="0" friction="0.8" rgba="0.35 0.55 0.8 1"/>
  </default>

  <worldbody>
    <geom name="floor" size="0 0 1" type="plane" conaffinity="1" friction="0" rgba="0.8 0.85 0.8 1"/>
    <light pos="0 0 3" type="directional"/>
    <body name="trunk" pos="0 0 0.23007606323349977">
      <inertial pos="0 0 0" quat="0 0.7071067811865477 -0 0.7071067811865475" mass="4.252748634850756" diaginertia="0.4181087611072115 0.4181087611072115 0.002611742368142045"/>
      <joint name="root_x" type="slide" axis="1 0 0"/>
      <joint name="root_z" type="slide"/>
      <joint name="root_pitch" axis="0 1 0"/>
      <geom size="0.03535533905932738 0.49439183673878107" quat="0.7071067811865477 0 -0.7071067811865475 0"/>
      <body name="limb_1" pos="-0.3948213208195906 0 8.766794419736502e-17" quat="0.8611859216380057 0 0.5082900828980425 0">
        <inertial pos="0 0 -0.20511430268242983" mass="1.6180522075842736" diaginertia="0.03576797436120117 0.03576797436120117 0.0007874303263441379"/>
        <joint name="limb_1" stiffness="7.260657504852962" range="-0.9641000137138074 0.9641000137138074" armature="0.05" damping="1.5" axis="0 1 0"/>
        <geom size="0.03181980515339464 0.20511430268242983" pos="0 0 -0.20511430268242983" rgba="0.9 0.6 0.3 1"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <general name="limb_1" joint="limb_1" ctrlrange="-1 1" gear="20"/>
  </actuator>
</mujoco>
