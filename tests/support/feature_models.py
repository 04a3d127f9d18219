"""A two-joint arm to which MuJoCo's optional features can be added in any combination."""

from collections import defaultdict

import mujoco

# For each feature, the XML to insert at each placeholder of `_TEMPLATE`.
FEATURES = {
    "actuator_armature": {"motor": 'armature="0.1"'},
    "actuator_damping": {"tendon_motor": 'damping="0.7" armature="0.05"'},
    "actuator_dampingpoly": {"servo": 'damping="0.1 2 1"'},
    "actuator_delay": {"motor": 'delay="0.02" nsample="8"'},
    "interpolated_delay": {"servo": 'delay="0.013" nsample="5" interp="linear"'},
    "filter": {"motor": 'dyntype="filter" dynprm="0.01"', "keyframe": 'act="3"'},
    "actearly": {"servo": 'dyntype="filterexact" dynprm="0.01" actearly="true"'},
    "force_limit": {"motor": 'forcerange="-1 1"'},
    "disabled_group": {"tendon_motor": 'group="2"', "option": 'actuatorgroupdisable="2"'},
    "joint_stiffness": {"elbow": 'stiffness="4" springref="20"'},
    "joint_stiffnesspoly": {"shoulder": 'stiffness="1 20 30"'},
    "joint_dampingpoly": {"elbow": 'damping="0.1 1 1"'},
    "joint_friction": {"shoulder": 'frictionloss="0.5"'},
    "joint_force_limit": {"elbow": 'actuatorfrcrange="-0.5 0.5"'},
    "plastic_spring": {"elbow": 'stiffness="9" springyield="0.1"'},
    "tendon_armature": {"tendon": 'armature="0.03"'},
    "tendon_stiffnesspoly": {"tendon": 'stiffness="1 20 30"'},
    "tendon_limit": {"tendon": 'range="-0.05 0.05"'},
    "gravity_compensation": {"body": 'gravcomp="0.8"', "shoulder": 'actuatorgravcomp="true"'},
    "fluid": {"option": 'density="500" viscosity="0.5" wind="1 0 0"'},
    "ellipsoid_fluid": {"option": 'density="1000"', "geom": 'fluidshape="ellipsoid"'},
    "implicitfast": {"option": 'integrator="implicitfast"'},
    "sleep": {"flag": 'sleep="enable"'},
    "energy": {"flag": 'energy="enable"'},
    "no_gravity": {"flag": 'gravity="disable"'},
}

_TEMPLATE = """
<mujoco model="arm">
  <option timestep="0.005" {option}><flag {flag}/></option>
  <worldbody>
    <body name="upper" pos="0 0 0.5">
      <joint name="shoulder" axis="0 1 0" range="-120 120" {shoulder}/>
      <geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0"/>
      <body name="lower" pos="0.3 0 0" {body}>
        <joint name="elbow" axis="0 {elbow_sign} 0" {elbow}/>
        <geom name="forearm" type="capsule" size="0.03" fromto="0 0 0 {length} 0 0" {geom}/>
        <site name="imu" pos="0.1 0 0" euler="20 30 40"/>
      </body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="coupling" {tendon}>
      <joint joint="shoulder" coef="0.5"/><joint joint="elbow" coef="{elbow_sign}"/>
    </fixed>
  </tendon>
  <actuator>
    <general name="motor" joint="shoulder" gear="2" ctrlrange="-3 3" {motor}/>
    <general name="servo" joint="elbow" gainprm="2" biastype="affine" biasprm="0 -2 -0.1" {servo}/>
    <general name="tendon_motor" tendon="coupling" gear="0.5" ctrlrange="-1 1" {tendon_motor}/>
  </actuator>
  <sensor>{sensors}</sensor>
  <keyframe><key name="home" qpos="0.3 0" {keyframe}/></keyframe>
</mujoco>"""


def make_arm_xml(*feature_names, length=0.3, elbow_sign=1, **fragments):
    """Returns the arm's MJCF with the named `FEATURES`, and further `fragments` by placeholder."""
    values = defaultdict(str, fragments, length=length, elbow_sign=elbow_sign)
    for name in feature_names:
        for placeholder, text in FEATURES[name].items():
            values[placeholder] += f" {text}"
    return _TEMPLATE.format_map(values)


def make_arm(*feature_names, **fragments):
    """Compiles `make_arm_xml`."""
    return mujoco.MjModel.from_xml_string(make_arm_xml(*feature_names, **fragments))


def sample_feature_names(rng, candidates, count):
    """Returns up to `count` of `candidates`, without those that conflict with an earlier one."""
    names = []
    for name in rng.permutation(list(candidates))[:count].tolist():
        try:
            make_arm(*names, name)
        except ValueError:
            continue
        names.append(name)
    return names
