"""edge deploy"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from edgewright.cli.accuracy import print_if_quantized
from edgewright.cli.completion import among, devices
from edgewright.cli.devices import PARALLEL, conclude
from edgewright.cli.options import BUILDING, CONNECTING, command, shared
from edgewright.cli.output import note, print_table, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.units import duration, size

if TYPE_CHECKING:
    from edgewright.api.device import DeviceSession
    from edgewright.api.fleet import Outcome
    from edgewright.package import Package
    from edgewright.targets.boards import Board


@command(
    "edge deploy net.onnx --board rpi5    # in the emulator",
    "edge deploy net.onnx --device pi@raspberrypi.local",
    "edge deploy net.onnx --device pi --precision int8 --data samples.npz",
)
@shared(*BUILDING, *CONNECTING, "after_activate")
@click.option(
    "--canary",
    metavar="DEVICE",
    shell_complete=among(devices),
    help="The device that goes first. Default: the first to be reached.",
)
@click.option("--keep", type=int, default=3, metavar="N", help="Releases that stay on a device. Default: 3.")
@PARALLEL
def deploy(settings: Settings, canary: str | None, keep: int, parallel: int) -> None:
    """Build MODEL, push it, check it on each device, and make it the active release.

    Whatever goes wrong, a device keeps the release that it had. With --data, the canary must first agree
    with the source model on those samples.
    """
    from edgewright.api.fleet import deploy_fleet

    settings.check()
    targets = settings.targets()
    packages: dict[str, Package] = {}
    using_model = threading.Lock()

    def build(board: Board) -> Package:
        with using_model:
            package = settings.build(board)
            progress.end_stage()
        return packages.setdefault(package.release, package)

    def vet(session: DeviceSession) -> None:
        from edgewright.api.verifying import check_samples

        with using_model:
            comparison = check_samples(settings.recipe, session)
            progress.end_stage()
        if comparison:
            comparison.require(f"The model on {session.device}")

    known = settings.package() if settings.board or settings.is_package or targets == ["local"] else None
    if known:
        packages[known.release] = known
    if settings.is_package and settings.data:
        note("A package holds no source model, so --data is not checked.")
    progress.clear()
    outcomes = deploy_fleet(
        targets,
        known or build,
        canary=canary,
        vet=vet if settings.data and not settings.is_package else None,
        after_activate=settings.after_activate,
        keep=keep,
        connect=settings.connect,
        parallel=parallel,
        watch=progress.watch,
    )
    progress.clear()
    _report(settings, outcomes, packages)


def _report(settings: Settings, outcomes: Sequence[Outcome], packages: dict[str, Package]) -> None:
    for text in dict.fromkeys(text for package in packages.values() for text in package.manifest.notes):
        note(text)
    deployed = [outcome for outcome in outcomes if outcome.ok]
    package = packages[deployed[0].models[0]["release"]] if deployed else None
    reference = None
    if package and not settings.is_package and any(outcome.latency_ms for outcome in deployed):
        from edgewright.api.profiling import host_latency

        progress("Timing the source model on this host")
        reference = host_latency(settings.recipe, package.manifest.threads)
    print_if_quantized(settings)
    if not settings.json:
        if len(outcomes) > 1 or package:
            _print_outcomes(outcomes)
        if package:
            if settings.data and not settings.is_package:
                say(f"{package.name} agrees with the source model on samples from {settings.data}.")
            _print_use(package, deployed[0], reference)
    if package and not settings.devices:
        where = "in the emulator" if deployed[0].emulated else "on this machine"
        note(
            f"No board was changed: this ran {where}."
            + " Name one with --device [user@]host." * (not deployed[0].memory)
        )
    on_host = {"runtime": reference[0], "p50_ms": reference[1]} if reference else None
    conclude(outcomes, settings.json, reference=on_host)


def _print_outcomes(outcomes: Sequence[Outcome]) -> None:
    from edgewright.api.fleet import SkippedError

    def row(one: Outcome) -> list[object]:
        if not one.ok:
            return [one.device, one.board, "skipped" if isinstance(one.error, SkippedError) else "failed"]
        (model,) = one.models
        latency = one.latency_ms and duration(one.latency_ms) + " (emulated)" * one.emulated
        if one.instructions:
            latency = f"{one.instructions:,} instructions"
        result = "activated" if model["changed"] else "unchanged"
        return [one.device, one.board, result, model["release"], size(one.bytes_sent), latency]

    print_table("", ["Device", "Board", "Result", "Release", ">Sent", ">Latency"], map(row, outcomes))


def _print_use(package: Package, first: Outcome, reference: tuple[str, float] | None) -> None:
    manifest, path = package.manifest, first.models[0]["path"]
    if first.emulated and first.latency_ms and not first.instructions:
        say("An emulator's latency says nothing of the board's.")
    if reference:
        say(f"For reference, {reference[0]} takes {duration(reference[1])} on this host.")
    say(f"The release passed its self-check on the device (reference: {manifest.checked_against}).")
    if first.memory:
        taken = (
            f"{size(first.memory[f'{part.lower()}_bytes'])} of {part}" for part in ("flash", "RAM", "stack")
        )
        say(f"{package.name} takes {', '.join(taken)}.", "bold")
        say("An emulated microcontroller keeps nothing. For your firmware: edge build -o libNAME.a")
        return
    say(f"{package.name} is at {path}", "bold")
    if manifest.runtime == "native":
        inputs = ", ".join(f"{tensor.name!r}: ..." for tensor in manifest.inputs)
        say(
            "To load it there, with only NumPy:\n\n"
            f"    import sys; sys.path.insert(0, {path!r})\n"
            "    from session import Session\n"
            f"    outputs = Session({path!r}).run({{{inputs}}})\n"
        )
        say("From C, include edge_release.h, which is in that folder.")
