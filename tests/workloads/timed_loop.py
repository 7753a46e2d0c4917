"""Spins in one function, after a warm-up, and prints how many seconds that took."""

import time


def spin(total: int) -> int:
    for _ in range(1000):
        total = (total * 31 + 7) & 0xFFFF
    return total


def work() -> float:
    start, total = time.monotonic(), 0
    for _ in range(1000):
        total = spin(total)
    return time.monotonic() - start


work()
print(work())
