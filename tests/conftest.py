"""Fixtures and hooks for all tests. rjax is imported only inside fixtures."""

import gc
import importlib.metadata
import os
from pathlib import Path

import jax
import pytest

# The tests spend far longer compiling than computing.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
gc.set_threshold(100_000, 50, 1000)  # Each full collection would traverse every traced program.

TEST_DIRECTORY = Path(__file__).parent
MEMORY_MAP_FILE = Path("/proc/self/maps")
MAX_MEMORY_MAP_COUNT = 20_000
LOCOMOTION_PAIR_NAMES = ("ant-leg-emerge", "ant-length-mass", "humanoid-length-mass")
# Test files and directories, in approximate order of decreasing duration.
SLOWEST_TEST_PATHS = (
    "test_tutorial.py",
    "sweeps",
    "design_search/test_job.py",
    "analysis",
    "pipeline",
    "tasks/test_hand.py",
    "policy_io/test_importing.py",
    "runs/test_released_files.py",
    "physics",
    "algorithms/test_convergence.py",
    "planning",
    "fusion",
)


def pytest_collection_modifyitems(items):
    """Schedules the slowest files first, so that the xdist workers finish together."""

    def get_rank(item):
        for rank, path in enumerate(SLOWEST_TEST_PATHS):
            if item.path.is_relative_to(TEST_DIRECTORY / path):
                return rank
        return len(SLOWEST_TEST_PATHS)

    items.sort(key=get_rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test of a third-party robot if the package with its files is not installed."""
    try:
        return (yield)
    except importlib.metadata.PackageNotFoundError as error:
        pytest.skip(f"requires `pip install --no-deps {error.name}`")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Shares one compilation cache, separate from the user's, between tests and subprocesses.

    The cache is in `RJAX_TEST_CACHE_DIR` if that is set, and otherwise in a temporary directory.
    """
    cache_directory = os.environ.get("RJAX_TEST_CACHE_DIR") or str(
        tmp_path_factory.mktemp("compilation_cache")
    )
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", cache_directory)
        yield


@pytest.fixture(scope="session", autouse=True)
def speed_up_fitting_and_rendering():
    """Optimizes the one program that runs for longer than it compiles, and shortens animations."""
    from rjax.imitation import regression
    from rjax.reporting import rendering

    optimized_fit_policy = jax.jit(
        regression.fit_policy.__wrapped__,
        static_argnames="max_update_count",
        compiler_options={"xla_backend_optimization_level": 2},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regression, "fit_policy", optimized_fit_policy)
        patch.setattr(rendering, "ANIMATION_SECONDS", 0.2)
        yield


@pytest.fixture(scope="module", autouse=True)
def limit_memory_maps():
    """Frees compiled programs, which map memory: Linux limits a process to 65,530 mappings."""
    yield
    if MEMORY_MAP_FILE.exists() and MEMORY_MAP_FILE.read_text().count("\n") > MAX_MEMORY_MAP_COUNT:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(params=LOCOMOTION_PAIR_NAMES)
def pair(request):
    """Each built-in pair that needs no extra."""
    from rjax.runs.pair_file import Pair

    return Pair.load(request.param)


@pytest.fixture
def compilations():
    """A list that receives the metadata (such as `fun_name`) of each XLA compilation."""
    events = []

    def record_event(event, duration_seconds, **metadata):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(metadata)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    jax.jit(lambda: jax.numpy.zeros(3))()
    assert events
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)
