"""The indices that a task gets for the union."""

import mujoco
import numpy as np
import pytest

from rjax.envs.robot_info_path import RobotInfoPath
from rjax.morphology.matching import Match
from rjax.morphology.model.layout import compute_kinematics
from rjax.morphology.morph import Morph
from tests.support.toy_problem import Cruise

LIMB = """<body name="{0}" pos="0 0 {1}"><joint name="{0}" axis="0 1 0"/>
  <geom size="0.05" pos="0 0 {1}"/></body>"""
ARM, LEG = LIMB.format("arm", 0.2), LIMB.format("leg", -0.2)


def make_biped(base_name, base_limb, other_name, other_limb, offset):
    """A pelvis and a torso, either of which is the base, joined by a waist."""
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><worldbody>
        <body name="{base_name}" pos="0 0 {1 - offset / 2}"><freejoint/><geom size="0.1"/>
          {base_limb}
          <body name="{other_name}" pos="0 0 {offset}">
            <joint name="waist"/><geom size="0.1"/>{other_limb}
      </body></body></worldbody></mujoco>""")


@pytest.mark.parametrize("is_reversed", [False, True])
def test_base_index_has_pose_of_each_robots_base(is_reversed):
    models = [
        make_biped("pelvis", LEG, "torso", ARM, 0.3),
        make_biped("torso", ARM, "pelvis", LEG, -0.3),
    ]
    source, target = reversed(models) if is_reversed else models
    joints = {0: 0} | {source.joint(name).id: target.joint(name).id for name in ("arm", "leg")}
    match = Match(joints=joints, pose=source.qpos0.tolist())
    morph = Morph.between(source, target, matcher=lambda *_: match)
    base_id = RobotInfoPath(morph, Cruise(), (None, None), 0.6).parts.base

    rng = np.random.default_rng(0)
    for alpha, embedding in enumerate(morph.embeddings):
        model = embedding.robot.model
        qpos = model.qpos0 + rng.uniform(-0.5, 0.5, model.nq)
        expected = compute_kinematics(model, qpos)
        actual = compute_kinematics(morph.mujoco(alpha), embedding.qpos(qpos))
        np.testing.assert_allclose(actual.xmat[base_id], expected.xmat[1], atol=1e-9)
        np.testing.assert_allclose(actual.xpos[base_id], expected.xpos[1], atol=1e-9)
