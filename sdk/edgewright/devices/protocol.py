"""The host's side of the runner's protocol. runners/serve.h is the other, and docs/protocol.md the manual."""

import contextlib
import struct
import threading
import time
from collections.abc import Callable
from enum import IntEnum

from edgewright.devices.connection import Bytes, Connection, LinkError, Pipe, SilenceError, printable
from edgewright.errors import EdgeError, InputError

VERSION = 1
HEADER = struct.Struct("<2sBBI")
_DAMAGED = 2


class Kind(IntEnum):
    HELLO, DONE, ERROR, ALIVE, NOTE = range(1, 6)
    LOAD, FEED, RUN, TIME, TIME_STEPS, STEP, READ, RESET, MEMORY, READINGS, REPORT, CHECK = range(16, 28)
    BEGIN, PUT, COMMIT, ROLLBACK, REMOVE = range(32, 37)


class RunnerError(EdgeError):
    """The runner refused a request."""


class DamagedError(RunnerError):
    """Bytes changed on their way to the disk. Sending them again may succeed."""


class U64(int):
    """A field of 64 bits."""


Field = int | str | Bytes


def frame(kind: Kind, *fields: Field) -> bytes:
    """An int takes 32 bits, a str follows its size, and bytes go as they are."""
    parts: list[Bytes] = []
    for field in fields:
        if isinstance(field, int):
            parts.append(field.to_bytes(8 if isinstance(field, U64) else 4, "little"))
        elif isinstance(field, str):
            parts += [len(field.encode()).to_bytes(4, "little"), field.encode()]
        else:
            parts.append(field)
    return b"".join([HEADER.pack(b"EW", VERSION, kind, sum(map(len, parts))), *parts])


class Runner:
    """A runner that has said hello. Threads may share it, and take turns."""

    def __init__(self, connection: Connection, pipe: Pipe) -> None:
        self.connection = connection
        self.closed = False
        self.on_note: Callable[[str], None] = lambda note: None
        self._pipe, self._buffer = pipe, bytearray(pipe.unread)
        self._turn = threading.RLock()
        #: The checksum that it found for its own file.
        self.identity = self._exchange(b"", Kind.HELLO, connection.limits.silence)[4:].decode(
            errors="replace"
        )

        pipe.complaints()  # those of the login

    def call(self, kind: Kind, *fields: Field, seconds: float | None = None) -> bytearray:
        """Sends a request, and returns the payload of its answer."""
        return self._exchange(frame(kind, *fields), Kind.DONE, seconds or self.connection.limits.request)

    def post(self, request: bytes) -> None:
        """Sends a request that has no answer."""
        self._exchange(request, None, 0)

    def close(self) -> None:
        self.closed = True
        self._pipe.close()

    def _exchange(self, request: bytes, wanted: Kind | None, seconds: float) -> bytearray:
        with self._turn:
            if self.closed:
                raise InputError("The session is closed. Open another.")
            try:
                sent = self._send(request)
                return self._await(wanted, seconds) if wanted or not sent else bytearray()
            except RunnerError:
                raise
            except BaseException as error:  # after which no one knows where the next frame starts
                failure = self.connection.lost(error) if isinstance(error, OSError) else error
                self.close()
                if isinstance(failure, SilenceError) and wanted == Kind.HELLO:
                    self._kill()
                raise failure from None

    def _send(self, request: bytes) -> bool:
        try:
            if request:
                self._pipe.send(request)
        except TimeoutError:
            raise
        except OSError:
            return False  # it may have said why before it went
        return True

    def _kill(self) -> None:
        """A runner ends itself when the link closes, but one that never said hello cannot be trusted to."""
        if self._pipe.pid:
            with contextlib.suppress(EdgeError):
                self.connection.run(f"kill -9 {self._pipe.pid}")

    def _await(self, wanted: Kind | None, seconds: float) -> bytearray:
        name, deadline = self.connection.name, time.monotonic() + seconds
        while True:
            magic, version, kind, size = HEADER.unpack(self._read(HEADER.size))
            if magic != b"EW":
                raise LinkError(
                    f"Something on {name} writes into the runner's output. Check its shell profile."
                )
            if version != VERSION:
                raise LinkError(
                    f"The runner on {name} speaks protocol {version}, but this Edgewright speaks {VERSION}. "
                    "Upgrade Edgewright."
                )
            payload = self._read(size)
            if kind == wanted:
                return payload
            if kind == Kind.ERROR:
                raise self._refusal(payload)
            if kind == Kind.NOTE:
                self.on_note(printable(bytes(payload)))
            if wanted and time.monotonic() > deadline:
                raise SilenceError(f"The runner on {name} did not finish in {seconds:g} s, and was stopped.")

    def _refusal(self, payload: bytearray) -> RunnerError:
        message = f"On {self.connection.name}, {printable(bytes(payload[4:])).rstrip('.')}."
        if payload[0] == _DAMAGED:
            return DamagedError(message)
        time.sleep(0.05)  # some runtimes give their reasons only on stderr, which may lag
        said = self._pipe.complaints()
        return RunnerError(f"{message} It printed: {said}" if said else message)

    def _read(self, size: int) -> bytearray:
        while len(self._buffer) < size:
            if not (more := self._pipe.receive()):
                raise LinkError(f"The runner on {self.connection.name} stopped: {self._pipe.last_words()}.")
            self._buffer += more
        taken = self._buffer[:size]
        del self._buffer[:size]
        return taken
