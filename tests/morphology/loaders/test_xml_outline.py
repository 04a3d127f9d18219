"""MJCF files that would expand without bound are refused before MuJoCo parses them."""

import pytest

from rjax import InputError
from rjax.morphology.loaders.load import load_robot

LINK = '<body name="link"><joint/><geom size="0.1"/></body>'


def format_model(bodies, model_file=None):
    asset = f'<asset><model name="part" file="{model_file}"/></asset>' if model_file else ""
    return f"<mujoco>{asset}\n<worldbody>{bodies}</worldbody></mujoco>"


def replicate(count, content):
    return f'<replicate count="{count}" offset="1 0 0">{content}</replicate>'


ATTACH = '<attach model="part" body="link" prefix="a_"/>'
INCLUDE = '<include file="part.xml"/>'


@pytest.mark.parametrize(
    ("main_text", "part_text", "expected_message"),
    [
        (format_model(replicate(100_000, LINK)), "", "line 2 of 'main.xml'.*100,000 copies"),
        (format_model(replicate(100, replicate(100, LINK))), "", "10,000 copies"),
        (
            format_model(replicate(100, INCLUDE)),
            f"<mujoco>{replicate(50, LINK)}</mujoco>",
            "'part.xml'.*5,000 copies",
        ),
        (
            format_model(replicate(500, ATTACH), "part.xml"),
            format_model(LINK.replace("<joint/>", "<site/>" * 50)),
            "exceed 10,000 elements",
        ),
        (format_model('<flexcomp name="a" count="99 99 99"/>'), "", "970,299 copies"),
        (format_model(LINK + ATTACH, "main.xml"), "", "'main.xml' contain itself"),
        (format_model(LINK, "part.xml"), format_model(LINK, "./main.xml"), "contain itself"),
        (format_model("<body>" * 5000 + "</body>" * 5000), "", "nesting is too deep"),
    ],
    ids=["count", "nested", "include", "attach", "flexcomp", "self", "cycle", "depth"],
)
def test_load_robot_refuses_unbounded_expansion(tmp_path, main_text, part_text, expected_message):
    (tmp_path / "main.xml").write_text(main_text)
    (tmp_path / "part.xml").write_text(part_text)
    with pytest.raises(InputError, match=expected_message):
        load_robot(tmp_path / "main.xml")


def test_load_robot_counts_only_attached_subtree(tmp_path):
    (tmp_path / "main.xml").write_text(format_model(replicate(100, ATTACH), "part.xml"))
    (tmp_path / "part.xml").write_text(format_model(LINK + "<site/>" * 200))
    assert load_robot(tmp_path / "main.xml").model.njnt == 100
