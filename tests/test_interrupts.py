"""The deferral of SIGTERM."""

import signal

import pytest

from rjax.utils.interrupts import Terminated, defer_interrupt, raise_on_sigterm


@pytest.mark.parametrize("abandons_work", [False, True])
def test_defer_interrupt_delivers_repeated_sigterm_once_after_the_block(abandons_work):
    events, previous_handler = [], signal.getsignal(signal.SIGTERM)
    with pytest.raises(Terminated), raise_on_sigterm(), defer_interrupt() as interrupted:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        events.append(interrupted.is_set())
        if abandons_work:
            raise KeyboardInterrupt
    assert events == [True]
    assert signal.getsignal(signal.SIGTERM) == previous_handler
