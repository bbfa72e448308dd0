"""A profile as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from html import escape

import numpy as np

from edgewright.measure import tables
from edgewright.measure.charts import Axis, Chart
from edgewright.measure.layers import peak_gmacs
from edgewright.measure.profile import Profile, Rival
from edgewright.quantize.criteria import EXACT_DB
from edgewright.units import duration, size

_STYLE = """
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2230; --soft: #5d6878;
  --rule: #e2e6ec; --a: #2563c9; --b: #d9730d; --warn: #fff3d6 }
@media (prefers-color-scheme: dark) { :root { --page: #12151b; --card: #1b2029; --ink: #e8ecf2;
  --soft: #9aa6b6; --rule: #2e3643; --a: #6ea2f5; --b: #f2a154; --warn: #463712 } }
body { font: 14px/1.45 system-ui, sans-serif; background: var(--page); color: var(--ink);
  max-width: 1200px; margin: 0 auto; padding: 24px }
h1 { font-size: 20px; overflow-wrap: anywhere } h2 { font-size: 15px; margin: 0 0 8px }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 460px), 1fr)); gap: 16px }
section { background: var(--card); border: 1px solid var(--rule); border-radius: 8px; padding: 16px;
  overflow-x: auto }
.wide { grid-column: 1 / -1 } p { color: var(--soft); margin: 8px 0 0; font-size: 13px }
.warning { background: var(--warn); color: var(--ink); padding: 10px 16px; border-radius: 8px;
  margin: 0 0 16px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 4px 6px; border-bottom: 1px solid var(--rule) }
th { color: var(--soft); font-weight: 500 } td:first-child { overflow-wrap: anywhere; min-width: 7em }
.number { text-align: right } td.number { white-space: nowrap }
.bar { width: 16% } .bar div { height: 10px; min-width: 1px; background: var(--a); border-radius: 2px }
svg text { fill: var(--soft); font-size: 11px } polyline { fill: none }
.grid { stroke: var(--rule) } .mark { stroke: var(--ink); stroke-dasharray: 3 3 }
.roof-a { stroke: var(--a); stroke-width: 2 } .roof-b { stroke: var(--b); stroke-width: 2 }
svg .a { fill: var(--a) } svg .b { fill: var(--b) } circle { opacity: .6 }
svg .a:hover, svg .b:hover { fill: var(--ink) }
"""


def render(profile: Profile) -> str:
    title = escape(tables.title(profile))
    sections = [
        _section("Summary", _table(["", ""], tables.summary(profile))),
        _section("Latency", _latency(profile), "The last bar also holds every slower run."),
        _section("Runtimes", _runtimes(profile), "A host's runtime is timed through its Python call."),
        _section(
            "Roofline",
            _roofline(profile),
            "Blue is float and orange is integer. A dot's area is its time. A layer can pass the roof if its "
            "data stays in a nearer cache, or if its kernel saves multiplies.",
        ),
        _section("Arena over time", _arena(profile), "Point at a bar for its layer."),
        _section(
            "Error by layer" if profile.precision == "fp32" else "Quantization error by layer",
            _noise(profile),
            "Each layer's result beside the source model's, on one input. Higher is better. A gap is a "
            "result that the source model has no tensor for.",
        ),
        _section("Layers", _layers(profile), "Timed in runs of their own, apart from the latency.", "wide"),
    ]
    warnings = "".join(f'<p class="warning">{escape(text)}</p>' for text in tables.warnings(profile))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style></head>
<body><h1>{title}</h1>{warnings}<main>{"".join(sections)}</main></body></html>
"""


def _section(heading: str, body: str, caption: str = "", kind: str = "") -> str:
    below = f"<p>{escape(caption)}</p>" if caption else ""
    return f'<section class="{kind}"><h2>{heading}</h2>{body}{below}</section>\n' if body else ""


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]], bars: Sequence[float] = ()) -> str:
    """`bars` ends each row with a bar of that length."""
    kinds = [' class="number"' if column.startswith(">") else "" for column in columns]

    def cells(tag: str, texts: Sequence[str]) -> str:
        return "".join(
            f"<{tag}{kind}>{escape(text)}</{tag}>" for kind, text in zip(kinds, texts, strict=True)
        )

    longest = max(bars, default=0) or 1
    ends = [f'<td class="bar"><div style="width:{bar / longest:.1%}"></div></td>' for bar in bars]
    head = f"<tr>{cells('th', [column.lstrip('>') for column in columns])}</tr>" if any(columns) else ""
    body = (
        f"<tr>{cells('td', row)}{end}</tr>\n"
        for row, end in zip(rows, ends or itertools.repeat(""), strict=False)
    )
    return f"<table>{head}{''.join(body)}</table>"


def _layers(profile: Profile) -> str:
    return (
        _table(*tables.layers(profile.layers, 120), [layer.ms for layer in profile.layers])
        if profile.layers
        else ""
    )


def _runtimes(profile: Profile) -> str:
    ours = Rival(profile.runtime, "device", profile.threads, profile.latency_ms["p50"], error=profile.error)
    rivals = [*(profile.runtimes or [ours]), *profile.references]
    columns, rows = tables.rivals(rivals, emulated=False)
    for row, rival in zip(rows, rivals, strict=True):
        row[0] += " (host)" if rival.where == "host" else " (emulated)" if profile.emulated else " (device)"
    return _table(columns, rows) if len(rivals) > 1 else ""


def _latency(profile: Profile) -> str:
    latency = profile.latency_ms
    if not profile.samples_ms:
        return ""
    low = latency["min"] * 0.99
    high = max(min(latency["p99"], 3 * latency["p50"]), latency["p50"] * 1.03) * 1.01
    counts, edges = np.histogram(np.clip(profile.samples_ms, low, high), 48, (low, high))
    shares = 100 * counts / counts.sum()
    unit, scale = ("ms", 1.0) if high >= 1 else ("µs", 1e3)
    time = Axis(f"latency, {unit}", low, high, lambda ms: f"{ms * scale:.4g}")
    chart = Chart(time, Axis("% of runs", 0, shares.max() * 1.25))
    for start, stop, share in zip(edges, edges[1:], shares, strict=False):
        chart.bar(start, stop, share, f"{duration(start)} to {duration(stop)}: {share:.1f}%")
    for key, height in (("p50", 1.22), ("p90", 1.14), ("p99", 1.06)):
        if latency[key] <= high:
            chart.line([(latency[key], 0), (latency[key], shares.max() * height)], "mark")
            chart.label(latency[key], shares.max() * height, key)
    return chart.svg()


def _roofline(profile: Profile) -> str:
    """An emulated layer has no speed to show, so it is drawn on the roof, at its arithmetic intensity."""
    peak = profile.peak
    if peak is None:
        return ""
    points = []
    for layer in profile.layers:
        if layer.macs and layer.bytes and layer.ms:
            intensity = layer.macs / layer.bytes
            best = min(peak_gmacs(peak, layer.precision), intensity * peak.memory_gbps)
            points.append((intensity, best if profile.emulated else layer.macs / layer.ms / 1e6, layer))
    if not points:
        return ""
    roofs = {_colour(layer.precision): peak_gmacs(peak, layer.precision) for *_, layer in points}
    across = [*(x for x, *_ in points), *(roof / peak.memory_gbps for roof in roofs.values())]
    rates = [*(y for _, y, _ in points), *roofs.values()]
    x = Axis("MACs a byte", min(across) / 3, max(across) * 3, log=True)
    title = "GMAC/s at best (not measured)" if profile.emulated else "GMAC/s"
    chart = Chart(x, Axis(title, min(min(rates) / 3, x.low * peak.memory_gbps), max(rates) * 2, log=True))
    for colour, roof in roofs.items():
        corner = (roof / peak.memory_gbps, roof)
        chart.line([(x.low, x.low * peak.memory_gbps), corner, (x.high, roof)], f"roof-{colour}")
        chart.label(x.high, roof, f"{roof:.0f} GMAC/s", "end")
    for intensity, rate, layer in points:
        tip = f"{layer.name}: {rate:.1f} GMAC/s, {layer.share:.1%} of the time"
        chart.dot(intensity, rate, 2 + 16 * layer.share**0.5, tip, _colour(layer.precision))
    return chart.svg()


def _colour(precision: str) -> str:
    return "b" if "int" in precision else "a"


def _arena(profile: Profile) -> str:
    whole = profile.memory["arena_bytes"]
    if not whole or not any(layer.arena_bytes for layer in profile.layers):
        return ""
    ends = list(itertools.accumulate(layer.ms for layer in profile.layers))
    chart = Chart(
        Axis("time into the inference", 0, ends[-1], duration), Axis("in use", 0, whole * 1.1, size)
    )
    for layer, end in zip(profile.layers, ends, strict=True):
        used = layer.arena_bytes or 0
        chart.bar(end - layer.ms, end, used, f"{layer.name}: {size(used)}", _colour(layer.precision))
    chart.line([(0, whole), (ends[-1], whole)], "mark")
    chart.label(ends[-1], whole, f"arena {size(whole)}", "end")
    return chart.svg()


def _noise(profile: Profile) -> str:
    known = [(i, layer, layer.snr_db) for i, layer in enumerate(profile.layers) if layer.snr_db is not None]
    if not known:
        return ""
    highest = max((snr for *_, snr in known if snr < EXACT_DB), default=EXACT_DB)
    steps = Axis("layer", 0, len(profile.layers), lambda n: f"{n:g}" if n == int(n) else "")
    chart = Chart(steps, Axis("signal-to-noise, dB", 0, max(highest, 10) * 1.1))
    for index, layer, snr in known:
        measure = "exact" if snr >= EXACT_DB else f"{snr:.1f} dB"
        chart.bar(index, index + 1, snr, f"{layer.name}: {measure}", _colour(layer.precision))
    return chart.svg()
