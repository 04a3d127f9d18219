<!-- Gymnasium's Humanoid proportions, with the left knee 0.1 m lower and the right 0.1 m higher,
     thicker thighs and thinner shins. -->
<mujoco model="humanoid-length-mass">
  <option integrator="RK4" solver="PGS" iterations="50" timestep="0.003"/>

  <default>
    <joint damping="1"/>
    <geom type="capsule" condim="1" margin="0.001" rgba="0.3 0.55 0.75 1"/>
    <motor ctrlrange="-0.4 0.4"/>
    <default class="trunk">
      <joint armature="0.02" damping="5" stiffness="10"/>
    </default>
  </default>

  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64"
             rgb1="0.82 0.84 0.86" rgb2="0.7 0.73 0.76"/>
    <material name="tiles" texture="tiles" texuniform="true"/>
  </asset>

  <worldbody>
    <light directional="true" pos="0 0 3" dir="0 0 -1"/>
    <geom name="floor" type="plane" size="0 0 1" condim="3" friction="1 0.1 0.1" material="tiles"
          rgba="1 1 1 1"/>
    <body name="torso" pos="0 0 1.4">
      <freejoint name="root"/>
      <camera name="track" mode="trackcom" pos="0 -4 0" xyaxes="1 0 0 0 0 1"/>
      <geom fromto="0 -0.07 0 0 0.07 0" size="0.07"/>
      <geom type="sphere" pos="0 0 0.19" size="0.09"/>
      <geom fromto="-0.01 -0.06 -0.12 -0.01 0.06 -0.12" size="0.06"/>
      <body name="waist" pos="-0.01 0 -0.26" quat="1 0 -0.002 0">
        <joint name="abdomen_z" class="trunk" axis="0 0 1" pos="0 0 0.065" range="-45 45"
               stiffness="20"/>
        <joint name="abdomen_y" class="trunk" axis="0 1 0" pos="0 0 0.065" range="-75 30"/>
        <geom fromto="0 -0.06 0 0 0.06 0" size="0.06"/>
        <body name="pelvis" pos="0 0 -0.165" quat="1 0 -0.002 0">
          <joint name="abdomen_x" class="trunk" axis="1 0 0" pos="0 0 0.1" range="-35 35"/>
          <geom fromto="-0.02 -0.07 0 -0.02 0.07 0" size="0.09"/>
          <body name="right_thigh" pos="0 -0.1 -0.04">
            <joint name="right_hip_x" class="trunk" armature="0.01" axis="1 0 0" range="-25 5"/>
            <joint name="right_hip_z" class="trunk" armature="0.01" axis="0 0 1" range="-60 35"/>
            <joint name="right_hip_y" class="trunk" armature="0.008" axis="0 1 0" range="-110 20"
                   stiffness="20"/>
            <geom fromto="0 0 0 0 0.01 -0.24" size="0.07"/>
            <body name="right_shin" pos="0 0.01 -0.303">
              <joint name="right_knee" armature="0.006" axis="0 -1 0" pos="0 0 0.02" range="-160 -2"
                     stiffness="0"/>
              <geom fromto="0 0 0 0 0 -0.4" size="0.039"/>
              <body name="right_foot" pos="0 0 -0.55">
                <geom type="sphere" pos="0 0 0.1" size="0.075"/>
              </body>
            </body>
          </body>
          <body name="left_thigh" pos="0 0.1 -0.04">
            <joint name="left_hip_x" class="trunk" armature="0.01" axis="-1 0 0" range="-25 5"/>
            <joint name="left_hip_z" class="trunk" armature="0.01" axis="0 0 -1" range="-60 35"/>
            <joint name="left_hip_y" class="trunk" armature="0.01" axis="0 1 0" range="-110 20"
                   stiffness="20"/>
            <geom fromto="0 0 0 0 -0.01 -0.44" size="0.07"/>
            <body name="left_shin" pos="0 -0.01 -0.503">
              <joint name="left_knee" armature="0.006" axis="0 -1 0" pos="0 0 0.02" range="-160 -2"
                     stiffness="1"/>
              <geom fromto="0 0 0 0 0 -0.2" size="0.039"/>
              <body name="left_foot" pos="0 0 -0.35">
                <geom type="sphere" pos="0 0 0.1" size="0.075"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_upper_arm" pos="0 -0.17 0.06">
        <joint name="right_shoulder1" armature="0.0068" axis="2 1 1" range="-85 60" stiffness="1"/>
        <joint name="right_shoulder2" armature="0.0051" axis="0 -1 1" range="-85 60" stiffness="1"/>
        <geom fromto="0 0 0 0.16 -0.16 -0.16" size="0.04"/>
        <body name="right_lower_arm" pos="0.18 -0.18 -0.18">
          <joint name="right_elbow" armature="0.0028" axis="0 -1 1" range="-90 50"/>
          <geom fromto="0.01 0.01 0.01 0.17 0.17 0.17" size="0.031"/>
          <geom type="sphere" pos="0.18 0.18 0.18" size="0.04"/>
        </body>
      </body>
      <body name="left_upper_arm" pos="0 0.17 0.06">
        <joint name="left_shoulder1" armature="0.0068" axis="2 -1 1" range="-60 85" stiffness="1"/>
        <joint name="left_shoulder2" armature="0.0051" axis="0 1 1" range="-60 85" stiffness="1"/>
        <geom fromto="0 0 0 0.16 0.16 -0.16" size="0.04"/>
        <body name="left_lower_arm" pos="0.18 0.18 -0.18">
          <joint name="left_elbow" armature="0.0028" axis="0 -1 -1" range="-90 50"/>
          <geom fromto="0.01 -0.01 0.01 0.17 -0.17 0.17" size="0.031"/>
          <geom type="sphere" pos="0.18 -0.18 0.18" size="0.04"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="abdomen_y" gear="100"/>
    <motor joint="abdomen_z" gear="100"/>
    <motor joint="abdomen_x" gear="100"/>
    <motor joint="right_hip_x" gear="100"/>
    <motor joint="right_hip_z" gear="100"/>
    <motor joint="right_hip_y" gear="300"/>
    <motor joint="right_knee" gear="200"/>
    <motor joint="left_hip_x" gear="100"/>
    <motor joint="left_hip_z" gear="100"/>
    <motor joint="left_hip_y" gear="300"/>
    <motor joint="left_knee" gear="200"/>
    <motor joint="right_shoulder1" gear="25"/>
    <motor joint="right_shoulder2" gear="25"/>
    <motor joint="right_elbow" gear="25"/>
    <motor joint="left_shoulder1" gear="25"/>
    <motor joint="left_shoulder2" gear="25"/>
    <motor joint="left_elbow" gear="25"/>
  </actuator>
</mujoco>
