"""URDF import: the base, actuators, inertias, meshes and home pose."""

import subprocess
import sys

import mujoco
import numpy as np
import pytest
import trimesh
from real_robots import get_robot_path

from rjax import InputError
from rjax.morphology.loaders.load import add_floor, load_robot, load_robot_pair
from rjax.morphology.loaders.urdf import UrdfOptions
from tests.support.meshes import TETRAHEDRON_OBJ
from tests.support.oracles import sample_states, simulate_steps

MESH_NAME = "töe 1.obj"
JOINT_LIMIT = '<limit lower="-1" upper="2" effort="7" velocity="1"/>'


def format_link(name, mass, moments=(0.01, 0.01, 0.01), shape='<box size="0.1 0.1 0.1"/>'):
    ixx, iyy, izz = moments
    return f"""<link name="{name}">
      <inertial><mass value="{mass}"/>
        <inertia ixx="{ixx}" iyy="{iyy}" izz="{izz}" ixy="0" ixz="0" iyz="0"/></inertial>
      <visual><geometry><mesh filename="package://bot/meshes/absent.dae"/></geometry></visual>
      <collision><geometry>{shape}</geometry></collision></link>"""


def format_joint(joint_type, parent, child, elements=JOINT_LIMIT):
    return f"""<joint name="{child}" type="{joint_type}">
      <parent link="{parent}"/><child link="{child}"/>
      <origin xyz="0 0 -0.2"/><axis xyz="0 1 0"/>{elements}</joint>"""


@pytest.fixture
def urdf_path(tmp_path):
    """A URDF with a byte order mark, an invalid inertia, a massless link and a mimic joint."""
    (tmp_path / "bot/meshes").mkdir(parents=True)
    (tmp_path / "bot/meshes" / MESH_NAME).write_text(TETRAHEDRON_OBJ)
    (tmp_path / "bot/urdf").mkdir()
    elements = [
        '<link name="base"/>',
        format_link("trunk", 3),
        format_link("thigh", 1, moments=(1, 0.1, 0.1)),
        '<link name="gimbal"/>',
        format_link("toe", 0.5, shape=f'<mesh filename="package://bot/meshes/{MESH_NAME}"/>'),
        format_joint("fixed", "base", "trunk"),
        format_joint("revolute", "trunk", "thigh"),
        format_joint("continuous", "thigh", "gimbal", '<mimic joint="thigh" multiplier="-1"/>'),
        format_joint("revolute", "gimbal", "toe"),
    ]
    path = tmp_path / "bot/urdf/bot.urdf"
    path.write_text(f'<robot name="bot">{"".join(elements)}</robot>', encoding="utf-8-sig")
    return path


@pytest.fixture
def collada_urdf_path(urdf_path):
    """The same robot with a COLLADA mesh, in a file with the suffix `.xml`."""
    trimesh.creation.box([0.1, 0.2, 0.6]).export(urdf_path.parents[1] / "meshes/toe.dae")
    path = urdf_path.with_suffix(".xml")
    path.write_bytes(urdf_path.read_bytes().replace(MESH_NAME.encode(), b"toe.dae"))
    return path


def test_urdf_keeps_mass_and_gets_base_actuators_and_floor(urdf_path, tmp_path):
    robot = add_floor(load_robot(urdf_path, UrdfOptions(base="free", actuators="motor")))
    model = robot.model
    assert model.body_mass.sum() == pytest.approx(4.5 + 1e-3)
    assert (model.nv, model.neq) == (9, 1)
    np.testing.assert_array_equal(
        model.actuator_ctrlrange * model.actuator_gear[:, :1], [[-7, 7]] * 2
    )
    for expected_text in ("thigh, gimbal", "floor", "free", "motor"):
        assert expected_text in " ".join(robot.notes)
    assert abs(robot.structure.compute_min_height(model.qpos0)) < 1e-6
    assert simulate_steps(model, model.qpos0, 0, 0, step_count=1000).xpos[2, 2] > 0

    robot.save(tmp_path / "target.xml")
    (tmp_path / "bot/meshes" / MESH_NAME).unlink()
    saved_model = mujoco.MjModel.from_xml_path(str(tmp_path / "target.xml"))
    for state in sample_states(model):
        np.testing.assert_allclose(
            simulate_steps(saved_model, *state).qvel, simulate_steps(model, *state).qvel, atol=1e-9
        )


def test_urdf_base_defaults_to_that_of_other_robot(urdf_path):
    assert not load_robot(urdf_path).structure.has_free_base
    _, target = load_robot_pair("ant", urdf_path)
    assert target.structure.has_free_base
    _, target = load_robot_pair("ant", urdf_path, UrdfOptions(base="fixed"))
    assert not target.structure.has_free_base


def test_urdf_servos_reach_their_setpoints(urdf_path):
    model = load_robot(urdf_path, UrdfOptions(actuators="servo")).model
    model.opt.gravity = 0
    data = simulate_steps(model, 0, 0, [0.3, 0.5], step_count=3000)
    assert data.qpos == pytest.approx([0.3, -0.3, 0.5], abs=0.01)


def test_urdf_package_resolves_in_parent_directory_or_package_root(urdf_path, tmp_path_factory):
    moved_path = urdf_path.rename(tmp_path_factory.mktemp("elsewhere") / "bot.urdf")
    with pytest.raises(InputError, match=r"töe 1.obj.*--package-root"):
        load_robot(moved_path)
    for package_root in urdf_path.parents[1:3]:
        assert load_robot(moved_path, UrdfOptions(package_root=str(package_root))).model.nmesh == 1


def test_urdf_home_pose_defaults_to_that_of_other_robot():
    _, robot = load_robot_pair(get_robot_path("go1"), get_robot_path("go2.urdf"))
    robot = add_floor(robot)
    home_qpos = robot.structure.home_qpos
    assert home_qpos[7:10] == pytest.approx([-0.1, 0.9, -1.8], abs=0.05)
    assert simulate_steps(robot.model, home_qpos, 0, home_qpos[7:], step_count=1000).qpos[2] > 0.2


def test_urdf_home_option_sets_joints_by_pattern():
    options = UrdfOptions(base="free", home="*thigh*=0.7, FL_calf_joint=-1.5")
    robot = load_robot(get_robot_path("go2.urdf"), options)
    assert robot.structure.home_qpos[7:10] == pytest.approx([0, 0.7, -1.5])


@pytest.mark.parametrize(
    ("home", "expected_message"),
    [("knee=1", "unknown joint 'knee'"), ("*thigh*=45", "radians"), ("0.7", "must have the form")],
)
def test_urdf_home_option_rejects_invalid_values(home, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_robot(get_robot_path("go2.urdf"), UrdfOptions(home=home))


def test_urdf_supports_xml_suffix_and_collada_meshes(collada_urdf_path):
    model = load_robot(collada_urdf_path).model
    assert model.nu == 2
    assert sorted(model.geom_size[-1]) == pytest.approx([0.05, 0.1, 0.3])


@pytest.mark.parametrize("missing_package", ["trimesh", "collada"])
def test_urdf_requires_meshes_extra_only_for_other_formats(
    urdf_path, collada_urdf_path, missing_package
):
    script = f"""
import sys
sys.modules["{missing_package}"] = None
from rjax.morphology.loaders.load import load_robot
print(load_robot(sys.argv[1]).model.nmesh)
load_robot(sys.argv[2])
"""
    command = [sys.executable, "-c", script, urdf_path, collada_urdf_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "1"
    error_line = result.stderr.splitlines()[-1]
    assert error_line.startswith("rjax.errors.InputError")
    assert "requires the 'meshes' extra" in error_line


def test_urdf_without_links_suggests_xacro(urdf_path):
    urdf_path.write_text('<robot name="macros"/>')
    with pytest.raises(InputError, match="xacro"):
        load_robot(urdf_path)
