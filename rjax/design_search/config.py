"""The options and the configuration of `rjax design`."""

import dataclasses
from typing import Any, ClassVar, Self

from rjax.algorithms.ppo import PPO
from rjax.errors import InputError, get_entry
from rjax.options import (
    OptionValues,
    build_options,
    get_option_fields,
    get_option_values,
    option,
    replace_default,
    select_options,
    validate_options,
)
from rjax.runs.config import RUN_OPTIONS
from rjax.runs.training_config import PolicyTrainingConfig, resolve_training_options

TASK_BY_KIND = {"walker": "dash", "fish": "swim"}
_BACKENDS = {"auto": "native", "native": "native", "mjx": "mjx"}

# All defaults are by public option name.
_PPO_DEFAULTS: dict[str, Any] = {
    "envs": 16,
    "unroll": 16,
    "epochs": 2,
    "minibatches": 4,
    "discount": 0.97,
    "warmup": 1,
}
# An MLP learns only from its own robots, and does not adapt fast enough to a drifting design.
_MLP_DEFAULTS = {
    "network": "mlp",
    "lr": 3e-3,
    "drift": False,
    "elimination": 0.4,
    "perturbation": 1.7,
}
_GRAPH_DEFAULTS = {"network": "graph", "lr": 5e-3, "width": 24, "rounds": 1}
METHOD_DEFAULTS = {
    "nge": _PPO_DEFAULTS | _GRAPH_DEFAULTS,
    "random": _PPO_DEFAULTS | _MLP_DEFAULTS,
    "mlp": _PPO_DEFAULTS | _MLP_DEFAULTS,
}
# A refined robot must find a gait, whose rewards are more delayed than those of a random design.
_REFINEMENT_DEFAULTS_BY_TASK = {
    "dash": {"discount": 0.98, "gae_lambda": 0.9},
    "swim": {"discount": 0.99, "gae_lambda": 0.95},
}
# A slot holds the same limb in all mutants of a refined robot, so per-node weights are inheritable.
_GRAPH_REFINEMENT_DEFAULTS = {"reflexes": True, "width": 16}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvolutionOptions:
    """The options of the evolutionary algorithm."""

    method: str = option(
        "method", "nge", "nge, or a baseline: random (no evolution) or mlp (no graph networks)."
    )
    population_size: int = option(
        "population", 8, "Number of species per generation.", low=2, high=1024
    )
    updates_per_generation: int = option(
        "updates", 24, "Number of PPO updates per policy and generation.", low=2, high=10**6
    )
    first_generation_fraction: float = option(
        "infancy", 0.06, "Fraction of the steps before the first selection.", low=0, high=1
    )
    max_body_count: int = option(
        "nodes", 10, "Maximum number of bodies of a species.", low=2, high=64
    )
    elimination_fraction: float = option(
        "elimination", 0.6, "Fraction of the species that each generation drops.", low=0, high=0.9
    )
    perturbs_survivors: bool = option(
        "drift",
        True,
        "Perturb the survivors too, so that a policy's adaptation to its body is no advantage.",
    )
    perturbation_scale: float = option(
        "perturbation", 1.0, "Scale of the noise on limb attributes.", low=0, high=100
    )
    candidates_per_child: int = option(
        "candidates", 8, "Number of mutants that are ranked for each new species.", low=1, high=1000
    )
    gradient_sharing: float = option(
        "sharing",
        1.0,
        "Weight of the population's mean gradient in the gradient of a graph policy.",
        low=0,
        high=1,
    )
    inherits_parameters: bool = option(
        "inheritance", True, "Initialize a child's policy with its parent's parameters."
    )
    uses_fitness_model: bool = option(
        "pruning", True, "Select among the mutants with a learned model of fitness."
    )
    samples_dropout: bool = option(
        "uncertainty", True, "Rank the mutants under a sampled dropout mask (Thompson sampling)."
    )

    @property
    def validation_update_count(self) -> int:
        """The number of updates in the last generation, which has a finer timestep."""
        return max(self.updates_per_generation // 4, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DesignSearchConfig(PolicyTrainingConfig):
    """The configuration of `rjax design`. `algorithm` is the PPO of each member."""

    command: ClassVar[str] = "design"

    evolution: EvolutionOptions
    step_count: int = option(
        "steps", 10_000_000, "Total number of environment steps of the search.", low=1, high=10**12
    )

    @classmethod
    def resolve(cls, options: OptionValues, *, task_name: str, has_start_robot: bool) -> Self:
        """Validates the options that a user gave, and fills in the defaults."""
        given = validate_options(DESIGN_OPTIONS, options)
        method = given.get("method", EvolutionOptions.method)
        defaults = get_entry("--method", method, METHOD_DEFAULTS)
        uses_mlp = defaults["network"] == "mlp"
        if has_start_robot:
            if method == "random":
                raise InputError("--method random samples every design, so it takes no --from.")
            defaults = defaults | _REFINEMENT_DEFAULTS_BY_TASK[task_name]
            if not uses_mlp:
                defaults |= _GRAPH_REFINEMENT_DEFAULTS

        values = {"steps": cls.step_count, **defaults, **given, "task": task_name}
        if (values["network"] == "mlp") != uses_mlp:
            raise InputError(f"--method {method} does not support --network {values['network']}.")
        values["backend"] = get_entry("--backend", values.get("backend", "auto"), _BACKENDS)
        config = cls.from_options(resolve_training_options(values))
        config.algorithm.validate(observation_size=0, action_size=0, demonstrations=None)
        config.check_budget()
        return config.with_names(task=task_name)

    @classmethod
    def from_options(cls, values: OptionValues, **other_fields: object) -> Self:
        values = {name: value for name, value in values.items() if name in _STORED_OPTION_NAMES}
        evolution = build_options(EvolutionOptions, values)
        return super().from_options(values, evolution=evolution, **other_fields)

    def to_options(self) -> dict[str, Any]:
        values = super().to_options() | get_option_values(self.evolution)
        return {name: value for name, value in values.items() if name in _STORED_OPTION_NAMES}

    @property
    def batch_size(self) -> int:
        """The number of environment steps in one update of the whole population."""
        return self.evolution.population_size * self.algorithm.rollout_size

    def list_effective_options(self) -> set[str]:
        names, evolution = super().list_effective_options(), self.evolution
        if evolution.method == "random":
            names -= {"drift", "perturbation", "inheritance", "pruning"}
        if evolution.method == "random" or not evolution.uses_fitness_model:
            names -= {"candidates", "uncertainty"}
        if not (self.has_graph_network and evolution.inherits_parameters):
            names.discard("sharing")
        return names

    def check_budget(self) -> None:
        evolution = self.evolution
        min_update_count = evolution.updates_per_generation + evolution.validation_update_count
        if self.iteration_count < min_update_count:
            raise InputError(
                f"--steps {self.step_count} is too few: one generation and the final validation "
                f"take {min_update_count * self.batch_size} steps. "
                "Lower --population, --envs, --unroll or --updates."
            )
        super().check_budget()


_EVOLUTION_OPTIONS = get_option_fields(EvolutionOptions)
_CONFIG_OPTIONS = get_option_fields(DesignSearchConfig)
_PPO_OPTIONS = {
    name: replace_default(field, METHOD_DEFAULTS["nge"].get(name, field.default))
    for name, field in get_option_fields(PPO).items()
    if not name.startswith(("demo", "expert"))
}
DESIGN_OPTIONS = {
    "method": _EVOLUTION_OPTIONS["method"],
    "steps": _CONFIG_OPTIONS["steps"],
    "backend": replace_default(
        RUN_OPTIONS["backend"], "auto", "The physics backend: native or mjx. auto means native."
    ),
    **_EVOLUTION_OPTIONS,
    **select_options(_CONFIG_OPTIONS, "seed", "episodes", "checkpoints"),
    **_PPO_OPTIONS,
    "network": replace_default(
        _PPO_OPTIONS["network"], "graph", "For nge: graph (NerveNet) or graph++ (recurrent)."
    ),
}
_STORED_OPTION_NAMES = {*DESIGN_OPTIONS, "task", "reward", "learner"}
