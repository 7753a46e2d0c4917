"""Something to profile: JSON, regular expressions, compression and file I/O, a little of each."""

import json
import re
import tempfile
import zlib

ROUNDS = 12


def make_orders(count: int) -> list[dict[str, object]]:
    return [{"id": n, "customer": f"customer-{n % 97}@example.org"} for n in range(count)]


def find_addresses(text: str) -> list[str]:
    return re.findall(r"[\w-]+@[\w.]+", text)


def compress(text: str) -> bytes:
    return zlib.compress(text.encode())


def save_in_small_pieces(data: bytes) -> None:
    with tempfile.TemporaryFile(buffering=0) as file:
        for start in range(0, len(data), 16):
            file.write(data[start:start + 16])


def export(orders: list[dict[str, object]]) -> None:
    text = json.dumps(orders)
    assert len(find_addresses(text)) == len(json.loads(text))
    save_in_small_pieces(compress(text))


def main() -> None:
    orders = make_orders(2000)
    for _ in range(ROUNDS):
        export(orders)


main()
