"""Saving of robots whose specs MuJoCo cannot write."""

import mujoco
import numpy as np
import pytest
from real_robots import get_robot_path

from rjax.morphology.loaders.decompile import ensure_spec
from rjax.morphology.loaders.load import load_robot
from tests.support.meshes import TETRAHEDRON_OBJ
from tests.support.oracles import sample_states, simulate_steps


@pytest.mark.parametrize("name", ["ant", "humanoid", "hopper", "dm_quadruped"])
def test_ensure_spec_preserves_dynamics_of_compiled_model(name, tmp_path):
    model = load_robot(get_robot_path(name)).model
    ensure_spec(load_robot(model)).save(tmp_path / "target.xml")
    saved_model = mujoco.MjModel.from_xml_path(str(tmp_path / "target.xml"))
    assert saved_model.joint(1).name == model.joint(1).name
    for state in sample_states(model):
        np.testing.assert_allclose(
            simulate_steps(saved_model, *state).qvel, simulate_steps(model, *state).qvel, atol=1e-6
        )


@pytest.mark.parametrize("compiler_attributes", ["", 'inertiafromgeom="true"'])
def test_ensure_spec_preserves_meshes_of_attached_model(tmp_path, compiler_attributes):
    (tmp_path / "tool/assets").mkdir(parents=True)
    (tmp_path / "tool/assets/tip.obj").write_text(TETRAHEDRON_OBJ)
    (tmp_path / "tool/tool.xml").write_text("""
      <mujoco><compiler meshdir="assets"/><asset><mesh file="tip.obj"/></asset><worldbody>
        <body name="tool"><geom type="mesh" mesh="tip"/></body></worldbody></mujoco>""")
    (tmp_path / "arm.xml").write_text(f"""
      <mujoco><compiler {compiler_attributes}/>
        <asset><model name="tool" file="tool/tool.xml"/></asset>
        <worldbody><body><joint axis="0 1 0"/><attach model="tool" body="tool" prefix="x"/></body>
      </worldbody></mujoco>""")
    robot = load_robot(tmp_path / "arm.xml")
    (tmp_path / "run").mkdir()
    ensure_spec(robot).save(tmp_path / "run/target.xml")
    (tmp_path / "tool/assets/tip.obj").unlink()
    saved_model = mujoco.MjModel.from_xml_path(str(tmp_path / "run/target.xml"))
    expected_qpos = simulate_steps(robot.model, 0, 0, 0, step_count=99).qpos
    assert simulate_steps(saved_model, 0, 0, 0, step_count=99).qpos == pytest.approx(expected_qpos)
