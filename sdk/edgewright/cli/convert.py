"""edge convert"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli.options import PATH, QUANTIZING, READING, WEIGHTS, shared
from edgewright.cli.output import report_files
from edgewright.cli.settings import Settings

if TYPE_CHECKING:
    from edgewright.api.building import Weights


@click.command()
@click.option(
    "-o", "--output", type=PATH, required=True, help="A .onnx, .circle or .tflite file; or a folder."
)
@click.option("--to", type=click.Choice(["c"]), help="Write C sources and a CMake file into the folder.")
@WEIGHTS
@shared(*READING, "board", "threads", "runtime", "tuning", "no_verify", *QUANTIZING)
def convert(settings: Settings, output: Path, to: str | None, weights: "Weights") -> None:
    """Write MODEL in the format that the output's ending names, or as C for --board."""
    from edgewright.api.building import export_c
    from edgewright.api.model import check_ending

    settings.check()
    settings.refuse_overwriting(output)
    if not to:
        check_ending(output)
    with settings.progress.shown() as progress:
        model = settings.recipe.model
        progress("Writing", 0, 0)
        files, notes = [output], model.graph.notes
        if to:
            board, verify = settings.board or "host", not settings.no_verify
            files = export_c(
                model, output, board, settings.threads, weights=weights, tuning=settings.tuning, verify=verify
            )
        else:
            notes += model.save(output, runtime=settings.runtime)
    report_files(files, notes, settings.json)
