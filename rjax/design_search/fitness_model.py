"""A graph network that predicts fitness, to select among mutants without training them.

One dropout mask represents one sample from the posterior over models, and ranks all mutants of a
generation. This is Thompson sampling: designs with uncertain fitness are also tried.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from numpy.random import Generator
from scipy.stats import rankdata

from rjax.networks.nervenet import Graph, NerveNet
from rjax.networks.optimizer import OptimizedParams
from rjax.utils.trees import index_tree

_NODE_STATE_SIZE = 16
_HIDDEN_SIZE = 64
_DROPOUT_RATE = 0.5
_UPDATE_COUNT = 40
_BATCH_SIZE = 32  # species
_LEARNING_RATE = 3e-3
_RECENCY_TIME_CONSTANT = 20  # generations over which the sampling probability decays by e

# Graphs and ranks as [generation, member, ...], and one dropout mask for each generation.
type _Batch = tuple[Graph, jax.Array, jax.Array]


class _FitnessNetwork(nn.Module):
    """The layer names seed the initializers, and are stored in checkpoints."""

    @nn.compact
    def __call__(self, graph: Graph, dropout_mask: jax.Array) -> jax.Array:
        node_mask = graph.node_features.any(axis=-1, keepdims=True)
        no_inputs = jnp.asarray(graph.node_features[:, :0])
        node_states = NerveNet(_NODE_STATE_SIZE, round_count=2, name="NerveNet_0")(graph, no_inputs)
        pooled = (node_states * node_mask).sum(axis=0) / 3
        hidden = nn.relu(nn.Dense(_HIDDEN_SIZE, name="Dense_0")(pooled))
        return nn.Dense(1, name="Dense_1")(hidden * dropout_mask)[0]


_apply_to_graphs = jax.jit(jax.vmap(_FitnessNetwork().apply, (None, 0, None)))


@jax.jit
def init_fitness_model(key: jax.Array, graph: Graph) -> OptimizedParams:
    """Returns an untrained model for graphs with the shapes of `graph`."""
    return OptimizedParams.create(_FitnessNetwork().init(key, graph, jnp.ones(_HIDDEN_SIZE)))


def train_fitness_model(
    model: OptimizedParams, graphs: Graph, fitness: np.ndarray, rng: Generator
) -> OptimizedParams:
    """Continues to train `model` on `graphs` and their `fitness`, both [generation, member].

    All policies improve over time, so the model learns only the ranks within a generation.
    """
    generation_count, population_size = fitness.shape
    weights = np.exp((np.arange(generation_count) - generation_count) / _RECENCY_TIME_CONSTANT)
    sample_shape = _UPDATE_COUNT, max(_BATCH_SIZE // population_size, 1)
    generation_indices = rng.choice(generation_count, sample_shape, p=weights / weights.sum())
    ranks = rankdata(fitness, axis=1).astype(np.float32) * 3 / population_size
    graphs, ranks = index_tree((graphs, ranks), generation_indices)
    return _run_updates(model, (graphs, ranks, _sample_dropout_masks(rng, sample_shape)))


def predict_fitness(
    model: OptimizedParams, graphs: Graph, dropout_rng: Generator | None
) -> np.ndarray:
    """Returns a score for each of the stacked `graphs`. Only their order is meaningful.

    With a `dropout_rng`, all graphs are scored under one sampled dropout mask.
    """
    if dropout_rng is None:
        dropout_mask = np.ones(_HIDDEN_SIZE, np.float32)
    else:
        dropout_mask = _sample_dropout_masks(dropout_rng, ())
    return np.asarray(_apply_to_graphs(model.params, graphs, dropout_mask))


def _sample_dropout_masks(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    return (rng.random((*shape, _HIDDEN_SIZE)) > _DROPOUT_RATE) / np.float32(1 - _DROPOUT_RATE)


@jax.jit
def _run_updates(model: OptimizedParams, batches: _Batch) -> OptimizedParams:
    def compute_loss(params: optax.Params, batch: _Batch) -> jax.Array:
        graphs, ranks, dropout_masks = batch
        predictions = jax.vmap(_apply_to_graphs, (None, 0, 0))(params, graphs, dropout_masks)
        return (predictions - ranks).var(axis=1).mean()

    def update_model(model: OptimizedParams, batch: _Batch) -> tuple[OptimizedParams, None]:
        gradients = jax.grad(compute_loss)(model.params, batch)
        return model.apply_gradients(gradients, _LEARNING_RATE), None

    return jax.lax.scan(update_model, model, batches)[0]
