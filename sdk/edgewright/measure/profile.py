"""Times a running release on its device, and holds what was found."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.errors import InputError
from edgewright.files import StrPath, user_path, write_file
from edgewright.measure.conditions import Conditions, assess
from edgewright.measure.layers import Layer, on_roofline, time_layers
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Peak, known_boards

if TYPE_CHECKING:
    from edgewright.devices.remote import RemoteSession

FORMAT = 1
MOST_SECONDS = 3600
_KEPT_SAMPLES = 1000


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
        write_file(path, json.dumps({"traceEvents": _trace_events(self), "displayTimeUnit": "ns"}))

    @staticmethod
    def load(path: StrPath) -> Profile:
        try:
            table = json.loads(user_path(path).read_bytes())
            if table["format"] > FORMAT:
                raise InputError(f"{path} was saved by a newer Edgewright. Upgrade this one.")
            table["conditions"] = Conditions(**table["conditions"])
            table["peak"] = table["peak"] and Peak(**table["peak"])
            for key, kind in (("layers", Layer), ("references", Rival), ("runtimes", Rival)):
                table[key] = [kind(**row) for row in table[key]]
            if not table["latency_ms"]["p50"] > 0:
                raise ValueError("it has no latency")
            return Profile(**{f.name: table[f.name] for f in fields(Profile) if f.name in table})
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is not a profile ({error}). Make one with `edge profile --save`."
            ) from None


def profile(
    session: RemoteSession,
    inputs: Mapping[str, Any] | None = None,
    *,
    seconds: float = 1.0,
    details: bool = True,
    peak: Peak | None = None,
    progress: Progress = silent,
) -> Profile:
    """Times `inputs`, or the package's seeded ones, for about `seconds`. The state is zero afterwards.

    `details` adds the layers and a sweep over thread counts, each in runs of its own.
    """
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
        layers = time_layers(session, feed, 1 if emulated else max(len(times) // 3, 5))
        sweep = [] if emulated else _sweep(session, feed, seconds / 3, p50, progress)
    instructions = None
    if session.counts:
        session.reset()
        instructions, by_step = session.count()
        layers = [replace(layer, instructions=count) for layer, count in zip(layers, by_step, strict=False)]
        memory |= session.footprint()
    session.reset()
    roof = peak or _data_sheet_peak(manifest.board, manifest.threads)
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
        conditions=assess(times, timing.readings, emulated),
        thread_sweep=sweep,
        layers=[on_roofline(layer, roof, emulated) for layer in layers] if roof else layers,
        peak=roof,
        peak_measured=peak is not None,
    )


def check_seconds(seconds: float) -> None:
    if not 0 < seconds <= MOST_SECONDS:
        raise InputError(f"seconds must be above 0 and at most {MOST_SECONDS}, not {seconds}.")


def _time(session: RemoteSession, seconds: float, about_ms: float) -> Any:
    """An emulator's times say nothing of a board, so it is not kept long."""
    if session.emulated:
        return session.time(warmup=0, min_runs=1, max_runs=20, seconds=min(seconds, 0.5))
    # Long enough for a governor to raise the clock.
    warmup = int(np.clip(200 * seconds / max(about_ms, 1e-3), 1, 10_000))
    least = int(np.clip(10_000 * seconds / max(about_ms, 1e-3), 3, 20))
    return session.time(warmup=warmup, min_runs=least, max_runs=100_000, seconds=seconds)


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


def _data_sheet_peak(board: str, threads: int) -> Peak | None:
    known = known_boards().get(board)
    if not known or not known.peak:
        return None
    cores = min(threads, known.cores)
    return Peak(known.peak.fp32_gmacs * cores, known.peak.int8_gmacs * cores, known.peak.memory_gbps)


def _trace_events(profile: Profile) -> list[dict[str, Any]]:
    """Chrome's trace format. Times are in microseconds, rounded so that slices meet exactly."""
    where = {"pid": 1, "tid": 1}
    title = f"{profile.model} on {profile.board}{' (emulated)' if profile.emulated else ''}"
    nanoseconds = [round(layer.ms * 1e6) for layer in profile.layers]
    whole = (sum(nanoseconds) + 2) / 1e3 if nanoseconds else profile.latency_ms["p50"] * 1e3
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": title}, **where},
        {"ph": "X", "name": "inference", "ts": 0, "dur": whole, "args": profile.latency_ms, **where},
    ]
    start = 0
    for layer, length in zip(profile.layers, nanoseconds, strict=True):
        span = {"ts": start / 1e3, "dur": max(length - 1, 0) / 1e3}
        events.append(
            {"ph": "X", "name": layer.name, "cat": layer.kernel, "args": asdict(layer), **span, **where}
        )
        if layer.arena_bytes is not None:
            events.append(
                {"ph": "C", "name": "arena", "ts": span["ts"], "args": {"bytes": layer.arena_bytes}, **where}
            )
        start += length
    return events
