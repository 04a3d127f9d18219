"""Estimates the memory of training, so that a run which cannot fit is refused before it exists."""

import sys
from pathlib import Path

import psutil

from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.runs.training_config import PolicyTrainingConfig

# A rollout stores two float32 observations per step, and the update makes a copy of both.
ROLLOUT_BYTES_PER_OBSERVATION_ENTRY = 16
# The update evaluates the networks on the whole rollout. This is measured for PPO on a CPU.
_UPDATE_BYTES_PER_HIDDEN_UNIT = 20
_CGROUP_LIMIT_FILES = (  # versions 2 and 1
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def check_training_memory(config: PolicyTrainingConfig, env: Environment | None) -> None:
    """Raises `InputError` if one update of `config` needs more memory than is available.

    Without `env`, as for robots that do not exist yet, only the networks are counted.
    """
    algorithm = config.algorithm
    required_bytes = config.batch_size * _UPDATE_BYTES_PER_HIDDEN_UNIT * algorithm.hidden_size
    available_bytes = get_available_host_bytes()
    if env is not None:
        sizes = env.observation_size, env.action_size
        required_bytes += config.batch_size * ROLLOUT_BYTES_PER_OBSERVATION_ENTRY * sum(sizes)
        required_bytes += algorithm.env_count * env.physics.estimate_memory_bytes()
        required_bytes += algorithm.estimate_replay_bytes(*sizes)
        statistics = [device.memory_stats() or {} for device in env.physics.get_devices()]
        available_bytes = sum(each.get("bytes_limit", 0) for each in statistics) or available_bytes
    if required_bytes > available_bytes:
        raise InputError(
            f"--envs {algorithm.env_count} with --unroll {algorithm.unroll_length} needs about "
            f"{required_bytes / 2**30:,.1f} GiB of memory, and {available_bytes / 2**30:,.1f} GiB "
            "is available. Lower --envs or --unroll."
        )


def get_available_host_bytes() -> int:
    """Returns the available RAM, within the limits of a container and of `ulimit -v`."""
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        usage, (address_space_limit, _) = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit != psutil.RLIM_INFINITY:
            limits.append(address_space_limit - usage.vms)
        texts = [path.read_text().strip() for path in _CGROUP_LIMIT_FILES if path.is_file()]
        limits += [int(text) - usage.rss for text in texts if text != "max"]
    return max(min(limits), 0)
