"""Trains the chunks of a sweep on a Ray cluster.

A chunk is sent and returned as the contents of its run directories. Only the driver writes to the
sweep's directory, so each cell ends exactly once, regardless of retries.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib.metadata
import logging
import math
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from rjax.errors import InputError, TrainingError, format_single_line
from rjax.pipeline.single_robot import SingleRobotJob
from rjax.pipeline.training_job import PolicyTrainingJob
from rjax.pipeline.transfer import TransferJob
from rjax.runs.config_file import read_command
from rjax.runs.output_directory import CONFIG_FILE
from rjax.runs.transfer_config import TransferConfig
from rjax.sweeps.chunks import JobOpener, complete_group, split_into_chunks

try:
    import ray
except ImportError:
    raise InputError("--ray needs the extra: pip install 'rjax[ray]'.") from None

type DirectoryContents = dict[str, bytes]  # file contents by relative POSIX path
type Resources = dict[str, float]  # amounts by Ray resource name, such as "CPU"

# The number of cells in one Ray task bounds the work that is lost when a worker dies.
_MAX_CPU_CELLS_PER_TASK = 8
_MAX_ACCELERATOR_CELLS_PER_TASK = 64
_MAX_ATTEMPT_COUNT = 4
_WAIT_TIMEOUT_SECONDS = 60
_CONNECT_TIMEOUT_SECONDS = 5
_RETRYABLE_ERRORS = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
)
_LOGGER = logging.getLogger(__name__)


class _Attempt(NamedTuple):
    """One submission of a chunk. `number` starts at 1."""

    openers: Sequence[JobOpener]
    number: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster:
    """The nodes that train, one task each: those with a GPU or TPU if any exist, or else all.

    Attributes:
        address: The value of `--ray`.
        node_count: The number of these nodes.
        task_resources: The resources that each of them has, all of which a task requests.
    """

    address: str
    node_count: int
    task_resources: Resources

    @property
    def has_accelerator(self) -> bool:
        return self.task_resources.keys() != {"CPU"}

    def complete_groups(
        self, groups: Sequence[Sequence[JobOpener]], chunk_size: int | None
    ) -> Iterator[PolicyTrainingJob]:
        """Completes `groups` of jobs that share a program, and yields each job as it returns."""
        task_size = self._choose_task_size(sum(map(len, groups)), chunk_size)
        queue = collections.deque(
            _Attempt(chunk, 1) for group in groups for chunk in split_into_chunks(group, task_size)
        )
        custom_resources = dict(self.task_resources)
        remote_function = ray.remote(_complete_on_worker).options(
            num_cpus=custom_resources.pop("CPU"),
            num_gpus=custom_resources.pop("GPU", 0),
            resources=custom_resources,
            max_retries=0,
        )
        submitted: dict[ray.ObjectRef, _Attempt] = {}
        while queue or submitted:
            while queue and len(submitted) <= self.node_count:
                attempt = queue.popleft()
                contents = [_read_directory(open_job().run.path) for open_job in attempt.openers]
                submitted[remote_function.remote(_get_version(), contents, chunk_size)] = attempt
            result_ref = self._wait_for_any(list(submitted))
            attempt = submitted.pop(result_ref)
            jobs = [open_job() for open_job in attempt.openers]
            cell_names = ", ".join(job.run.path.name for job in jobs)
            try:
                results = ray.get(result_ref)
            except _RETRYABLE_ERRORS as error:
                if attempt.number == _MAX_ATTEMPT_COUNT:
                    raise TrainingError(
                        f"{attempt.number} workers died on the cells {cell_names}: "
                        f"{format_single_line(error)}."
                    ) from None
                _LOGGER.warning(f"A worker died. The cells {cell_names} are resubmitted.")
                queue.append(_Attempt(attempt.openers, attempt.number + 1))
                continue
            except ray.exceptions.RayTaskError as error:
                raise TrainingError(
                    f"a worker failed on the cells {cell_names}: {format_single_line(error.cause)}."
                ) from None
            for job, result in zip(jobs, results, strict=True):
                with job.run.replace_atomically() as staging_path:
                    _write_directory(staging_path, result)
                yield job

    def _choose_task_size(self, job_count: int, chunk_size: int | None) -> int:
        """Returns the maximum number of jobs per task, small enough to occupy every node."""
        default_size = (
            _MAX_ACCELERATOR_CELLS_PER_TASK if self.has_accelerator else _MAX_CPU_CELLS_PER_TASK
        )
        return min(chunk_size or default_size, max(math.ceil(job_count / self.node_count), 1))

    def _wait_for_any(self, result_refs: list["ray.ObjectRef"]) -> "ray.ObjectRef":
        """Returns the first result that is ready. Ray alone would wait forever for a lost node."""
        while True:
            ready_refs, _ = ray.wait(result_refs, timeout=_WAIT_TIMEOUT_SECONDS)
            if ready_refs:
                return ready_refs[0]
            if not any(map(self._can_run_task, _list_node_resources())):
                raise TrainingError(f"--ray '{self.address}' has lost every node that can train.")

    def _can_run_task(self, node: Resources) -> bool:
        return all(node.get(name, 0) >= amount for name, amount in self.task_resources.items())


@contextlib.contextmanager
def connect_to_cluster(address: str) -> Iterator[Cluster]:
    """Connects to a cluster that was started with `ray start`. It never starts one."""
    # Otherwise the driver would preallocate 75% of the GPU memory that its node's worker needs.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    owns_connection = not ray.is_initialized()
    if owns_connection:
        _check_reachable(address)
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"--ray '{address}' cannot be joined: {format_single_line(error)}."
            ) from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's own exits with the status 15.
    try:
        yield _inspect_cluster(address)
    finally:
        if owns_connection:
            ray.shutdown()


def _inspect_cluster(address: str) -> Cluster:
    nodes = _list_node_resources()
    if not nodes:
        raise InputError(f"--ray '{address}' has no node with a CPU resource.")
    resource_names = ["CPU"]
    for accelerator in ("GPU", "TPU"):
        if accelerator_nodes := [node for node in nodes if node.get(accelerator)]:
            nodes = accelerator_nodes
            resource_names.append(accelerator)
            break
    task_resources = {name: min(node[name] for node in nodes) for name in resource_names}
    return Cluster(address=address, node_count=len(nodes), task_resources=task_resources)


def _list_node_resources() -> list[Resources]:
    """Returns the resources of each live node that has a CPU."""
    return [
        node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
    ]


def _check_reachable(address: str) -> None:
    """Raises `InputError` if nothing listens at `address`, where Ray would retry for minutes."""
    if address == "auto":
        return
    try:
        url = urlsplit(address if "//" in address else f"//{address}")
        if not url.hostname or not url.port:
            raise ValueError("it must be HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray '{address}' cannot be reached: {format_single_line(error)}."
        ) from None


def _complete_on_worker(
    driver_version: str, runs: list[DirectoryContents], chunk_size: int | None
) -> list[DirectoryContents]:
    """Completes `runs` in a temporary directory, and returns their final contents in order."""
    if driver_version != _get_version():
        raise InputError(f"it has rjax {_get_version()}, but the driver has {driver_version}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        openers = []
        for index, contents in enumerate(runs):
            path = Path(temporary_directory, str(index))
            _write_directory(path, contents)
            openers.append(functools.partial(_open_job, path))
        jobs = complete_group(openers, chunk_size, progress=None)
        return [_read_directory(job.run.path) for job in jobs]


def _open_job(path: Path) -> PolicyTrainingJob:
    """Opens a cell, or the run that trains the expert of a base."""
    is_cell = read_command(path / CONFIG_FILE) == TransferConfig.command
    return TransferJob.open(path) if is_cell else SingleRobotJob.open(path)


def _get_version() -> str:
    return importlib.metadata.version("rjax")


def _read_directory(directory: Path) -> DirectoryContents:
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _write_directory(directory: Path, contents: DirectoryContents) -> None:
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
