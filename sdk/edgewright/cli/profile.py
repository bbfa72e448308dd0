"""edge profile"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli.completion import among, runtimes
from edgewright.cli.options import BUILDING, CONNECTING, LIMITS, PATH, command, shared
from edgewright.cli.output import console, note, print_json, print_table, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import EdgeError, InputError

if TYPE_CHECKING:
    from edgewright.measure.profile import Profile

_SLOWEST = 12
_WIDE = 110  # a narrower terminal leaves the sizes to the report


@command(
    "edge profile net.onnx --device pi@raspberrypi.local --report net.html",
    "edge profile net.onnx --compare onnxruntime --max-latency 20",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    help="How long to time. Default: 1, or 20,000 runs if sooner.",
)
@click.option("--layers", "all_layers", is_flag=True, help=f"List every layer, not the {_SLOWEST} slowest.")
@click.option(
    "--compare",
    metavar="RUNTIME,...",
    default="",
    shell_complete=among(runtimes),
    help="Time these runtimes on the device too.",
)
@click.option("--report", "--html", type=PATH, help="Write a self-contained HTML report.")
@click.option("--trace", type=PATH, help="Write a trace for ui.perfetto.dev.")
@click.option("--save", type=PATH, help="Write the profile as JSON, for --baseline.")
@click.option("--baseline", type=PATH, help="Fail if slower, larger or less exact than this saved profile.")
@shared(*LIMITS, *BUILDING, *CONNECTING)
def profile(
    settings: Settings,
    seconds: float | None,
    all_layers: bool,
    compare: str,
    report: Path | None,
    trace: Path | None,
    save: Path | None,
    baseline: Path | None,
) -> None:
    """Measure MODEL's latency, layers and memory on a device, beside the source model on this host."""
    from edgewright.measure.limits import breaches
    from edgewright.measure.profile import Profile

    before = Profile.load(baseline) if baseline else None
    for path in filter(None, (report, trace, save)):
        settings.refuse_overwriting(path)
    result = _measure(settings, [name.strip() for name in compare.split(",") if name.strip()], seconds)
    progress.clear()
    broken = breaches(result, before, **settings.limits)
    if result.verification and not result.verification["ok"]:
        broken.insert(0, f"the outputs differ from {result.verification['reference']}'s (see `edge verify`)")
    if settings.json:
        print_json({**result.to_json(), "ok": not broken, "breaches": broken})
    else:
        _print(result, all_layers)
    # A run that fails must not become the baseline that it failed against.
    keeps_baseline = broken and save and baseline and save.resolve() == baseline.resolve()
    saved = None if keeps_baseline else save
    for target, write in ((report, result.save_report), (trace, result.save_trace), (saved, result.save)):
        if target:
            write(target)
            note(f"Wrote {target}.", "")
    if broken:
        raise EdgeError(f"The profile fails: {'; '.join(broken)}.")


def _measure(settings: Settings, others: list[str], seconds: float | None) -> Profile:
    from edgewright.api import profiling
    from edgewright.build.runtimes import find_runtime
    from edgewright.measure.profile import Rival

    for runtime in others:
        find_runtime(runtime)
    if others and settings.is_package:
        raise InputError("A package holds one runtime. Give --compare the model itself.")
    with settings.device_and_package() as (device, package):
        rivals, refused = [], []
        for runtime in dict.fromkeys(others):
            try:
                if runtime != package.manifest.runtime:
                    library = settings.library if runtime == "luci" else None
                    other = replace(settings, runtime=runtime, library=library)
                    rivals.append(other.package(package.manifest.board))
            except EdgeError as error:
                refused.append(Rival(runtime, "device", failure=str(error)))
        model = None if settings.is_package else settings.recipe.model_for(package.manifest.board)
        result = profiling.profile(
            package, device, model, settings.data, rivals=rivals, seconds=seconds, progress=progress
        )
    return replace(result, runtimes=[*result.runtimes, *refused])


def _print(result: Profile, all_layers: bool) -> None:
    from edgewright.measure import tables

    layers = result.layers
    few = not all_layers and len(layers) > _SLOWEST
    if layers:
        shown = sorted(layers, key=lambda layer: -layer.ms)[:_SLOWEST] if few else layers
        title = f"The {_SLOWEST} slowest of {len(layers)} layers (--layers lists all)" if few else "Layers"
        narrow = console().width < _WIDE
        if narrow:
            shown = [replace(layer, macs=None, bytes=None, bound=None) for layer in shown]
        print_table(title + " (emulated)" * result.emulated, *tables.layers(shown, 22 if narrow else 44))
    print_table(tables.title(result), ["", ""], tables.summary(result))
    for title, rivals in (("On this host", result.references), ("On the device", result.runtimes)):
        if rivals:
            print_table(title, *tables.rivals(rivals, result.emulated))
    for warning in tables.warnings(result):
        say(warning, "yellow")
