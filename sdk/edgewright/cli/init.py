"""edge init"""

import json
from pathlib import Path
from typing import Any

import click

from edgewright.cli.options import BUILDING, LIMITS, shared
from edgewright.cli.output import note, print_json, say
from edgewright.cli.settings import CONFIG, KEYS, Settings
from edgewright.errors import InputError

_STORED = [name for name in BUILDING if name not in ("trust", "no_verify")]
# Written as comments where they were not given, to show what can be set.
_EXAMPLES = {"board": "rpi5", "devices": ["pi@raspberrypi.local"], "precision": "int8", "data": "samples.npz"}


@click.command()
@shared(*_STORED, "trust", "devices", "ssh_config", "remote_dir", "after_activate", *LIMITS, use_config=False)
@click.option("--force", is_flag=True, help=f"Replace an existing {CONFIG}.")
def init(settings: Settings, force: bool) -> None:
    """Write edge.toml with MODEL and these options, so that other commands need none."""
    from edgewright.files import write_file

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
    write_file(CONFIG, _document(given))
    if settings.json:
        print_json({"ok": True, "path": CONFIG, "settings": given})
    else:
        board = "" if settings.board or settings.devices else " --board rpi5"
        say(f"Wrote {CONFIG}. Next: edge deploy{board}")


def _document(given: dict[str, Any]) -> str:
    lines = ["# Flags override these keys. Paths are relative to this file.", "format = 1"]
    lines += [f"{key} = {_value(value)}" for key, value in given.items() if not isinstance(value, dict)]
    lines += [f"# {key} = {_value(value)}" for key, value in _EXAMPLES.items() if key not in given]
    for key, table in given.items():
        if isinstance(table, dict):
            lines += ["", f"[{key}]", *(f"{_key(name)} = {_value(value)}" for name, value in table.items())]
    return "\n".join(lines) + "\n"


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _value(name)


def _value(value: Any) -> str:
    """TOML writes text, numbers and lists as JSON does."""
    return json.dumps(value, ensure_ascii=False, default=str)
