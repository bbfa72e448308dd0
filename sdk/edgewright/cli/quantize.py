"""edge quantize"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli.options import PATH, QUANTIZING, READING, command, shared
from edgewright.cli.output import note, print_json, print_table, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError
from edgewright.units import amount, brief, size

if TYPE_CHECKING:
    from edgewright.quantize.report import Report


@command(
    "edge quantize net.onnx --data samples.npz -o net.int8.onnx",
    "edge quantize net.onnx --data samples.npz --budget 25dB -o net.tflite",
)
@shared(*READING, *QUANTIZING, "runtime", "board")
@click.option("-o", "--output", required=True, type=PATH, help="A .onnx, .circle, .tflite or .tosa file.")
def quantize(settings: Settings, output: Path) -> None:
    """Quantize a model to an accuracy budget.

    --precision is int8 unless given. --budget is a signal-to-noise ratio for every output (20dB unless
    given), or with labels a loss of top-1 (as in 1%).
    """
    from edgewright.api.model import check_ending
    from edgewright.targets.runtimes import reader_of

    settings.check()
    settings.refuse_overwriting(output)
    ending = check_ending(output)
    if settings.precision in ("fp32", "fp16"):
        raise InputError(
            f"{settings.precision} is no integer precision: give --precision int8, int16 or int4."
        )
    runtime = reader_of(ending, settings.runtime)
    recipe = replace(settings, precision=settings.precision or "int8", runtime=runtime).recipe
    model = recipe.model
    if model.quantization is None:
        raise InputError(
            f"{settings.model} is quantized already: `edge convert` and `edge deploy` take it as it is."
        )
    progress("Writing")
    model.save(output, runtime=runtime)
    if settings.json:
        print_json({"ok": True, "output": str(output), **model.quantization.to_json()})
    else:
        print_report(model.quantization, layers=True)
        say(f"Wrote {output}")
        if runtime == "native" and not settings.all_integer:
            note("It is made for the native runtime. For speed in onnxruntime, give --runtime onnxruntime.")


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
