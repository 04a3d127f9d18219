"""`task=` with a `Task` instance."""

import functools

import pytest

import rjax
from rjax.planning.config import PlanConfig
from rjax.runs.training_config import SingleRobotConfig
from rjax.runs.transfer_config import TransferConfig
from rjax.tasks import loading
from tests.support.toy_problem import Cruise, make_puck


def test_task_instance_is_used_and_can_be_supplied_again(tmp_path, monkeypatch):
    options = {"envs": 16, "unroll": 8, "width": 4, "steps": 1024, "episodes": 2}
    result = rjax.train(make_puck(2), task=Cruise(horizon=7), out=tmp_path, **options)
    assert rjax.eval(tmp_path)["lengths"] == [7, 7]

    monkeypatch.setattr(loading, "_registered_tasks", {})  # as in a new process
    with pytest.raises(rjax.InputError, match="task="):
        rjax.eval(tmp_path)
    with pytest.raises(rjax.InputError, match="has the task 'Cruise', not an instance of Run"):
        rjax.eval(tmp_path, task=loading.make_task("run"))
    assert rjax.eval(tmp_path, task=Cruise(horizon=7))["score"] == result.summary["target_score"]


@pytest.mark.parametrize("name", ["push", "door"])
def test_subclass_of_builtin_task_keeps_its_learner_and_defaults(tmp_path, name):
    task_class, path = type(loading.make_task(name)), tmp_path / "mine.py"
    path.write_text(
        f"import {task_class.__module__} as tasks\nclass Mine(tasks.{task_class.__name__}): pass"
    )
    for resolve in (
        functools.partial(TransferConfig.resolve, policy_name=None),
        SingleRobotConfig.resolve,
        PlanConfig.resolve,
    ):
        expected = resolve({"task": name}).option_values | {"task": str(path)}
        assert expected.get("learner") != "ppo"
        assert resolve({"task": str(path)}).option_values == expected
