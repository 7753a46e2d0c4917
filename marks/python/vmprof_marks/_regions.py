"""Named spans of a program's work.

What runs outside a hold is counted in the caller's region, so it uses no helper that it can spare.
"""

import enum
import os
import threading
from os import isatty

from ._fifo import in_guest, send
from ._hold import HOLD, RELEASE

_MAX_NAME_BYTES = 1024


class Scope(enum.Enum):
    """Whose work a region counts: everyone's, the calling process's or the calling thread's."""

    GUEST = enum.auto()
    PROCESS = enum.auto()
    THREAD = enum.auto()


def begin(name: str, scope: Scope = Scope.GUEST) -> None:
    """Opens a region. Its name is cut at 1,024 bytes, and line ends in it become spaces."""
    if in_guest():
        isatty(HOLD)
        try:
            send(f"{_option(scope)}begin {_fitted(name)}")
        finally:
            isatty(RELEASE)


def end(name: str, iterations: int = 1, scope: Scope = Scope.GUEST) -> None:
    """Closes the region of that name and scope, which did its work `iterations` times."""
    if in_guest():
        isatty(HOLD)
        try:
            send(f"{_option(scope)}end {_fitted(name)} --count {iterations:d}")
        finally:
            isatty(RELEASE)


class region:
    """Makes a `with` block a region. Regions nest and repeat."""

    __slots__ = ("_name", "_iterations", "_scope")

    def __init__(self, name: str, iterations: int = 1, scope: Scope = Scope.GUEST) -> None:
        self._name = name
        self._iterations = iterations
        self._scope = scope

    def __enter__(self) -> None:
        begin(self._name, self._scope)

    def __exit__(self, *_: object) -> None:
        end(self._name, self._iterations, self._scope)


def _option(scope: Scope) -> str:
    if scope is Scope.PROCESS:
        return f"--pid {os.getpid()} "
    if scope is Scope.THREAD:
        return f"--tid {threading.get_native_id()} "
    return ""


def _fitted(name: str) -> str:
    cut = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return cut.replace("\r", " ").replace("\n", " ")
