<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>

  <option timestep="0.005"/>

  <default>
    <joint armature="0.01" damping="1"/>
    <geom contype="0" conaffinity="0"/>
  </default>

  <worldbody>
    <body name="forearm" pos="0 0 0.3">
      <joint name="ARTz" type="slide" range="-0.3 0.3" axis="0 1 0"/>
      <joint name="ARRz" range="-1 1"/>
      <geom size="0.02" fromto="0 0 0 0 0.2 0" type="capsule"/>
      <body name="finger" pos="0 0.2 0">
        <joint name="FFJ2" range="-1 1" axis="1 0 0"/>
        <geom size="0.01" fromto="0 0 0 0 0.05 0" type="capsule"/>
        <site name="S_grasp"/>
      </body>
    </body>
    <body name="frame" pos="-0.25 0.3 0.3">
      <geom size="0.01"/>
      <body name="door">
        <joint name="door_hinge" range="0 1.57"/>
        <geom size="0.2 0.01 0.2" pos="0.2 0 0" type="box"/>
        <body name="latch" pos="0.3 -0.05 0">
          <joint name="latch" range="0 1.8" axis="0 1 0"/>
          <geom size="0.02"/>
          <site name="S_handle"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="ARTz" ctrlrange="-0.3 0.3" kp="20"/>
    <position joint="ARRz" ctrlrange="-1 1" kp="20"/>
    <position joint="FFJ2" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
