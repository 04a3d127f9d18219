"""The configuration of `rjax transfer`."""

import dataclasses
from typing import Any, ClassVar, Self

from rjax.algorithms.on_policy import OnPolicyAlgorithm
from rjax.curricula.auxiliary import AuxiliaryLearner
from rjax.curricula.base import Curriculum
from rjax.curricula.methods import METHODS, Method
from rjax.curricula.routes import ROUTE_FINDERS
from rjax.envs.environment import Environment
from rjax.envs.factory import ControlOptions
from rjax.errors import InputError, get_entry
from rjax.morphology.morph import Morph
from rjax.options import (
    OptionValues,
    build_options,
    get_option_fields,
    get_option_values,
    option,
    override_default,
    validate_options,
)
from rjax.runs.config import RUN_OPTIONS, RunNames
from rjax.runs.training_config import (
    ALGORITHM_OPTIONS,
    PolicyTrainingConfig,
    SingleRobotConfig,
    format_task_name,
    resolve_training_options,
)
from rjax.tasks.base import Task
from rjax.training.state import TrainConfig

DEFAULT_METHOD = "evolve"
_MAX_DEFAULT_IMPORT_STEPS = 150_000
_MIN_IMPORT_STEPS = 100
_MIN_PATH_STEPS = 2000
_DEFAULT_DEMO_STEPS = 10_000
_ACTOR_OPTIONS = {"width", "hidden_sizes", "activation", "layer_norm"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransferConfig(PolicyTrainingConfig):
    """The configuration of a transfer. A step count of `None` means that its stage is skipped."""

    command: ClassVar[str] = "transfer"

    curriculum: Curriculum
    auxiliary: AuxiliaryLearner
    method_name: str = option(
        "method", DEFAULT_METHOD, f"The transfer method: {', '.join(METHODS)}."
    )
    route_name: str = option(
        "path",
        "straight",
        f"The route through the parameter groups: straight, {', '.join(ROUTE_FINDERS)}.",
    )
    reward_weight_exponent: float = override_default(
        TrainConfig, "h", TrainConfig.reward_weight_exponent
    )
    demos: str | None = override_default(SingleRobotConfig, "demos", None)
    source_period: float | None = override_default(ControlOptions, "source_period", None)
    expert_step_count: int | None = option(
        "expert_steps",
        None,
        "Environment steps that train the source's expert if there is no --policy. Defaults to "
        "half of --steps.",
        low=1,
        high=10**12,
    )
    import_step_count: int | None = option(
        "import_steps",
        None,
        "Environment steps that distill a policy from another tool. Defaults to "
        f"{_MAX_DEFAULT_IMPORT_STEPS:,}, but at most a quarter of --steps.",
        low=_MIN_IMPORT_STEPS,
        high=10**7,
    )
    route_step_count: int | None = option(
        "path_steps",
        None,
        "Environment steps that find the --path. Defaults to at most a tenth of --steps.",
        low=_MIN_PATH_STEPS,
        high=10**8,
    )
    demo_step_count: int | None = option(
        "demo_steps",
        None,
        "Environment steps of expert demonstrations for an imitation method without --demos. "
        f"Defaults to {_DEFAULT_DEMO_STEPS:,}.",
        low=100,
        high=10**6,
    )
    graph_step_count: int | None = option(
        "graph_steps",
        None,
        "Environment steps that distill the expert into a graph --network. The default is that "
        "of --import-steps.",
        low=_MIN_IMPORT_STEPS,
        high=10**7,
    )

    @classmethod
    def from_options(cls, values: OptionValues, **other_fields: object) -> Self:
        method = get_entry("--method", values.get("method", DEFAULT_METHOD), METHODS)
        get_entry("--path", values.get("path", "straight"), {"straight": None, **ROUTE_FINDERS})
        return super().from_options(
            values,
            curriculum=build_options(method.curriculum, values),
            auxiliary=build_options(method.auxiliary, values),
        )

    @classmethod
    def resolve(
        cls, options: OptionValues, *, policy_name: str | None, accelerator: bool | None = None
    ) -> Self:
        """Validates the options that a user gave, and fills in the defaults.

        Args:
            options: Values by public name. Those of other methods and algorithms are validated
                and then ignored, so that one command line serves every method.
            policy_name: The display name of the source policy, if the user gave one.
            accelerator: Whether the run has a GPU or TPU. By default, whether this process has one.
        """
        given = validate_options(TRANSFER_OPTIONS, options)
        method = get_entry("--method", given.get("method", DEFAULT_METHOD), METHODS)
        records_demos = method.uses_demonstrations and "demos" not in given
        trains_expert = (method.starts_from_expert or records_demos) and policy_name is None
        _check_unused_options(given, method, trains_expert)
        values = resolve_training_options(
            given,
            accelerator=accelerator,
            trains=method.trains,
            trains_expert=trains_expert,
            uses_task_budget=True,
            method_defaults=method.defaults,
        )
        config = cls.from_options(values)._with_preparation_steps(records_demos)
        if config.has_graph_network and (
            method.uses_demonstrations or (config.demos and not method.starts_from_expert)
        ):
            raise InputError(f"--network {given['network']} does not learn from demonstrations.")
        config.check_budget()
        return config.with_names(task=format_task_name(config.env.task.name), policy=policy_name)

    def to_options(self) -> dict[str, Any]:
        return super().to_options() | get_option_values(self.curriculum, self.auxiliary)

    @property
    def method(self) -> Method:
        return METHODS[self.method_name]

    @property
    def needs_expert(self) -> bool:
        """Whether training starts from the source policy or from its demonstrations."""
        return self.method.starts_from_expert or self.demo_step_count is not None

    @property
    def iteration_count(self) -> int:
        return super().iteration_count if self.method.trains else 0

    @property
    def may_skip_training(self) -> bool:
        return self.method.uses_demonstrations and (self.step_count == 0 or not self.method.trains)

    @property
    def train_config(self) -> TrainConfig:
        return super().train_config.replace(
            curriculum=self.curriculum,
            auxiliary=self.auxiliary,
            reward_weight_exponent=self.reward_weight_exponent,
        )

    @property
    def default_options(self) -> dict[str, Any]:
        fields = get_option_fields(*self.method.option_groups)
        defaults = {name: field.default for name, field in fields.items()}
        return {**defaults, **super().default_options, **self.method.defaults}

    def list_effective_options(self) -> set[str]:
        names = super().list_effective_options()
        if not self.method.uses_intermediate_robots:
            names.discard("h")
        if not self.curriculum.uses_route:
            names.discard("path")
        if self.expert_step_count is None:  # Otherwise, the expert's training reads these.
            if not self.method.trains:
                names -= {*ALGORITHM_OPTIONS, "learner", "coarse", "checkpoints"} - _ACTOR_OPTIONS
            if self.method.starts_from_expert and isinstance(self.algorithm, OnPolicyAlgorithm):
                names.discard("noise")
        return names

    def get_preparation_steps(self) -> dict[str, int]:
        step_counts = {
            "--expert-steps": self.expert_step_count,
            "--import-steps": self.import_step_count,
            "--path-steps": self.route_step_count,
            "--demo-steps": self.demo_step_count,
            "--graph-steps": self.graph_step_count,
        }
        return {flag: count for flag, count in step_counts.items() if count is not None}

    def check_budget(self) -> None:
        super().check_budget()
        if self.expert_step_count is not None and self.expert_step_count < self.batch_size:
            raise self.make_budget_error()

    def build_env(self, morph: Morph, task: Task) -> Environment:
        return self.env.build_env(morph, task, self.source_period)

    def with_import(self, imports_policy: bool) -> Self:
        """Returns a copy with or without a budget for distilling the source policy."""
        step_count = self.import_step_count or compute_import_step_count(self.step_count)
        config = dataclasses.replace(self, import_step_count=step_count if imports_policy else None)
        config.check_budget()
        return config

    def with_options(self, overrides: OptionValues) -> Self:
        """Returns a copy with other option values. No default is derived again."""
        values = self.option_values | validate_options(TRANSFER_OPTIONS, overrides)
        config = dataclasses.replace(self.from_options(values), names=self.names, notes=self.notes)
        config.check_budget()
        return config

    def make_expert_config(self) -> SingleRobotConfig:
        """Returns the configuration of the nested run that trains the source's expert."""
        values = self.option_values | {
            "steps": self.expert_step_count,
            "period": self.source_period,
            "network": "mlp",
        }
        if self.demos is None:  # A sparse reward needs a policy that already moves.
            values["reward"] = "dense"
        names = RunNames(title="expert", task=self.names.task, target=self.names.source)
        return dataclasses.replace(SingleRobotConfig.from_options(values), names=names)

    def _with_preparation_steps(self, records_demos: bool) -> Self:
        """Gives each stage that the run has its default budget, and clears that of the others."""
        demo_steps = route_steps = graph_steps = None
        if records_demos:
            demo_steps = self.demo_step_count or _DEFAULT_DEMO_STEPS
        if self.route_name in ROUTE_FINDERS and self.curriculum.uses_route:
            budget = min(ROUTE_FINDERS[self.route_name].default_step_budget, self.step_count // 10)
            route_steps = self.route_step_count or max(budget, _MIN_PATH_STEPS)
        if self.has_graph_network and self.method.starts_from_expert:
            budget = compute_import_step_count(self.step_count - (self.expert_step_count or 0))
            graph_steps = self.graph_step_count or budget
        return dataclasses.replace(
            self,
            demo_step_count=demo_steps,
            route_step_count=route_steps,
            graph_step_count=graph_steps,
        )


METHOD_OPTIONS = get_option_fields(
    *(group for method in METHODS.values() for group in method.option_groups)
)
TRANSFER_OPTIONS = (
    RUN_OPTIONS | get_option_fields(TransferConfig) | METHOD_OPTIONS | ALGORITHM_OPTIONS
)


def compute_import_step_count(step_count: int) -> int:
    """Returns the default share of a budget of `step_count` for distilling a policy."""
    return max(min(_MAX_DEFAULT_IMPORT_STEPS, step_count // 4), _MIN_IMPORT_STEPS)


def _check_unused_options(given: OptionValues, method: Method, trains_expert: bool) -> None:
    if "demos" in given and not (trains_expert or method.uses_demonstrations):
        names = ", ".join(name for name, other in METHODS.items() if other.uses_demonstrations)
        raise InputError(
            "--demos is for a transfer that trains the source's expert first, or for --method "
            f"{names}."
        )
    if "expert_steps" in given and not trains_expert:
        raise InputError("--expert-steps is for a run that trains the source's expert first.")
