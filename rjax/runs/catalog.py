"""`rjax list`. This module imports neither JAX nor MuJoCo, which take seconds to load."""

from rjax.morphology.loaders.names import ARM_VARIANTS, GYMNASIUM_ROBOTS, HAND_DESCRIPTIONS
from rjax.policy_io.metadata import read_policy_metadata
from rjax.tasks.registry import BUILTIN_TASKS
from rjax.utils.files import read_toml
from rjax.utils.paths import BUILTIN_EXPERTS, BUILTIN_PAIRS


def list_builtins() -> dict[str, dict[str, str]]:
    """Returns a one-line description of each built-in pair, expert, robot and task."""
    robots = {name: f"Gymnasium's {file_name}" for name, file_name in GYMNASIUM_ROBOTS.items()}
    robots |= HAND_DESCRIPTIONS
    robots |= {name: variant.description for name, variant in ARM_VARIANTS.items()}
    return {
        "pairs": {name: read_toml(path)["description"] for name, path in BUILTIN_PAIRS.items()},
        "experts": {
            name: read_policy_metadata(path)["command"] for name, path in BUILTIN_EXPERTS.items()
        },
        "robots": robots,
        "tasks": {name: entry.description for name, entry in BUILTIN_TASKS.items()},
    }
