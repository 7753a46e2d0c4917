"""Runs a command beside a FIFO like a guest's, and saves the lines that it gets.

Usage: fake_guest.py LOG COMMAND...   It replaces /dev, so it needs a mount namespace of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

FIFO = "/dev/vmprof-mark"


def replace_dev() -> None:
    null = os.open(os.devnull, os.O_PATH)
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev"], check=True)
    Path(os.devnull).touch()
    bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{null}", os.devnull]
    subprocess.run(bind, check=True, pass_fds=[null])
    os.mkfifo(FIFO)


def main(log: str, *command: str) -> int:
    replace_dev()
    with open(log, "wb") as output, subprocess.Popen(["cat", FIFO], stdout=output):
        # While this is open, the reader sees no end between one writer and the next.
        with open(FIFO, "wb"):
            return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
