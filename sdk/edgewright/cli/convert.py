"""edge convert"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli.accuracy import print_if_quantized
from edgewright.cli.options import PATH, QUANTIZING, READING, WEIGHTS, command, shared
from edgewright.cli.output import report_files
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError

if TYPE_CHECKING:
    from edgewright.api.building import Weights


@command("edge convert net.onnx -o net.circle", "edge convert net.onnx --to c --board rpi5 -o net/")
@click.option(
    "-o", "--output", type=PATH, required=True, help="A .onnx, .circle, .tflite or .tosa file; or a folder."
)
@click.option(
    "--to",
    type=click.Choice(["c", "npu"]),
    help="c: sources and a CMake file, into the folder. npu: a .tflite file compiled for the board's NPU.",
)
@click.option("--tosa-spec", metavar="SPEC", help="What a .tosa file may use, as in TOSA-1.0+INT+int16.")
@WEIGHTS
@shared(*READING, "board", "threads", "runtime", "tuning", "no_verify", *QUANTIZING)
def convert(
    settings: Settings, output: Path, to: str | None, tosa_spec: str | None, weights: "Weights"
) -> None:
    """Write MODEL in the format that the output's ending names, or as C for --board."""
    from edgewright.api.building import export_c
    from edgewright.api.model import check_ending
    from edgewright.targets.runtimes import reader_of

    settings.check()
    settings.refuse_overwriting(output)
    if tosa_spec and (to or output.suffix.lower() != ".tosa"):
        raise InputError("--tosa-spec is for an output that ends in .tosa.")
    if weights == "file" and to != "c":
        raise InputError("--weights is for --to c. A model's file holds its own weights.")
    if to == "npu":
        from edgewright.cli.npu import convert_for_npu

        convert_for_npu(settings, output)
        return
    if not to:  # so that --precision gives what the file's runtime can take
        settings = replace(settings, runtime=reader_of(check_ending(output), settings.runtime))
    model = settings.recipe.model
    files, notes = [output], model.graph.notes
    if to:
        board, verify = settings.board or "host", not settings.no_verify
        files = export_c(
            model,
            output,
            board,
            settings.threads,
            weights=weights,
            tuning=settings.tuning,
            verify=verify,
            progress=progress,
        )
    else:
        progress("Writing")
        notes += model.save(output, runtime=settings.runtime, tosa_spec=tosa_spec)
    print_if_quantized(settings)
    report_files(files, notes, settings.json)
