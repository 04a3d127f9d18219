"""TensorBoard event files."""

import contextlib
import importlib.util
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rjax.errors import InputError


def check_tensorboard_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError("--tensorboard needs the extra: pip install '.[tensorboard]'.")


@contextlib.contextmanager
def open_event_writer(
    directory: Path, step_count: int
) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """Yields a function that logs one row of metrics.

    TensorBoard discards the events after `step_count` that an interrupted run has left.
    """
    check_tensorboard_installed()
    # `SummaryWriter` has a thread that dies on a full disk, after which every call blocks.
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import scalar

    directory.mkdir(exist_ok=True)
    with contextlib.closing(EventsWriter(str(directory / "events"))) as writer:
        restart = SessionLog(status=SessionLog.START)
        writer.write_event(Event(step=step_count + 1, session_log=restart))

        def log_row(row: Mapping[str, float]) -> None:
            for name in row.keys() - {"steps"}:
                summary = scalar(name, row[name])
                writer.write_event(Event(wall_time=time.time(), step=row["steps"], summary=summary))
            writer.flush()

        yield log_row
