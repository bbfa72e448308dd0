"""edge tune"""

from dataclasses import asdict

import click

from edgewright.cli.options import BUILDING, CONNECTING, command, shared
from edgewright.cli.output import print_json, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError
from edgewright.units import duration


@command("edge tune net.onnx --device pi@raspberrypi.local")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 600, min_open=True),
    default=0.5,
    help="For each build. Default: 0.5.",
)
@shared(*(name for name in BUILDING if name not in ("runtime", "library")), *CONNECTING)
def tune(settings: Settings, seconds: float) -> None:
    """Time kernel variants on a device, and keep the winners for later builds.

    They go into MODEL.tuning.json, or the file that --tuning names.
    """
    from edgewright.api import tuning
    from edgewright.api.model import check_model_file
    from edgewright.build.tuning import read_tunings, tuning_path

    if settings.runtime not in (None, "native"):
        raise InputError(f"Only the native runtime has kernels to tune, not {settings.runtime}.")
    beside = tuning_path(check_model_file(settings.model_path))
    path = settings.tuning or beside
    if path.exists():
        read_tunings(path)  # or it would be refused after all the work
    with settings.first_device() as device:
        board = settings.board or device.board()
        found = tuning.tune(
            settings.recipe.model_for(board),
            device,
            board,
            settings.threads,
            toolchain=settings.toolchain,
            seconds=seconds,
            verify=not settings.no_verify,
            progress=progress,
        )
    found.save(path)
    if settings.json:
        print_json({"ok": True, "path": path, **asdict(found)})
    elif found.winners:
        gain = found.default_ms / found.tuned_ms
        say(f"{duration(found.default_ms)} became {duration(found.tuned_ms)} ({gain:.2f}x) on {device.name}.")
        say(f"Wrote {path}, for {found.precision} builds for {found.board} with --threads {found.threads}.")
    else:
        say(f"Nothing beat the defaults, at {duration(found.default_ms)} on {device.name}. Wrote {path}.")
