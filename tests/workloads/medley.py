"""JSON, regular expressions, compression and file I/O, a little of each."""

import json
import re
import tempfile
import zlib

ROUNDS = 12

orders = [{"id": n, "customer": f"customer-{n % 97}@example.org"} for n in range(2000)]
for _ in range(ROUNDS):
    text = json.dumps(orders)
    assert len(re.findall(r"[\w-]+@[\w.]+", text)) == len(json.loads(text))
    with tempfile.TemporaryFile(buffering=0) as file:
        packed = zlib.compress(text.encode())
        for start in range(0, len(packed), 16):
            file.write(packed[start:start + 16])
