"""The fitness model, on a fitness that C MuJoCo computes."""

import jax
import numpy as np
from scipy.stats import spearmanr

from rjax.design_search.compiled_design import CompiledDesign
from rjax.design_search.fitness_model import (
    init_fitness_model,
    predict_fitness,
    train_fitness_model,
)
from rjax.design_search.species.mutations import sample_species
from rjax.utils.trees import index_tree, stack_trees
from tests.support.design_spaces import DESIGN_SPACES
from tests.support.oracles import simulate_steps


def measure_trunk_height(design):
    """Returns the height of the trunk after 10 steps at the maximum control."""
    model = design.species_robot.robot.model
    return simulate_steps(model, model.qpos0, np.zeros(model.nv), np.ones(model.nu), 10).xpos[1, 2]


def test_fitness_model_ranks_held_out_species_better_than_chance():
    design_space, rng = DESIGN_SPACES["walker"], np.random.default_rng(0)
    designs = [
        CompiledDesign.from_species(design_space, sample_species(design_space, rng))
        for _ in range(200)
    ]
    graphs = stack_trees([design.graph for design in designs])
    heights = np.array([measure_trunk_height(design) for design in designs])
    train_graphs, train_heights = index_tree((graphs, heights), np.arange(160).reshape(20, 8))
    test_graphs, test_heights = index_tree((graphs, heights), np.s_[160:])

    model = init_fitness_model(jax.random.PRNGKey(0), designs[0].graph)
    for _ in range(8):
        model = train_fitness_model(model, train_graphs, train_heights, rng)
    predictions = predict_fitness(model, test_graphs, dropout_rng=None)
    # The 99th percentile for a random ranking is 0.37.
    assert spearmanr(predictions, test_heights).statistic > 0.5
    assert not np.allclose(predictions, predict_fitness(model, test_graphs, dropout_rng=rng))
