"""A small quadruped, a random policy for it, and a plain MuJoCo implementation of policy specs."""

import mujoco
import numpy as np

from rjax.tasks.policy_spec import PolicySpec, TermSpec

LEG_POSITIONS = {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}
JOINT_NAMES = tuple(f"{leg}_{joint}" for joint in ("hip", "knee") for leg in LEG_POSITIONS)
POLICY_SPEC = PolicySpec(
    control_period=0.02,
    joint_names=JOINT_NAMES,
    default_joint_pos=(0.5,) * 4 + (-1.0,) * 4,
    action_scale=(0.1,) * 4 + (0.2,) * 4,
    stiffness=(40.0,) * 8,
    damping=(1.0,) * 8,
    imu_site="imu",
    command_ranges=((-1.0, 1.0), (-0.5, 0.5), (-1.0, 1.0)),
    observations=(
        TermSpec(name="base_lin_vel"),
        TermSpec(name="base_ang_vel", scale=0.25, clip=(-0.5, 0.5)),
        TermSpec(name="projected_gravity"),
        TermSpec(name="joint_pos_rel", history_length=2),
        TermSpec(name="joint_vel_rel", scale=0.05),
        TermSpec(name="last_action"),
        TermSpec(name="velocity_commands"),
        TermSpec(name="phase_sin", period=0.5, offsets=(0.0, 0.5)),
    ),
)


def make_quadruped_xml(scale=1.0, *, axis_sign=1, is_turned=False, leg_order=LEG_POSITIONS):
    """Returns a robot with torque motors that `gear` and `ctrlrange` limit to 10 N·m × scale⁴."""
    length, legs, motors = 0.15 * scale, "", ""
    for leg in leg_order:
        x, y = np.array(LEG_POSITIONS[leg]) * [0.2 * scale, 0.12 * scale]
        legs += f"""
          <body pos="{x} {y} 0"><joint name="{leg}_hip"/><geom/>
            <body pos="0 0 {-length}"><joint name="{leg}_knee"/><geom/></body></body>"""
        motors += f'<motor joint="{leg}_hip"/><motor joint="{leg}_knee"/>'
    return f"""
      <mujoco><option timestep="0.005"/>
        <default><joint axis="0 {axis_sign} 0" range="-150 150" armature="0.01"/>
          <geom type="capsule" size="{0.02 * scale}" fromto="0 0 0 0 0 {-length}"/>
          <motor gear="{5 * scale**4}" ctrlrange="-2 2"/></default>
        <worldbody><body pos="0 0 {0.4 * scale}" euler="0 0 {180 * is_turned}"><freejoint/>
          <geom size="{0.08 * scale}" fromto="{-0.1 * scale} 0 0 {0.1 * scale} 0 0"/>
          <site name="imu" pos="0.05 0.02 0" euler="0 0 30"/>{legs}</body></worldbody>
        <actuator>{motors}</actuator></mujoco>"""


def compute_reference_frame(model, data, spec, command, action):
    """Returns the current value of each term of `spec`, from MuJoCo's own functions."""
    mujoco.mj_forward(model, data)
    site, velocity = data.site(spec.imu_site), np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, site.id, velocity, 1)
    joints = [data.joint(name) for name in spec.joint_names]
    values = {
        "base_lin_vel": velocity[3:],
        "base_ang_vel": velocity[:3],
        "projected_gravity": -site.xmat[6:],
        "joint_pos_rel": np.ravel([joint.qpos for joint in joints]) - spec.default_joint_pos,
        "joint_vel_rel": np.ravel([joint.qvel for joint in joints]),
        "last_action": action,
        "velocity_commands": command,
        "phase_sin": np.sin(2 * np.pi * (data.time / 0.5 + np.array([0, 0.5]))),
    }
    return [
        np.clip(values[term.name], *term.clip or (-np.inf, np.inf)) * term.scale
        for term in spec.observations
    ]
