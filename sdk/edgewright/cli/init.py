"""edge init"""

from pathlib import Path

import click

from edgewright.cli.config import CONFIG, KEYS, write_config
from edgewright.cli.options import BUILDING, LIMITS, command, shared
from edgewright.cli.output import note, print_json, say
from edgewright.cli.settings import Settings
from edgewright.errors import InputError

_STORED = [name for name in BUILDING if name not in ("trust", "no_verify")]


@command("edge init net.onnx --board rpi5 --device pi@raspberrypi.local")
@shared(*_STORED, "trust", "devices", "ssh_config", "remote_dir", "after_activate", *LIMITS, use_config=False)
@click.option("--force", is_flag=True, help=f"Replace an existing {CONFIG}.")
def init(settings: Settings, force: bool) -> None:
    """Write edge.toml with MODEL and these options, so that other commands need none."""
    if settings.model is None:
        raise InputError("Name the model: edge init MODEL.")
    if Path(CONFIG).exists() and not force:
        raise InputError(f"{CONFIG} already exists. Edit it, or replace it with --force.")
    settings.check()
    if not settings.is_package:
        for text in settings.recipe.read.graph.notes:
            note(text)
    blank = Settings()
    given = {key: getattr(settings, key) for key in KEYS if getattr(settings, key) != getattr(blank, key)}
    write_config(given)
    if settings.json:
        print_json({"ok": True, "path": CONFIG, "settings": given})
    else:
        board = "" if settings.board or settings.devices else " --board rpi5"
        say(f"Wrote {CONFIG}. Next: edge deploy{board}")
