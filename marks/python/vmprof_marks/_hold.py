"""Leaves work out of the regions around it."""

from os import isatty

from ._fifo import in_guest

# Descriptors that are never open. vmprof watches for an ioctl on them, which isatty makes.
HOLD = 0x766D7001
RELEASE = 0x766D7002


class skipped:
    """Leaves what this thread does in a `with` block out of every region. Blocks nest."""

    __slots__ = ()

    def __enter__(self) -> None:
        if in_guest():
            isatty(HOLD)

    def __exit__(self, *_: object) -> None:
        if in_guest():
            isatty(RELEASE)
