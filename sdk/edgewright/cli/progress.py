"""What a command is doing, on stderr. A terminal gets a live display, and anything else a line a stage."""

from __future__ import annotations

import sys
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import click

from edgewright.cli.terminal import new_console, plain

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.live import Live

    from edgewright.api.fleet import Outcome

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_REDRAWS = 4  # a second: few, so that they do not disturb a timing on this machine


class _Display:
    """A Progress callback, for any thread. It draws from its first call until results are printed."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._console: Console | None = None
        self._live: Live | None = None
        self._started, self._pauses = 0.0, 0
        self._said: set[str] = set()
        self._stage: tuple[str, int, int] | None = None
        self._outcomes: Sequence[Outcome] = ()

    @contextmanager
    def command(self) -> Iterator[None]:
        """Leaves the terminal as it was found, however the command ends."""
        self._said, self._started = set(), time.monotonic()
        # It keeps this stream, and so goes on drawing while torch's exporter has sys.stderr redirected.
        console = new_console(sys.stderr) if sys.stderr.isatty() else None
        self._console = console if console and console.is_interactive else None
        modes = termios.tcgetattr(sys.stdin) if sys.stdin and sys.stdin.isatty() else None
        try:
            yield
        finally:
            self._console = None  # a thread that outlives Ctrl-C must not draw again
            self.clear()
            if modes and self._pauses:  # Ctrl-C at another thread's password prompt, whose echo is off
                termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        with self._turn:
            is_new = not self._stage or self._stage[0] != stage
            self._stage = stage, done, total
            self._show([stage], at_once=is_new)

    def watch(self, outcomes: Sequence[Outcome]) -> None:
        """Shows a row for each device."""
        with self._turn:
            self._outcomes = outcomes
            at_work = (one for one in outcomes if not one.finished and one.stage != "Waiting")
            self._show([f"{one.device}: {one.stage}" for one in at_work])

    def end_stage(self) -> None:
        """Leaves only the devices' rows."""
        self._stage = None

    def clear(self) -> None:
        with self._turn:
            self._stage, self._outcomes = None, ()
            self._erase()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Off the screen, for the time of a note or a question."""
        with self._turn:
            self._pauses += 1
            self._erase()
        try:
            yield
        finally:
            with self._turn:
                self._pauses -= 1
                if self._stage or self._outcomes:
                    self._show([])

    def _show(self, lines: Sequence[str], at_once: bool = False) -> None:
        if not self._console:
            for line in lines:
                if line not in self._said:
                    self._said.add(line)
                    click.echo(plain(line), err=True)
        elif not self._live and not self._pauses:
            from rich.live import Live

            self._live = Live(
                console=self._console,
                get_renderable=partial(self._draw, self._console),
                transient=True,
                refresh_per_second=_REDRAWS,
            )
            self._live.start(refresh=True)
        elif self._live and at_once:
            self._live.refresh()

    def _erase(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _draw(self, console: Console) -> RenderableType:
        from rich.console import Group

        stage, outcomes = self._stage, self._outcomes
        parts = [_devices(outcomes, console.height - 4)] if outcomes else []
        return Group(*parts, *([_job(*stage, time.monotonic() - self._started)] if stage else []))


def _bar(done: int, total: int) -> RenderableType:
    from rich.progress_bar import ProgressBar

    return ProgressBar(total or None, done, width=24)


def _job(stage: str, done: int, total: int, seconds: float) -> RenderableType:
    from rich.table import Table

    row = Table.grid(padding=(0, 1))
    spinner = _SPINNER[int(seconds * _REDRAWS) % len(_SPINNER)]
    share = [f"{done / total:.0%}"] if total else []
    row.add_row(spinner, plain(stage), _bar(done, total), *share, f"{seconds:.0f} s")
    return row


def _devices(outcomes: Sequence[Outcome], rows: int) -> RenderableType:
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    if len(outcomes) > rows:  # those at work come first
        finished = sum(outcome.finished for outcome in outcomes)
        table.caption = f"{finished} of {len(outcomes)} devices finished"
        outcomes = sorted(outcomes, key=lambda one: (one.finished, one.stage.startswith("Waiting")))[:rows]
    for one in outcomes:
        ending = Text("Done", "green") if one.ok else Text("Failed", "red")
        state = [ending] if one.finished else [Text(plain(one.stage)), _bar(one.done, one.total)]
        table.add_row(plain(one.device), one.board, *state)
    return table


#: There is one stderr, so there is one display.
progress = _Display()
