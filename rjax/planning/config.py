"""The options and the configuration of `rjax plan`."""

import dataclasses
from typing import Any, ClassVar, Self

from rjax.errors import InputError, get_entry
from rjax.options import (
    OptionValues,
    build_options,
    format_flag,
    get_option_fields,
    get_option_values,
    option,
    override_default,
    replace_default,
    select_options,
)
from rjax.physics.base import FidelityOptions
from rjax.planning.base import Planner
from rjax.planning.ilqr import IlqrPlanner
from rjax.planning.local import LocalPlanner
from rjax.planning.sampling import SamplingPlanner
from rjax.runs.config import ENV_OPTIONS, RUN_OPTIONS, EnvConfig, RunConfig, TaskOptions
from rjax.runs.training_config import (
    DEFAULT_ALGORITHM,
    SingleRobotConfig,
    format_task_name,
    get_task_defaults,
)
from rjax.tasks.base import Task

PLANNERS: dict[str, type[Planner]] = {
    "sampling": SamplingPlanner,
    "ilqr": IlqrPlanner,
    "local": LocalPlanner,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanConfig(RunConfig):
    """The configuration of `rjax plan`."""

    command: ClassVar[str] = "plan"

    planner: Planner
    method: str = option("method", "sampling", f"The planner: {', '.join(PLANNERS)}.")
    alpha: float | None = option(
        "alpha",
        None,
        "Selects a robot of a pair, from 0 (the source, and the default) to 1 (the target).",
        low=0,
        high=1,
    )
    episode_count: int = option("episodes", 4, "Number of episodes to plan.", low=1, high=10_000)
    demos: str | None = override_default(SingleRobotConfig, "demos", None)
    # Derived from the schedule once the robot is known. `LocalPlanner` reads it as its budget.
    step_count: int = option("steps", 0, "Total number of steps that are simulated.", low=0)

    @classmethod
    def resolve(cls, given: OptionValues) -> Self:
        """Fills in the defaults of validated options. `step_count` is not yet set."""
        method = given.get("method", cls.method)
        planner_class = get_entry("--method", method, PLANNERS)
        accepted_names = set(get_option_fields(planner_class))
        if planner_class.accepts_demonstrations:
            accepted_names.add("demos")
        if rejected_names := sorted(given.keys() & _PLANNER_OPTIONS.keys() - accepted_names):
            raise InputError(f"{format_flag(rejected_names[0])} is not for --method {method}.")
        planner_class.check_dependencies()

        values = _get_model_defaults(build_options(TaskOptions, given).make_task()) | dict(given)
        if values.get("backend", "auto") == "auto":
            values["backend"] = "native"
        config = cls.from_options(values)
        return config.with_names(task=format_task_name(config.env.task.name))

    @classmethod
    def from_options(cls, values: OptionValues) -> Self:
        planner_class = get_entry("--method", values.get("method", cls.method), PLANNERS)
        planner = build_options(planner_class, values)
        return build_options(cls, values, env=EnvConfig.from_options(values), planner=planner)

    def to_options(self) -> dict[str, Any]:
        values = self.env.to_options() | get_option_values(self.planner, self)
        return {name: value for name, value in values.items() if name in PLAN_OPTIONS}

    @property
    def planned_step_count(self) -> int:
        return self.step_count

    def with_period(self, period: float) -> Self:
        """Returns a copy with the control period `period`, in seconds."""
        task = dataclasses.replace(self.env.task, period=period)
        return dataclasses.replace(self, env=dataclasses.replace(self.env, task=task))


def _get_model_defaults(task: Task) -> dict[str, Any]:
    """Returns the defaults that `task` sets for the planner's environment."""
    defaults = get_task_defaults(task, task.default_algorithm or DEFAULT_ALGORITHM)
    return {name: value for name, value in defaults.items() if name in _MODEL_OPTIONS}


_CONFIG_OPTIONS = get_option_fields(PlanConfig)
_MODEL_OPTIONS = ENV_OPTIONS | get_option_fields(FidelityOptions)
# `SamplingPlanner` comes last, so that its defaults and help texts are those that `--help` shows.
_PLANNER_OPTIONS = get_option_fields(*PLANNERS.values(), SamplingPlanner)
_PLANNER_OPTIONS |= select_options(_CONFIG_OPTIONS, "demos")
PLAN_OPTIONS = {
    **_MODEL_OPTIONS,
    **select_options(_CONFIG_OPTIONS, "method", "alpha", "episodes"),
    "backend": replace_default(
        RUN_OPTIONS["backend"],
        "auto",
        "The physics backend of the planner's model: native, mjx or warp. auto means native.",
    ),
    **_PLANNER_OPTIONS,
}
