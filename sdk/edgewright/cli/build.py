"""edge build"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli.accuracy import print_if_quantized
from edgewright.cli.options import BUILDING, PATH, WEIGHTS, command, shared
from edgewright.cli.output import report_files
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError

if TYPE_CHECKING:
    from edgewright.api.building import Weights


@command(
    "edge build net.onnx --board rpi5 -o net.edge",
    "edge build net.onnx --board cortex-m4 -o firmware/libnet.a",
)
@click.option(
    "-o", "--output", type=PATH, help="X.edge, or a library: libX.a or libX.so. Default: NAME.edge."
)
@click.option(
    "--installer", is_flag=True, help="Write a shell file that installs, checks and activates itself."
)
@WEIGHTS
@shared(*BUILDING, "remote_dir", "after_activate")
def build(settings: Settings, output: Path | None, installer: bool, weights: "Weights") -> None:
    """Build MODEL for a board: a package, an installer, or a C library with its header."""
    settings.check()
    if output:
        settings.refuse_overwriting(output)
    if output and output.suffix.lower() in (".a", ".so", ".dylib") and not installer:
        _library(settings, output, weights)
        return
    if output and output.suffix.lower() != ".edge" and not installer:
        raise InputError(f"Cannot write {output}: its name must end in .edge, .a or .so.")
    if weights == "file":
        raise InputError("--weights is for a library. A package always has its weights in a file.")
    package = settings.package()
    output = output or Path(f"{package.name}.{'run' if installer else 'edge'}")
    progress("Writing")
    if installer:
        from edgewright.api.fleet import write_installer

        write_installer(
            package, output, remote_dir=settings.remote_dir, after_activate=settings.after_activate
        )
    else:
        package.save(output)
    manifest = package.manifest
    facts = {"name": package.name, "release": package.release, "board": manifest.board}
    print_if_quantized(settings)
    report_files([output], manifest.notes, settings.json, **facts)


def _library(settings: Settings, output: Path, weights: "Weights") -> None:
    from edgewright.api.building import export_library

    if settings.runtime not in (None, "native"):
        raise InputError(f"A library holds generated C, so it cannot use the {settings.runtime} runtime.")
    model = settings.recipe.model
    files = export_library(
        model,
        output,
        settings.board or "host",
        settings.threads,
        weights=weights,
        tuning=settings.tuning,
        toolchain=settings.toolchain,
        verify=not settings.no_verify,
        progress=progress,
    )
    print_if_quantized(settings)
    report_files(files, model.graph.notes, settings.json)
