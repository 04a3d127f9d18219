"""Reference simulations in C MuJoCo."""

from collections.abc import Iterator

import mujoco
import numpy as np

from rjax.morphology.loaders.load import load_robot
from rjax.morphology.morph import Morph


def simulate_steps(model, qpos, qvel, ctrl, step_count=1) -> mujoco.MjData:
    """Returns the data after `step_count` physics steps with constant `ctrl`."""
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = qpos, qvel, ctrl
    mujoco.mj_step(model, data, step_count)
    return data


def sample_states(
    model, count=40, stride=7, seed=0
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields `(qpos, qvel, ctrl)` every `stride` steps of a rollout with random controls."""
    rng = np.random.default_rng(seed)
    data = mujoco.MjData(model)
    for _ in range(count):
        data.ctrl = rng.uniform(-0.4, 0.4, model.nu)
        mujoco.mj_step(model, data, stride)
        yield data.qpos.copy(), data.qvel.copy(), rng.uniform(-1.2, 1.2, model.nu)


def measure_endpoint_error(morph, alpha, original_model, **sampling_options) -> tuple[float, int]:
    """Returns the maximum one-step `qvel` error at `alpha` 0 or 1, and the total contact count."""
    embedding = morph.target if alpha else morph.source
    union_model = morph.mujoco(alpha)
    max_error, contact_count = 0.0, 0
    for state in sample_states(original_model, **sampling_options):
        expected = simulate_steps(original_model, *state)
        actual = simulate_steps(union_model, *embedding.lift(*state))
        _, actual_qvel = embedding.project(actual.qpos, actual.qvel)
        max_error = np.maximum(max_error, np.abs(actual_qvel - expected.qvel).max())
        contact_count += expected.ncon
    return max_error, contact_count


def assert_exact_endpoints(source, target, tolerance=1e-6) -> Morph:
    """Builds a morph, and asserts that both endpoints step like the originals, with contacts."""
    morph = Morph.between(source, target)
    for alpha, original in enumerate((source, target)):
        error, contact_count = measure_endpoint_error(morph, alpha, load_robot(original).model)
        assert error < tolerance, f"the qvel error at alpha={alpha} is {error}"
        assert contact_count > 0, f"no contacts were sampled at alpha={alpha}"
    return morph
