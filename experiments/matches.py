"""Matches real robots without constraints, and checks each morph in C MuJoCo.

Run it on an idle machine.
"""

import time

from common import ResultRow, call_in_subprocess, write_results
from real_robots import get_robot_path

PAIRS_BY_GROUP = {
    "designed for": [
        ("cheetah", "dm_cheetah"),
        ("walker", "dm_walker"),
        ("hopper", "walker"),
        ("humanoid", "dm_humanoid"),
        ("go1", "spot"),
        ("go1", "barkour"),
        ("panda", "iiwa"),
        ("panda", "ur5e"),
    ],
    "corrected on": [
        ("g1", "h1"),
        ("t1", "op3"),
        ("spot", "anymal.urdf"),
        ("go1", "go2.urdf"),
        ("ant", "dm_quadruped"),
        ("hopper", "dm_hopper"),
        ("sawyer", "kinova3"),
        ("dm_humanoid", "g1_29dof_with_hand_rev_1_0.urdf"),
        ("berkeley_humanoid", "apollo"),
        ("xarm7", "jaco"),
        ("spot", "solo12.urdf"),
        ("dm_humanoid", "dm_humanoid_CMU"),
        ("ur5e", "z1.urdf"),
        ("g1", "t1"),
        ("go1", "hyq_no_sensors.urdf"),
        ("barkour", "laikago.urdf"),
        ("spot", "b1-z1.urdf"),
        ("h1", "talos_reduced.urdf"),
        ("apollo", "romeo_small.urdf"),
        ("t1", "icub_reduced.urdf"),
        ("berkeley_humanoid", "bolt.urdf"),
        ("kinova3", "ur3_robot.urdf"),
        ("xarm7", "so101.urdf"),
    ],
    "held out": [
        ("go1", "a1.urdf"),
        ("barkour", "anymal-kinova.urdf"),
        ("spot", "quadruped.urdf"),
        ("g1", "human.urdf"),
        ("berkeley_humanoid", "alexander_v1.lowerBodyOnly.urdf"),
        ("h1", "alex_nub_hands.urdf"),
        ("op3", "talos_full_v2.urdf"),
        ("sawyer", "kinova.urdf"),
        ("panda", "so100.urdf"),
        ("ur5e", "xarm7.urdf"),
    ],
}


def measure_match(group: str, source_name: str, target_name: str) -> ResultRow:
    from rjax import Morph, match  # This imports JAX, which must not be timed.

    start_time = time.monotonic()
    morph = Morph.between(get_robot_path(source_name), get_robot_path(target_name))
    elapsed_seconds = time.monotonic() - start_time
    correspondence = match(morph.source.robot, morph.target.robot)
    print(f"\n{source_name} -> {target_name}\n{correspondence}")
    return {
        "group": group,
        "source": source_name,
        "target": target_name,
        "source_joints": morph.source.robot.model.njnt,
        "target_joints": morph.target.robot.model.njnt,
        "paired": len(morph.joint_pairs),
        "doubtful": len(morph.alignment.match.doubts),
        "seconds": round(elapsed_seconds, 2),
        "error": f"{max(correspondence.errors):.0e}",
        "stable": not correspondence.unstable,
    }


def main() -> None:
    # Each pair gets a new process, because MuJoCo caches the meshes that it has loaded.
    rows = [
        call_in_subprocess(measure_match, group, source_name, target_name)
        for group, pairs in PAIRS_BY_GROUP.items()
        for source_name, target_name in pairs
    ]
    write_results("matches", rows)


if __name__ == "__main__":
    main()
