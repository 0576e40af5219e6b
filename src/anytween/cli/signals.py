"""Ctrl-C and its kin: the first unwinds the command, so that it tidies up and says one line."""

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

INTERRUPTED = 128 + signal.SIGINT  # the status that shells and typer give Ctrl-C
GRACE = 2  # seconds for tidying up; after them, another signal ends the process at once
_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"
_SHOW_CURSOR = b"\x1b[?25h"


class _Listener:
    def __init__(self) -> None:
        self.heard: tuple[int, float] | None = None  # the first signal, and when it came
        self.done = False
        self.usual_hook = sys.unraisablehook

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.heard is None:
            self.heard = number, time.monotonic()
            if not self.done:
                raise KeyboardInterrupt
        elif time.monotonic() - self.heard[1] > GRACE:
            with suppress(OSError):
                os.write(2, _SHOW_CURSOR * os.isatty(2) + _line(number).encode())
            os._exit(128 + number)

    def unraisable(self, event: Any) -> None:
        """Python drops what a finaliser raises, so a signal that lands in one is sent again."""
        if self.heard is None:
            self.usual_hook(event)
        elif issubclass(event.exc_type, KeyboardInterrupt):
            number, self.heard = self.heard[0], None
            threading.Timer(0.01, signal.raise_signal, [number]).start()


@contextmanager
def handle_signals(for_good: bool) -> Iterator[Callable[[], bool]]:
    """Yield what tells whether a signal came. The exit status is then 128 plus its number.

    `for_good` keeps the handlers while Python shuts down.
    """
    listener, on_main = _Listener(), threading.current_thread() is threading.main_thread()
    known = [getattr(signal, name, None) for name in _NAMES if on_main]
    usual = {n: signal.getsignal(n) for n in known if n and signal.getsignal(n) != signal.SIG_IGN}
    try:
        sys.unraisablehook = listener.unraisable
        for number in usual:
            signal.signal(number, listener)
            if for_good:  # Python's last act is to restore the default, which would set the status
                atexit.register(signal.signal, number, signal.SIG_IGN)
        yield lambda: listener.heard is not None
    except BaseException as error:  # an import or a library may have turned it into another
        if not (listener.heard or isinstance(error, KeyboardInterrupt)):
            raise
        number = listener.heard[0] if listener.heard else signal.SIGINT
        with suppress(OSError):  # the terminal may be gone
            print(_line(number), end="", file=sys.stderr)
        sys.exit(128 + number)
    finally:
        listener.done = True
        if not for_good:
            sys.unraisablehook = listener.usual_hook
            for number, handler in usual.items():
                signal.signal(number, handler)


def _line(number: int) -> str:
    return f"anytween: {'interrupted' if number == signal.SIGINT else 'terminated'}\n"
