"""Handling Ctrl-C, SIGTERM and SIGHUP for the command line.

The first signal raises KeyboardInterrupt, so that the command removes its unfinished files and
prints one line. A further signal, after a grace period, ends the process at once.
"""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

INTERRUPTED_STATUS = 128 + signal.SIGINT  # the status that shells and typer give Ctrl-C
GRACE_SECONDS = 2  # for tidying up; after that, another signal ends the process at once
_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"
_SHOW_CURSOR = b"\x1b[?25h"


class _SignalHandler:
    """The signal handler, which remembers the first signal."""

    def __init__(self) -> None:
        self.received: tuple[int, float] | None = None  # the first signal, and when it came
        self.done = False
        self.previous_hook = sys.unraisablehook

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number, time.monotonic()
            if not self.done:
                raise KeyboardInterrupt
        elif time.monotonic() - self.received[1] > GRACE_SECONDS:
            with suppress(OSError):
                cursor = _SHOW_CURSOR if os.isatty(2) else b""
                os.write(2, cursor + _format_message(number).encode())
            os._exit(128 + number)

    def handle_unraisable(self, event: Any) -> None:
        """Python drops what a finaliser raises, so a signal that lands in one is sent again."""
        if self.received is None:
            self.previous_hook(event)
        elif issubclass(event.exc_type, KeyboardInterrupt):
            number, self.received = self.received[0], None
            threading.Timer(0.01, signal.raise_signal, [number]).start()


@contextmanager
def handle_signals(persist: bool) -> Iterator[Callable[[], bool]]:
    """Install the handlers, and yield a function that tells whether a signal has come.

    After a signal the process exits with 128 plus its number. `persist` keeps the handlers while
    Python shuts down; otherwise the previous ones are restored.
    """
    handler, on_main = _SignalHandler(), threading.current_thread() is threading.main_thread()
    known = [getattr(signal, name, None) for name in _SIGNAL_NAMES if on_main]
    previous = {
        n: signal.getsignal(n) for n in known if n and signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        sys.unraisablehook = handler.handle_unraisable
        for number in previous:
            signal.signal(number, handler)
            if persist:  # Python's last act is to restore the default, which would set the status
                atexit.register(signal.signal, number, signal.SIG_IGN)
        yield lambda: handler.received is not None
    except BaseException as error:  # an import or a library may have turned it into another
        if not (handler.received or isinstance(error, KeyboardInterrupt)):
            raise
        number = handler.received[0] if handler.received else signal.SIGINT
        with suppress(OSError):  # the terminal may be gone
            print(_format_message(number), end="", file=sys.stderr)
        sys.exit(128 + number)
    finally:
        handler.done = True
        if not persist:
            sys.unraisablehook = handler.previous_hook
            for number, restored in previous.items():
                signal.signal(number, restored)


def _format_message(number: int) -> str:
    return f"anytween: {'interrupted' if number == signal.SIGINT else 'terminated'}\n"
