"""edge quantize"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from edgewright.cli.accuracy import print_report
from edgewright.cli.options import PATH, QUANTIZING, READING, command, shared
from edgewright.cli.output import note, print_json, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError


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
    notes = model.save(output, runtime=runtime)
    for text in notes:
        note(text)
    if settings.json:
        print_json(
            {
                "ok": True,
                "output": str(output),
                **model.quantization.to_json(),
                "notes": [*model.quantization.notes, *notes],
            }
        )
    else:
        print_report(model.quantization, layers=True)
        say(f"Wrote {output}")
        if runtime == "native" and not settings.all_integer:
            note("It is made for the native runtime. For speed in onnxruntime, give --runtime onnxruntime.")
