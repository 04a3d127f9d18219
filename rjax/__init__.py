"""rjax transfers a policy between robots by training on the robots that interpolate them."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from rjax.errors import InputError, TrainingError

if TYPE_CHECKING:
    from rjax import derivatives
    from rjax.api import (
        analyze,
        design,
        eval,
        fuse,
        list,
        make_env,
        match,
        plan,
        record,
        report,
        resume,
        sweep,
        train,
        transfer,
        view,
    )
    from rjax.morphology.morph import Morph
    from rjax.tasks.base import Task, Verdict
    from rjax.tasks.goals import GoalTask, GuidedReward
    from rjax.tasks.terms import ObservationTerm

__all__ = [
    "GoalTask",
    "GuidedReward",
    "InputError",
    "Morph",
    "ObservationTerm",
    "Task",
    "TrainingError",
    "Verdict",
    "analyze",
    "derivatives",
    "design",
    "eval",
    "fuse",
    "list",
    "make_env",
    "match",
    "plan",
    "record",
    "report",
    "resume",
    "sweep",
    "train",
    "transfer",
    "view",
]

# Exports that import JAX, and are therefore resolved on first access. The others are in `api`.
_LAZY_EXPORTS = {
    "GoalTask": "rjax.tasks.goals:GoalTask",
    "GuidedReward": "rjax.tasks.goals:GuidedReward",
    "ObservationTerm": "rjax.tasks.terms:ObservationTerm",
    "Morph": "rjax.morphology.morph:Morph",
    "Task": "rjax.tasks.base:Task",
    "Verdict": "rjax.tasks.base:Verdict",
    "derivatives": "rjax.derivatives:",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_EXPORTS:
        return pkgutil.resolve_name(_LAZY_EXPORTS[name])
    if name in __all__:
        return getattr(importlib.import_module("rjax.api"), name)
    raise AttributeError(f"module 'rjax' has no attribute '{name}'")


def __dir__() -> Any:
    return __all__
