"""The evolutionary loop: train every member briefly, drop the worst, and mutate the others."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypedDict

import jax
import numpy as np
from numpy.random import Generator

from rjax.algorithms.base import Metrics
from rjax.design_search.compiled_design import CompiledDesign
from rjax.design_search.config import DesignSearchConfig, EvolutionOptions
from rjax.design_search.fitness_model import (
    init_fitness_model,
    predict_fitness,
    train_fitness_model,
)
from rjax.design_search.history import Generation, Origin, SearchHistory, SpeciesRecord
from rjax.design_search.population import Population
from rjax.design_search.species.design_space import DesignSpace
from rjax.design_search.species.mutations import (
    Mutation,
    perturb_attributes,
    sample_mutant,
    sample_species,
)
from rjax.design_search.species.tree import Species
from rjax.errors import TrainingError
from rjax.networks.nervenet import Graph
from rjax.networks.optimizer import OptimizedParams
from rjax.tasks.base import Task
from rjax.training.state import TrainState
from rjax.utils.trees import stack_trees

TIMESTEP_REFINEMENT = 4  # the factor by which validation and the exported robot divide the timestep
_MAX_FITNESS_DATA_GENERATIONS = 100
_MAX_COMPILE_FAILURES_PER_GENERATION = 10_000
_DESIGN_CACHE_SIZE = 4096


class SearchState(TypedDict):
    """The arrays in a checkpoint. The keys are stored."""

    population: TrainState
    fitness: OptimizedParams


class _Candidate(NamedTuple):
    """A species that is not yet in the history."""

    species: Species
    origin: Origin | Mutation
    parent_index: int | None = None  # of the member of the previous generation


class EvolutionarySearch:
    """A search between two generations. `state` and `history` suffice to resume it.

    The last generation is a validation: the same species train briefly at a finer timestep, and no
    fitness can increase. A design that exploits integration error therefore does not win.

    Attributes:
        update_boundaries: The number of updates before each generation, followed by the total.
        compile_design: A cached `CompiledDesign.from_species` for this design space.
    """

    def __init__(self, design_space: DesignSpace, task: Task, config: DesignSearchConfig) -> None:
        self._design_space, self._config, self._options = design_space, config, config.evolution
        self._horizon = task.horizon
        self._compile_failure_count = 0  # in the current generation
        self.history = SearchHistory()
        self.population = Population(
            design_space,
            task,
            backend=config.env.backend,
            config=config.train_config,
            size=config.evolution.population_size,
        )
        self.update_boundaries = _compute_update_boundaries(self._options, config.iteration_count)
        self.compile_design = functools.lru_cache(_DESIGN_CACHE_SIZE)(
            functools.partial(CompiledDesign.from_species, design_space)
        )
        example_design = self.compile_design(sample_species(design_space, np.random.default_rng(0)))
        key = jax.random.PRNGKey(config.seed)
        self._fitness_model = init_fitness_model(key, example_design.graph)

    @property
    def state(self) -> SearchState:
        return {"population": self.population.states, "fitness": self._fitness_model}

    @state.setter
    def state(self, state: SearchState) -> None:
        self.population.states, self._fitness_model = state["population"], state["fitness"]

    @property
    def generation_index(self) -> int:
        """The index of the next generation, which is the number of completed ones."""
        return len(self.history.generations)

    @property
    def total_generation_count(self) -> int:
        return len(self.update_boundaries) - 1

    def get_design(self, species_id: int) -> CompiledDesign:
        """Returns the compiled design of a species in the history."""
        return self.compile_design(self.history.records[species_id].species)

    def run_generation(self) -> Metrics:
        """Selects, trains and scores one generation. Returns its metrics as [update, member].

        Raises:
            TrainingError: If all members diverge, or if no mutant compiles.
        """
        index, generations = self.generation_index, self.history.generations
        rng = np.random.default_rng([self._config.seed, index])
        self._compile_failure_count = 0
        is_validation = index == self.total_generation_count - 1
        if index == 0:
            species_ids = [
                self._record_species(self._sample_founder(member_index, rng))
                for member_index in range(self.population.size)
            ]
        elif is_validation:
            species_ids = generations[-1].species_ids
        else:
            species_ids = self._replace_worst_members(rng)

        options = self._options
        metrics = self.population.train(
            [self.get_design(species_id) for species_id in species_ids],
            update_count=self.update_boundaries[index + 1] - self.update_boundaries[index],
            gradient_sharing=options.gradient_sharing if options.inherits_parameters else 0.0,
            timestep_refinement=TIMESTEP_REFINEMENT if is_validation else 1,
        )
        fitness = _compute_fitness(np.asarray(metrics["reward"]), self._horizon)
        if is_validation:
            fitness = np.minimum(fitness, np.array(generations[-1].fitness, float))
        generation = Generation(
            species_ids=species_ids,
            fitness=[None if np.isnan(value) else round(value, 2) for value in fitness.tolist()],
            compile_failure_count=self._compile_failure_count,
        )
        generations.append(generation)
        if not generation.ranking:
            raise TrainingError(f"every species of generation {index + 1} diverged.")
        return metrics

    @property
    def _noise_scale(self) -> float:
        """The scale of perturbations. It anneals with the learning rate, so designs converge."""
        progress = self.update_boundaries[self.generation_index] / self.update_boundaries[-1]
        anneal_fraction = (1 - progress) / self._config.algorithm.anneal_phase_fraction
        return self._options.perturbation_scale * (0.2 + 0.8 * min(anneal_fraction, 1))

    def _replace_worst_members(self, rng: Generator) -> list[int]:
        """Replaces the eliminated members, and returns the species ID of every member."""
        options, previous = self._options, self.history.generations[-1]
        survivor_count = max(round((1 - options.elimination_fraction) * self.population.size), 1)
        survivors = previous.ranking[:survivor_count]
        eliminated = [index for index in range(self.population.size) if index not in survivors]

        replacements: dict[int, _Candidate]  # by member index
        if options.method == "random":
            replacements = {index: self._sample_founder(index, rng) for index in eliminated}
        else:
            children = self._select_children(survivors, len(eliminated), rng)
            replacements = dict(zip(eliminated, children, strict=True))
            if options.perturbs_survivors:
                replacements |= {index: self._perturb_survivor(index, rng) for index in survivors}

        species_ids = list(previous.species_ids)
        parameter_sources = {}
        for index, candidate in replacements.items():
            species_ids[index] = self._record_species(candidate)
            parameter_sources[index] = self._get_parameter_source(candidate)
        self.population.reset_members(parameter_sources, self.generation_index)
        return species_ids

    def _get_parameter_source(self, candidate: _Candidate) -> int | None:
        """Returns the index of the member whose parameters `candidate` inherits, if any."""
        if candidate.origin is Origin.DRIFT:
            return candidate.parent_index
        # The parameters of an MLP fit only the tree that they were trained on.
        is_compatible = self._config.has_graph_network or candidate.origin is Mutation.PERTURB
        if self._options.inherits_parameters and is_compatible:
            return candidate.parent_index
        return None

    def _sample_founder(self, member_index: int, rng: Generator) -> _Candidate:
        """Returns a species without a parent. Member 0 is the start robot, if there is one."""
        space = self._design_space
        if space.start_robot is None:
            return self._sample_valid(lambda: _Candidate(sample_species(space, rng), Origin.RANDOM))
        if member_index == 0:
            return _Candidate(space.start_species, Origin.START_ROBOT)
        return self._sample_valid(
            lambda: _Candidate(*sample_mutant(space, space.start_species, rng, self._noise_scale))
        )

    def _perturb_survivor(self, member_index: int, rng: Generator) -> _Candidate:
        def sample_candidate() -> _Candidate:
            species = perturb_attributes(self._get_species(member_index), rng, self._noise_scale)
            return _Candidate(species, Origin.DRIFT, member_index)

        return self._sample_valid(sample_candidate)

    def _select_children(
        self, ranked_survivors: list[int], child_count: int, rng: Generator
    ) -> list[_Candidate]:
        """Returns `child_count` mutants of the members `ranked_survivors`."""
        options = self._options

        def sample_candidate() -> _Candidate:
            # Binary tournament selection.
            parent_index = ranked_survivors[min(rng.integers(len(ranked_survivors), size=2))]
            parent = self._get_species(parent_index)
            child, mutation = sample_mutant(self._design_space, parent, rng, self._noise_scale)
            return _Candidate(child, mutation, parent_index)

        if not options.uses_fitness_model or child_count == 0:
            return [self._sample_valid(sample_candidate) for _ in range(child_count)]
        candidate_count = child_count * options.candidates_per_child
        candidates = [self._sample_valid(sample_candidate) for _ in range(candidate_count)]
        past_graphs, past_fitness = self._collect_fitness_data()
        self._fitness_model = train_fitness_model(
            self._fitness_model, past_graphs, past_fitness, rng
        )
        predicted_fitness = predict_fitness(
            self._fitness_model,
            stack_trees([self.compile_design(candidate.species).graph for candidate in candidates]),
            dropout_rng=rng if options.samples_dropout else None,
        )
        return [candidates[index] for index in np.argsort(-predicted_fitness)[:child_count]]

    def _collect_fitness_data(self) -> tuple[Graph, np.ndarray]:
        """Returns recent graphs and their fitness as [generation, member]. Divergence is -inf."""
        generations = self.history.generations[-_MAX_FITNESS_DATA_GENERATIONS:]
        graphs = []
        for generation in generations:
            designs = map(self.get_design, generation.species_ids)
            graphs.append(stack_trees([design.graph for design in designs]))
        fitness = np.array([generation.fitness for generation in generations], float)
        return stack_trees(graphs), np.nan_to_num(fitness, nan=-np.inf)

    def _sample_valid(self, sample_candidate: Callable[[], _Candidate]) -> _Candidate:
        """Samples until a candidate compiles, and counts those that do not."""
        while self._compile_failure_count < _MAX_COMPILE_FAILURES_PER_GENERATION:
            try:
                candidate = sample_candidate()
                self.compile_design(candidate.species)
            except ValueError:
                self._compile_failure_count += 1
            else:
                return candidate
        raise TrainingError(
            f"{self._compile_failure_count:,} mutants of one generation failed to compile."
        )

    def _get_species(self, member_index: int) -> Species:
        """Returns the species of a member of the previous generation."""
        species_id = self.history.generations[-1].species_ids[member_index]
        return self.history.records[species_id].species

    def _record_species(self, candidate: _Candidate) -> int:
        """Adds `candidate` to the history, and returns its species ID."""
        parent_id = None
        if candidate.parent_index is not None:
            parent_id = self.history.generations[-1].species_ids[candidate.parent_index]
        record = SpeciesRecord(
            species=candidate.species,
            generation_index=self.generation_index,
            parent_id=parent_id,
            origin=candidate.origin,
        )
        self.history.records.append(record)
        return len(self.history.records) - 1


def _compute_update_boundaries(options: EvolutionOptions, total_update_count: int) -> list[int]:
    """Splits the updates evenly into generations, merges the first few, and adds the validation."""
    update_count = total_update_count - options.validation_update_count
    boundary_count = update_count // options.updates_per_generation + 1
    boundaries = np.linspace(0, update_count, boundary_count).round().astype(int).tolist()
    merged_count = round(options.first_generation_fraction * boundary_count)
    del boundaries[1 : min(merged_count, boundary_count - 1)]
    return [*boundaries, total_update_count]


def _compute_fitness(rewards: np.ndarray, horizon: int) -> np.ndarray:
    """Returns each member's return in the second half of a generation, or NaN if it diverged.

    `rewards` has the mean reward per step as [update, member], with NaN after a divergence.
    """
    fitness = horizon * rewards[len(rewards) // 2 :].mean(axis=0, dtype=float)
    return np.where(np.isfinite(rewards).all(axis=0), fitness, np.nan)
