"""Spends 50% in a plain call, 30% in a callback through C and 20% in a deep recursion."""

import sys

UNIT = 20_000


def spin(count: int) -> int:
    total = 0
    for _ in range(count):
        total = (total * 31 + 7) & 0xFFFF
    return total


class Work:
    def plain(self) -> int:
        return spin(5 * UNIT)


def through_c() -> None:
    def key(_: int) -> int:
        return spin(3 * UNIT)

    sorted([0], key=key)


def descend(depth: int) -> int:
    if depth == 0:
        return spin(2 * UNIT)
    return descend(depth - 1)


def main(rounds: int) -> None:
    work = Work()
    for _ in range(rounds):
        work.plain()
        through_c()  # calls back
        descend(100)


main(int(sys.argv[1]))
