"""Times everything around a model on this machine: starting, deploying, the Python call and the profiler.

python tests/benchmarks/overheads.py start MODEL [options of edge deploy]
python tests/benchmarks/overheads.py call MODEL...
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import edgewright as ew
from edgewright.build.toolchain import compile_c
from edgewright.ir import Graph, placeholder
from edgewright.ir.elementwise import add
from edgewright.measure.limits import planned_bytes
from edgewright.targets.boards import find_board

ROUNDS, SECONDS = 21, 0.03  # stopwatch.c runs as long


def start(model, *options):
    """With an empty build cache and an empty device. zig's cache of its C library is kept."""
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*arguments):
            began = time.perf_counter()
            command = [sys.executable, "-m", "edgewright", *arguments]
            subprocess.run(command, env=os.environ | {"EDGE_CACHE": folder}, check=True, capture_output=True)
            return time.perf_counter() - began

        deploy = ["deploy", model, "--remote-dir", f"{folder}/device", *options]
        print(f"edge --help       {statistics.median(seconds('--help') for _ in range(5)):.3f} s")
        print(f"first deploy      {seconds(*deploy):.2f} s")
        print(f"unchanged deploy  {statistics.median(seconds(*deploy) for _ in range(3)):.2f} s")


def stopwatch_ms(run, feed, seconds=SECONDS):
    """The median of single calls, as the profile's is. A batch would give a mean."""
    times, clock, deadline = [], time.perf_counter, time.perf_counter() + seconds
    while (began := clock()) < deadline or len(times) < 5:
        run(feed)
        times.append(clock() - began)
    return 1e3 * statistics.median(times)


def one_round(device, package, stopwatch):
    """The reported p50; over it the layers' sum and two apps' medians; the runner's extra bytes."""
    with device.open(package) as remote:
        profile = remote.profile(seconds=SECONDS)
        in_c = statistics.median(
            map(float, subprocess.check_output([stopwatch, remote.deployment.path]).split())
        )
    with package.open() as session:
        in_python = stopwatch_ms(session.run, package.cases()[0][0])
    p50, layers = profile.latency_ms["p50"], sum(layer.ms for layer in profile.layers)
    return (
        p50,
        layers / p50,
        in_c / p50,
        in_python / p50,
        profile.memory["peak_bytes"] - planned_bytes(profile),
    )


def call(*paths):
    x = placeholder([1])
    session = ew.build(ew.load(Graph({"x": x}, {"y": add(x, x)})), threads=1).open()
    feed = {"x": np.ones(1, np.float32)}
    batches = timeit.repeat(partial(session.run, feed), number=1000, repeat=200)
    print(f"A Python call of a model that adds two numbers: {1e3 * statistics.median(batches):.2f} µs")
    print("| Model | Threads | Reported p50, ms | Layers' sum | C app | Python app | Runner's extra memory |")
    source = Path(__file__).with_name("stopwatch.c")
    stopwatch = compile_c({source.name: source}, find_board("host"), "program")
    with tempfile.TemporaryDirectory() as folder, ew.connect("local", remote_dir=folder) as device:
        for model in map(ew.load, paths):
            for threads in sorted({1, device.facts.cores}):
                package = ew.build(model, threads=threads)
                # Short rounds, since a shared machine drifts, and each process lands on other pages.
                rounds = [one_round(device, package, stopwatch) for _ in range(ROUNDS)]
                p50, *others, extra = np.median(rounds, axis=0)
                gaps = " | ".join(f"{other - 1:+.1%}" for other in others)
                print(f"| {model.name} | {threads} | {p50:.4g} | {gaps} | {extra / 1e6:.1f} MB |", flush=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package comes compiled
    if len(sys.argv) < 3 or sys.argv[1] not in ("start", "call"):
        sys.exit(__doc__)
    {"start": start, "call": call}[sys.argv[1]](*sys.argv[2:])
