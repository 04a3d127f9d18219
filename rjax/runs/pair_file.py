"""Pair files: two robots, with an optional task, policy, matching constraints and stages."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import mujoco
import tomli_w

from rjax.errors import InputError, make_unknown_name_error
from rjax.morphology.loaders.load import RobotLike, is_builtin_name
from rjax.morphology.matching import Match, MatchConstraints, match_joints
from rjax.morphology.model.robot import Robot
from rjax.morphology.morph import Morph
from rjax.options import OptionValues
from rjax.tasks.loading import announce_task_file, split_task_file
from rjax.utils.files import check_format_version, read_toml
from rjax.utils.paths import BUILTIN_EXPERTS, BUILTIN_PAIRS

PAIR_FORMAT = 1
ROBOT_SUFFIXES = (".xml", ".mjcf", ".urdf")

# The keys that set the command's option of the same name.
_OPTION_KEYS = ("task", "reward", "base", "actuators", "package_root", "home")
_STRING_KEYS = ("source", "target", "policy", "description", *_OPTION_KEYS)
_TABLE_KEYS = ("pin", "forbid", "stages")
_FILE_HEADER = """\
# [pin] maps each joint of the source to a joint of the target, or to "" for none. Edit a line to
# pin another match, or delete it to let the matcher choose. A [forbid] table excludes matches:
# source_joint = ["target_joint", ...].

"""


@dataclasses.dataclass(frozen=True)
class Pair:
    """The contents of a pair file. Its paths are relative to the working directory.

    Attributes:
        options: Defaults for a command's options, by public name.
        pinned_joints: The target joint, or "" for none, of some source joints.
        forbidden_joints: The target joints that each source joint must not match.
        stages: The α interval in which the groups that match each pattern change.
        name: The built-in name or path as the user typed it. `None` for two separate robots.
    """

    source: RobotLike
    target: RobotLike
    policy: str | None = None
    description: str = ""
    options: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pinned_joints: Mapping[str, str] = dataclasses.field(default_factory=dict)
    forbidden_joints: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    stages: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    name: str | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def from_arguments(cls, source: RobotLike, target: RobotLike | None) -> Self:
        """Returns the pair of two robots or, without `target`, the pair that `source` names."""
        if target is not None:
            return cls(source, target)
        if not isinstance(source, str | os.PathLike):
            raise InputError("the target robot is missing.")
        return cls.load(os.fspath(source))

    @classmethod
    def load(cls, name: str) -> Self:
        """Reads the built-in pair or the pair file `name`."""
        path = _find_pair_file(name)
        table = read_toml(path)
        check_format_version(table.pop("format", PAIR_FORMAT), PAIR_FORMAT, file_name=name)
        try:
            _validate_table(table)
        except InputError as error:
            raise InputError(f"'{name}': {error}") from None
        for key in ("source", "target"):
            if key not in table:
                raise InputError(f"'{name}' names no {key} robot.")
        for key in _find_path_keys(table):
            # `Path` would drop a leading "./", which distinguishes a file from a built-in name.
            relative_path = os.path.expanduser(table[key].replace("\\", "/"))  # noqa: PTH111
            table[key] = os.path.join(path.parent, relative_path)  # noqa: PTH118
        return cls(
            source=table["source"],
            target=table["target"],
            policy=table.get("policy"),
            description=table.get("description", ""),
            options={key: table[key] for key in _OPTION_KEYS if key in table},
            pinned_joints=table.get("pin", {}),
            forbidden_joints=table.get("forbid", {}),
            stages=table.get("stages", {}),
            name=name,
        )

    def merge_options(self, given: OptionValues) -> dict[str, Any]:
        """Returns `given`, with the pair's value for each option that is absent or `None`.

        The caller is about to load the task, so this announces a task file that the pair names.
        """
        defaults = {name: value for name, value in self.options.items() if given.get(name) is None}
        announce_task_file(defaults.get("task", ""))
        return {**given, **defaults}

    def match_joints(self, source: mujoco.MjModel, target: mujoco.MjModel) -> Match:
        """Matches the joints of the loaded robots, under this pair's constraints."""
        constraints = MatchConstraints(self.pinned_joints, self.forbidden_joints)
        try:
            constraints.resolve(source, target)
        except InputError as error:
            # In TOML, a top-level key that is written below a table header joins that table.
            joint_names = (*self.pinned_joints, *self.forbidden_joints)
            misplaced_keys = [name for name in joint_names if name in _STRING_KEYS]
            advice = (
                f" Move the line of {misplaced_keys[0]} above the tables." if misplaced_keys else ""
            )
            raise InputError(f"'{self.name}': {error}{advice}") from None
        return match_joints(source, target, constraints)

    def build_morph(self, source: Robot, target: Robot) -> Morph:
        """Returns the morph between the loaded robots, with this pair's constraints and stages."""
        morph = Morph.between(source, target, matcher=self.match_joints)
        try:
            return morph.staged(self.stages)
        except InputError as error:
            raise InputError(f"'{self.name}': {error}") from None

    def format_toml(self, directory: Path) -> str:
        """Returns the text of a pair file that will be saved in `directory`."""
        entries = {
            "source": self.source,
            "target": self.target,
            "policy": self.policy,
            "description": self.description,
            **self.options,
            "pin": self.pinned_joints,
            "forbid": self.forbidden_joints,
            "stages": self.stages,
        }
        table: dict[str, Any] = {key: value for key, value in entries.items() if value}
        for key in _find_path_keys(table):
            path = Path(table[key]).absolute()
            if path.is_relative_to(Path.cwd()):
                path = Path(os.path.relpath(path, directory))
            table[key] = path.as_posix()
            if key not in _find_path_keys(table):  # It would be read as a built-in name.
                table[key] = f"./{table[key]}"
        return _FILE_HEADER + tomli_w.dumps({"format": PAIR_FORMAT, **table})


def is_pair_name(name: str) -> bool:
    """Returns whether `name` is a built-in pair or has the suffix of a pair file."""
    return name in BUILTIN_PAIRS or name.lower().endswith(".toml")


def _find_pair_file(name: str) -> Path:
    path = Path(name) if Path(name).is_file() else BUILTIN_PAIRS.get(name)
    if path is None and is_pair_name(name):
        raise InputError(f"there is no pair file '{name}'.")
    if name.lower().endswith(ROBOT_SUFFIXES) or (path is None and is_builtin_name(name)):
        raise InputError(f"'{name}' is one robot. Give a SOURCE and a TARGET, or a pair.")
    if path is None:
        raise make_unknown_name_error("pair", name, BUILTIN_PAIRS)
    return path


def _find_path_keys(table: Mapping[str, Any]) -> list[str]:
    """Returns the keys of `table` whose values are paths rather than built-in names."""
    predicates = {
        "source": lambda value: not is_builtin_name(value),
        "target": lambda value: not is_builtin_name(value),
        "policy": lambda value: value not in BUILTIN_EXPERTS,
        "task": split_task_file,
        "package_root": bool,
    }
    return [key for key, is_path in predicates.items() if key in table and is_path(table[key])]


def _validate_table(table: Mapping[str, Any]) -> None:
    for key, value in table.items():
        if key in _STRING_KEYS:
            _validate_string(key, value)
        elif key not in _TABLE_KEYS:
            raise make_unknown_name_error("key", key, ["format", *_STRING_KEYS, *_TABLE_KEYS])
        elif not isinstance(value, dict):
            raise InputError(f"{key} must be a table: the line [{key}], then one line per entry.")
        elif key == "stages":
            for pattern, interval in value.items():
                _validate_stage(pattern, interval)
        else:
            for joint_name, partners in value.items():
                _validate_joint_entry(key, joint_name, partners)


def _validate_joint_entry(key: str, joint_name: str, partners: object) -> None:
    if isinstance(partners, dict):
        raise InputError(f"a joint name that contains a dot ({joint_name}.) must be in quotes.")
    partner_names = partners if key == "forbid" and isinstance(partners, list) else [partners]
    for name in partner_names:
        _validate_string(f"{joint_name} under [{key}]", name)


def _validate_stage(pattern: str, interval: Any) -> None:
    is_numeric = isinstance(interval, list) and all(type(end) in (int, float) for end in interval)
    if not is_numeric or len(interval) != 2 or not 0 <= interval[0] < interval[1] <= 1:
        raise InputError(
            f"'{pattern}' under [stages] must be two increasing α from 0 to 1, such as [0, 0.5], "
            f"not {interval!r}."
        )


def _validate_string(key: str, value: object) -> None:
    if not isinstance(value, str):
        raise InputError(f"{key} must be a string in quotes, not {value!r}.")
    if key != "description" and any(character < " " for character in value):
        raise InputError(f"a backslash escape has turned {key} into {value!r}. Write paths with /.")
