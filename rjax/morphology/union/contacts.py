"""Adds contact rules, so that each endpoint of the union has exactly its robot's contacts.

Each robot gets its own `contype` bits, so that geoms of different robots never collide. MuJoCo
filters contacts within a group of welded bodies and between a group and its parent, and the union's
locked joints change those groups. Two bodies get an `<exclude>` if neither robot has a contact
between them. Two geoms get an explicit `<pair>` if only one robot has their contact, if the contact
parameters would differ from a robot's, or if a robot has a `<pair>` for them.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import mujoco
import numpy as np

from rjax.errors import InputError
from rjax.morphology.model.layout import get_collision_mask
from rjax.morphology.model.role import Role
from rjax.morphology.union.collision_filter import GeomPair, find_collision_candidates
from rjax.morphology.union.embedding import EmbeddingPair, RobotEmbedding

# The continuous `pair_*` fields of a model.
PAIR_ATTRIBUTES = ("friction", "solref", "solreffriction", "solimp", "margin", "gap", "adhesion")
_MAX_CONTYPE_BITS = 24  # The masks are passed to the backends as float32.

type ContactParameters = dict[str, np.ndarray]  # "dim" and the PAIR_ATTRIBUTES
# Indexed by Role; None if that robot lacks the contact.
type _ParametersByRole = list[ContactParameters | None]
# A robot's collision candidates as union geom ids, each with the id of its `<pair>` or None.
type _RobotContacts = dict[GeomPair, int | None]


@dataclasses.dataclass(frozen=True)
class ExplicitPair:
    """A `<pair>` of the union.

    Attributes:
        element: The element of the spec.
        source_parameters: The parameters at α = 0.
        target_parameters: The parameters at α = 1.
        barrier_depths: For each role, the scale in meters of the negative margin that disables the
            contact, or 0 if that robot has the contact.
    """

    element: mujoco.MjsPair
    source_parameters: ContactParameters
    target_parameters: ContactParameters
    barrier_depths: list[float]


def add_contact_rules(
    spec: mujoco.MjSpec, union_model: mujoco.MjModel, embeddings: EmbeddingPair
) -> list[ExplicitPair]:
    """Adds collision masks, excludes and pairs to `spec`, which must then be recompiled.

    `union_model` is the compiled `spec`. Its collision masks are overwritten.
    """
    contype, conaffinity = _compute_collision_masks(embeddings, union_model.ngeom)
    union_model.geom_contype, union_model.geom_conaffinity = contype, conaffinity
    for geom in spec.geoms:
        geom.contype, geom.conaffinity = contype[geom.id], conaffinity[geom.id]

    robot_contacts = [_find_robot_contacts(embedding) for embedding in embeddings]
    candidates = _add_excludes(spec, union_model, robot_contacts)
    pairs = []
    for geoms in sorted(candidates.union(*robot_contacts)):
        if all(
            _is_reproduced(geoms, embeddings[role], robot_contacts[role], union_model, candidates)
            for role in Role
        ):
            continue
        parameters = [
            _get_parameters(embedding, geoms, contacts[geoms]) if geoms in contacts else None
            for embedding, contacts in zip(embeddings, robot_contacts, strict=True)
        ]
        for variant in _split_by_condim(parameters):
            pairs.append(_add_pair(spec, union_model, embeddings, geoms, variant))
    for geoms, parameters in _find_duplicate_pairs(embeddings, robot_contacts):
        pairs.append(_add_pair(spec, union_model, embeddings, geoms, parameters))
    return pairs


def _compute_collision_masks(embeddings: EmbeddingPair, geom_count: int) -> np.ndarray:
    """Returns `contype` and `conaffinity` as `[2, geom_count]`, with one bit per bit in use."""
    bit_planes: dict[bytes, np.ndarray] = {}
    for embedding in embeddings:
        model = embedding.robot.model
        can_collide = get_collision_mask(model)
        masks = np.zeros((2, geom_count), np.int64)
        union_ids = embedding.ids["geom"][can_collide]
        masks[:, union_ids] = model.geom_contype[can_collide], model.geom_conaffinity[can_collide]
        for bit in range(32):
            plane = (masks >> bit) & 1
            if plane.any(axis=1).all():
                bit_planes[plane.tobytes()] = plane
    if len(bit_planes) > _MAX_CONTYPE_BITS:
        raise InputError(
            f"the two robots use {len(bit_planes)} distinct `contype` bits; "
            f"the limit is {_MAX_CONTYPE_BITS}"
        )
    union_masks = np.zeros((2, geom_count), np.int64)
    for bit, plane in enumerate(bit_planes.values()):
        union_masks |= plane << bit
    return union_masks


def _find_robot_contacts(embedding: RobotEmbedding) -> _RobotContacts:
    model, union_ids = embedding.robot.model, embedding.ids["geom"]
    contacts: _RobotContacts = {
        _sort_ids(union_ids[first], union_ids[second]): None
        for first, second in find_collision_candidates(model)
    }
    for pair_id in range(model.npair):
        contacts[_get_pair_geoms(embedding, pair_id)] = pair_id
    return contacts


def _add_excludes(
    spec: mujoco.MjSpec, union_model: mujoco.MjModel, robot_contacts: list[_RobotContacts]
) -> set[GeomPair]:
    """Excludes body pairs that collide in neither robot, and returns the remaining candidates."""
    candidates = find_collision_candidates(union_model)
    candidates_by_bodies: dict[tuple[int, int], set[GeomPair]] = defaultdict(set)
    for geoms in candidates:
        candidates_by_bodies[_sort_ids(*union_model.geom_bodyid[list(geoms)])].add(geoms)
    for (first, second), body_candidates in candidates_by_bodies.items():
        if all(body_candidates.isdisjoint(contacts) for contacts in robot_contacts):
            spec.add_exclude(
                bodyname1=union_model.body(first).name, bodyname2=union_model.body(second).name
            )
            candidates -= body_candidates
    return candidates


def _is_reproduced(
    geoms: GeomPair,
    embedding: RobotEmbedding,
    contacts: _RobotContacts,
    union_model: mujoco.MjModel,
    union_candidates: set[GeomPair],
) -> bool:
    """Returns whether the union treats `geoms` as the robot does, without an explicit pair."""
    if not _has_geoms(embedding, geoms):
        return True  # One of the geoms is disabled at this endpoint.
    if contacts.get(geoms) is not None or (geoms in contacts) != (geoms in union_candidates):
        return False
    if geoms not in union_candidates:
        return True
    robot_rule = _get_mixing_rule(embedding.robot.model, _get_robot_geom_ids(embedding, geoms))
    return robot_rule == _get_mixing_rule(union_model, list(geoms))


def _split_by_condim(parameters: _ParametersByRole) -> list[_ParametersByRole]:
    """Splits a contact into one for each robot if `condim`, which is discrete, differs."""
    source, target = parameters
    if source is None or target is None or source["dim"] == target["dim"]:
        return [parameters]
    return [[source, None], [None, target]]


def _find_duplicate_pairs(
    embeddings: EmbeddingPair, robot_contacts: list[_RobotContacts]
) -> Iterator[tuple[GeomPair, _ParametersByRole]]:
    """Yields each additional `<pair>` of the same two geoms. MuJoCo creates a contact for each."""
    for role, embedding in zip(Role, embeddings, strict=True):
        pair_ids = set(range(embedding.robot.model.npair))
        for pair_id in sorted(pair_ids.difference(robot_contacts[role].values())):
            geoms = _get_pair_geoms(embedding, pair_id)
            parameters: _ParametersByRole = [None, None]
            parameters[role] = _get_parameters(embedding, geoms, pair_id)
            yield geoms, parameters


def _add_pair(
    spec: mujoco.MjSpec,
    union_model: mujoco.MjModel,
    embeddings: EmbeddingPair,
    geoms: GeomPair,
    parameters: _ParametersByRole,
) -> ExplicitPair:
    owner = next(embedding for embedding in embeddings if _has_geoms(embedding, geoms))
    radius_sum = owner.robot.model.geom_rbound[_get_robot_geom_ids(owner, geoms)].sum()
    available = [values for values in parameters if values is not None]
    if not available:
        available = [_get_parameters(owner, geoms, None)]
    element = spec.add_pair(
        geomname1=union_model.geom(geoms[0]).name,
        geomname2=union_model.geom(geoms[1]).name,
        condim=int(available[0]["dim"]),
    )
    return ExplicitPair(
        element=element,
        source_parameters=available[0],
        target_parameters=available[-1],
        barrier_depths=[radius_sum / 4 if values is None else 0.0 for values in parameters],
    )


def _get_parameters(
    embedding: RobotEmbedding, geoms: GeomPair, pair_id: int | None
) -> ContactParameters:
    """Returns a robot's parameters of `<pair>` `pair_id` or, if None, those mixed from `geoms`."""
    model = embedding.robot.model
    if pair_id is not None:
        return {name: getattr(model, f"pair_{name}")[pair_id] for name in ("dim", *PAIR_ATTRIBUTES)}
    if model.opt.fricmix or model.opt.solmix:
        raise InputError(
            f"'{embedding.robot.name}' sets `fricmix` or `solmix`, which is unsupported when the "
            "robots have different collision pairs"
        )
    geom_ids = _get_robot_geom_ids(embedding, geoms)
    has_priority, condim = _get_mixing_rule(model, geom_ids)
    priority_ids = np.array(geom_ids)[has_priority]
    solref = model.geom_solref[priority_ids]
    return {
        "dim": np.array(condim),
        "friction": model.geom_friction[priority_ids].max(axis=0)[[0, 0, 1, 2, 2]],
        "solref": solref.mean(axis=0) if (solref[:, 0] > 0).all() else solref.min(axis=0),
        "solreffriction": np.zeros(2),
        "solimp": model.geom_solimp[priority_ids].mean(axis=0),
        "margin": model.geom_margin[geom_ids].sum(),
        "gap": model.geom_gap[geom_ids].sum(),
        "adhesion": model.geom_adhesion[priority_ids].sum(),
    }


def _get_mixing_rule(model: mujoco.MjModel, geom_ids: list[int]) -> tuple[list[bool], int]:
    """Returns which of two geoms have the highest priority, and the `condim` of their contact."""
    has_priority = model.geom_priority[geom_ids] == model.geom_priority[geom_ids].max()
    return has_priority.tolist(), model.geom_condim[geom_ids][has_priority].max()


def _has_geoms(embedding: RobotEmbedding, geoms: GeomPair) -> bool:
    return bool(embedding.present["geom"][list(geoms)].all())


def _get_robot_geom_ids(embedding: RobotEmbedding, geoms: GeomPair) -> list[int]:
    return [int(np.argmax(embedding.ids["geom"] == union_id)) for union_id in geoms]


def _get_pair_geoms(embedding: RobotEmbedding, pair_id: int) -> GeomPair:
    """Returns the union ids of the geoms of a robot's `<pair>`."""
    model, union_ids = embedding.robot.model, embedding.ids["geom"]
    return _sort_ids(union_ids[model.pair_geom1[pair_id]], union_ids[model.pair_geom2[pair_id]])


def _sort_ids(first: int, second: int) -> tuple[int, int]:
    return int(min(first, second)), int(max(first, second))
