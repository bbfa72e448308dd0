"""The quantizer's report, for every command that may quantize."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from edgewright.cli.output import note, print_table
from edgewright.cli.settings import Settings
from edgewright.units import amount, brief, size

if TYPE_CHECKING:
    from edgewright.quantize.report import Report


def print_if_quantized(settings: Settings) -> None:
    """A cached build has no report: it was printed when that was made."""
    if not settings.json and not settings.is_package and settings.recipe.reports:
        print_report(settings.recipe.reports[0])


def print_report(report: Report, layers: bool = False) -> None:
    def decibels(snr: float | None) -> str:
        return "" if snr is None else "exact" if snr > 120 else f"{snr:.1f} dB"

    if layers:
        print_table(
            "Layers, with the worst output's signal-to-noise when only that layer is quantized",
            ["Layer", "Kind", ">MACs", "Precision", ">As it is", ">At its narrowest"],
            [
                (
                    brief(each.name),
                    each.kind,
                    amount(each.macs),
                    each.precision,
                    decibels(each.snr_db),
                    decibels(each.narrowest_snr_db),
                )
                for each in report.layers
            ],
        )
    counts = Counter(each.precision for each in report.layers)
    worst = sorted(report.snr_db.items(), key=lambda entry: entry[1])
    kind = "all-integer" if report.all_integer else "mixed: some layers compute in float32"
    kind += "; native code gives the same bits on every board" if report.same_bits else ""
    rows = [
        ("Model", f"{report.precision}, {kind}"),
        ("Layers", ", ".join(f"{count} {precision}" for precision, count in counts.most_common())),
        ("Methods", ", ".join(report.methods) or "rounding"),
        ("Samples", f"{report.calibration_samples} to calibrate, {report.held_out_samples} held out"),
        ("Budget", f"{report.budget}: met"),
        *(
            [("Score", f"{report.score:g}, against {report.float_score:g} in float32")]
            if report.score is not None
            else []
        ),
        ("Outputs", ", ".join(f"{name} {decibels(snr)}" for name, snr in (worst if layers else worst[:3]))),
        ("Weights", f"{size(report.weights_bytes)}, from {size(report.float_weights_bytes)}"),
        ("Speed", report.speed),
    ]
    print_table("Quantization", ["", ""], rows)
    for text in report.notes:
        note(text)
