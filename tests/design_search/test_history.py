"""The names that `species.json` stores."""

import json

import pytest

from rjax.design_search.history import Generation, Origin, SearchHistory, SpeciesRecord
from rjax.design_search.species.mutations import Mutation
from rjax.design_search.species.tree import Limb, LimbAttributes, Species


@pytest.fixture
def history():
    species = Species((Limb((0,), (1,), -1, LimbAttributes(0.1, 0.2, 0.3, 0.4, 0.5, 0.6)),))
    records = [
        SpeciesRecord(species=species, generation_index=0, parent_id=None, origin=origin)
        for origin in [*Origin, *Mutation]
    ]
    generation = Generation(species_ids=[0, 1], fitness=[1.5, None], compile_failure_count=3)
    return SearchHistory(records, [generation])


def test_to_json_writes_the_stored_names(history):
    stored = json.loads(history.to_json())
    assert [member["origin"] for member in stored["members"]] == [
        "random",
        "given",
        "drift",
        "add node",
        "add subtree",
        "delete subtree",
        "perturb",
    ]
    attributes = {"length": 0.1, "girth": 0.2, "sweep": 0.3, "place": 0.4, "pitch": 0.5, "yaw": 0.6}
    assert stored["members"][0] == {
        "species": [{"slots": [0], "shapes": [1], "parent": -1, "attributes": attributes}],
        "born": 0,
        "parent": None,
        "origin": "random",
    }
    assert stored["generations"] == [{"members": [0, 1], "fitness": [1.5, None], "refused": 3}]


def test_read_inverts_to_json(history, tmp_path):
    path = tmp_path / "species.json"
    path.write_text(history.to_json())
    assert SearchHistory.read(path, generation_count=1) == history
