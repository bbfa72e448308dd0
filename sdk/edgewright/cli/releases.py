"""edge status, edge rollback and edge remove"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from edgewright.cli.devices import PARALLEL, conclude
from edgewright.cli.options import CONNECTING, command, shared
from edgewright.cli.output import note, print_table, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings, name_of

if TYPE_CHECKING:
    from edgewright.api.device import Device
    from edgewright.api.fleet import Outcome
    from edgewright.devices.store import Installed

WHICH = click.argument("which", metavar="[NAME]", required=False)


@command("edge status --device pi@left.local --device pi@right.local")
@shared("name", "board", *CONNECTING)
@WHICH
@PARALLEL
def status(settings: Settings, which: str | None, parallel: int) -> None:
    """Show the models on each device, or only NAME, with their active and earlier releases."""
    name = name_of(which) if which else click.get_current_context().params["name"]

    def job(device: Device, outcome: Outcome) -> None:
        outcome.models = [_describe(m) for m in device.status() if m.release and name in (None, m.name)]

    outcomes = _on_each(settings, job, parallel)
    if not settings.json and any(outcome.ok for outcome in outcomes):
        rows: list[list[object]] = []
        for one in outcomes:
            for model in one.models:
                facts = [model[key] for key in ("name", "release", "board", "runtime", "precision")]
                rows.append([one.device, *facts, len(model["earlier"]), model["path"]])
            if not one.models:
                rows.append([one.device, "(none)" if one.ok else "(failed)"])
        print_table(
            "", ["Device", "Model", "Release", "Board", "Runtime", "Precision", ">Earlier", "Path"], rows
        )
    conclude(outcomes, settings.json)


@command("edge rollback net --device pi@raspberrypi.local")
@shared("name", "board", *CONNECTING, "after_activate")
@WHICH
@PARALLEL
def rollback(settings: Settings, which: str | None, parallel: int) -> None:
    """Go back to the release before the active one, once it has passed its check on the device again.

    NAME is needed if a device holds several models and edge.toml names none.
    """
    name = name_of(which) if which else _configured_name(settings)
    # The command in edge.toml restarts the app of that file's model, and of no other.
    flag = click.get_current_context().params["after_activate"]
    restart = settings.after_activate if _configured_name(settings) in (None, name) else flag

    def job(device: Device, outcome: Outcome) -> None:
        outcome.models = [_describe(device.rollback(name, after_activate=restart, progress=outcome.progress))]

    outcomes = _on_each(settings, job, parallel)
    for one in () if settings.json else outcomes:
        for model in one.models:
            say(f"{one.device}: {model['name']} is back at release {model['release']}.")
    conclude(outcomes, settings.json)


@command("edge remove net --device pi@raspberrypi.local")
@shared("name", "board", *CONNECTING)
@WHICH
@PARALLEL
def remove(settings: Settings, which: str | None, parallel: int) -> None:
    """Delete a model, with all its releases, from each device.

    NAME is needed if a device holds several models and edge.toml names none.
    """
    name = name_of(which) if which else _configured_name(settings)

    def job(device: Device, outcome: Outcome) -> None:
        outcome.models = [_describe(device.remove(name))]

    outcomes = _on_each(settings, job, parallel)
    for one in () if settings.json else outcomes:
        for model in one.models:
            say(f"{one.device}: removed {model['name']}.")
    conclude(outcomes, settings.json)


def _on_each(settings: Settings, job: Callable[[Device, Outcome], None], parallel: int) -> list[Outcome]:
    from edgewright.api.fleet import on_each

    targets = settings.targets()
    if not settings.devices:
        where = "this machine" if targets == ["local"] else "the emulator"
        note(f"No device was named, so this is about {where}. Name one with --device.")
    return on_each(targets, job, connect=settings.connect, parallel=parallel, watch=progress.watch)


def _configured_name(settings: Settings) -> str | None:
    return settings.name or (settings.model and name_of(settings.model))


def _describe(model: Installed) -> dict[str, Any]:
    manifest = model.manifests.get(model.release or "")
    return {
        **{key: getattr(model, key) for key in ("name", "release", "path", "earlier")},
        **{key: getattr(manifest, key, None) for key in ("board", "runtime", "precision")},
    }
