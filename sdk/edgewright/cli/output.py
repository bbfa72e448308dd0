"""What commands print with. Results go to stdout; progress, notes and errors to stderr."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgewright.progress import Progress
from edgewright.units import size

if TYPE_CHECKING:
    from rich.console import Console

# Keys of click's Context.meta
WANTS_JSON, _PRINTED_JSON = "edge.wants_json", "edge.printed_json"


def console(stderr: bool = False) -> Console:
    """Without markup, since names come from users' files. A pipe gets whole lines."""
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=200 if piped else None)


def plain(text: object) -> str:
    """Without the characters that would command a terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], str(text)
    )


def say(text: str, style: str = "") -> None:
    console().print(plain(text), style=style, soft_wrap=True)


def note(text: str, style: str = "yellow") -> None:
    console(stderr=True).print(plain(text), style=style, soft_wrap=True)


def print_json(result: dict[str, Any]) -> None:
    click.get_current_context().meta[_PRINTED_JSON] = True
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


class ProgressBar:
    """A Progress callback that draws on stderr inside a `with` block, and only there."""

    def __init__(self) -> None:
        self._show: Progress | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._show:
            self._show(stage, done, total)

    @contextmanager
    def shown(self) -> Iterator[Progress]:
        if self._show:
            yield self
            return
        with _live() if sys.stderr.isatty() else _lines() as self._show:
            try:
                yield self
            finally:
                self._show = None


@contextmanager
def _live() -> Iterator[Progress]:
    from rich import progress

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    # Few redraws, so that they do not disturb a timing on this machine.
    with progress.Progress(*columns, console=console(True), transient=True, refresh_per_second=4) as bar:

        def show(stage: str, done: int, total: int) -> None:
            if bar.tasks and bar.tasks[0].description != plain(stage):
                bar.remove_task(bar.task_ids[0])
            if not bar.tasks:
                bar.add_task(plain(stage), total=total or None)
            bar.update(bar.task_ids[0], completed=done)

        yield show


@contextmanager
def _lines() -> Iterator[Progress]:
    seen = set()

    def show(stage: str, done: int, total: int) -> None:
        if stage not in seen:
            seen.add(stage)
            click.echo(plain(stage), err=True)

    yield show
