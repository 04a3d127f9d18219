"""URDF files mean what the URDF specification says: masses, limits, packages and meshes."""

import importlib.metadata
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh
from real_robots import URDF_DIRECTORY
from scipy.spatial.transform import Rotation

from rjax import InputError
from rjax.morphology.loaders.load import load_robot
from rjax.morphology.loaders.urdf import UrdfOptions
from rjax.morphology.model.layout import compute_kinematics, get_mesh_vertices
from tests.support.meshes import TETRAHEDRON_OBJ

INERTIAL = (
    '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    "</inertial>"
)
BOX = '<box size="0.2 0.2 0.2"/>'
COLLISION = f"<collision><geometry>{BOX}</geometry></collision>"
ELBOW_LIMIT = '<limit lower="-1" upper="1.5" effort="20" velocity="5"/>'
ARM = f"""<?xml version="1.0"?>
<robot name="arm">
  <link name="base"/>
  <link name="upper">{INERTIAL}</link>
  <link name="lower">{INERTIAL}</link>
  <link name="cover">{COLLISION}</link>
  <joint name="shoulder" type="continuous"><parent link="base"/><child link="upper"/>
    <limit effort="20" velocity="5"/></joint>
  <joint name="elbow" type="revolute"><parent link="upper"/><child link="lower"/>
    <origin xyz="0.3 0 0" rpy="0.1 0.2 0.3"/><axis xyz="0 1 0"/>{ELBOW_LIMIT}</joint>
  <joint name="mount" type="fixed"><parent link="lower"/><child link="cover"/>
    <origin xyz="0.4 0 0"/></joint>
</robot>"""
# File name -> the defect for which it is refused.
EXAMPLE_DEFECTS = {
    "double_pendulum.urdf": "lower equals upper in all its joints",
    "double_pendulum_simple.urdf": "lower equals upper in all its joints",
    "ur3.urdf": "has no links",
}


@pytest.fixture
def load_text(tmp_path):
    def load(text, package_root=None):
        path = tmp_path / "arm_description/urdf/arm.urdf"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return load_robot(path, UrdfOptions(package_root=package_root and str(package_root)))

    return load


def format_mesh_arm(uri):
    return ARM.replace(BOX, f'<mesh filename="{uri}" scale="1 1 2"/>')


def test_link_without_inertial_has_no_mass(load_text, tmp_path):
    robot = load_text(ARM)
    robot.save(tmp_path / "saved.xml")
    for model in (robot.model, load_robot(tmp_path / "saved.xml").model):
        assert model.body_mass.sum() == 2
    assert "velocity limits are not simulated" in " ".join(robot.notes)


def test_urdf_without_inertials_needs_explicit_inference(load_text):
    text = ARM.replace(INERTIAL, COLLISION)
    with pytest.raises(InputError, match="has no mass"):
        load_text(text)
    compiler = '<mujoco><compiler inertiafromgeom="true"/></mujoco></robot>'
    assert load_text(text.replace("</robot>", compiler)).model.body_mass.sum() == pytest.approx(24)


@pytest.mark.parametrize(
    ("removed_text", "expected_range"), [('lower="-1"', [0, 1.5]), ('upper="1.5"', [-1, 0])]
)
def test_missing_limit_defaults_to_zero(load_text, removed_text, expected_range):
    model = load_text(ARM.replace(removed_text, "")).model
    assert model.jnt_limited.tolist() == [False, True]
    assert model.joint("elbow").range.tolist() == expected_range


@pytest.mark.parametrize("joint_type", ["revolute", "prismatic"])
@pytest.mark.parametrize(("limits", "position"), [("", 0), ('lower="0.7" upper="0.7"', 0.7)])
def test_joint_with_equal_limits_is_welded_there(load_text, caplog, joint_type, limits, position):
    text = ARM.replace("revolute", joint_type)
    robot = load_text(text.replace('lower="-1" upper="1.5"', limits))
    actual = compute_kinematics(robot.model, np.array([0.2]))
    expected = compute_kinematics(load_text(text).model, np.array([0.2, position]))
    np.testing.assert_allclose(actual.xpos, expected.xpos, atol=1e-12)
    np.testing.assert_allclose(actual.xmat, expected.xmat, atol=1e-12)
    assert "welded, because lower equals upper: elbow (line 9)" in " ".join(robot.notes)
    assert not caplog.records


def test_joint_that_mimics_welded_joint_is_held(load_text):
    mimic = '<mimic joint="elbow" multiplier="0.5" offset="-0.25"/>'
    text = ARM.replace('lower="-1"', 'lower="1.5"').replace(
        "<limit effort", f"{mimic}<limit effort"
    )
    model = load_text(text).model
    data = mujoco.MjData(model)
    model.opt.gravity = 0
    mujoco.mj_step(model, data, 500)
    assert data.qpos == pytest.approx([0.5], abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<?xml", "\n<?xml"),
        ("<robot ", '<robot xmlns="http://example.org/urdf" '),
        ('<link name="base"/>', '<gazebo><sensor:camera/>a & b</gazebo><link name="base"/>'),
        ('<link name="base"/>', '<!-- a -- b --><link name="base"/>'),
        (
            '<link name="base"/>',
            '<mujoco><compiler discardvisual="false" fusestatic="true"/></mujoco><link name="base">'
            '<visual><geometry><mesh filename="absent.dae"/></geometry></visual></link>',
        ),
    ],
)
def test_urdf_accepts_xml_that_mujoco_accepts(load_text, old, new):
    model = load_text(ARM.replace(old, new).replace('lower="-1"', "")).model
    assert (model.nu, model.nbody, model.ngeom, model.body_mass.sum()) == (2, 5, 1, 2)
    assert model.jnt_limited.tolist() == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('xyz="0.4 0 0"', 'xyz="0.4 0"', "xyz.*line 12"),
        ('xyz="0 1 0"', 'xyz="0 0 0"', "axis.*line 9"),
        ('lower="-1"', 'lower="2"', r"'elbow' \(line 9\) lower = 2 and upper = 1.5"),
        (BOX, '<mesh filename="absent.stl"/>', r"absent.stl' \(line 6\), which was not found"),
        ("</robot>", "<xacro:leg/></robot>", "line 13. Run xacro"),
        ("</robot>", "", "XML parse error"),
        ("</robot>", "<a>" * 5000 + "</a>" * 5000 + "</robot>", "nesting is too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_urdf_error_names_cause_and_line(load_text, old, new, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_text(ARM.replace(old, new))


def test_package_resolves_only_by_its_name_or_manifest(load_text, tmp_path):
    package = tmp_path / "arm_description"
    (package / "meshes").mkdir(parents=True)
    (package / "meshes/base.obj").write_text(TETRAHEDRON_OBJ)
    text = format_mesh_arm("package://gripper/meshes/base.obj")
    with pytest.raises(InputError, match="the package 'gripper' is missing"):
        load_text(text)
    assert load_text(text, package_root=package).model.nmesh == 1
    (package / "package.xml").write_text("<package><name>arm</name></package>")
    with pytest.raises(InputError, match="the package 'gripper' is missing"):
        load_text(text, package_root=package)
    assert load_text(text.replace("gripper", "arm")).model.nmesh == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of pycollada
@pytest.mark.parametrize(
    ("file_name", "file_type"),
    [
        ("box.STL", "stl"),
        ("box.stl", "stl_ascii"),
        *((f"box.{suffix}", suffix) for suffix in ("obj", "ply", "off", "glb", "dae")),
    ],
)
def test_mesh_format_gives_scaled_shape(load_text, tmp_path, file_name, file_type):
    trimesh.creation.box([0.1, 0.2, 0.3]).export(tmp_path / file_name, file_type=file_type)
    load_text(format_mesh_arm(f"../../{file_name}")).save(tmp_path / "saved.xml")
    model = load_robot(tmp_path / "saved.xml").model
    assert sorted(np.ptp(get_mesh_vertices(model, 0), axis=0)) == pytest.approx([0.1, 0.2, 0.6])


def test_chain_of_500_welded_links_keeps_its_pose_when_saved(load_text, tmp_path):
    elements = ['<link name="link0"/>']
    for index in range(1, 505):
        joint_type = "fixed" if 2 < index < 504 else "continuous"
        inertial = "" if 1 < index < 503 else INERTIAL
        elements.append(f"""<link name="link{index}">{inertial}</link>
          <joint name="joint{index}" type="{joint_type}"><origin xyz="0.01 0 0" rpy="0 0 0.01"/>
          <parent link="link{index - 1}"/><child link="link{index}"/><limit effort="1"/></joint>""")
    load_text(f'<robot name="chain">{"".join(elements)}</robot>').save(tmp_path / "saved.xml")
    model = load_robot(tmp_path / "saved.xml").model
    assert (model.nbody, model.nu, model.body_mass.sum()) == (506, 3, 3)
    steps = Rotation.from_rotvec(np.outer(np.arange(504), [0, 0, 0.01])).apply([0.01, 0, 0])
    tip_position = compute_kinematics(model, model.qpos0).body("link504").xpos
    np.testing.assert_allclose(tip_position, steps.sum(axis=0), atol=1e-9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of pycollada
@pytest.mark.slow
def test_example_robot_data_keeps_masses_and_limits(subtests):
    directory = importlib.metadata.distribution("example-robot-data").locate_file(URDF_DIRECTORY)
    paths = sorted(Path(directory).rglob("*.urdf"))
    assert len(paths) > 60
    for path in paths:
        with subtests.test(path.name):
            if path.name in EXAMPLE_DEFECTS:
                with pytest.raises(InputError, match=EXAMPLE_DEFECTS[path.name]):
                    load_robot(path)
            else:
                assert_matches_file(load_robot(path).model, ElementTree.parse(path).getroot())


def assert_matches_file(model, root):
    for link in root.iterfind("link"):
        mass = sum(float(element.get("value")) for element in link.iterfind("inertial/mass"))
        body = model.body(link.get("name"))
        assert body.mass[0] == mass or (mass, body.mass[0], body.jntnum[0]) == (0, 1e-3, 1)
    for element in root.iterfind("joint"):
        name, joint_type, limit = element.get("name"), element.get("type"), element.find("limit")
        if joint_type == "continuous":
            assert not model.joint(name).limited
        elif joint_type in ("revolute", "prismatic"):
            lower, upper, effort = (
                float(limit.get(key, 0)) for key in ("lower", "upper", "effort")
            )
            if lower == upper:
                assert not model.body(element.find("child").get("link")).jntnum
                continue
            assert model.joint(name).limited
            assert model.joint(name).range.tolist() == [lower, upper]
            if effort and element.find("mimic") is None:
                assert model.actuator(name).gear[0] == effort
