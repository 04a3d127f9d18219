"""The evidence in joint names: shared words, and anatomical labels that agree or conflict."""

import re

import mujoco
import numpy as np

type JointLabels = list[dict[str, str]]  # for each joint, its label in each known category

_TOKEN_PATTERN = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][a-z]*")
_SAME_PART_SIMILARITY = 0.4

# Category -> label -> the tokens that denote it.
_TOKENS_BY_LABEL = {
    "side": {"left": "left l", "right": "right r"},
    "end": {"front": "front fore", "hind": "hind rear back"},
    "finger": {
        "thumb": "thumb",
        "index": "index",
        "middle": "middle",
        "ring": "ring",
        "little": "little pinky",
    },
    "part": {
        "neck": "neck head",
        "waist": "waist abdomen torso lumbar spine",
        "shoulder": "shoulder sho",
        "elbow": "elbow el",
        "wrist": "wrist",
        "hip": "hip thigh haa hfe",
        "knee": "knee calf kn kfe",
        "ankle": "ankle ank foot ffe faa",
    },
}
# Abbreviations are ambiguous ("rf" is a right front leg or a ring finger), so a scheme applies
# only to a robot that uses all of its tokens, or at least `_MIN_SCHEME_TOKEN_COUNT`.
_ABBREVIATION_SCHEMES = (
    {"fl": "front left", "fr": "front right", "rl": "hind left", "rr": "hind right"},
    {"fl": "front left", "fr": "front right", "hl": "hind left", "hr": "hind right"},
    {"lf": "front left", "rf": "front right", "lh": "hind left", "rh": "hind right"},
    {"th": "thumb", "if": "index", "ff": "index", "mf": "middle", "rf": "ring", "lf": "little"},
    {"thj": "thumb", "ffj": "index", "mfj": "middle", "rfj": "ring", "lfj": "little"},
    {"thigh": "hip", "leg": "knee", "foot": "ankle"},
)
_MIN_SCHEME_TOKEN_COUNT = 4
# Below the shoulder, these depend on the pose in which a manufacturer names the axes.
_AXIS_TOKENS = {"roll", "pitch", "yaw"}


def compare_joint_names(
    source: mujoco.MjModel, target: mujoco.MjModel
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `(similarities, has_conflict)`, each `[source.njnt, target.njnt]`.

    A similarity is from 0 to 1. Two names conflict if they denote different sides, ends, fingers
    or body parts. A category is ignored unless the robots share at least two of its labels: "left"
    says nothing about a joint of a left hand.
    """
    source_tokens, target_tokens = _tokenize_joint_names(source), _tokenize_joint_names(target)
    similarities = np.reshape(
        [_compute_similarity(first, second) for first in source_tokens for second in target_tokens],
        (source.njnt, target.njnt),
    )
    has_conflict = np.zeros(similarities.shape, bool)
    joint_labels = _label_joints(source_tokens), _label_joints(target_tokens)
    for category in _TOKENS_BY_LABEL:
        source_labels, target_labels = (
            np.array([labels.get(category, "") for labels in robot_labels], str)
            for robot_labels in joint_labels
        )
        if len(set(source_labels) & set(target_labels) - {""}) < 2:
            continue
        is_labeled = np.outer(source_labels != "", target_labels != "")
        is_equal = source_labels[:, None] == target_labels
        has_conflict |= is_labeled & ~is_equal
        if category == "part":
            similarities = np.maximum(similarities, _SAME_PART_SIMILARITY * (is_labeled & is_equal))
    return np.where(has_conflict, 0, similarities), has_conflict


def _tokenize_joint_names(model: mujoco.MjModel) -> list[set[str]]:
    """Returns the informative words and numbers in each joint's name, in lowercase."""
    names = (model.joint(joint_id).name for joint_id in range(model.njnt))
    token_sets = [set(map(str.lower, _TOKEN_PATTERN.findall(name))) - {"joint"} for name in names]
    return [
        tokens - _AXIS_TOKENS if tokens & {"elbow", "wrist"} else tokens for tokens in token_sets
    ]


def _compute_similarity(source_tokens: set[str], target_tokens: set[str]) -> float:
    """Returns the squared Jaccard index, or 0 if two different names share only numbers."""
    shared_tokens = source_tokens & target_tokens
    if source_tokens != target_tokens and all(map(str.isdigit, shared_tokens)):
        return 0.0
    return (len(shared_tokens) / max(len(source_tokens | target_tokens), 1)) ** 2


def _label_joints(token_sets: list[set[str]]) -> JointLabels:
    """Labels each joint in the categories for which its tokens denote exactly one label."""
    robot_tokens = set().union(*token_sets)
    expansions: dict[str, str] = {}
    for scheme in _ABBREVIATION_SCHEMES:
        if len(scheme.keys() & robot_tokens) >= min(len(scheme), _MIN_SCHEME_TOKEN_COUNT):
            expansions |= scheme
    joint_labels = []
    for tokens in token_sets:
        words = {word for token in tokens for word in expansions.get(token, token).split()}
        labels = {}
        for category, tokens_by_label in _TOKENS_BY_LABEL.items():
            found = [label for label, text in tokens_by_label.items() if words & set(text.split())]
            if len(found) == 1:
                labels[category] = found[0]
        joint_labels.append(labels)
    return joint_labels
