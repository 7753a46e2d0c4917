"""The libraries for C, C++, Rust and Python make the same marks."""

import sys
from pathlib import Path

import pytest

from running import MARKS, PROGRAMS, Word, run, run_in_guest

COMPILERS = {"c": ["gcc", "-std=c99"], "c++": ["g++", "-O2"]}


@pytest.fixture(params=[*COMPILERS, "rust", "python"])
def program(request: pytest.FixtureRequest, tmp_path: Path) -> list[Word]:
    if request.param == "python":
        return [sys.executable, PROGRAMS / "marks.py"]
    if request.param == "rust":
        return ["cargo", "run", "--quiet", "--package", "vmprof-marks", "--example", "marks"]
    sources = [PROGRAMS / "marks.c", PROGRAMS / "inner.c"]
    run(*COMPILERS[request.param], "-I", MARKS / "c", *sources, "-o", tmp_path / "marks")
    return [tmp_path / "marks"]


def test_marks_are_made_in_a_guest_alone(program: list[Word]) -> None:
    assert run(*program, "name") == ""

    # The cut at 1,024 bytes falls inside a character.
    name, fitted = "a\r\nbc" + "€" * 2000, "a  bc" + "€" * 339
    output, marks = run_in_guest("sh", "-c", 'echo $$; exec "$@"', "sh", *program, name)
    pid = int(output)
    assert marks == [
        "begin outer",
        f"--pid {pid} begin {fitted}",
        f"--tid {pid} begin thread",
        f"--tid {pid} end thread --count 1",
        f"--pid {pid} end {fitted} --count 10",
        f"end outer --count {2**64 - 1}",
    ]
