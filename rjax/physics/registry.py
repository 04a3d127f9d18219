"""Backend lookup by name, and device selection."""

import contextlib
import importlib

import jax

from rjax.errors import InputError, format_single_line
from rjax.physics.base import PhysicsBackend

# Imported on demand, because MJX and Warp are slow to import.
_BACKEND_CLASSES = {
    "mjx": ("rjax.physics.mjx", "MjxBackend"),
    "native": ("rjax.physics.native", "NativeBackend"),
    "warp": ("rjax.physics.warp", "WarpBackend"),
}
BACKEND_NAMES = tuple(_BACKEND_CLASSES)


def get_backend_class(name: str) -> type[PhysicsBackend]:
    """Imports and returns the class of the backend `name`, one of `BACKEND_NAMES`."""
    module_name, class_name = _BACKEND_CLASSES[name]
    return getattr(importlib.import_module(module_name), class_name)


def get_cpu_device() -> jax.Device:
    """Returns the device on which C MuJoCo runs, and so on which every policy is scored."""
    try:
        return jax.devices("cpu")[0]
    except RuntimeError as error:
        raise InputError(
            f"JAX has no CPU device ({format_single_line(error)}). Add cpu to JAX_PLATFORMS, as in "
            "JAX_PLATFORMS=cuda,cpu."
        ) from None


def use_backend_device(name: str) -> contextlib.AbstractContextManager[object]:
    """Returns a context in which the default device is the CPU if `name` is "native"."""
    return jax.default_device(get_cpu_device() if name == "native" else None)


def has_accelerator() -> bool:
    """Returns whether JAX has a GPU or a TPU."""
    return jax.default_backend() != "cpu"
