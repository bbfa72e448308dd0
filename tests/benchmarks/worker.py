"""One runtime in a process of its own, which compare.py drives with a line of JSON for each request.

It runs in the peers' environment, so it imports nothing from Edgewright but a release's own session.py.
"""

import json
import os
import statistics
import sys
import time
import traceback
from pathlib import Path

import numpy as np

import peers

# None of the peers may report home. They are imported later, where they are used.
os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1", CI="true")
sys.modules["openvino_telemetry"] = None


class Worker:
    def __init__(self, runtime):
        self.peer = peers.PEERS[runtime]()
        self.loaded = {}

    def version(self):
        return self.peer.version()

    def convert(self, case, precision, folder):
        """Writes its forms of the model into the folder, and returns why any of them failed."""
        failures = {}
        for name, make in self.peer.forms(peers.Case(**case), precision).items():
            try:
                make(Path(folder, name))
            except Exception as error:
                Path(folder, name).unlink(missing_ok=True)
                failures[name] = f"{type(error).__name__}: {error}"[:300]
        return failures

    def load(self, case, path, precision, threads):
        """Returns the signal-to-noise ratio of its worst output, in dB."""
        case = peers.Case(**case)
        call, real_outputs = self.peer.load(Path(path), case.samples(1)[0], precision, threads)
        self.loaded[path] = call
        outputs, worst = real_outputs(call()), 200.0
        for expected in np.load(case.expected).values():
            # Not every peer keeps the outputs' names or order.
            alike = [np.ravel(output) for output in outputs if np.size(output) == expected.size]
            noise = min(np.mean((output - expected.ravel().astype(float)) ** 2) for output in alike)
            worst = min(worst, 10 * np.log10((np.mean(expected**2.0) + 1e-30) / (noise + 1e-50)))
        return float(worst)

    def time(self, path, seconds):
        """The median milliseconds of a call, after a warm-up."""
        call, clock = self.loaded[path], time.perf_counter
        start, calls = clock(), 0
        while calls < 2 or clock() - start < seconds / 4:
            call()
            calls += 1
        batch = range(max(int(1e-4 * calls / (clock() - start)), 1))  # so that the clock's own cost is lost
        times, deadline = [], clock() + seconds
        while len(times) < 5 or clock() < deadline:
            start = clock()
            for _ in batch:
                call()
            times.append((clock() - start) / len(batch))
        return 1e3 * statistics.median(times)

    def unload(self, keep=None):
        self.loaded = {path: call for path, call in self.loaded.items() if path == keep}


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the runtimes print
    worker = Worker(sys.argv[1])
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(worker, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
