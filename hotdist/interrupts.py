"""Ctrl-C and SIGTERM, which unwind a command so that it can checkpoint and clean up.

Python raises KeyboardInterrupt wherever the main thread happens to be. In a finaliser or a
garbage-collection callback it is then dropped, and a library that is being imported may turn it
into another error. So the request is remembered, and raised again until it takes effect.
"""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

EXIT_CODE = 130
SIGNALS = (signal.SIGINT, signal.SIGTERM)
REMINDER_SECONDS = 0.05

_requested = False


class _Interrupt(KeyboardInterrupt):
    """A subclass, because Python ends itself by SIGINT once the plain kind has left an `exec`."""


def check() -> None:
    """Raise if the command was asked to stop. Call it before a step that cannot be undone."""
    if _requested:
        raise _Interrupt


def exit_at_once(code: int) -> None:
    """Let a signal end the process quietly, while there is nothing to clean up."""
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: os._exit(code))


def ignore() -> None:
    """Ignore the signals at the end of the shutdown, when Python would restore their defaults."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def unwinding() -> Iterator[None]:
    """End the block with KeyboardInterrupt after a signal, whatever became of the first one."""
    global _requested
    active, reminding = True, threading.Lock()
    report_unraisable, report_uncaught = sys.unraisablehook, sys.excepthook

    def remind() -> None:
        while active:
            time.sleep(REMINDER_SECONDS)
            with reminding:
                if active:
                    _thread.interrupt_main(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        global _requested
        if not _requested:
            _requested = True
            _thread.start_new_thread(remind, ())  # `threading` takes locks that we may be holding
        # Only a second Ctrl-C cuts the cleaning up short.
        if active and (number == signal.SIGINT or not _being_handled()):
            raise _Interrupt

    # A shell starts background jobs with SIGINT ignored.
    heeded = [n for n in SIGNALS if n == signal.SIGTERM or signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in heeded}
    sys.unraisablehook = lambda lost: None if _requested else report_unraisable(lost)
    # NumPy's and Numba's extensions print an interrupt that comes while they are being imported.
    sys.excepthook = lambda *error: None if _requested else report_uncaught(*error)
    try:
        yield
        check()
    except Exception:
        check()
        raise
    finally:
        active = False
        with reminding:
            for number, handler in previous.items():
                signal.signal(number, handler)
        sys.unraisablehook, sys.excepthook = report_unraisable, report_uncaught
        _requested = False


def _being_handled() -> bool:
    """Tell whether the main thread is in an `except` or `finally` that an interrupt led to."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
