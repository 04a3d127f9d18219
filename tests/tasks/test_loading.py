"""The table of built-in tasks, and the registration of `Task` instances."""

import dataclasses
import subprocess
import sys

import pytest

from rjax.errors import InputError
from rjax.tasks import loading
from rjax.tasks.base import Task
from rjax.tasks.loading import (
    attribute_errors_to_task,
    is_user_task,
    make_task,
    register_task_instance,
)
from rjax.tasks.registry import BUILTIN_TASKS
from rjax.tasks.run import Run
from tests.support.toy_problem import Cruise


@pytest.fixture(autouse=True)
def empty_task_registry(monkeypatch):
    monkeypatch.setattr(loading, "_registered_tasks", {})


@pytest.mark.parametrize("name", BUILTIN_TASKS)
def test_builtin_task_entry_loads_task_that_maps_back_to_its_name(name):
    task = make_task(name)
    assert isinstance(task, Task)
    assert register_task_instance(dataclasses.replace(task)) == name
    assert not is_user_task(name)


def test_task_lookup_modules_import_neither_jax_nor_mujoco():
    code = "import sys, rjax.tasks.loading; sys.exit(bool({'jax', 'mujoco'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_register_task_instance_gives_one_name_per_object():
    task = Cruise()
    name = register_task_instance(task)
    assert name.startswith("instance:Cruise:") and is_user_task(name)
    assert register_task_instance(task) == name != register_task_instance(Cruise())
    assert make_task(name) is task
    assert register_task_instance(Run(sparse=True)).startswith("instance:Run:")


def test_register_task_instance_rejects_class():
    with pytest.raises(InputError, match=r"instance of rjax\.Task"):
        register_task_instance(Cruise)


def test_make_task_asks_for_unregistered_instance():
    with pytest.raises(InputError, match=r"Cruise.*task="):
        make_task("instance:Cruise:00000000")


def test_attribute_errors_to_task_converts_only_errors_of_user_tasks():
    name = register_task_instance(Cruise())
    with (
        pytest.raises(InputError, match="fails on 'puck': KeyError: 'goal'"),
        attribute_errors_to_task(name, "puck"),
    ):
        raise KeyError("goal")
    with pytest.raises(KeyError), attribute_errors_to_task("run"):
        raise KeyError("goal")
