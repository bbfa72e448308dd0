"""What the commands that work on several devices share: a live table, and one report."""

from __future__ import annotations

import contextlib
import sys
import termios
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from edgewright.cli.output import console, note, plain, print_json
from edgewright.cli.settings import Settings
from edgewright.errors import EdgeError, InputError

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

    from edgewright.api.device import Device
    from edgewright.api.fleet import Outcome

PARALLEL = click.option(
    "--parallel", type=click.IntRange(1), default=32, metavar="N", help="Devices at a time. Default: 32."
)


class Bench:
    """On a terminal, a table that is redrawn. Elsewhere, a line for each stage that a device reaches."""

    def __init__(self, settings: Settings) -> None:
        from edgewright.devices.prompts import Prompts

        self._settings, self._prompts = settings, Prompts(self._paused)
        self._drawing = threading.Lock()
        self._live: Live | None = None
        self._stages: dict[str, str] = {}

    def connect(self, target: str) -> Device:
        from edgewright.api.device import connect

        settings = self._settings
        return connect(
            target,
            ssh_config=settings.ssh_config,
            remote_dir=settings.remote_dir,
            accept_new_host_key=settings.accept_new_host_key,
            board=settings.board,
            prompts=self._prompts,
        )

    def watch(self, outcomes: Sequence[Outcome]) -> None:
        if not sys.stderr.isatty():
            for outcome in outcomes:
                if not outcome.finished and self._stages.get(outcome.device, "Waiting") != outcome.stage:
                    self._stages[outcome.device] = outcome.stage
                    click.echo(plain(f"{outcome.device}: {outcome.stage}"), err=True)
        elif self._drawing.acquire(blocking=False):  # not over a question
            try:
                self._draw(outcomes)
            finally:
                self._drawing.release()

    def _draw(self, outcomes: Sequence[Outcome]) -> None:
        from rich.live import Live

        if self._live is None:
            self._live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(_table(outcomes, self._live.console.height - 3), refresh=True)

    def _erase(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        with self._drawing:
            self._erase()
            yield

    def __enter__(self) -> Bench:
        self._modes = termios.tcgetattr(sys.stdin) if sys.stdin and sys.stdin.isatty() else None
        return self

    def __exit__(self, *exception: object) -> None:
        self._erase()
        if self._modes and self._drawing.locked():  # Ctrl-C at a password prompt, whose echo is off
            termios.tcsetattr(sys.stdin, termios.TCSANOW, self._modes)


def _table(outcomes: Sequence[Outcome], rows: int) -> Table:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    if len(outcomes) > rows:  # those at work come first
        finished = sum(outcome.finished for outcome in outcomes)
        table.caption = f"{finished} of {len(outcomes)} devices finished"
        outcomes = sorted(outcomes, key=lambda one: (one.finished, one.stage.startswith("Waiting")))[:rows]
    for one in outcomes:
        if one.finished:
            state = Text("Done", "green") if one.ok else Text("Failed", "red")
        else:
            state = Text(plain(one.stage))
        bar = "" if one.finished else ProgressBar(one.total or None, one.done, width=24)
        table.add_row(Text(plain(one.device)), Text(one.board or ""), state, bar)
    return table


def conclude(outcomes: Sequence[Outcome], as_json: bool, **facts: Any) -> None:
    """Prints the JSON if that is wanted, and raises if any device failed."""
    from edgewright.api.fleet import SkippedError

    errors = {outcome.device: outcome.error for outcome in outcomes if outcome.error}
    causes = list({str(e): e for e in errors.values() if not isinstance(e, SkippedError)}.values())
    skipped = sum(isinstance(error, SkippedError) for error in errors.values())
    failure: EdgeError | None = None
    if len(causes) == 1 and len(errors) == len(outcomes) and not skipped:
        failure = causes[0]
    elif errors:
        for cause in causes:
            note(str(cause), "red")
        failed = [name for name, error in errors.items() if not isinstance(error, SkippedError)]
        rest = f" The canary's failure left {skipped} untouched." if skipped else ""
        all_input = len(errors) == len(outcomes) and all(isinstance(cause, InputError) for cause in causes)
        kind = InputError if all_input else EdgeError
        failure = kind(f"{len(failed)} of {len(outcomes)} devices failed: {', '.join(failed)}.{rest}")
    if as_json:
        devices = [outcome.to_json() for outcome in outcomes]
        print_json({"ok": not failure, "error": failure and str(failure), "devices": devices, **facts})
    if failure:
        raise failure
