"""Makes each of pytest-benchmark's benchmarks a region, when it runs under vmprof.

Installing this package turns it on. So does a line in the top conftest.py:

    pytest_plugins = ["vmprof_marks.pytest_plugin"]

pytest-benchmark has no hook around its loops, so this replaces private methods of each fixture.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable, Generator
from os import isatty
from typing import Any

import pytest

from ._calibration import choose_iterations
from ._fifo import in_guest
from ._hold import HOLD, RELEASE, skipped
from ._regions import region


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any) -> Generator[None, Any, None]:
    outcome = yield
    if fixturedef.argname != "benchmark" or outcome.excinfo:
        return
    fixture = outcome.get_result()
    if type(fixture).__name__ == "BenchmarkFixture" and fixture.enabled and in_guest():
        fixture._raw = functools.partial(_run_calibrated, fixture)
        fixture._raw_pedantic = functools.partial(_run_pedantic, fixture)


def _run_calibrated(fixture: Any, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Stands behind `benchmark(target)`."""
    # The first call may pay for what is set up lazily, so it does not calibrate.
    result = target(*args, **kwargs)
    runner = fixture._make_runner(target, args, kwargs)
    # A range would allocate its larger numbers, so an iteration's cost would depend on their count.
    iterations = choose_iterations(lambda count: runner(itertools.repeat(None, count)))
    loops = itertools.repeat(None, iterations)
    gc.collect()
    with region(fixture.fullname, iterations):
        seconds = runner(loops)
    fixture._make_stats(iterations).update(seconds)
    return result


def _run_pedantic(
    fixture: Any,
    target: Callable[..., Any],
    *,
    rounds: int,
    warmup_rounds: int,
    iterations: int,
    **options: Any,
) -> Any:
    """Stands behind `benchmark.pedantic`. Runs the real one, skipping all but its timed rounds."""
    real = type(fixture)
    started_rounds = itertools.count()
    open_region = contextlib.ExitStack()

    def run_round(runner: Callable[[object], object], loops: object) -> object:
        index = next(started_rounds) - warmup_rounds
        if index < 0:
            return runner(loops)
        if index == 0:
            gc.collect()
            open_region.enter_context(region(fixture.fullname, rounds * iterations))
        isatty(RELEASE)
        try:
            return runner(loops)
        finally:
            isatty(HOLD)
            if index == rounds - 1:
                open_region.close()

    def make_runner(*call: object) -> Callable[[object], object]:
        return functools.partial(run_round, real._make_runner(fixture, *call))

    fixture._make_runner = make_runner
    options.update(rounds=rounds, warmup_rounds=warmup_rounds, iterations=iterations)
    with skipped(), open_region:
        return real._raw_pedantic(fixture, target, **options)
