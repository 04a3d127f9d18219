"""The figures of a design search: the best designs, the winner's lineage, and fitness charts."""

import itertools

import numpy as np

from rjax.design_search.config import DesignSearchConfig
from rjax.design_search.evolution import TIMESTEP_REFINEMENT, EvolutionarySearch
from rjax.design_search.history import STORED_ORIGIN_NAMES, SearchHistory
from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.reporting.charts import Band, plot_bands, plot_family_tree
from rjax.reporting.html import Figures, make_svg_url, make_webp_url
from rjax.reporting.rendering import build_episode_scenes, render_animations
from rjax.reporting.scene import Scene
from rjax.rollouts.evaluation import EpisodeBatch, evaluate_policy
from rjax.utils.interrupts import defer_interrupt

_ANIMATED_DESIGN_COUNT = 3
_MAX_ANCESTOR_COUNT = 6


def draw_search_figures(
    search: EvolutionarySearch,
    config: DesignSearchConfig,
    winner_env: Environment,
    winner_episodes: EpisodeBatch,
) -> dict[str, Figures]:
    """Returns the figures of a finished search, by section heading."""
    lineage = search.history.get_lineage(search.history.generations[-1].best_species_id)
    return {
        "Best designs": _animate_best_designs(search, config, winner_env, winner_episodes),
        "Lineage of the winner": _draw_ancestors(search, lineage),
        "Search progress": {
            "Fitness by generation": make_svg_url(_plot_fitness(search.history)),
            "The family tree, with the winner's lineage highlighted": make_svg_url(
                _plot_family_tree(search.history, lineage)
            ),
        },
    }


def _animate_best_designs(
    search: EvolutionarySearch,
    config: DesignSearchConfig,
    winner_env: Environment,
    winner_episodes: EpisodeBatch,
) -> Figures:
    generation, scenes = search.history.generations[-1], {}
    for rank, member_index in enumerate(generation.ranking[:_ANIMATED_DESIGN_COUNT]):
        species_id = generation.species_ids[member_index]
        design = search.get_design(species_id)
        robot = design.species_robot.refine_timestep(TIMESTEP_REFINEMENT)
        if rank == 0:
            episodes = winner_episodes
        else:
            env = config.build_env(Morph.from_robot(robot), winner_env.task).make_nominal_env()
            with defer_interrupt():
                policy = search.population.extract_policy(member_index, design)
                episodes = evaluate_policy(env, policy, np.ones(1), seed=0)
        caption = f"Species {species_id}, with a fitness of {generation.fitness[member_index]:,.0f}"
        scenes[caption] = build_episode_scenes(
            robot.structure, episodes, episodes.median_index, winner_env.period
        )
    return _render_figures(scenes)


def _draw_ancestors(search: EvolutionarySearch, lineage: list[int]) -> Figures:
    scenes = {}
    indices = np.linspace(0, len(lineage) - 1, _MAX_ANCESTOR_COUNT).round().astype(int)
    for index in np.unique(indices):
        species_id = lineage[index]
        record = search.history.records[species_id]
        structure = search.get_design(species_id).species_robot.robot.structure
        origin = STORED_ORIGIN_NAMES[record.origin]
        caption = f"Species {species_id}, generation {record.generation_index + 1}: {origin}"
        scenes[caption] = [Scene.from_qpos(structure, structure.home_qpos)]
    return _render_figures(scenes)


def _render_figures(scenes: dict[str, list[Scene]]) -> Figures:
    return {caption: make_webp_url(frames) for caption, frames in render_animations(scenes).items()}


def _plot_fitness(history: SearchHistory) -> bytes:
    generation_numbers = np.arange(len(history.generations)) + 1
    best, median, worst = np.transpose(
        [np.quantile(generation.ranked_fitness, [1, 0.5, 0]) for generation in history.generations]
    )
    bands = {
        "median": Band(generation_numbers, median, low=worst, high=best),
        "best": Band(generation_numbers, best, low=best, high=best),
    }
    return plot_bands(bands, "generation", "fitness")


def _plot_family_tree(history: SearchHistory, lineage: list[int]) -> bytes:
    """Draws an edge to each member from itself or its parent in the previous generation."""
    edges, species_ids = [], []
    for number, (previous, current) in enumerate(itertools.pairwise(history.generations), start=1):
        previous_fitness = previous.fitness_by_species_id
        for species_id, fitness in current.fitness_by_species_id.items():
            if species_id in previous_fitness:
                start_fitness = previous_fitness[species_id]
            else:
                parent_id = history.records[species_id].parent_id
                start_fitness = None if parent_id is None else previous_fitness[parent_id]
            edges.append([(number, start_fitness), (number + 1, fitness)])
            species_ids.append(species_id)
    return plot_family_tree(np.array(edges, float), np.isin(species_ids, lineage))
