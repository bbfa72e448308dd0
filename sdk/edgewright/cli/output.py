"""What commands print with. Results go to stdout, and notes and errors to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgewright.cli.progress import progress
from edgewright.cli.terminal import new_console, plain
from edgewright.units import size

if TYPE_CHECKING:
    from rich.console import Console

# Keys of click's Context.meta
WANTS_JSON, _PRINTED_JSON = "edge.wants_json", "edge.printed_json"


def console() -> Console:
    """For results, which take the place of the progress display."""
    progress.clear()
    return new_console(sys.stdout)


def say(text: str, style: str = "") -> None:
    console().print(plain(text), style=style, soft_wrap=True)


def note(text: str, style: str = "yellow") -> None:
    with progress.paused():
        new_console(sys.stderr).print(plain(text), style=style, soft_wrap=True)


def print_json(result: dict[str, Any]) -> None:
    click.get_current_context().meta[_PRINTED_JSON] = True
    progress.clear()
    click.echo(json.dumps(result, indent=2, default=str))


def report_failure(message: str) -> None:
    note(f"Error: {message}", "red")
    meta = click.get_current_context().meta
    if meta.get(WANTS_JSON) and not meta.get(_PRINTED_JSON):
        print_json({"ok": False, "error": message})


def report_files(paths: Sequence[Path], notes: Sequence[str], as_json: bool, **facts: str) -> None:
    for text in notes:
        note(text)
    if as_json:
        print_json({"ok": True, **facts, "files": paths, "notes": notes})
        return
    about = "".join(f", {key} {value}" for key, value in facts.items())
    for path in paths:
        say(f"Wrote {path} ({size(path.stat().st_size)}{about})")


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with ">" is aligned to the right."""
    from rich import box
    from rich.table import Table

    table = Table(
        box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, pad_edge=False, show_header=any(columns)
    )
    for column in columns:
        right = column.startswith(">")
        table.add_column(
            column.lstrip(">"), justify="right" if right else "left", overflow="fold", no_wrap=right
        )
    for row in rows:
        table.add_row(*("" if cell is None else plain(cell) for cell in row))
    if title:
        say(title, "bold")
    console().print(table)
    say("")
