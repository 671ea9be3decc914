"""Stopping a worker on a signal: immediately during a calculation, but never between two database writes."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequested(BaseException):
    """Not an Exception, so that no library's error handling swallows it."""


class StopRequest:
    """Records the first SIGINT or SIGTERM in `signal`, and raises only where interruption is allowed."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._may_raise = False

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Record SIGINT (from a user) and SIGTERM (from a batch system at the wall time limit)."""
        previous = {
            signal_number: signal.signal(signal_number, self._handle)
            for signal_number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for signal_number, handler in previous.items():
                signal.signal(signal_number, handler)

    @contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Raise `StopRequested` in the block if a signal has arrived or arrives during it."""
        self._may_raise = True
        try:
            if self.signal:
                raise StopRequested
            yield
        finally:
            self._may_raise = False

    def _handle(self, signal_number: int, _frame: object) -> None:
        if self.signal:  # a third Ctrl-C ends even a worker that is waiting for its database
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.signal = self.signal or signal_number
        if self._may_raise:
            self._may_raise = False
            raise StopRequested
