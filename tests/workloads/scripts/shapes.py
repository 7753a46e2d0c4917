"""Spins in turn beneath each kind of frame, until it is stopped."""

import asyncio
import functools
import threading
from typing import Callable, Iterator

Method = Callable[["Outer.Inner"], int]


def spin() -> int:
    total = 0
    for _ in range(20_000):
        total = (total * 31 + 7) & 0xFFFF
    return total


def produce() -> Iterator[int]:
    yield spin()


def delegate() -> Iterator[int]:
    yield from produce()


async def fetch() -> None:
    await asyncio.sleep(0)
    spin()


async def serve() -> None:
    await fetch()


def logged(method: Method) -> Method:
    @functools.wraps(method)
    def wrapper(self: "Outer.Inner") -> int:
        return method(self)

    return wrapper


class Outer:
    class Inner:
        def __init__(self) -> None:
            spin()

        @property
        def size(self) -> int:
            return spin()

        @logged
        def __len__(self) -> int:
            return spin()


def größe() -> int:
    return spin()


def 计算() -> int:
    return sum(größe() for _ in range(1))


def in_thread() -> None:
    spin()


def main() -> None:
    loop = asyncio.new_event_loop()
    while True:
        sum(delegate())
        loop.run_until_complete(serve())
        inner = Outer.Inner()
        assert inner.size == len(inner) == 计算()
        thread = threading.Thread(target=in_thread)
        thread.start()
        thread.join()


main()
