"""A profile in words and rows, for the terminal and the HTML report alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from edgewright.measure.layers import Layer
from edgewright.measure.profile import Profile, Rival
from edgewright.units import amount, brief, duration, size

# Column names, where ">" asks for alignment to the right; and rows.
Table = tuple[list[str], list[list[str]]]


def title(profile: Profile) -> str:
    threads = f"{profile.threads} thread{'s' * (profile.threads > 1)}"
    where = f"{profile.device or profile.board}{' (emulated)' * profile.emulated}"
    built = f"board {profile.board}, {profile.runtime}, {profile.precision}, {threads}"
    return f"{profile.model} on {where}: {built}"


def summary(profile: Profile) -> list[tuple[str, str]]:
    latency, memory, conditions = profile.latency_ms, profile.memory, profile.conditions
    rows = [
        ("Latency", ", ".join(f"{key} {duration(latency[key])}" for key in ("p50", "p90", "p99"))),
        (
            "Spread",
            f"{duration(latency['min'])} to {duration(latency['max'])}, "
            f"standard deviation {duration(latency['std'])}, over {profile.runs:,} runs",
        ),
        ("Start", f"load {duration(profile.load_ms)}, first inference {duration(profile.first_ms)}"),
    ]
    if profile.instructions:  # beside which the emulator's times would only mislead
        rows = [
            ("Instructions", f"{profile.instructions:,} an inference, counted exactly; these are not cycles")
        ]
        taken = {"Flash": "flash", "RAM": "ram", "Stack": "stack", "Code": "code"}
        rows += [(label, size(memory[f"{part}_bytes"])) for label, part in taken.items()]
    parts = ("weights", "arena", "state", *(() if profile.emulated else ("peak",)))
    rows.append(
        ("Memory", ", ".join(f"{p} {size(memory[f'{p}_bytes'])}" for p in parts if memory[f"{p}_bytes"]))
    )
    if len(profile.thread_sweep) > 1:
        rows.append(
            ("Threads", ", ".join(f"{s['threads']}: {duration(s['p50_ms'])}" for s in profile.thread_sweep))
        )
    if peak := profile.peak:
        rates = f"{peak.fp32_gmacs:.0f} GMAC/s fp32, {peak.int8_gmacs:.0f} int8, {peak.memory_gbps:.0f} GB/s"
        rows.append(("Roofline", f"{rates} ({'measured' if profile.peak_measured else 'data sheet'})"))
    if profile.macs and not profile.emulated:
        rows.append(
            ("Work", f"{amount(profile.macs)} MACs, {profile.macs / latency['p50'] / 1e6:.1f} GMAC/s")
        )
    seen = [
        conditions.celsius and "{:.0f} to {:.0f} °C".format(*conditions.celsius),
        conditions.mhz and "{:.0f} to {:.0f} MHz".format(*conditions.mhz),
        conditions.governor and f"governor {conditions.governor}",
        conditions.throttled is not None and f"throttled={conditions.throttled:#x}",
    ]
    if any(seen):
        rows.append(("Conditions", ", ".join(str(part) for part in seen if part)))
    if check := profile.verification:
        error = "not finite" if check["error"] is None else f"{check['error']:.1e} of the largest value"
        verdict = "agrees with" if check["ok"] else "DIFFERS from"
        rows.append(("Outputs", f"{verdict} {check['reference']} on {check['inputs']}; error {error}"))
    return rows


def warnings(profile: Profile) -> list[str]:
    found = [f"Disturbed run: {reason}." for reason in profile.conditions.disturbances]
    if profile.emulated and not profile.instructions:
        found.append("Emulated: these times say nothing of the board's speed. Name a board with --device.")
    return found


def layers(shown: Sequence[Layer], longest_name: int = 44) -> Table:
    def name(layer: Layer) -> str:
        return brief(layer.name, longest_name) + f" +{len(layer.sources) - 1}" * (len(layer.sources) > 1)

    def roof(layer: Layer) -> str:
        return " ".join(filter(None, [_or_blank("{:.0%}".format, layer.roofline), layer.bound]))

    return _without_empty_columns(
        ["Layer", "Kernel", "Type", ">Time", ">Instructions", ">Share", ">MACs", ">Bytes", ">Of roofline"],
        [
            [
                *(
                    name(layer),
                    layer.kernel,
                    layer.precision,
                    "" if layer.instructions else duration(layer.ms),
                ),
                *(_or_blank("{:,}".format, layer.instructions), f"{layer.share:.1%}"),
                *(_or_blank(amount, layer.macs or None), _or_blank(size, layer.bytes), roof(layer)),
            ]
            for layer in shown
        ],
    )


def rivals(shown: Sequence[Rival], emulated: bool) -> Table:
    on_emulator = emulated and shown[0].where == "device"
    return _without_empty_columns(
        [
            "Runtime",
            ">Threads",
            f">p50{' (emulated)' * on_emulator}",
            ">Its time / ours",
            ">Load",
            ">Memory",
            ">Error",
            "",
        ],
        [
            [
                rival.name,
                _or_blank(str, rival.threads),
                _or_blank(duration, rival.p50_ms),
                _or_blank("{:.2f}x".format, rival.ratio),
                _or_blank(duration, rival.load_ms),
                _or_blank(size, None if on_emulator else rival.peak_bytes),
                _or_blank("{:.1e}".format, rival.error),
                rival.failure or "",
            ]
            for rival in shown
        ],
    )


def _or_blank(show: Callable[[Any], str], value: Any) -> str:
    return "" if value is None else show(value)


def _without_empty_columns(columns: list[str], rows: list[list[str]]) -> Table:
    kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    return [columns[index] for index in kept], [[row[index] for index in kept] for row in rows]
