"""Process-wide settings that the command line makes, and that the Python API leaves alone."""

import logging
import os
import sys
import warnings

from rjax.utils.system import get_cpu_count

_MAX_CACHE_BYTES = 2**30
_MIN_CACHED_COMPILE_SECONDS = 0.05


def configure_logging() -> None:
    """Prints rjax's log messages to stderr, and silences those of its libraries."""
    import mujoco

    for name in ("absl", "asyncio"):  # Orbax logs each failed write to both, and then raises.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logger = logging.getLogger("rjax")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", "compiler attribute .* is deprecated")  # in robot files
    warnings.filterwarnings("ignore", category=FutureWarning, module="mujoco")
    log_config = mujoco.MjLogConfig.get()  # Diverged simulations are counted instead.
    log_config.logto_console = log_config.logto_file = False
    log_config.set()
    sys.unraisablehook = _report_unraisable


def enable_compilation_cache() -> None:
    """Enables JAX's persistent compilation cache, in the user's own directory if one is set."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rjax"))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_CACHED_COMPILE_SECONDS)
    warnings.filterwarnings("ignore", "Error (read|writ)ing persistent compilation cache")


def limit_xla_threads() -> None:
    """Sizes XLA's thread pools, which otherwise ignore a container's CPU quota."""
    os.environ.setdefault("PJRT_NPROC", str(get_cpu_count()))


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """After one write of a checkpoint fails, the others report to an event loop that is closed."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)
