"""The configuration of `rjax fuse`."""

import dataclasses
from typing import Any, ClassVar, Self

from rjax.errors import InputError
from rjax.options import OptionValues, option
from rjax.runs.training_config import (
    TRAIN_OPTIONS,
    PolicyTrainingConfig,
    format_task_name,
    resolve_training_options,
)

# DDPG's own default would overwrite too much of what the source policies know.
DDPG_LEARNING_RATE = 5e-4

_EXCLUDED_OPTIONS = ("task", "demos", "network", "rounds", "reflexes")
FUSE_OPTIONS = {
    name: field for name, field in TRAIN_OPTIONS.items() if name not in _EXCLUDED_OPTIONS
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FusionConfig(PolicyTrainingConfig):
    """The configuration of a fusion. `trial_steps` is derived, and is not a user's option."""

    command: ClassVar[str] = "fuse"

    trial_step_count: int = option(
        "trial_steps", 0, "Environment steps that evaluate and import the source policies.", low=0
    )

    @classmethod
    def resolve(cls, given: OptionValues) -> Self:
        """Fills in the defaults of validated options, which include the task."""
        values = resolve_training_options(given)
        if values["learner"] == "sac":
            raise InputError("--learner sac cannot train a fusion. Choose td3, ddpg, ppo or npg.")
        if values["learner"] == "ddpg":
            values["lr"] = given.get("lr", DDPG_LEARNING_RATE)
        config = cls.from_options(values)
        config.check_budget()
        return config.with_names(task=format_task_name(config.env.task.name))

    def get_preparation_steps(self) -> dict[str, int]:
        return {"evaluating the policies": self.trial_step_count} if self.trial_step_count else {}

    def get_comparison_settings(self) -> dict[str, Any]:
        return self.option_values | {"method": "fusion"}
