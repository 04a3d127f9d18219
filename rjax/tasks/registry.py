"""The table of built-in tasks. It imports neither JAX nor MuJoCo."""

import dataclasses
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rjax.tasks.base import Task


@dataclasses.dataclass(frozen=True)
class TaskEntry:
    """The import path of a `Task` instance, and the description that `rjax list` prints."""

    module: str
    attribute: str
    description: str

    def load(self) -> "Task":
        return getattr(importlib.import_module(self.module), self.attribute)


def _make_gymnasium_entry(attribute: str, env_id: str) -> TaskEntry:
    description = f"Move along x, with the reward and the termination of Gymnasium's {env_id}."
    return TaskEntry("rjax.tasks.gymnasium", attribute, description)


BUILTIN_TASKS: dict[str, TaskEntry] = {
    "ant": _make_gymnasium_entry("ANT", "Ant-v5"),
    "humanoid": _make_gymnasium_entry("HUMANOID", "Humanoid-v5"),
    "hopper": _make_gymnasium_entry("HOPPER", "Hopper-v5"),
    "walker": _make_gymnasium_entry("WALKER", "Walker2d-v5"),
    "cheetah": _make_gymnasium_entry("CHEETAH", "HalfCheetah-v5"),
    "swimmer": _make_gymnasium_entry("SWIMMER", "Swimmer-v5"),
    "velocity": TaskEntry(
        "rjax.tasks.velocity", "VELOCITY", "Track velocity commands, as a policy spec defines them."
    ),
    "door": TaskEntry(
        "rjax.tasks.hand", "DOOR", "Unlatch a door and pull it open, with adroit or gripper."
    ),
    "hammer": TaskEntry(
        "rjax.tasks.hand", "HAMMER", "Pick up a hammer and drive a nail, with adroit or gripper."
    ),
    "relocate": TaskEntry(
        "rjax.tasks.hand", "RELOCATE", "Lift a ball to a goal position, with adroit or gripper."
    ),
    "pen": TaskEntry(
        "rjax.tasks.hand", "PEN", "Rotate a pen in the hand to a goal orientation, with adroit."
    ),
    "joystick": TaskEntry(
        "rjax.tasks.joystick",
        "JOYSTICK",
        "Track a forward, lateral and yaw velocity command, which changes every 5 s.",
    ),
    "reach": TaskEntry(
        "rjax.tasks.reach",
        "REACH",
        "Move the end effector of an arm to a goal position within 2 s, and hold it there.",
    ),
    "run": TaskEntry(
        "rjax.tasks.run",
        "RUN",
        "Run along x with any legged robot. The termination limits scale with its size.",
    ),
    "push": TaskEntry(
        "rjax.tasks.tabletop", "PUSH", "Push an object to a goal on a table, with a push-* robot."
    ),
    "slide": TaskEntry(
        "rjax.tasks.tabletop",
        "SLIDE",
        "Strike an object so that it stops at a goal out of reach, with a slide-* robot.",
    ),
    "dash": TaskEntry("rjax.tasks.speed", "DASH", "Move a planar robot along x, in any posture."),
    "swim": TaskEntry(
        "rjax.tasks.speed", "SWIM", "Move a free-floating robot along y through a fluid."
    ),
}


def get_builtin_task(name: str) -> "Task | None":
    """Returns the built-in task `name`, or `None` if there is no such task."""
    entry = BUILTIN_TASKS.get(name)
    return entry.load() if entry else None
