"""What a shell offers for each kind of value. click does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli.config import CONFIG, read_config
from edgewright.errors import EdgeError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], "list[CompletionItem]"]


def among(names: Callable[[click.Context], Iterable[str]], or_files: bool = False) -> Completer:
    """A shell takes words or files but not both, so files are offered once no name fits."""

    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        fitting = [CompletionItem(name) for name in dict.fromkeys(names(context)) if name.startswith(begun)]
        return fitting or ([CompletionItem(begun, "file")] if or_files else [])

    return complete


def boards(context: click.Context) -> Iterable[str]:
    from edgewright.targets.boards import known_boards

    return ["host", *known_boards()]


def runtimes(context: click.Context) -> Iterable[str]:
    from edgewright.build.runtimes import RUNTIMES

    return RUNTIMES


def precisions(context: click.Context) -> Iterable[str]:
    from edgewright.api.recipe import PRECISIONS

    return PRECISIONS


def toolchains(context: click.Context) -> Iterable[str]:
    from edgewright.build.toolchain import toolchain_names

    return toolchain_names()


def devices(context: click.Context) -> Iterable[str]:
    """With those that edge.toml names."""
    try:
        stored = read_config(context.params.get("config") or Path(CONFIG))
    except EdgeError:
        stored = {}
    groups = stored.get("groups", {})
    members = (member for group in groups.values() for member in group)
    return ["local", "emulator", *stored.get("devices", []), *groups, *members]


FILES = among(lambda context: (), or_files=True)
