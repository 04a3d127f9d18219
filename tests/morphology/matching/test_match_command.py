"""The pair file that `rjax.match` writes."""

import rjax
from rjax.morphology.loaders.load import find_robot_file


def split_table(result):
    return [line.split() for line in str(result).splitlines()]


def test_match_writes_pair_file_that_can_be_moved_and_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "à moi").mkdir()
    (tmp_path / "à moi/two legs.xml").write_bytes(find_robot_file("walker").read_bytes())
    result = rjax.match("hopper", "à moi/two legs.xml", out="à moi/pairs/p.toml", task="walker")
    assert max(result.errors) < 1e-9
    assert ["-", "foot_left_joint", "grows"] in split_table(result)
    assert (tmp_path / "à moi/pairs/p.png").read_bytes().startswith(b"\x89PNG")

    pair_path = (tmp_path / "à moi").rename(tmp_path / "moved") / "pairs/p.toml"
    assert rjax.match(pair_path).joint_pairs == result.joint_pairs
    edited_text = pair_path.read_text().replace('= "foot_joint"', '= ""')
    pair_path.write_text(edited_text, "utf-8-sig", newline="\r\n")
    assert ["foot_joint", "-", "vanishes"] in split_table(rjax.match(pair_path))
