"""A profile as a trace that Perfetto opens."""

from dataclasses import asdict
from typing import Any

from edgewright.measure.profile import Profile


def trace_events(profile: Profile) -> list[dict[str, Any]]:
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
