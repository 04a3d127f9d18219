"""Compares d(next qvel)/dα with finite differences in C MuJoCo.

It uses float64, one physics step, and states that random controls reach.
"""

import jax
import mujoco
import numpy as np
from common import ResultRow, write_results

import rjax
from rjax.derivatives import state_derivative
from rjax.runs.pair_file import Pair
from rjax.utils.paths import BUILTIN_PAIRS

type State = tuple[np.ndarray, np.ndarray, np.ndarray]  # qpos, qvel, ctrl

ALPHAS = (0.0, 0.3, 0.7, 1.0)
STATES_PER_ALPHA = 100
STATES_PER_EPISODE = 10
PHYSICS_STEPS_PER_STATE = 15
FINITE_DIFFERENCE_STEP = 1e-6


def use_euler_and_newton(model: mujoco.MjModel) -> mujoco.MjModel:
    """Modifies `model` in place: MJX lacks PGS, and takes minutes to compile RK4's derivative."""
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    return model


def simulate_step(model: mujoco.MjModel, state: State) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = state
    mujoco.mj_step(model, data)
    return data


def sample_states(model: mujoco.MjModel, rng: np.random.Generator) -> list[State]:
    data, states = mujoco.MjData(model), []
    for index in range(STATES_PER_ALPHA):
        if index % STATES_PER_EPISODE == 0:
            mujoco.mj_resetData(model, data)
        data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, PHYSICS_STEPS_PER_STATE)
        states.append((data.qpos.copy(), data.qvel.copy(), data.ctrl.copy()))
    return states


def measure_pair(pair_name: str) -> list[ResultRow]:
    pair, rng = Pair.load(pair_name), np.random.default_rng(0)
    morph = rjax.Morph.between(pair.source, pair.target)
    use_euler_and_newton(morph.path.midpoint_model)

    @jax.jit
    def compute_derivatives(alpha: float, states: State) -> jax.Array:
        return jax.vmap(lambda state: state_derivative(morph, alpha, *state)[1])(states)

    errors_by_contact: dict[bool, list[float]] = {False: [], True: []}
    for alpha in ALPHAS:
        low_alpha = max(alpha - FINITE_DIFFERENCE_STEP, 0)
        high_alpha = min(alpha + FINITE_DIFFERENCE_STEP, 1)
        low_model, model, high_model = (
            use_euler_and_newton(morph.mujoco(value)) for value in (low_alpha, alpha, high_alpha)
        )
        states = sample_states(model, rng)
        stacked_states = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
        derivatives = np.asarray(compute_derivatives(alpha, stacked_states))
        for state, derivative in zip(states, derivatives, strict=True):
            change = simulate_step(high_model, state).qvel - simulate_step(low_model, state).qvel
            expected = change / (high_alpha - low_alpha)
            has_contact = bool((simulate_step(model, state).contact.efc_address >= 0).any())
            error = np.linalg.norm(derivative - expected) / np.linalg.norm(expected)
            errors_by_contact[has_contact].append(error)
    return [
        {
            "pair": pair_name,
            "contact": has_contact,
            "states": len(errors),
            "median_error": float(f"{np.median(errors):.1e}"),
            "within_1_percent": round(np.mean(np.array(errors) < 0.01), 3),
            "nan": np.isnan(errors).sum(),
        }
        for has_contact, errors in errors_by_contact.items()
    ]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rows = [row for name in BUILTIN_PAIRS if "hand" not in name for row in measure_pair(name)]
    print(*rows, sep="\n")
    write_results("derivatives", rows)


if __name__ == "__main__":
    main()
