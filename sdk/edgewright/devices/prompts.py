"""Questions for the user: a new host key, a passphrase, a password. Answers stay in memory."""

import contextlib
import getpass
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Prompts:
    """Asks on the terminal, one question at a time. Subclass `ask` to answer from elsewhere.

    Connections that share one ask for a key's passphrase once.
    """

    def __init__(
        self, pause: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    ) -> None:
        """`pause` takes a progress display off the screen for the time of a question."""
        self.turn = threading.RLock()
        self.unlocked: dict[Path, Any] = {}
        self._pause = pause

    def ask(self, question: str, secret: bool = False) -> str | None:
        """The answer, or None if there is no one to ask."""
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        with self.turn, self._pause():
            try:
                if secret:
                    return getpass.getpass(question)
                print(question, end="", file=sys.stderr, flush=True)
                return sys.stdin.readline()
            except EOFError:
                return None
