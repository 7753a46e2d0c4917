"""Small text routines, for the suite to measure."""

import json
import os
import re
import zlib

CHECKED_BYTES = 256


def sample(words: int) -> str:
    """Words and numbers, ten to a line, the same on every run."""
    prefixes = ["", "word", "<b>", "R&D"]
    return "".join(
        f"{prefixes[index % 4]}{index * 7919 % 1009}" + ("\n" if index % 10 == 9 else " ")
        for index in range(words)
    )


def count_words(text: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 1
    return counts


def sort_words(words: list[str]) -> None:
    words.sort(key=str.lower)


def sum_numbers(text: str) -> int:
    return sum(map(int, re.findall(r"\b\d+\b", text)))


def escape_html(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def edit_distance(old: str, new: str) -> int:
    row = list(range(len(new) + 1))
    for index, removed in enumerate(old):
        above, row = row, [index + 1]
        for column, added in enumerate(new):
            row.append(min(above[column] + (removed != added), above[column + 1] + 1, row[-1] + 1))
    return row[-1]


def to_json(text: str) -> str:
    return json.dumps([line.split() for line in text.splitlines()])


def pack(data: bytes) -> bytes:
    """Compresses, and ends with a checksum of the start of the input."""
    return zlib.compress(data, 1) + zlib.crc32(data[:CHECKED_BYTES]).to_bytes(4, "little")


def write_lines(descriptor: int, text: str) -> int:
    """Writes each line as it comes, as a log does."""
    return sum(os.write(descriptor, line) for line in text.encode().splitlines(keepends=True))
