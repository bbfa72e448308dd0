"""Drawing on a terminal, with names that come from users' files."""

from __future__ import annotations

import re
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def new_console(stream: IO[str]) -> Console:
    """Without markup. A pipe gets whole lines."""
    from rich.console import Console

    width = None if stream.isatty() else 200
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


def plain(text: object) -> str:
    """Without the characters that would command a terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], str(text)
    )
