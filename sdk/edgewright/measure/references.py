"""Times the source model on this machine, in its own runtimes."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from edgewright.measure.source import Arrays, Source, stream, zero_state

_TIMED = ("torch", "onnxruntime", "LiteRT")


@dataclass(frozen=True)
class HostRun:
    runtime: str
    threads: int
    p50_ms: float
    outputs: Arrays


def time_on_host(source: Source, feed: Arrays, threads: int, seconds: float = 0.3) -> Iterator[HostRun]:
    """Each runtime that can run it, through its ordinary Python call."""
    whole = {**feed, **zero_state(source.graph)}
    for runtime in source.runtimes():
        if runtime not in _TIMED:
            continue
        with _torch_threads(threads) if runtime == "torch" else contextlib.nullcontext():
            try:
                run = source.open(runtime, threads)
                (outputs,) = stream(source.graph, run, [feed])
            except Exception:  # they raise all kinds, for an opset or a type that they lack
                continue
            times: list[float] = []
            deadline = time.perf_counter() + seconds
            while len(times) < 3 or time.perf_counter() < deadline:
                start = time.perf_counter()
                run(whole)
                times.append(time.perf_counter() - start)
            del run  # and with it its spinning threads
        yield HostRun(runtime, threads, 1e3 * statistics.median(times), outputs)


@contextlib.contextmanager
def _torch_threads(threads: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
