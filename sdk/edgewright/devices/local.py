"""This machine as a device."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import weakref

from edgewright.devices.connection import COMPLAINT_BYTES, Bytes, Connection, Limits, Pipe, printable
from edgewright.targets.boards import Board, host_board
from edgewright.targets.machines import Machine, host_machine


class ProcessPipe(Pipe):
    def __init__(self, command: list[str], silence: float) -> None:
        self._socket, theirs = socket.socketpair()  # unlike a pipe, it has time limits
        self._socket.settimeout(silence)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._heard = 0
        with theirs:
            # In a session of its own, Ctrl-C does not reach it halfway through an activation.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    def send(self, data: Bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        try:
            return self._socket.recv(1 << 17)
        except ConnectionResetError:
            return b""

    def end_input(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def complaints(self) -> str:
        if self._errors.closed:
            return ""
        errors = self._errors.fileno()
        start, self._heard = self._heard, os.fstat(errors).st_size
        return printable(os.pread(errors, COMPLAINT_BYTES, max(start, self._heard - COMPLAINT_BYTES)))

    def last_words(self) -> str:
        status = self._wait()
        said = self.complaints()
        if status is not None and status < 0:
            return f"{signal.strsignal(-status)}. {said}".strip(". ")
        return said or f"exit status {status}"

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        return self._process.returncode

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._wait()
        self._errors.close()


class LocalConnection(Connection):
    name = "local"

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._pipes: weakref.WeakSet[Pipe] = weakref.WeakSet()

    def open_shell(self) -> Pipe:
        return self.adopt(ProcessPipe(["/bin/sh"], self.limits.silence))

    def adopt(self, pipe: Pipe) -> Pipe:
        """Makes it end with this connection."""
        self._pipes.add(pipe)
        return pipe

    def machine(self) -> Machine:
        return host_machine()

    def board(self) -> Board:
        return host_board()

    def close(self) -> None:
        for pipe in list(self._pipes):
            pipe.close()
