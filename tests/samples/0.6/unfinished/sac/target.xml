<mujoco model="MuJoCo Model">
  <option timestep="0.02"/>

  <asset>
    <mesh name="puck" file="target_assets/0/puck.obj"/>
  </asset>

  <worldbody>
    <body>
      <joint name="x" type="slide" damping="1" axis="1 0 0"/>
      <geom type="mesh" mass="0.0001" mesh="puck"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="x" ctrlrange="-1 1" gear="4"/>
  </actuator>
</mujoco>
