"""The FIFO through which the guest's agent takes marks."""

from __future__ import annotations

import contextlib
import functools
import os
from time import monotonic, sleep

_PATH = "/dev/vmprof-mark"
_POLL_SECONDS = 50e-6
_PATIENCE_SECONDS = 2


@functools.cache
def in_guest() -> bool:
    """Whether this program runs under vmprof."""
    return _descriptor() is not None


def send(mark: str) -> None:
    """Returns once the host has the mark."""
    fifo = _descriptor()
    if fifo is not None:
        _relay(fifo, f"--waits {mark}\n".encode())


# Takes no lock, which a fork could leave held. Threads that race each open one, to no harm.
@functools.cache
def _descriptor() -> int | None:
    try:
        fifo = os.open(_PATH, os.O_WRONLY)
    except OSError:
        return None
    # This turns counting on.
    _relay(fifo, b"--waits\n")
    return fifo


def _relay(fifo: int, line: bytes) -> None:
    # A lost mark is no reason to fail the program.
    with contextlib.suppress(OSError):
        # The agent relays what it has read before it reads again. So once it has taken the line,
        # and then an empty one, the host has the mark.
        for text in (line, b"\n"):
            os.write(fifo, text)
            deadline = monotonic() + _PATIENCE_SECONDS
            while _has_unread_bytes(fifo) and monotonic() < deadline:
                sleep(_POLL_SECONDS)


def _has_unread_bytes(fifo: int) -> bool:
    # Windows has neither module.
    import fcntl
    import termios

    return any(fcntl.ioctl(fifo, termios.FIONREAD, bytes(4)))
