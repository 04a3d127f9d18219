"""Sharding of one run's environments, or of a chunk's cells, over several devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# The device count is fixed when JAX starts, so this runs in a subprocess.
SHARDED_TRAINING_SOURCE = """
import json
import jax
import numpy as np
from rjax.training.sharding import ShardedTrainer
from rjax.training.step import init_train_state
from tests.support.toy_problem import make_cruise_env, make_train_config, run_train_steps

env = make_cruise_env("mjx")
configs = [make_train_config(seed=seed, reward_weight_exponent=float(seed)) for seed in range(7)]
states = [init_train_state(env, config, None) for config in configs]
expected_policies = [run_train_steps(env, state)[0].policy for state in states]
results = {}
for name, run_count in (("single", 1), ("batched", 7)):
    trainer = ShardedTrainer(env, jax.device_get(states[:run_count]))
    trainer.run_steps()
    errors = [
        np.abs(actual - expected).max()
        for index in range(run_count)
        for actual, expected in zip(
            jax.tree.leaves(trainer.get_state(index).policy),
            jax.tree.leaves(expected_policies[index]),
        )
    ]
    shards = trainer.device_state.episodes.physics.qvel.addressable_shards
    results[name] = {
        "max_error": float(max(errors)),
        "shard_shapes": [shard.data.shape for shard in shards],
    }
print(json.dumps(results))
"""


@pytest.mark.slow
def test_sharded_training_on_four_devices_matches_one_device():
    output = subprocess.check_output(
        [sys.executable, "-c", SHARDED_TRAINING_SOURCE],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"},
        timeout=300,
    )
    results = json.loads(output.splitlines()[-1])
    assert results["single"]["shard_shapes"] == [[16, 1]] * 4
    assert results["batched"]["shard_shapes"] == [[2, 64, 1]] * 4
    assert max(results["single"]["max_error"], results["batched"]["max_error"]) < 1e-3
