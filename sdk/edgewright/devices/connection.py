"""What every kind of device offers: a POSIX shell to start, and a byte stream to it."""

import re
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from edgewright.errors import EdgeError
from edgewright.package import Manifest, Package
from edgewright.targets.boards import Board, board_for, host_board, known_boards
from edgewright.targets.machines import Machine

Bytes = bytes | bytearray | memoryview
COMPLAINT_BYTES = 600
_STARTED = re.compile(rb"\nedgewright-shell (\d+)\n")


class LinkError(EdgeError):
    """The device, or the process on it, stopped answering."""


class SilenceError(LinkError):
    """A time limit ran out."""


@dataclass(frozen=True)
class Limits:
    """How long each wait may take, in seconds."""

    connect: float = 10  # for TCP; ConnectTimeout in the SSH configuration overrides it
    silence: float = 30  # without a byte from the device; a busy runner speaks every second
    lock: int = 300  # for another deploy to end
    check: int = 300  # for the self-check
    after_activate: int = 60
    request: float = 900  # for any other answer, such as one inference


class Pipe(ABC):
    """A process's standard streams. `send` and `receive` raise TimeoutError at the silence limit."""

    pid = 0
    unread = b""  # what came with the shell's first line

    @abstractmethod
    def send(self, data: Bytes) -> None: ...

    @abstractmethod
    def receive(self) -> bytes:
        """Some bytes, or none at the end."""

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def complaints(self) -> str:
        """The end of what came on stderr since the last call."""

    @abstractmethod
    def last_words(self) -> str:
        """After the output has ended: how the process died, and the end of its stderr."""

    @abstractmethod
    def close(self) -> None: ...


class Connection(ABC):
    name: str
    limits: Limits
    named_board: Board | None = None
    default_folder = "~/.edgewright"

    @abstractmethod
    def open_shell(self) -> Pipe:
        """Starts `sh`, reading from the pipe."""

    @abstractmethod
    def machine(self) -> Machine: ...

    @abstractmethod
    def close(self) -> None:
        """Also ends every process that this started. May be called from any thread."""

    @property
    def emulated(self) -> bool:
        """Also true of QEMU's `virt` machine behind SSH, whose times are no board's either."""
        return self.machine().model == "linux,dummy-virt"

    def board(self) -> Board:
        return board_for(self.machine())

    def board_of(self, manifest: Manifest) -> Board | None:
        """The board that a package was built for, if it is one of ours or the one that the user named."""
        if self.named_board and self.named_board.name == manifest.board:
            return self.named_board
        return host_board() if manifest.board == "host" else known_boards().get(manifest.board)

    def require_fit(self, package: Package) -> None:
        package.require_fit(self.machine(), self.name)

    def launcher(self, manifest: Manifest) -> list[str]:
        """The words that go before a program of that release."""
        return []

    def start(self, script: str) -> Pipe:
        """Starts a script, and reads past whatever the login printed.

        It travels on stdin, so no login shell has to parse it and no process list shows it. The braces make
        the shell read all of it first, which leaves the rest of stdin to the script.
        """
        pipe = self.open_shell()
        try:
            pipe.send(f"{{ printf '\\nedgewright-shell %s\\n' $$\n{script}\nexit; }}\n".encode())
            seen, deadline = b"", time.monotonic() + self.limits.silence
            while not (started := _STARTED.search(seen)):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if not (more := pipe.receive()):
                    said = seen[-200:].decode(errors="replace").strip()
                    raise LinkError(f"{self.name} did not start a POSIX shell: {said or pipe.last_words()}.")
                seen = seen[-200:] + more
        except BaseException as error:
            pipe.close()
            if isinstance(error, OSError):
                raise self.lost(error) from None
            raise
        pipe.pid, pipe.unread = int(started[1]), seen[started.end() :]
        return pipe

    def run(self, script: str, given: bytes = b"") -> bytes:
        """The output of a short script. One that fails is an error."""
        ending = b"\nedgewright-done\n"
        pipe = self.start(f"( {script}\n) && printf '\\nedgewright-done\\n'")
        try:
            if given:
                pipe.send(given)
            pipe.end_input()
            output, deadline = bytearray(pipe.unread), time.monotonic() + self.limits.request
            while not output.endswith(ending):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if not (more := pipe.receive()):
                    raise LinkError(f"A command on {self.name} failed: {pipe.last_words()}.")
                output += more
            return bytes(output[: -len(ending)])
        except OSError as error:
            raise self.lost(error) from None
        finally:
            pipe.close()

    def lost(self, error: OSError) -> LinkError:
        if isinstance(error, TimeoutError):
            return SilenceError(
                f"{self.name} did not answer for {self.limits.silence:g} s. Check its power and its link, "
                "and try again."
            )
        return LinkError(f"The link to {self.name} broke. Try again: an upload goes on where it stopped.")


def printable(text: bytes) -> str:
    """A device's words, as one line that cannot steer a terminal."""
    words = " ".join(text.decode(errors="replace").split())
    return "".join(letter if letter.isprintable() else "?" for letter in words)
