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

import numpy as np

import edgewright as ew
from edgewright.ir import Graph, placeholder
from edgewright.ir.elementwise import add
from edgewright.measure.limits import planned_bytes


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


def stopwatch_ms(run, feed, about_ms, seconds=0.3):
    """The median over batches of about a millisecond."""
    batch, times, deadline = range(int(1 / (about_ms + 1e-3)) + 1), [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline:
        for _ in batch:
            run(feed)
        times.append((time.perf_counter() - began) / len(batch))
    return 1e3 * statistics.median(times)


def call(*paths):
    x = placeholder([1])
    session = ew.build(ew.load(Graph({"x": x}, {"y": add(x, x)})), threads=1).open()
    microseconds = 1e3 * stopwatch_ms(session.run, {"x": np.ones(1, np.float32)}, 0)
    print(f"A Python call of a model that adds two numbers: {microseconds:.2f} µs")
    print(
        "| Model | Threads | Reported p50, ms | Layers' sum | Stopwatch | Runner's memory beyond the plan |"
    )
    with tempfile.TemporaryDirectory() as folder, ew.connect("local", remote_dir=folder) as device:
        for model in map(ew.load, paths):
            for threads in sorted({1, device.facts.cores}):
                package = ew.build(model, threads=threads)
                with device.open(package) as remote:
                    profile = remote.profile(seconds=0.4)
                p50, layers = profile.latency_ms["p50"], sum(layer.ms for layer in profile.layers)
                with package.open() as session:
                    outside = stopwatch_ms(session.run, package.cases()[0][0], p50)
                extra = (profile.memory["peak_bytes"] - planned_bytes(profile)) / 1e6
                gaps = f"{layers / p50 - 1:+.1%} | {outside / p50 - 1:+.1%}"
                print(f"| {model.name} | {threads} | {p50:.4g} | {gaps} | {extra:.1f} MB |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("start", "call"):
        sys.exit(__doc__)
    {"start": start, "call": call}[sys.argv[1]](*sys.argv[2:])
