"""Compiles, runs and frees functions, so that each takes the addresses of the one before.

`made_N` calls `even` or `odd`, as N is. `same` calls `even` from its line 2, and `odd` from line 3.
"""

import itertools
from typing import Any, Dict


def even() -> int:
    return sum(range(5000))


def odd() -> int:
    return sum(range(5000))


def run(source: str, name: str, callee: object) -> None:
    scope: Dict[str, Any] = {"callee": callee}
    exec(source, scope)
    scope.pop(name)()


for number in itertools.count(100_000):
    callee = (even, odd)[number % 2]
    run(f"def made_{number}():\n    callee()", f"made_{number}", callee)
    run("def same():" + "\n" * (1 + number % 2) + "    callee()", "same", callee)
