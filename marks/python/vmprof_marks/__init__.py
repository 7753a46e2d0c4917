"""Marks regions of a program for vmprof. Outside a guest, every call does nothing.

    with region("sort", iterations=100):
        for _ in range(100):
            with skipped():
                numbers = [3, 1, 2]
            numbers.sort()
"""

from ._fifo import in_guest
from ._hold import skipped
from ._regions import Scope, begin, end, region

__all__ = ["Scope", "begin", "end", "in_guest", "region", "skipped"]
