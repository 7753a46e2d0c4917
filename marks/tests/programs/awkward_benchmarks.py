"""pytest-benchmark's less usual ways to run and fail."""

import pytest
from pytest_benchmark.fixture import BenchmarkFixture


def test_keywords(benchmark: BenchmarkFixture) -> None:
    assert benchmark(dict, target=1, fixture=2) == {"target": 1, "fixture": 2}


def test_rounds(benchmark: BenchmarkFixture) -> None:
    assert benchmark.pedantic(abs, args=(-1,), rounds=3, iterations=5, warmup_rounds=2) == 1


def test_failing_round(benchmark: BenchmarkFixture) -> None:
    with pytest.raises(IndexError):
        benchmark.pedantic([1].pop, rounds=3)


def test_refused_options(benchmark: BenchmarkFixture) -> None:
    with pytest.raises(ValueError):
        benchmark.pedantic(list, rounds=0)
