"""Runs the programs that tests build, in a fake guest or outside one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, Union

TESTS = Path(__file__).resolve().parent
PROGRAMS = TESTS / "programs"
MARKS = TESTS.parent
EXAMPLES = MARKS.parent / "examples"

Word = Union[str, Path]


class GuestRun(NamedTuple):
    output: str
    marks: list[str]


def run(*command: Word, cwd: Path = MARKS) -> str:
    """Returns both streams of a command that must succeed."""
    settings = {"VMPROF_REGION_MS": "2", "PYTHONPATH": str(MARKS / "python")}
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_in_guest(*command: Word, cwd: Path = MARKS) -> GuestRun:
    """Checks the greeting and the waits, and returns the marks without them."""
    with tempfile.NamedTemporaryFile() as log:
        unshare = ["unshare", "--map-root-user", "--mount"]
        output = run(*unshare, sys.executable, TESTS / "fake_guest.py", log.name, *command, cwd=cwd)
        lines = log.read().decode().split("\n")[:-1]
    assert lines[:1] in ([], ["--waits"])
    assert lines[1::2] == [""] * len(lines[::2])
    assert all(line.startswith("--waits ") for line in lines[2::2])
    return GuestRun(output, [line.removeprefix("--waits ") for line in lines[2::2]])


def regions(marks: list[str]) -> dict[str, int]:
    """The iterations of regions that neither nest nor repeat."""
    found = {}
    for begin, end in zip(marks[::2], marks[1::2], strict=True):
        name = begin.removeprefix("begin ")
        assert name not in found
        found[name] = int(end.removeprefix(f"end {name} --count "))
    return found
