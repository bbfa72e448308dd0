"""An SSH connection, directly or through ProxyJump or ProxyCommand, and processes on it."""

import contextlib
import logging
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from typing import Any

import paramiko

from edgewright.devices.connection import (
    COMPLAINT_BYTES,
    Bytes,
    Connection,
    Limits,
    LinkError,
    Pipe,
    printable,
)
from edgewright.devices.probe import probe
from edgewright.devices.prompts import Prompts
from edgewright.devices.ssh.config import Host, resolve
from edgewright.devices.ssh.hostkeys import KnownHosts
from edgewright.devices.ssh.login import Login
from edgewright.errors import InputError
from edgewright.files import StrPath
from edgewright.targets.machines import Machine

_MAX_JUMPS = 8
_RETRIES = 4
_KEEPALIVE_SECONDS = 15  # keeps an idle session through a NAT
_LOGIN_SECONDS = 120  # a dialogue is answered inside it
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
_BROKEN = (paramiko.SSHException, EOFError, OSError)
_LOG = "edgewright.ssh"
logging.getLogger(_LOG).addHandler(logging.NullHandler())  # or paramiko prints its tracebacks


class _Wire:
    """What a transport writes to. paramiko retries a stalled write for ever; this gives up."""

    def __init__(self, stream: Any, silence: float) -> None:
        self._stream, self._silence = stream, silence
        self.recv, self.settimeout = stream.recv, stream.settimeout
        self._closed = False  # paramiko reads it

    def send(self, data: bytes) -> int:
        deadline = time.monotonic() + self._silence
        while not self._closed and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                return self._stream.send(data)
        self.close()
        raise BrokenPipeError

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(*_BROKEN):
            self._stream.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(*_BROKEN):
            self._stream.close()


class _Transport(paramiko.Transport):  # type: ignore[misc]
    known: KnownHosts

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self.known.prefer(super().preferred_keys)


class ChannelPipe(Pipe):
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel, self._errors = channel, b""
        # stderr shares the channel's window: left unread, it would stall stdout.
        self._drain = threading.Thread(target=self._read_errors, daemon=True)
        self._drain.start()

    def _read_errors(self) -> None:
        while True:
            try:
                if not (more := self._channel.recv_stderr(1 << 16)):
                    return
                self._errors = (self._errors + more)[-COMPLAINT_BYTES:]
            except TimeoutError:
                continue
            except _BROKEN:
                return

    def send(self, data: Bytes) -> None:
        rest = memoryview(data)  # slices of bytes would be copies
        try:
            while rest:
                if not (count := self._channel.send(rest)):
                    raise BrokenPipeError
                rest = rest[count:]
        except (paramiko.SSHException, EOFError):
            raise BrokenPipeError from None

    def receive(self) -> bytes:
        try:
            data = self._channel.recv(1 << 20)
        except (paramiko.SSHException, EOFError):
            raise BrokenPipeError from None
        if not data and not self._channel.eof_received and not self._channel.get_transport().is_active():
            raise BrokenPipeError
        return data

    def end_input(self) -> None:
        with contextlib.suppress(*_BROKEN):
            self._channel.shutdown_write()

    def complaints(self) -> str:
        said, self._errors = self._errors, b""
        return printable(said)

    def last_words(self) -> str:
        self._channel.status_event.wait(2)
        self._drain.join(1)
        said, status = self.complaints(), self._channel.exit_status
        return (
            f"it crashed or was killed. {said}".strip(". ") if status < 0 else said or f"exit status {status}"
        )

    def close(self) -> None:
        with contextlib.suppress(*_BROKEN):
            self._channel.close()


class SshConnection(Connection):
    def __init__(
        self, target: str, config: StrPath | None, accept_new_host_key: bool, prompts: Prompts, limits: Limits
    ) -> None:
        self.name, self.limits = target, limits
        self._config, self._accept_new, self._prompts = config, accept_new_host_key, prompts
        self._opened = contextlib.ExitStack()
        self._machine: Machine | None = None
        try:
            self._transport = self._log_in(resolve(target, config), _MAX_JUMPS)
        except BaseException:
            self.close()
            raise

    def _log_in(self, host: Host, jumps_left: int) -> paramiko.Transport:
        known = KnownHosts(host)
        wire = _Wire(self._reach(host, jumps_left), self.limits.silence)
        self._opened.callback(wire.close)
        transport = _Transport(wire)
        self._opened.callback(transport.close)
        transport.known = known
        transport.set_log_channel(_LOG)
        options = transport.get_security_options()
        # GCM needs no separate MAC, which makes an upload much cheaper for both sides.
        allowed = [name for name in options.ciphers if name in host.get("ciphers").split(",")]
        options.ciphers = sorted(allowed or options.ciphers, key=lambda name: "gcm" not in name)
        transport.banner_timeout = self._connect_seconds(host)
        transport.handshake_timeout = self.limits.silence
        transport.auth_timeout = _LOGIN_SECONDS
        try:
            transport.start_client(timeout=self.limits.silence)
            known.verify(transport.get_remote_server_key(), self._accept_new, self._prompts)
            Login(transport, host, self._prompts).run()
        except _BROKEN as error:
            reason = "nothing there answered as an SSH server" if "banner" in str(error) else str(error)
            raise self._unreachable(host, printable(reason.encode()) or "it hung up") from None
        transport.set_keepalive(_KEEPALIVE_SECONDS)
        return transport

    def _connect_seconds(self, host: Host) -> float:
        return float(host.get("connecttimeout", "0")) or self.limits.connect

    def _unreachable(self, host: Host, reason: str) -> LinkError:
        way = "" if host.target == self.name else f", on the way to {self.name}"
        return LinkError(
            f"Cannot reach {host.target} ({host.get('hostname')}, port {host.get('port')}){way}: {reason}. "
            "Check that it is on, and that ssh reaches it."
        )

    def _reach(self, host: Host, jumps_left: int) -> Any:
        """A stream to the host's SSH server."""
        address = (host.get("hostname"), int(host.get("port")))
        try:
            if jumps := host.get("proxyjump"):
                if not jumps_left:
                    raise InputError(f"The ProxyJump settings for {self.name} go round in a circle.")
                earlier, _, last = jumps.rpartition(",")
                gateway = self._log_in(resolve(last, self._config, earlier or None), jumps_left - 1)
                seconds = self._connect_seconds(host)
                return gateway.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=seconds)
            if command := host.get("proxycommand"):
                return self._start_proxy(host.expand(command))
            return _dial(address, _FAMILIES.get(host.get("addressfamily"), 0), self._connect_seconds(host))
        except _BROKEN as error:
            raise self._unreachable(host, getattr(error, "strerror", None) or str(error)) from None

    def _start_proxy(self, command: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"], stdin=theirs.fileno(), stdout=theirs.fileno()
            )
        self._opened.callback(process.wait)
        self._opened.callback(process.kill)
        return ours

    @contextlib.contextmanager
    def _within_limit(self) -> Iterator[None]:
        """For the calls in paramiko that take no time limit."""
        alarm = threading.Timer(self.limits.silence, self._transport.close)
        alarm.daemon = True
        alarm.start()
        started = time.monotonic()
        try:
            yield
        except _BROKEN as error:
            if time.monotonic() - started >= self.limits.silence:
                raise self.lost(TimeoutError()) from None
            if self._transport.is_active():
                raise LinkError(f"{self.name} would not start a command: {error}") from None
            raise self.lost(BrokenPipeError()) from None
        finally:
            alarm.cancel()

    def open_shell(self) -> Pipe:
        with self._within_limit():
            # Some dropbears, such as 2022.83, close a channel that has no command yet when another's ends.
            for _ in range(_RETRIES):
                with contextlib.suppress(paramiko.SSHException):
                    return self._start_shell()
            return self._start_shell()

    def _start_shell(self) -> Pipe:
        channel = self._transport.open_session()
        channel.settimeout(self.limits.silence)
        channel.exec_command("exec sh")
        return ChannelPipe(channel)

    def machine(self) -> Machine:
        self._machine = self._machine or probe(self)
        return self._machine

    def close(self) -> None:
        self._opened.close()


def _dial(address: tuple[str, int], family: int, seconds: float) -> socket.socket:
    failure = OSError("it has no address")
    for *kind, _, where in socket.getaddrinfo(*address, family, socket.SOCK_STREAM):
        try:
            with contextlib.ExitStack() as unless_connected:
                link = unless_connected.enter_context(socket.socket(*kind))
                link.settimeout(seconds)
                link.connect(where)
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each request waits 40 ms
                unless_connected.pop_all()
                return link
        except OSError as error:
            failure = error
    raise failure
