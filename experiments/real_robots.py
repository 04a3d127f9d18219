"""Third-party robots, loaded from the files of their installed packages.

pip install --no-deps dm_control playground==0.2.0 robosuite example-robot-data
"""

import importlib.metadata

_PLAYGROUND_DIRECTORY = "mujoco_playground/_src/locomotion"
URDF_DIRECTORY = "cmeel.prefix/share/example-robot-data/robots"
# Robot name -> distribution, and the path within it.
_ROBOT_FILES = {
    **{
        f"dm_{name}": ("dm_control", f"dm_control/suite/{name}.xml")
        for name in ("cheetah", "walker", "humanoid", "hopper", "quadruped", "humanoid_CMU")
    },
    **{
        name: (
            "playground",
            f"{_PLAYGROUND_DIRECTORY}/{name}/xmls/scene_mjx_feetonly_flat_terrain.xml",
        )
        for name in ("go1", "spot", "g1", "t1", "apollo", "berkeley_humanoid")
    },
    **{
        name: ("playground", f"{_PLAYGROUND_DIRECTORY}/{name}/xmls/scene_mjx_feetonly.xml")
        for name in ("h1", "op3")
    },
    "barkour": ("mujoco-mjx", "mujoco/mjx/test_data/barkour_v0/assets/barkour_v0_mjx.xml"),
    **{
        name: ("robosuite", f"robosuite/models/assets/robots/{name}/robot.xml")
        for name in ("panda", "iiwa", "ur5e", "sawyer", "kinova3", "xarm7", "jaco")
    },
    **{
        file.rpartition("/")[2]: ("example-robot-data", f"{URDF_DIRECTORY}/{file}")
        for file in (
            "anymal_c_simple_description/urdf/anymal.urdf",
            "solo_description/robots/solo12.urdf",
            "z1_description/urdf/z1.urdf",
            "go2_description/urdf/go2.urdf",
            "g1_description/urdf/g1_29dof_with_hand_rev_1_0.urdf",
            "hyq_description/robots/hyq_no_sensors.urdf",
            "laikago_description/urdf/laikago.urdf",
            "b1_description/urdf/b1-z1.urdf",
            "talos_data/robots/talos_reduced.urdf",
            "romeo_description/urdf/romeo_small.urdf",
            "icub_description/robots/icub_reduced.urdf",
            "bolt_description/robots/bolt.urdf",
            "ur_description/urdf/ur3_robot.urdf",
            "so_arm_description/urdf/so101.urdf",
            "a1_description/urdf/a1.urdf",
            "anymal_b_simple_description/robots/anymal-kinova.urdf",
            "quadruped_description/urdf/quadruped.urdf",
            "human_description/robots/human.urdf",
            "alexander_description/urdf/alexander_v1.lowerBodyOnly.urdf",
            "alex_description/urdf/alex_nub_hands.urdf",
            "talos_data/robots/talos_full_v2.urdf",
            "kinova_description/robots/kinova.urdf",
            "so_arm_description/urdf/so100.urdf",
            "xarm_description/urdf/xarm7.urdf",
        )
    },
}


def get_robot_path(name: str) -> str:
    """Returns the path of a robot's file, or `name` itself for a robot that is built into rjax."""
    if name not in _ROBOT_FILES:
        return name
    distribution_name, relative_path = _ROBOT_FILES[name]
    return str(importlib.metadata.distribution(distribution_name).locate_file(relative_path))
