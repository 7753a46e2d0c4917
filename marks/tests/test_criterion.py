"""vmprof-criterion does in a guest what the real Criterion does outside one."""

import re
from pathlib import Path

import pytest

from running import regions, run, run_in_guest

EVERY_LOOP = [
    *"cargo run --quiet --package vmprof-criterion --example every_loop".split(),
    *"--no-default-features --features async --".split(),
]


@pytest.mark.parametrize("arguments", ["--list", "--list --exact alone", "--list -s x ed$", "ids"])
def test_listing_and_testing_print_what_criterion_does(arguments: str) -> None:
    output, marks = run_in_guest(*EVERY_LOOP, *arguments.split())
    real = run(*EVERY_LOOP, *arguments.split())
    assert output.split() == real.split() != []
    assert marks == []


def test_each_benchmark_is_one_region_under_criterions_id() -> None:
    found = regions(run_in_guest(*EVERY_LOOP, "--bench").marks)
    assert list(found) == re.findall("(.*): benchmark", run(*EVERY_LOOP, "--list"))
    assert all(iterations.bit_count() == 1 for iterations in found.values())
    assert found["blocking/slow_setup"] <= 8


def test_criterion_measures_outside_a_guest(tmp_path: Path) -> None:
    quickly = "--bench --warm-up-time 0.01 --measurement-time 0.01 --nresamples 2000".split()
    output = run("env", f"CRITERION_HOME={tmp_path}", *EVERY_LOOP, *quickly)
    assert output.count("time:   [") == run(*EVERY_LOOP, "--list").count(": benchmark")
