"""Groups cells by compiled program, and trains each group in batches called *chunks*."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import jax

from rjax.pipeline.memory import ROLLOUT_BYTES_PER_OBSERVATION_ENTRY
from rjax.pipeline.resume import ProgressCallback
from rjax.pipeline.training_job import PolicyTrainingJob, complete_batch
from rjax.sweeps.directory import Cell, Sweep
from rjax.sweeps.grid import MAX_CHUNK_SIZE

# Opens a job. It is called only when the job is about to train, since it may create a directory.
type JobOpener = Callable[[], PolicyTrainingJob]

# With more environments than this, a CPU's caches overflow and an accelerator is saturated.
_MAX_CPU_ENV_COUNT = 2048
_MAX_ACCELERATOR_ENV_COUNT = 32_768
_REPLAY_BUFFER_COPY_COUNT = 5  # on the device and the host together
_USABLE_MEMORY_FRACTION = 0.5
_DEFAULT_MEMORY_BYTES = 8 * 2**30  # for a device that does not report its limit


def group_by_program(sweep: Sweep, cells: Sequence[Cell]) -> list[list[JobOpener]]:
    """Groups the `cells` that differ only in array leaves, with the longest runs first."""
    groups = defaultdict(list)
    iteration_counts = {}
    for cell in cells:
        config = sweep.get_cell_run(cell).config
        program_key = cell.base_name, config.method_name, jax.tree.structure(config.train_config)
        groups[program_key].append(cell)
        iteration_counts[cell.name] = config.iteration_count
    return [
        [
            functools.partial(sweep.open_cell_job, cell)
            for cell in sorted(group, key=lambda cell: (-iteration_counts[cell.name], cell.name))
        ]
        for group in groups.values()
    ]


def split_into_chunks[T](items: Sequence[T], max_size: int) -> list[Sequence[T]]:
    """Splits `items` into the fewest chunks of at most `max_size`, with similar sizes."""
    chunk_count = math.ceil(len(items) / max_size)
    size = math.ceil(len(items) / chunk_count)
    return [items[start : start + size] for start in range(0, len(items), size)]


def choose_chunk_size(job: PolicyTrainingJob, requested_size: int | None = None) -> int:
    """Returns how many jobs like `job` should train in one batch on this machine."""
    env, algorithm = job.training_env, job.config.algorithm
    if not env.physics.supports_vmap:
        return 1
    if requested_size:
        return requested_size
    devices = env.physics.get_devices()
    memory_limit = (devices[0].memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY_BYTES)
    usable_bytes = _USABLE_MEMORY_FRACTION * memory_limit
    if devices[0].platform == "cpu":
        max_env_count = _MAX_CPU_ENV_COUNT
    else:
        rollout_bytes = (
            ROLLOUT_BYTES_PER_OBSERVATION_ENTRY * algorithm.unroll_length * env.observation_size
        )
        bytes_per_env = env.physics.estimate_memory_bytes() + rollout_bytes
        max_env_count = min(_MAX_ACCELERATOR_ENV_COUNT, usable_bytes / bytes_per_env)
    replay_bytes = algorithm.estimate_replay_bytes(env.observation_size, env.action_size)
    runs_per_device = min(
        max_env_count // algorithm.env_count,
        usable_bytes // max(_REPLAY_BUFFER_COPY_COUNT * replay_bytes, 1),
    )
    return min(max(int(runs_per_device), 1) * len(devices), MAX_CHUNK_SIZE)


def complete_group(
    openers: Sequence[JobOpener], chunk_size: int | None, progress: ProgressCallback | None
) -> Iterator[PolicyTrainingJob]:
    """Completes jobs that share one compiled program, and yields each when it has ended.

    A job whose training diverges is marked as failed, and raises no error.
    """
    first_job = openers[0]()
    chunks = split_into_chunks(openers, choose_chunk_size(first_job, chunk_size))
    for chunk in chunks:
        jobs = [open_job() for open_job in chunk]
        for job in jobs:
            job.problem = first_job.problem  # The same environment object avoids recompilation.
        yield from complete_batch(jobs, progress, min_run_count=len(chunks[0]))
