"""The labeled joint diagram of `rjax match --out`."""

import numpy as np
from PIL import ImageColor

from rjax.morphology.loaders.load import load_robot
from rjax.morphology.matching import Match
from rjax.morphology.model.role import Role
from rjax.morphology.union.alignment import RobotAlignment
from rjax.reporting.match_diagram import build_joint_labels, render_match_diagram


def test_match_diagram_shows_each_pair_in_one_color_on_both_robots():
    source, target = load_robot("hopper").model, load_robot("walker").model
    match = Match(joints={3: 6, 4: 7}, pose=source.qpos0.tolist(), doubts={4: "a reason"})
    alignment = RobotAlignment((source, target), match)
    source_labels, target_labels = (build_joint_labels(alignment, role) for role in Role)
    assert [label.text for label in source_labels[3:]] == [
        "1  thigh_joint",
        "2  leg_joint DOUBTFUL",
        "foot_joint (unmatched)",
    ]
    assert target_labels[6] == ("1  thigh_left_joint", source_labels[3].color)
    assert len({label.color for label in source_labels}) == 3

    for panel in np.hsplit(np.asarray(render_match_diagram(alignment, 1200)), 2):
        for label in source_labels:
            assert (panel == ImageColor.getrgb(label.color)).all(axis=2).sum() > 50
