"""Synthetic rollouts."""

import dataclasses

from rjax.rollouts.unroll import Transition


def make_partial_transitions(**fields):
    """Returns a `Transition` with these `fields`, and `None` in all others."""
    empty_fields = {field.name: None for field in dataclasses.fields(Transition)}
    return Transition(**(empty_fields | fields))
