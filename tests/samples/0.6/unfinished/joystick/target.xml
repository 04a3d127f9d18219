<mujoco model="MuJoCo Model">
  <option timestep="0.005"/>

  <worldbody>
    <geom size="5 5 0.1" type="plane"/>
    <body name="base" pos="0 0 0.14">
      <freejoint/>
      <geom size="0.2 0.1 0.02" type="box" mass="1"/>
      <body name="front" pos="0.2 0 0">
        <joint name="front" range="-40 40" armature="0.01" damping="0.5" axis="0 1 0"/>
        <geom size="0.04" fromto="0 -0.15 -0.1 0 0.15 -0.1" type="capsule"/>
      </body>
      <body name="back" pos="-0.2 0 0">
        <joint name="back" range="-40 40" armature="0.01" damping="0.5" axis="0 1 0"/>
        <geom size="0.04" fromto="0 -0.15 -0.1 0 0.15 -0.1" type="capsule"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="front" ctrlrange="-0.7 0.7" kp="20"/>
    <position joint="back" ctrlrange="-0.7 0.7" kp="20"/>
  </actuator>
</mujoco>
