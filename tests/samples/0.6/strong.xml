
          <mujoco><option timestep="0.02"/><asset><mesh file="puck.obj"/></asset>
            <worldbody><body><joint name="x" type="slide" axis="1 0 0" damping="1"/>
              <geom type="mesh" mesh="puck" mass="0.0001"/></body></worldbody>
            <actuator><motor joint="x" gear="4" ctrlrange="-1 1"/></actuator></mujoco>