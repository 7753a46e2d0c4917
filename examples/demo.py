"""Something to profile: Python's own functions, C libraries and file I/O, a little of each."""

import json
import tempfile
import zlib
from dataclasses import dataclass

ROUNDS = 6


@dataclass
class Order:
    card: str
    customer: str

    def is_valid(self) -> bool:
        return checksum(self.card) == 0


def checksum(digits: str) -> int:
    total = 0
    for place, digit in enumerate(reversed(digits)):
        value = int(digit) * (1 + place % 2)
        total += value // 10 + value % 10
    return total % 10


def make_orders(count: int) -> list[Order]:
    return [Order(f"{n * 7919:016}", f"customer-{n % 97}@example.org") for n in range(count)]


def count_valid(orders: list[Order]) -> int:
    return sum(order.is_valid() for order in orders)


def compress(orders: list[Order]) -> bytes:
    return zlib.compress(json.dumps([vars(order) for order in orders]).encode())


def save_in_small_pieces(data: bytes) -> None:
    with tempfile.TemporaryFile(buffering=0) as file:
        for start in range(0, len(data), 4):
            file.write(data[start:start + 4])


def main() -> None:
    for _ in range(ROUNDS):
        orders = make_orders(2000)
        assert count_valid(orders) > 0
        save_in_small_pieces(compress(orders))


main()
