"""Ten ordinary benchmarks. Nothing here knows of vmprof."""

import os
import zlib

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

import text

SAMPLE = text.sample(2000)


@pytest.mark.parametrize("words", [100, 2000])
def test_count_words(benchmark: BenchmarkFixture, words: int) -> None:
    assert sum(benchmark(text.count_words, text.sample(words)).values()) == words


def test_sort_words(benchmark: BenchmarkFixture) -> None:
    benchmark.pedantic(
        text.sort_words, setup=lambda: ((SAMPLE.split(),), {}), rounds=30, warmup_rounds=10
    )


def test_sum_numbers(benchmark: BenchmarkFixture) -> None:
    assert benchmark(text.sum_numbers, SAMPLE) > 0


def test_escape_html(benchmark: BenchmarkFixture) -> None:
    assert "<" not in benchmark(text.escape_html, SAMPLE)


@pytest.mark.parametrize("length", [16, 64])
def test_edit_distance(benchmark: BenchmarkFixture, length: int) -> None:
    assert benchmark(text.edit_distance, SAMPLE[:length], SAMPLE[-length:]) <= length


def test_to_json(benchmark: BenchmarkFixture) -> None:
    assert benchmark(text.to_json, SAMPLE).startswith("[[")


def test_pack(benchmark: BenchmarkFixture) -> None:
    data = SAMPLE.encode()
    assert zlib.decompress(benchmark(text.pack, data)[:-4]) == data


def test_write_lines(benchmark: BenchmarkFixture) -> None:
    with open(os.devnull, "wb") as null:
        assert benchmark(text.write_lines, null.fileno(), SAMPLE) == len(SAMPLE)
