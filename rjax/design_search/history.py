"""The species and generations of a search, and their serialization as `species.json`."""

import dataclasses
import enum
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rjax.design_search.species.mutations import Mutation
from rjax.design_search.species.tree import Limb, LimbAttributes, Species
from rjax.errors import InputError
from rjax.utils.files import check_format_version

HISTORY_FILE = "species.json"
HISTORY_FORMAT = 1


class Origin(enum.Enum):
    """The origin of a species that is not the result of a `Mutation`."""

    RANDOM = enum.auto()
    START_ROBOT = enum.auto()
    DRIFT = enum.auto()  # a perturbation of a survivor, which replaces it


# The strings on the right are part of the file format.
STORED_ORIGIN_NAMES: dict[Origin | Mutation, str] = {
    Origin.RANDOM: "random",
    Origin.START_ROBOT: "given",
    Origin.DRIFT: "drift",
    Mutation.ADD_NODE: "add node",
    Mutation.ADD_SUBTREE: "add subtree",
    Mutation.DELETE_SUBTREE: "delete subtree",
    Mutation.PERTURB: "perturb",
}
STORED_ATTRIBUTE_NAMES = {
    "length": "length",
    "cross_section": "girth",
    "joint_range": "sweep",
    "mount_shift": "place",
    "pitch": "pitch",
    "yaw": "yaw",
}
_ORIGINS_BY_STORED_NAME = {name: origin for origin, name in STORED_ORIGIN_NAMES.items()}

type JsonObject = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpeciesRecord:
    """A species that was part of the population. Its ID is its index in the history."""

    species: Species
    generation_index: int  # of the first generation that contained it
    parent_id: int | None
    origin: Origin | Mutation


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generation:
    """The result of one generation.

    Attributes:
        species_ids: The species of each member of the population.
        fitness: The fitness of each member, or `None` if its simulation or training diverged.
        compile_failure_count: The number of sampled species that MuJoCo could not compile.
    """

    species_ids: list[int]
    fitness: list[float | None]
    compile_failure_count: int

    @property
    def ranking(self) -> list[int]:
        """The indices of the members that did not diverge, by descending fitness."""
        fitness = {index: value for index, value in enumerate(self.fitness) if value is not None}
        return sorted(fitness, key=lambda index: -fitness[index])

    @property
    def best_species_id(self) -> int:
        return self.species_ids[self.ranking[0]]

    @property
    def ranked_fitness(self) -> np.ndarray:
        """The fitness of the members in `ranking`."""
        return np.array([self.fitness[index] for index in self.ranking], float)

    @property
    def fitness_by_species_id(self) -> dict[int, float | None]:
        return dict(zip(self.species_ids, self.fitness, strict=True))


@dataclasses.dataclass
class SearchHistory:
    """All species and all completed generations of a search."""

    records: list[SpeciesRecord] = dataclasses.field(default_factory=list)  # by species ID
    generations: list[Generation] = dataclasses.field(default_factory=list)

    def get_lineage(self, species_id: int) -> list[int]:
        """Returns the IDs of a species' ancestors, oldest first, followed by `species_id`."""
        lineage = [species_id]
        while (parent_id := self.records[lineage[-1]].parent_id) is not None:
            lineage.append(parent_id)
        return lineage[::-1]

    def count_diverged_species(self) -> int:
        """Returns the number of species that diverged in any generation."""
        diverged_ids = {
            species_id
            for generation in self.generations
            for species_id, fitness in generation.fitness_by_species_id.items()
            if fitness is None
        }
        return len(diverged_ids)

    def to_json(self) -> str:
        """Returns the text of `species.json`."""
        return json.dumps(
            {
                "format": HISTORY_FORMAT,
                "members": [_encode_record(record) for record in self.records],
                "generations": [_encode_generation(generation) for generation in self.generations],
            }
        )

    @classmethod
    def read(cls, path: Path, generation_count: int) -> "SearchHistory":
        """Reads `species.json`, and truncates it to the first `generation_count` generations."""
        try:
            stored = json.loads(path.read_bytes())
            check_format_version(stored["format"], HISTORY_FORMAT, file_name=path)
            records = [_decode_record(record) for record in stored["members"]]
            generations = [
                _decode_generation(stored["generations"][index])
                for index in range(generation_count)
            ]
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"'{path}' cannot be read: {error}") from None
        records = [record for record in records if record.generation_index < generation_count]
        return cls(records, generations)


def encode_species(species: Species) -> list[JsonObject]:
    """Returns `species` as it is stored in `species.json`."""
    return [
        {
            "slots": limb.slots,
            "shapes": limb.shape_indices,
            "parent": limb.parent_slot,
            "attributes": {
                stored_name: getattr(limb.attributes, name)
                for name, stored_name in STORED_ATTRIBUTE_NAMES.items()
            },
        }
        for limb in species.limbs
    ]


def decode_species(stored_limbs: Sequence[Mapping[str, Any]]) -> Species:
    """Inverts `encode_species`."""
    limbs = []
    for stored in stored_limbs:
        attributes = {
            name: stored["attributes"][stored_name]
            for name, stored_name in STORED_ATTRIBUTE_NAMES.items()
        }
        limbs.append(
            Limb(
                slots=tuple(stored["slots"]),
                shape_indices=tuple(stored["shapes"]),
                parent_slot=stored["parent"],
                attributes=LimbAttributes(**attributes),
            )
        )
    return Species(tuple(limbs))


def _encode_record(record: SpeciesRecord) -> JsonObject:
    return {
        "species": encode_species(record.species),
        "born": record.generation_index,
        "parent": record.parent_id,
        "origin": STORED_ORIGIN_NAMES[record.origin],
    }


def _decode_record(stored: JsonObject) -> SpeciesRecord:
    return SpeciesRecord(
        species=decode_species(stored["species"]),
        generation_index=stored["born"],
        parent_id=stored["parent"],
        origin=_ORIGINS_BY_STORED_NAME[stored["origin"]],
    )


def _encode_generation(generation: Generation) -> JsonObject:
    return {
        "members": generation.species_ids,
        "fitness": generation.fitness,
        "refused": generation.compile_failure_count,
    }


def _decode_generation(stored: JsonObject) -> Generation:
    return Generation(
        species_ids=stored["members"],
        fitness=stored["fitness"],
        compile_failure_count=stored["refused"],
    )
