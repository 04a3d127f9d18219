<!-- A fish. `rjax design fish` takes its world, its trunk and, as the limb to add, its tail. -->
<mujoco model="fish">
  <compiler angle="radian"/>
  <option timestep="0.02" gravity="0 0 0" density="5000">
    <flag island="disable" contact="disable"/>
  </option>
  <default>
    <geom type="ellipsoid" density="5000" contype="0" conaffinity="0" rgba="0.9 0.6 0.3 1"/>
    <joint damping="0.5" stiffness="8" armature="0.1"/>
    <motor gear="6" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 3"/>
    <body name="trunk">
      <freejoint/>
      <geom size="0.04 0.2 0.07" rgba="0.35 0.55 0.8 1"/>
      <body name="tail" pos="0 -0.2 0">
        <joint name="tail_yaw" axis="0 0 1"/>
        <joint name="tail_pitch" axis="1 0 0"/>
        <joint name="tail_roll" axis="0 1 0"/>
        <geom pos="0 -0.12 0" size="0.02 0.12 0.06"/>
        <body name="fluke" pos="0 -0.24 0">
          <joint name="fluke_yaw" axis="0 0 1"/>
          <joint name="fluke_pitch" axis="1 0 0"/>
          <joint name="fluke_roll" axis="0 1 0"/>
          <geom pos="0 -0.1 0" size="0.02 0.1 0.08"/>
        </body>
      </body>
      <body name="right_fin" pos="0.04 0.05 0" euler="0 0 0.8">
        <joint name="right_yaw" axis="0 0 1"/>
        <joint name="right_pitch" axis="1 0 0"/>
        <joint name="right_roll" axis="0 1 0"/>
        <geom pos="0 -0.1 0" size="0.05 0.1 0.02"/>
      </body>
      <body name="left_fin" pos="-0.04 0.05 0" euler="0 0 -0.8">
        <joint name="left_yaw" axis="0 0 -1"/>
        <joint name="left_pitch" axis="1 0 0"/>
        <joint name="left_roll" axis="0 -1 0"/>
        <geom pos="0 -0.1 0" size="0.05 0.1 0.02"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="tail_yaw"/>
    <motor joint="tail_pitch"/>
    <motor joint="tail_roll"/>
    <motor joint="fluke_yaw"/>
    <motor joint="fluke_pitch"/>
    <motor joint="fluke_roll"/>
    <motor joint="right_yaw"/>
    <motor joint="right_pitch"/>
    <motor joint="right_roll"/>
    <motor joint="left_yaw"/>
    <motor joint="left_pitch"/>
    <motor joint="left_roll"/>
  </actuator>
</mujoco>
