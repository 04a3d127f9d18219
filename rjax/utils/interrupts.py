"""Deferred handling of Ctrl-C (SIGINT) and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import NoReturn


class Terminated(KeyboardInterrupt):
    """The process has received SIGTERM. It unwinds the stack as Ctrl-C does."""


@contextlib.contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Makes the first SIGTERM within the block raise `Terminated`, and ignores later ones."""
    previous_handler = signal.signal(signal.SIGTERM, _raise_terminated)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextlib.contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """Defers SIGINT and SIGTERM to the end of the block, and yields an event that they set.

    A `KeyboardInterrupt` inside a physics callback would surface from JAX as a crash. A second
    SIGINT terminates the process immediately. A second SIGTERM does not, because a scheduler may
    signal both a process and its group. A handler that the application has installed is kept.
    """
    interrupted, received_signals = threading.Event(), []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.getsignal(number)
        for number, default_handlers in _DEFAULT_HANDLERS.items()
        if is_main_thread and signal.getsignal(number) in default_handlers
    }

    def handle_signal(number: int, _: object) -> None:
        received_signals.append(number)
        interrupted.set()
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    for number in previous_handlers:
        signal.signal(number, handle_signal)
    try:
        yield interrupted
    except KeyboardInterrupt:
        if not received_signals:
            raise
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if received_signals:
        signal.raise_signal(received_signals[0])


def _raise_terminated(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Terminated


_DEFAULT_HANDLERS: dict[signal.Signals, tuple[object, ...]] = {
    signal.SIGINT: (signal.default_int_handler,),
    signal.SIGTERM: (signal.SIG_DFL, _raise_terminated),
}
