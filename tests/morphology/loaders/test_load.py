"""Loading of MJCF files and named robots."""

import mujoco
import pytest

import rjax
from rjax import InputError
from rjax.morphology.loaders.load import add_floor, find_robot_file, load_robot
from tests.support.meshes import TETRAHEDRON_OBJ
from tests.support.quadruped import make_quadruped_xml


def test_load_robot_omits_missing_mesh_only_if_dynamics_are_unaffected(tmp_path):
    def load_with_missing_mesh(geom_attributes, inertial):
        (tmp_path / "bot.xml").write_text(f"""
          <mujoco><asset><mesh file="missing.stl"/></asset>
            <worldbody><body><joint/>{inertial}<geom size="1"/>
              <geom type="mesh" mesh="missing" {geom_attributes}/></body></worldbody></mujoco>""")
        return load_robot(tmp_path / "bot.xml")

    visual_only = 'contype="0" conaffinity="0"'
    inertial = '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
    assert "omitted" in load_with_missing_mesh(visual_only, inertial).notes[0]
    with pytest.raises(InputError, match=r"missing\.stl"):
        load_with_missing_mesh("", inertial)
    with pytest.raises(InputError, match=r"missing\.stl"):
        load_with_missing_mesh(visual_only, "")


def test_load_robot_resolves_menagerie_names(tmp_path, monkeypatch):
    (tmp_path / "unitree_go1").mkdir()
    for file_name, robot_name in (("scene.xml", "ant"), ("go1.xml", "hopper")):
        (tmp_path / "unitree_go1" / file_name).write_bytes(find_robot_file(robot_name).read_bytes())
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))  # a checkout, so nothing is downloaded
    assert load_robot("unitree_go1").model.nu == load_robot("menagerie:unitree_go1").model.nu == 8
    assert rjax.Morph.between("menagerie:unitree_go1/go1", "walker").source.robot.model.nu == 3


@pytest.mark.parametrize("file_name", ["BOT.XML", "bot.mjcf"])
def test_load_robot_accepts_other_mjcf_suffixes(tmp_path, file_name):
    (tmp_path / "tip.obj").write_text(TETRAHEDRON_OBJ)
    (tmp_path / "arm.xml").write_text(
        '<mujoco><worldbody><body><joint/><geom type="mesh" mesh="tip"/></body>'
        "</worldbody></mujoco>"
    )
    mjcf = '<mujoco><asset><mesh file="tip.obj"/></asset><include file="arm.xml"/></mujoco>'
    (tmp_path / file_name).write_text(mjcf)
    (tmp_path / "run").mkdir()
    load_robot(tmp_path / file_name).save(tmp_path / "run/target.xml")
    assert load_robot(tmp_path / "run/target.xml").model.body_mass[1] == pytest.approx(1 / 6)


def test_added_floor_survives_saving_with_a_default_fromto():
    robot = add_floor(load_robot(mujoco.MjSpec.from_string(make_quadruped_xml())))
    reloaded = mujoco.MjModel.from_xml_string(robot.spec.to_xml())
    assert reloaded.geom_size == pytest.approx(robot.model.geom_size)
    assert reloaded.geom_pos == pytest.approx(robot.model.geom_pos)


def test_add_floor_ignores_distant_objects_and_inverted_keyframes():
    spec = mujoco.MjSpec.from_string("""
      <mujoco><worldbody><body mocap="true" pos="5 0 0"><geom size="0.1"/></body>
        <body pos="0 0 1"><freejoint/><geom size="0.2"/></body></worldbody>
        <keyframe><key name="fallen" qpos="0 0 1 0 1 0 0"/></keyframe></mujoco>""")
    assert add_floor(load_robot(spec)).structure.home_qpos == pytest.approx([0, 0, 0.2, 1, 0, 0, 0])
