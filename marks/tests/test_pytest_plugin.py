"""The plugin makes one region of each of pytest-benchmark's benchmarks."""

import sys

from running import EXAMPLES, PROGRAMS, regions, run, run_in_guest

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
EXAMPLE = EXAMPLES / "pytest-benchmark"


def test_each_benchmark_is_one_region() -> None:
    found = regions(run_in_guest(*PYTEST, cwd=EXAMPLE).marks)
    assert found.pop("test_text.py::test_sort_words") == 30
    assert [iterations.bit_count() for iterations in found.values()] == [1] * 9


def test_disabled_benchmarks_make_none() -> None:
    assert run_in_guest(*PYTEST, "--benchmark-disable", cwd=EXAMPLE).marks == []


def test_the_fixture_behaves_as_it_does_outside_a_guest() -> None:
    command = [*PYTEST, "-p", "vmprof_marks.pytest_plugin", "awkward_benchmarks.py"]
    run(*command, "--benchmark-max-time=0.01", cwd=PROGRAMS)
    found = regions(run_in_guest(*command, cwd=PROGRAMS).marks)
    names = [name.removeprefix("awkward_benchmarks.py::test_") for name in found]
    assert names == ["keywords", "rounds", "failing_round"]
    assert found["awkward_benchmarks.py::test_rounds"] == 15
