"""The parts of a run's configuration that every command has."""

import abc
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Self

from rjax.envs.environment import Environment
from rjax.envs.factory import ControlOptions, build_env
from rjax.envs.randomization import RandomizationOptions
from rjax.errors import InputError, get_entry
from rjax.morphology.loaders.urdf import UrdfOptions
from rjax.morphology.morph import Morph
from rjax.options import (
    OptionValues,
    build_options,
    format_arguments,
    get_option_fields,
    get_option_values,
    option,
    override_default,
    select_options,
)
from rjax.physics.base import FidelityOptions
from rjax.physics.registry import BACKEND_NAMES
from rjax.tasks.base import Task
from rjax.tasks.loading import make_task
from rjax.tasks.registry import BUILTIN_TASKS
from rjax.training.state import TrainConfig
from rjax.utils.redaction import redact_text


@dataclasses.dataclass(frozen=True)
class TaskOptions:
    """The options that select a task and override its control settings."""

    name: str = option("task", None, f"The task: FILE.py:CLASS, or {', '.join(BUILTIN_TASKS)}.")
    reward: str = option("reward", "dense", "The reward variant: dense or sparse.")
    period: float | None = override_default(ControlOptions, "period", None)
    servo_span: float | None = override_default(ControlOptions, "servo_span", None)
    policy_spec: str | None = option(
        "policy_spec",
        None,
        "For velocity: the policy's spec, as TOML or deploy.yaml. By default, it is read from the "
        "policy's metadata or directory.",
    )
    stiffness: str | None = option(
        "kp",
        None,
        "For velocity: the target's PD stiffness in N·m/rad, as one number or as "
        "'*hip*=60,*knee*=80'. By default, its file's, or else the source's scaled by size.",
    )
    damping: str | None = option(
        "kd", None, "For velocity: the target's PD damping in N·m·s/rad, given as for --kp."
    )
    reward_weights: str | None = option(
        "reward_weights", None, "For velocity: the weights of costs, as in 'energy=0.2,slip=0'."
    )

    def __post_init__(self) -> None:
        if not self.name:
            raise InputError(f"--task is missing. Choose from: {', '.join(BUILTIN_TASKS)}.")

    def make_task(self) -> Task:
        return make_task(self.name, self.reward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """Everything that defines an environment except its robots."""

    task: TaskOptions
    urdf: UrdfOptions
    randomization: RandomizationOptions
    fidelity: FidelityOptions
    backend: str = option(
        "backend", "auto", "The physics backend: mjx, native, warp, or auto to choose by device."
    )

    @classmethod
    def from_options(cls, values: OptionValues) -> Self:
        """Builds the config from option values in which `backend` is no longer "auto"."""
        config = build_options(
            cls,
            values,
            task=build_options(TaskOptions, values),
            urdf=build_options(UrdfOptions, values),
            randomization=build_options(RandomizationOptions, values),
            fidelity=build_options(FidelityOptions, values),
        )
        get_entry("--backend", config.backend, dict.fromkeys(BACKEND_NAMES))
        return config

    def to_options(self) -> dict[str, Any]:
        return get_option_values(self.task, self, self.urdf, self.randomization, self.fidelity)

    def build_env(self, morph: Morph, task: Task, source_period: float | None) -> Environment:
        """Returns the environment of `task` on `morph`. `source_period` applies at α = 0."""
        return build_env(
            morph,
            task,
            backend=self.backend,
            fidelity=self.fidelity,
            periods=(source_period, self.task.period),
            randomization=self.randomization,
            servo_span=self.task.servo_span,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunNames:
    """The inputs of a run as the user named them. They are for display only."""

    title: str = ""
    task: str = ""
    source: str | None = None
    target: str | None = None
    pair: str | None = None
    policy: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(abc.ABC):
    """The base of each command's configuration. Robots and policies are separate files.

    Attributes:
        command: The command that creates runs of this class.
        names: Display names of the inputs.
        notes: What rjax added to the robots or approximates, one sentence each.
        argv: The arguments after the command name. Empty if they follow from the options.
    """

    command: ClassVar[str]

    env: EnvConfig
    names: RunNames = RunNames()
    notes: Sequence[str] = ()
    argv: Sequence[str] = ()
    seed: int = override_default(TrainConfig, "seed", 0)
    episode_count: int = option(
        "episodes", 20, "Number of evaluation episodes per score.", low=1, high=10_000
    )

    @classmethod
    @abc.abstractmethod
    def from_options(cls, values: OptionValues) -> Self:
        """Builds the config from option values by public name. Other entries are ignored."""

    @abc.abstractmethod
    def to_options(self) -> dict[str, Any]:
        """Returns every option that the run reads, by public name. Unset ones are `None`."""

    @property
    @abc.abstractmethod
    def planned_step_count(self) -> int:
        """An upper bound on `steps` in the last row of `metrics.csv`."""

    @property
    def preparation_step_count(self) -> int:
        """The environment steps of the budget that are spent before training starts."""
        return 0

    @property
    def option_values(self) -> dict[str, Any]:
        """The options that are set, by public name."""
        return {name: value for name, value in self.to_options().items() if value is not None}

    @property
    def default_options(self) -> dict[str, Any]:
        """The default values on a CPU of the options that have one, by public name."""
        return {}

    @property
    def redacted_notes(self) -> list[str]:
        """The notes without absolute paths or the user's name."""
        names = [name for name in dataclasses.astuple(self.names) if name]
        return [redact_text(note, names) for note in self.notes]

    def list_effective_options(self) -> set[str]:
        """Returns the public names of the options that have an effect on this run."""
        names = set(self.option_values)
        if self.env.backend != "mjx":
            names.discard("solver_iterations")
        if self.env.backend == "native":
            names.discard("contacts")
        return names

    def get_comparison_settings(self) -> dict[str, Any]:
        """Returns the settings by which `rjax report` tells runs apart."""
        return self.option_values

    def build_env(self, morph: Morph, task: Task) -> Environment:
        """Returns the environment of this run for the loaded robots and task."""
        return self.env.build_env(morph, task, self.env.task.period)

    def with_names(self, **names: Any) -> Self:
        """Returns a copy in which the given fields of `names` are replaced."""
        return dataclasses.replace(self, names=dataclasses.replace(self.names, **names))

    def with_argv(self, arguments: Sequence[str], given_names: Collection[str]) -> Self:
        """Returns a copy whose `argv` is `arguments`, then the options that the user gave."""
        argv, values = list(arguments), self.option_values
        for name in given_names:
            if name in values:
                argv += format_arguments(name, values[name])
        return dataclasses.replace(self, argv=argv)

    def format_command(self) -> list[str]:
        """Returns a command line that starts the same run."""
        if self.argv:
            return ["rjax", self.command, *self.argv]
        names, defaults = self.names, self.default_options
        robots = [names.pair] if names.pair else [names.source, names.target]
        argv = ["rjax", self.command, *filter(None, robots)]
        if names.policy:
            argv += ["--policy", names.policy]
        for name, value in (self.option_values | {"task": names.task}).items():
            if value != defaults.get(name):
                argv += format_arguments(name, value)
        return argv


RUN_OPTIONS = get_option_fields(
    TaskOptions, EnvConfig, UrdfOptions, RandomizationOptions, FidelityOptions, RunConfig
)
# The options of commands that simulate a task without training.
ENV_OPTIONS = (
    get_option_fields(TaskOptions)
    | select_options(RUN_OPTIONS, "seed")
    | get_option_fields(UrdfOptions)
)
