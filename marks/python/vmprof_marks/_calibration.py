"""Chooses how many iterations a region has."""

import os
from collections.abc import Callable
from time import monotonic_ns

_LENGTH_VARIABLE = "VMPROF_REGION_MS"
_DEFAULT_LENGTH_MS = 100
# A pass that is too short by one of these factors predicts the region well enough.
_EXTRAPOLATIONS = (1, 2, 4)


def choose_iterations(run: Callable[[int], object]) -> int:
    """Warms up by doubling. Returns a power of two, so that a small change seldom moves it."""
    length = _region_length_ns()
    iterations = 1
    while True:
        start = monotonic_ns()
        run(iterations)
        elapsed = monotonic_ns() - start
        for factor in _EXTRAPOLATIONS:
            if elapsed * factor >= length:
                return iterations * factor
        iterations *= 2


def _region_length_ns() -> int:
    text = os.environ.get(_LENGTH_VARIABLE, str(_DEFAULT_LENGTH_MS))
    if not text.isdecimal():
        raise ValueError(f"{_LENGTH_VARIABLE} must be a whole number of milliseconds, not {text!r}")
    return int(text) * 1_000_000
