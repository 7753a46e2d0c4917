"""A Flask server with NumPy in its handler, in forked workers, under load from `ab`.

Usage: server.py REQUESTS WORKERS. It prints how many seconds they took.
"""

import logging
import os
import signal
import subprocess
import sys
import time

import flask
import numpy
from werkzeug.serving import make_server

app = flask.Flask(__name__)


def spectrum(size: int) -> float:
    matrix = numpy.sin(numpy.arange(size * size)).reshape(size, size)
    return float(numpy.abs(numpy.fft.fft2(matrix @ matrix.T)).max())


def describe(count: int) -> list[dict[str, str]]:
    return [{"name": f"item-{number}".title()} for number in range(count)]


@app.route("/<int:size>")
def handle(size: int) -> flask.Response:
    return flask.jsonify(peak=spectrum(size), items=describe(4 * size))


def load(port: int, requests: int) -> float:
    start, url = time.monotonic(), f"http://127.0.0.1:{port}/48"
    subprocess.run(["ab", "-q", "-c4", f"-n{requests}", url], check=True, capture_output=True)
    return time.monotonic() - start


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app)
    workers = []
    for _ in range(int(sys.argv[2])):
        workers.append(os.fork())
        if workers[-1] == 0:
            server.serve_forever()
    load(server.port, 20)
    print(load(server.port, int(sys.argv[1])))
    for worker in workers:
        os.kill(worker, signal.SIGKILL)


main()
