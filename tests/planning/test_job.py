"""`rjax plan`, mostly on a double integrator whose optimal control the Riccati recursion gives."""

import sys

import numpy as np
import pytest

import rjax
from rjax.pipeline.creation import make_pair_env
from rjax.planning.job import PlanJob, create_plan
from rjax.runs.pair_file import Pair
from tests.support.toy_problem import write_pair_files

TIMESTEP, GEAR, HORIZON = 0.1, 4.0, 12
INITIAL_STATE = np.array([0.5, 0.0])
# The dynamics under MuJoCo's semi-implicit Euler integrator, and the cost matrices.
A, B = np.array([[1, TIMESTEP], [0, 1]]), GEAR * np.array([[TIMESTEP**2], [TIMESTEP]])
Q, R = np.diag([10, 1.0]), np.array([[4.0]])

ROBOT_XML = f"""
<mujoco>
  <option timestep="{TIMESTEP}"/>
  <worldbody>
    <body><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>
  </worldbody>
  <actuator><motor joint="x" gear="{GEAR}" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
TASK_HEADER = f"""
import jax.numpy as jnp
import rjax

class DoubleIntegrator(rjax.Task):
    horizon, period, reads = {HORIZON}, {TIMESTEP}, ()

    def start(self, robot, key):
        return robot.qpos0 + {INITIAL_STATE[0]}, jnp.zeros(1), None

    def observe(self, robot, sim, memory):
        return jnp.append(sim.qpos, sim.qvel)

    def judge(self, robot, before, ctrl, after, memory):
"""
QUADRATIC_TASK_BODY = """\
        return rjax.Verdict(-10 * after.qpos**2 - after.qvel**2 - 4 * ctrl**2)
"""
THRESHOLD_TASK_BODY = """\
        has_crossed = after.qpos > 0.8
        reward = after.qpos - 1 + 9 * has_crossed
        return rjax.Verdict(reward, has_crossed, success=has_crossed & self.has_success)
"""
SAMPLING_OPTIONS = {"lookahead": 2, "iterations": 3}


def solve_riccati():
    """Returns the optimal return and the optimal actions."""
    value_matrix, gains = np.zeros((2, 2)), []
    for _ in range(HORIZON):
        cost_to_go = Q + value_matrix
        gains.append(-np.linalg.solve(R + B.T @ cost_to_go @ B, B.T @ cost_to_go @ A))
        value_matrix = A.T @ cost_to_go @ (A + B @ gains[-1])
    state, actions = INITIAL_STATE, []
    for gain in reversed(gains):
        actions.append(gain @ state)
        state = A @ state + B @ actions[-1]
    return -INITIAL_STATE @ value_matrix @ INITIAL_STATE, np.array(actions)


OPTIMAL_RETURN, OPTIMAL_ACTIONS = solve_riccati()


@pytest.fixture(scope="module")
def run_plan(tmp_path_factory):
    directory = tmp_path_factory.mktemp("double_integrator")
    (directory / "mass.xml").write_text(ROBOT_XML)
    (directory / "quadratic.py").write_text(TASK_HEADER + QUADRATIC_TASK_BODY)

    def run_plan(out=None, **options):
        options = {"task": f"{directory}/quadratic.py", "episodes": 1, **options}
        out = out or tmp_path_factory.mktemp("run")
        return rjax.plan(directory / "mass.xml", out=out, **options)

    return run_plan


@pytest.fixture(scope="module")
def ilqr_result(run_plan):
    return run_plan(method="ilqr", lookahead=2)


def read_metrics(run_path):
    return PlanJob.open(run_path).run.read_metrics()


def read_actions(result):
    return np.load(result.demos)["actions"]


def assert_optimal(result, *, return_tolerance, action_tolerance):
    assert result.summary["target_score"] == pytest.approx(OPTIMAL_RETURN, rel=return_tolerance)
    np.testing.assert_allclose(read_actions(result), OPTIMAL_ACTIONS, atol=action_tolerance)


def test_ilqr_matches_riccati_solution_on_native(ilqr_result):
    assert ilqr_result.summary["backend"] == "native"
    assert_optimal(ilqr_result, return_tolerance=1e-4, action_tolerance=2e-3)


@pytest.mark.slow
def test_ilqr_matches_riccati_solution_on_mjx(run_plan):
    result = run_plan(method="ilqr", lookahead=2, backend="mjx")
    assert_optimal(result, return_tolerance=1e-4, action_tolerance=2e-3)


@pytest.mark.parametrize("max_kl", [0.2, 3.0])
def test_local_matches_riccati_solution_within_kl_bound(run_plan, max_kl):
    result = run_plan(method="local", max_kl=max_kl, steps=20 * 5 * HORIZON)
    assert_optimal(result, return_tolerance=1e-3, action_tolerance=1e-2)
    kl_divergences = [row["kl"] for row in read_metrics(result.folder)]
    assert len(kl_divergences) == 20
    assert 0.9 * max_kl < max(kl_divergences) <= max_kl


def test_local_starts_from_demonstration(run_plan, ilqr_result):
    result = run_plan(method="local", demos=ilqr_result.demos, steps=2 * 5 * HORIZON)
    first_return = read_metrics(result.folder)[0]["reward"] * HORIZON
    assert first_return == pytest.approx(OPTIMAL_RETURN, rel=1e-3)


def test_local_without_scikit_learn_names_the_extra_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(rjax.InputError, match="requires the 'planning' extra"):
        rjax.plan("cheetah", task="cheetah", method="local", out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_sampling_approaches_riccati_solution(run_plan, backend):
    result = run_plan(backend=backend, **SAMPLING_OPTIONS)
    assert 1.05 * OPTIMAL_RETURN < result.summary["target_score"] <= OPTIMAL_RETURN


@pytest.mark.parametrize("is_success", [True, False])
def test_sampling_terminates_early_only_for_a_success(run_plan, tmp_path, is_success):
    task_path = tmp_path / "threshold.py"
    task_path.write_text(f"{TASK_HEADER}{THRESHOLD_TASK_BODY}    has_success = {is_success}")
    result = run_plan(task=str(task_path), samples=32)
    assert (rjax.eval(result.folder)["lengths"][0] < HORIZON) == is_success


def test_interrupted_plan_resumes_to_identical_result(run_plan, tmp_path):
    def interrupt_in_second_episode(run, row):
        if row["episode"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_plan(tmp_path, progress=interrupt_in_second_episode, episodes=2, **SAMPLING_OPTIONS)
    resumed, expected = rjax.resume(tmp_path), run_plan(episodes=2, **SAMPLING_OPTIONS)
    np.testing.assert_array_equal(read_actions(resumed), read_actions(expected))
    # The last plan covers only the last step of the episode.
    last_reward = np.load(resumed.demos)["rewards"][-1]
    assert read_metrics(tmp_path)[-1]["reward"] == pytest.approx(last_reward, abs=1e-5)
    assert resumed.summary["env_steps"] == expected.summary["env_steps"]
    assert resumed.summary["env_steps"] == PlanJob.open(tmp_path).config.planned_step_count
    assert rjax.eval(tmp_path)["score"] == expected.summary["target_score"]


def test_plan_is_rejected_where_a_policy_is_required(ilqr_result):
    with pytest.raises(rjax.InputError, match="is a plan"):
        rjax.eval(ilqr_result.folder, seed=1)
    with pytest.raises(rjax.InputError, match="is a plan"):
        rjax.transfer("ant-leg-emerge", policy=ilqr_result.folder)


@pytest.mark.slow
def test_plan_on_intermediate_robot_gives_demonstrations_that_train_an_expert(tmp_path):
    options = {"alpha": 0.5, "samples": 32, "lookahead": 0.04, "iterations": 4, "episodes": 2}
    result = rjax.plan(write_pair_files(tmp_path), out=tmp_path / "plan", **options)
    model = rjax.Morph.between(tmp_path / "weak.xml", tmp_path / "strong.xml").mujoco(0.5)
    motor_gain = model.actuator_gear[0, 0] * model.actuator_gainprm[0, 0]
    assert 1.5 < motor_gain < 3.5
    assert np.median(read_actions(result)) == pytest.approx(1 / motor_gain, abs=0.02)
    assert (result.summary["alpha"], result.summary["planner"]) == (0.5, "sampling")
    assert "Planned motion" in result.report.read_text()

    options = {"task": f"{tmp_path}/cruise.py", "demos": result.demos, "steps": 0}
    clone = rjax.train(result.folder / "target.xml", out=tmp_path / "clone", **options)
    assert clone.summary["target_score"] > 19.5


def test_create_plan_saves_intermediate_hand_with_dense_reward(tmp_path):
    job = create_plan("hand-door", None, tmp_path, {"alpha": 0.5})
    pair_env = make_pair_env(Pair.load("hand-door"), job.config.env, source_period=None)
    expected_mass = pair_env.morph.mujoco(0.5).body_mass.sum()
    env = job.problem.env
    assert env.morph.target.robot.model.body_mass.sum() == pytest.approx(expected_mass)
    assert not env.task.sparse


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "--method 'magic'"),
        ({"alpha": 0.5}, "--alpha is for a pair"),
        ({"method": "ilqr", "samples": 8}, "--samples is not for --method ilqr"),
        ({"demos": "demos.npz"}, "--demos is not for --method sampling"),
        ({"method": "local", "steps": 100}, "--steps 100 is too few"),
        ({"samples": 65536, "lookahead": 60}, "more than 8 GiB"),
        ({"episodes": 2000}, "--episodes 2000 could be more than"),
    ],
)
def test_plan_rejects_invalid_options_without_output(tmp_path, options, message):
    with pytest.raises(rjax.InputError, match=message):
        rjax.plan("cheetah", task="cheetah", out=tmp_path / "run", **options)
    assert not any(tmp_path.iterdir())
