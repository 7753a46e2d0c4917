"""Imports modules, and lets threads, hashing and chance decide what is printed."""
import json
import random
import sys
import threading

order = []


def work(name):
    for _ in range(5):
        json.loads(json.dumps({str(n): random.random() for n in range(300)}))
        order.append(name)


threads = [threading.Thread(target=work, args=(name,)) for name in "abc"]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print("".join(order), hash("text"), random.random(), len(sys.stdin.read()))
