"""The backends' only uses of private MuJoCo and MJX interfaces. None runs at import."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import mujoco

if TYPE_CHECKING:
    from mujoco import mjx


@contextlib.contextmanager
def disable_profiler() -> Iterator[None]:
    """Disables MuJoCo's timers, which take a sixth of the step time of a small robot.

    The Python bindings always install the callback `mjcb_time`, and cannot remove it.
    """
    _load_timer_callback_pointer().value = None
    try:
        yield
    finally:
        mujoco.set_mjcb_time(mujoco.get_mjcb_time())


@functools.cache
def _load_timer_callback_pointer() -> ctypes.c_void_p:
    from mujoco import _functions

    library = ctypes.CDLL("mujoco" if os.name == "nt" else _functions.__file__)
    return ctypes.c_void_p.in_dll(library, "mjcb_time")


def disable_overflow_warnings(model: "mjx.Model") -> "mjx.Model":
    """Returns a Warp `model` that prints nothing when a buffer overflows."""
    return model.tree_replace({"opt._impl.warn_overflow": 0})


def get_data_field(data: "mjx.Data", name: str) -> jax.Array:
    """Returns the field `name` of `MjData`. MJX keeps `cfrc_ext` private."""
    return getattr(data._impl if name == "cfrc_ext" else data, name)


def has_buffer_overflow(data: "mjx.Data") -> jax.Array:
    """Returns whether Warp overflowed a buffer of this one simulation, or reset it."""
    from mujoco.mjx.third_party.mujoco_warp import OverflowType

    iteration_flags = OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS
    batch_flags = OverflowType.BROADPHASE | OverflowType.NARROWPHASE
    return (data._impl.overflow & ~int(iteration_flags | batch_flags)) != 0


def get_contact_buffer(data: "mjx.Data") -> tuple[jax.Array, jax.Array]:
    """Returns Warp's one contact buffer for the whole batch. Neither result is batched by `vmap`.

    Returns:
        The simulation index of each slot, -1 for an unused one, and whether the buffer overflowed.
    """
    simulation_ids, contact_count = data._impl.contact__worldid, data._impl.nacon[0]
    capacity = len(simulation_ids)
    has_overflow = jnp.maximum(contact_count, data._impl.ncollision[0]) > capacity
    return jnp.where(jnp.arange(capacity) < contact_count, simulation_ids, -1), has_overflow
