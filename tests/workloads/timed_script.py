"""Runs a fixed mix of interpreted code and C extensions, and prints how many seconds it took."""
import json
import re
import sys
import time

orders = [{"id": n, "customer": f"customer-{n % 97}@example.org"} for n in range(1000)]
start = time.monotonic()
for _ in range(int(sys.argv[1])):
    text = json.dumps(orders)
    sorted(json.loads(text), key=lambda order: re.sub(r"\d+", "N", order["customer"]))
print(time.monotonic() - start)
