"""The copy of a robot in a run directory."""

import shutil

import mujoco
import numpy as np

from rjax.morphology.loaders.load import load_robot


def test_saved_robot_keeps_includes_assets_and_full_precision(tmp_path):
    directory = tmp_path / "höme"
    (directory / "meshes").mkdir(parents=True)
    tetrahedron = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (directory / "meshes" / "tip.obj").write_text(tetrahedron)
    (directory / "arm.xml").write_text(
        '<mujoco><worldbody><body euler="1.23456789012 2 3"><joint/><geom type="mesh" mesh="tip"/>'
        '<geom type="capsule" size="0.0123456789012" fromto="0 0 0 1 2 3"/>'
        "</body></worldbody></mujoco>"
    )
    (directory / "main.xml").write_text(
        '<mujoco><compiler meshdir="meshes"/><asset><mesh file="tip.obj"/></asset>'
        '<include file="arm.xml"/></mujoco>'
    )
    robot = load_robot(directory / "main.xml")
    robot.save(tmp_path / "target.xml")
    shutil.rmtree(directory)
    saved = mujoco.MjModel.from_xml_path(str(tmp_path / "target.xml"))
    for field in ("body_quat", "body_mass", "body_inertia", "geom_size", "mesh_vert"):
        np.testing.assert_array_equal(getattr(saved, field), getattr(robot.model, field))
