"""Times a running release on its device, and holds what was found."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.errors import InputError
from edgewright.files import StrPath, reading_json, write_file
from edgewright.measure.conditions import Conditions, assess
from edgewright.measure.layers import Layer, on_roofline, time_layers
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Board, Peak

if TYPE_CHECKING:
    from edgewright.devices.remote import RemoteSession, Timing

FORMAT = 1
MOST_SECONDS = 3600
_KEPT_SAMPLES = 1000
_ENOUGH_RUNS, _MOST_RUNS = 20_000, 10_000_000


@dataclass(frozen=True)
class Rival:
    """The same model in another runtime, on this host or on the same device."""

    name: str
    where: str  # "host" or "device"
    threads: int | None = None
    p50_ms: float | None = None
    ratio: float | None = None  # its latency over ours; None beside an emulated one
    error: float | None = (
        None  # on the host: of our outputs from its; on the device: of its from the source's
    )
    load_ms: float | None = None
    peak_bytes: int | None = None
    failure: str | None = None  # why it has no figures


@dataclass(frozen=True)
class Profile:
    model: str
    release: str
    board: str
    runtime: str
    precision: str
    threads: int
    emulated: bool
    latency_ms: dict[str, float]  # min, p50, p90, p99, max, mean and std
    runs: int
    load_ms: float
    first_ms: float
    memory: dict[str, int]  # weights_bytes, arena_bytes, state_bytes and peak_bytes
    macs: int = 0
    device: str = ""
    instructions: int | None = None
    samples_ms: list[float] = field(default_factory=list, repr=False)  # evenly picked, in order
    conditions: Conditions = field(default_factory=Conditions)
    thread_sweep: list[dict[str, float]] = field(default_factory=list)  # threads and p50_ms
    layers: list[Layer] = field(default_factory=list, repr=False)
    peak: Peak | None = None  # of all threads together
    peak_measured: bool = False
    references: list[Rival] = field(default_factory=list)
    runtimes: list[Rival] = field(default_factory=list)
    verification: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def disturbed(self) -> bool:
        return bool(self.conditions.disturbances)

    @property
    def error(self) -> float | None:
        """Of the outputs from the source model's, as a share of their largest value."""
        return self.verification["error"] if self.verification else None

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self), "disturbed": self.disturbed}

    def save(self, path: StrPath) -> None:
        """As JSON, which `load` reads."""
        write_file(path, json.dumps(self.to_json(), indent=1))

    def save_report(self, path: StrPath) -> None:
        """As one HTML file that needs nothing else."""
        from edgewright.measure.report import render

        write_file(path, render(self))

    def save_trace(self, path: StrPath) -> None:
        """The median inference, for ui.perfetto.dev."""
        from edgewright.measure.trace import trace_events

        write_file(path, json.dumps({"traceEvents": trace_events(self), "displayTimeUnit": "ns"}))

    @staticmethod
    def load(path: StrPath) -> Profile:
        with reading_json(path, FORMAT, "profile", "Make one with `edge profile --save`.") as table:
            table["conditions"] = Conditions(**table["conditions"])
            table["peak"] = table["peak"] and Peak(**table["peak"])
            for key, kind in (("layers", Layer), ("references", Rival), ("runtimes", Rival)):
                table[key] = [kind(**row) for row in table[key]]
            if not table["latency_ms"]["p50"] > 0:
                raise ValueError("it has no latency")
            return Profile(**{f.name: table[f.name] for f in fields(Profile) if f.name in table})


def profile(
    session: RemoteSession,
    inputs: Mapping[str, Any] | None = None,
    *,
    seconds: float | None = None,
    details: bool = True,
    peak: Peak | None = None,
    progress: Progress = silent,
) -> Profile:
    """Times `inputs`, or the package's seeded ones, for about `seconds`. The state is zero afterwards.

    By default that is one second, or 20,000 runs if those take less.
    `details` adds the layers and a sweep over thread counts, each in runs of its own.
    """
    if seconds is not None:
        check_seconds(seconds)
    manifest, emulated = session.package.manifest, session.emulated
    feed = session.package.cases()[0][0] if inputs is None else inputs
    progress("Timing", 0, 0)
    load_ms = session.load()
    session.run(feed)
    first_ms = session.last_run_ms
    timing = _time(session, seconds, first_ms)
    times = np.asarray(timing.ms)
    p50, p90, p99 = map(float, np.percentile(times, [50, 90, 99]))
    spread = {name: float(getattr(times, name)()) for name in ("min", "max", "mean", "std")}
    memory = {f"{part}_bytes": getattr(manifest, f"{part}_bytes") for part in ("weights", "arena", "state")}
    memory["peak_bytes"] = session.peak_memory()
    layers, sweep = [], []
    if details:
        progress("Timing layers", 0, 0)
        layers = time_layers(session, feed, 1 if emulated else int(np.clip(len(times) // 3, 5, _ENOUGH_RUNS)))
        sweep = (
            [] if emulated else _sweep(session, feed, min(times.sum() / 1e3, seconds or 1) / 3, p50, progress)
        )
    instructions = None
    if session.counts:
        session.reset()
        instructions, by_step = session.count()
        layers = [replace(layer, instructions=count) for layer, count in zip(layers, by_step, strict=False)]
        memory |= session.footprint()
    session.reset()
    # Other runtimes' layers are timed in ways that need not add up.
    layers_ms = sum(layer.ms for layer in layers) if manifest.runtime == "native" else 0.0
    roof = peak or _data_sheet_peak(session.board, manifest.threads)
    return Profile(
        *(manifest.name, session.package.release, manifest.board, manifest.runtime, manifest.precision),
        threads=session.threads,
        emulated=emulated,
        latency_ms={"p50": p50, "p90": p90, "p99": p99, **spread},
        runs=len(times),
        load_ms=load_ms,
        first_ms=first_ms,
        memory=memory,
        macs=manifest.macs,
        instructions=instructions,
        samples_ms=times[:: -(-len(times) // _KEPT_SAMPLES)].tolist(),
        conditions=assess(times, timing.readings, emulated, layers_ms),
        thread_sweep=sweep,
        layers=[on_roofline(layer, roof, emulated) for layer in layers] if roof else layers,
        peak=roof,
        peak_measured=peak is not None,
    )


def check_seconds(seconds: float) -> None:
    if not 0 < seconds <= MOST_SECONDS:
        raise InputError(f"seconds must be above 0 and at most {MOST_SECONDS}, not {seconds}.")


def _time(session: RemoteSession, seconds: float | None, about_ms: float) -> Timing:
    """An emulator's times say nothing of a board, so it is not kept long."""
    most, seconds = _MOST_RUNS if seconds else _ENOUGH_RUNS, seconds or 1.0
    if session.emulated:
        return session.time(warmup=0, min_runs=1, max_runs=20, seconds=min(seconds, 0.5))
    # Long enough for a governor to raise the clock.
    warmup = int(np.clip(200 * seconds / max(about_ms, 1e-3), 1, 10_000))
    least = int(np.clip(10_000 * seconds / max(about_ms, 1e-3), 3, 20))
    return session.time(warmup=warmup, min_runs=least, max_runs=most, seconds=seconds)


def _sweep(
    session: RemoteSession, feed: Mapping[str, Any], seconds: float, p50: float, progress: Progress
) -> list[dict[str, float]]:
    most = session.threads
    counts = [count for count in (1, 2, 3, 4, 8, 16, 32, 64) if count < most]
    sweep = []
    for done, count in enumerate(counts):
        progress("Timing with fewer threads", done, len(counts))
        session.load(threads=count)
        session.feed(feed)
        sweep.append({"threads": count, "p50_ms": float(np.median(_time(session, seconds, p50).ms))})
    if counts:
        session.load(threads=most)
    return [*sweep, {"threads": most, "p50_ms": p50}]


def _data_sheet_peak(board: Board | None, threads: int) -> Peak | None:
    if not board or not board.peak:
        return None
    cores = min(threads, board.cores)
    return Peak(board.peak.fp32_gmacs * cores, board.peak.int8_gmacs * cores, board.peak.memory_gbps)
