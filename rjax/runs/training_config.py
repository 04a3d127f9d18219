"""The configuration of runs that train one policy, and that of `rjax train`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from rjax.algorithms.base import Algorithm
from rjax.algorithms.on_policy import OnPolicyAlgorithm
from rjax.algorithms.ppo import NETWORK_NAMES, PPO
from rjax.algorithms.registry import ALGORITHMS
from rjax.curricula.constant import TargetOnlyCurriculum
from rjax.errors import InputError, get_entry
from rjax.options import (
    OptionValues,
    build_options,
    get_option_fields,
    get_option_values,
    option,
    override_default,
    validate_options,
)
from rjax.physics.registry import BACKEND_NAMES, has_accelerator
from rjax.runs.config import RUN_OPTIONS, EnvConfig, RunConfig, TaskOptions
from rjax.runs.tensorboard import check_tensorboard_installed
from rjax.tasks.base import Task
from rjax.tasks.goals import GoalTask
from rjax.tasks.loading import make_task
from rjax.tasks.registry import get_builtin_task
from rjax.training.state import TrainConfig

DEFAULT_ALGORITHM = "ppo"
ACCELERATOR_BUDGET_FACTOR = 8
_MAX_ITERATION_COUNT = 2**31 - 1  # The iteration counter is an int32.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyTrainingConfig(RunConfig):
    """The configuration of a run that trains one policy with one algorithm."""

    algorithm: Algorithm
    algorithm_name: str = option(
        "learner", DEFAULT_ALGORITHM, f"The RL algorithm: {', '.join(ALGORITHMS)}."
    )
    step_count: int = option(
        "steps",
        None,
        "Total budget of environment steps. Defaults to 3,000,000; 300,000 with sac or td3; "
        f"400,000 with ddpg; or a hand task's own. It is {ACCELERATOR_BUDGET_FACTOR} times larger "
        "on a GPU or TPU, and twice as large if the source's expert is trained too.",
        low=0,
        high=10**12,
    )
    coarse_fraction: float = override_default(TrainConfig, "coarse", TrainConfig.coarse_fraction)
    checkpoint_count: int = option(
        "checkpoints", 10, "Number of evenly spaced checkpoints. All are kept.", low=1, high=10_000
    )
    writes_tensorboard: bool = option("tensorboard", False, "Also write TensorBoard event files.")

    @classmethod
    def from_options(cls, values: OptionValues, **other_fields: object) -> Self:
        algorithm_name = values.get("learner", DEFAULT_ALGORITHM)
        algorithm = build_options(get_entry("--learner", algorithm_name, ALGORITHMS), values)
        env = EnvConfig.from_options(values)
        return build_options(cls, values, env=env, algorithm=algorithm, **other_fields)

    def to_options(self) -> dict[str, Any]:
        return self.env.to_options() | get_option_values(self, self.algorithm)

    @property
    def batch_size(self) -> int:
        """The number of environment steps per iteration."""
        return self.algorithm.rollout_size

    @property
    def iteration_count(self) -> int:
        return (self.step_count - self.preparation_step_count) // self.batch_size

    @property
    def planned_step_count(self) -> int:
        return self.iteration_count * self.batch_size

    @property
    def train_config(self) -> TrainConfig:
        """The hyperparameters that the compiled train step reads."""
        return TrainConfig(
            algorithm=self.algorithm,
            curriculum=TargetOnlyCurriculum(),
            iteration_count=self.iteration_count,
            seed=self.seed,
            coarse_fraction=self.coarse_fraction,
        )

    @property
    def has_graph_network(self) -> bool:
        return isinstance(self.algorithm, PPO) and self.algorithm.network != "mlp"

    @property
    def may_skip_training(self) -> bool:
        """Whether the run has a result without any update, by behavior cloning."""
        return False

    @property
    def default_options(self) -> dict[str, Any]:
        groups = type(self), type(self.algorithm)
        defaults = {k: f.default for k, f in (RUN_OPTIONS | get_option_fields(*groups)).items()}
        return defaults | get_task_defaults(
            get_builtin_task(self.env.task.name), self.algorithm_name
        )

    def list_effective_options(self) -> set[str]:
        names = super().list_effective_options()
        if not self.has_graph_network:
            names -= {"rounds", "reflexes"}
        if "hindsight" in names and not isinstance(self.env.task.make_task(), GoalTask):
            names.remove("hindsight")
        if not names & {"demos", "demo_steps"}:
            names -= {"demo_weight", "demo_half_life"}
        return names

    def get_preparation_steps(self) -> dict[str, int]:
        """Returns the steps of each stage before training, by its name in error messages."""
        return {}

    @property
    def preparation_step_count(self) -> int:
        return sum(self.get_preparation_steps().values())

    def check_budget(self) -> None:
        """Raises `InputError` unless the step budget gives a valid number of updates."""
        if self.iteration_count > _MAX_ITERATION_COUNT:
            raise InputError(f"--steps {self.step_count} is more than 2³¹ updates. Raise --envs.")
        required_step_count = 0 if self.may_skip_training else self.batch_size
        if self.step_count - self.preparation_step_count < required_step_count:
            raise self.make_budget_error()

    def make_budget_error(self) -> InputError:
        stages = [f"{name} takes {count}" for name, count in self.get_preparation_steps().items()]
        breakdown = f", of which {' and '.join(stages)}," if stages else ""
        return InputError(
            f"--steps {self.step_count}{breakdown} is too few: one update takes --envs × --unroll "
            f"= {self.batch_size} steps."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SingleRobotConfig(PolicyTrainingConfig):
    """The configuration of `rjax train`."""

    command: ClassVar[str] = "train"

    demos: str | None = option(
        "demos", None, "Demonstrations: an .npz file, a Minari directory, or minari:ID."
    )

    @classmethod
    def resolve(cls, options: OptionValues, *, accelerator: bool | None = None) -> Self:
        """Validates the options that a user gave, and fills in the defaults."""
        given = validate_options(TRAIN_OPTIONS, options)
        config = cls.from_options(resolve_training_options(given, accelerator=accelerator))
        if config.has_graph_network and config.demos:
            raise InputError(f"--network {given['network']} does not learn from demonstrations.")
        config.check_budget()
        return config.with_names(task=format_task_name(config.env.task.name))

    @property
    def may_skip_training(self) -> bool:
        return self.demos is not None and self.step_count == 0

    def get_comparison_settings(self) -> dict[str, Any]:
        return self.option_values | {"method": "scratch"}


# PPO comes last, so that its defaults and help texts are the ones that `--help` shows.
ALGORITHM_OPTIONS = get_option_fields(*ALGORITHMS.values(), PPO)
TRAIN_OPTIONS = RUN_OPTIONS | get_option_fields(SingleRobotConfig) | ALGORITHM_OPTIONS


def format_task_name(name: str) -> str:
    """Returns the display name of a task: the class name for an instance, or else `name`."""
    return name.split(":")[1] if name.startswith("instance:") else name


def get_task_defaults(task: Task | None, algorithm_name: str) -> dict[str, Any]:
    """Returns the defaults that the algorithm and then the task override, by option name."""
    defaults = dict(ALGORITHMS[algorithm_name].defaults)
    if task is not None:
        defaults["learner"] = task.default_algorithm or DEFAULT_ALGORITHM
        defaults |= task.get_option_defaults(algorithm_name)
    return defaults


def resolve_training_options(
    given: OptionValues,
    *,
    accelerator: bool | None = None,
    trains: bool = True,
    trains_expert: bool = False,
    uses_task_budget: bool = False,
    method_defaults: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Adds the defaults that depend on the task, the algorithm and the hardware.

    Args:
        given: Validated options that the user gave. They take precedence.
        accelerator: Whether the run has a GPU or TPU. By default, whether this process has one.
        trains: False if the run takes no update, whatever its budget.
        trains_expert: Whether the budget also covers the training of the source's expert.
        uses_task_budget: Whether an on-policy run takes the task's step budget by default.
        method_defaults: Defaults that take precedence over the task's.
    """
    task = make_task(build_options(TaskOptions, given).name)
    algorithm_name = given.get("learner") or task.default_algorithm or DEFAULT_ALGORITHM
    is_on_policy = issubclass(get_entry("--learner", algorithm_name, ALGORITHMS), OnPolicyAlgorithm)
    if not is_on_policy and (not trains or given.get("steps") == 0):
        # An off-policy actor ends in tanh, which would distort a clone that is never trained.
        algorithm_name, is_on_policy = "ppo", True
    _check_network(given.get("network", "mlp"), algorithm_name)
    if given.get("tensorboard"):
        check_tensorboard_installed()
    algorithm_class = ALGORITHMS[algorithm_name]
    task_defaults = get_task_defaults(task, algorithm_name)

    # A batch size that the task or the algorithm fixes is too small to gain from an accelerator.
    can_scale_batch = (
        bool(algorithm_class.get_accelerator_defaults(1)) and "envs" not in task_defaults
    )
    if accelerator is None:
        accelerator = has_accelerator()
    backends = {"auto": "mjx" if accelerator and can_scale_batch else "native"}
    backends |= {name: name for name in BACKEND_NAMES}
    backend = get_entry("--backend", given.get("backend", "auto"), backends)
    scales_batch = accelerator and can_scale_batch and backend != "native"

    budget = algorithm_class.default_step_budget
    if uses_task_budget and is_on_policy and task.default_step_budget:
        budget = task.default_step_budget
    if scales_batch:
        budget *= ACCELERATOR_BUDGET_FACTOR
    values = {"steps": 2 * budget if trains_expert else budget, **given}
    values |= {"learner": algorithm_name, "backend": backend}
    if trains_expert:
        values.setdefault("expert_steps", max(values["steps"] // 2, 1))
    if scales_batch:
        step_count = values["steps"] - values.get("expert_steps", 0)
        values = algorithm_class.get_accelerator_defaults(step_count, values.get("envs")) | values
    return {**task_defaults, **(method_defaults or {}), **values}


def _check_network(network: str, algorithm_name: str) -> None:
    get_entry("--network", network, dict.fromkeys(NETWORK_NAMES))
    if network != "mlp" and algorithm_name != "ppo":
        raise InputError(f"--network {network} needs --learner ppo.")
