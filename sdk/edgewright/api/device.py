"""A device, and a model that runs on it."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Self

from edgewright.devices.connection import Connection, Limits
from edgewright.devices.firmware import boot
from edgewright.devices.local import LocalConnection
from edgewright.devices.prompts import Prompts
from edgewright.devices.protocol import Runner
from edgewright.devices.remote import RemoteSession
from edgewright.devices.store import Deployment, Installed, Store, shell_folder
from edgewright.devices.upload import KEEP, Activation
from edgewright.errors import InputError
from edgewright.files import StrPath
from edgewright.package import RUNNER, Package
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Board, find_board
from edgewright.targets.machines import Machine

if TYPE_CHECKING:
    from edgewright.measure.profile import Profile


class DeviceSession(RemoteSession):
    """A release that is open on a device. It lasts until it or its device is closed."""

    def __init__(self, runner: Runner, package: Package, deployment: Deployment) -> None:
        super().__init__(runner, package)
        self.deployment = deployment

    def profile(self, inputs: Any = None, **options: Any) -> Profile:
        """Latency, layers and memory, timed on the device. It takes the options of `measure.profile`."""
        from edgewright.measure.profile import profile

        return profile(self, inputs, **options)


class Device:
    def __init__(self, connection: Connection, remote_dir: str | None = None) -> None:
        self.name = connection.name
        #: Of the files of all its releases so far.
        self.bytes_sent = 0
        self._connection = connection
        self._sessions: weakref.WeakSet[DeviceSession] = weakref.WeakSet()
        self._store: Store | None = Store(connection, remote_dir)

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    @property
    def emulated(self) -> bool:
        return self._connection.emulated

    @property
    def facts(self) -> Machine:
        """Its CPU, its C library and its memory."""
        return self._open_store().connection.machine()

    def board(self) -> Board:
        """The board that it is, or else the fastest one whose code it can run."""
        return self._open_store().connection.board()

    def require_fit(self, package: Package) -> None:
        """Refuses a package that it cannot run, and names the right board."""
        if package.manifest.os == "none" and self.name != "emulator":
            raise InputError(
                f"Board {package.manifest.board} is a microcontroller, which only --device emulator runs. "
                "For your own firmware, write a library: edge build -o libNAME.a."
            )
        self._open_store().connection.require_fit(package)

    def deploy(
        self,
        package: Package | StrPath,
        *,
        after_activate: str | None = None,
        keep: int = KEEP,
        progress: Progress | None = None,
    ) -> DeviceSession:
        """Uploads the package, checks it on the device, and makes it the active release of its model.

        `after_activate` is a shell command to run there next; if it fails, the release before comes back.
        `keep` releases of the model stay on the device.
        """
        return self._install(package, Activation(after_activate, keep), progress)

    def open(self, package: Package | StrPath, *, progress: Progress | None = None) -> DeviceSession:
        """Opens the package as a scratch release: unchecked, and with no change to what is active."""
        return self._install(package, None, progress)

    def status(self) -> list[Installed]:
        return self._open_store().status()

    def rollback(
        self, name: str | None = None, *, after_activate: str | None = None, progress: Progress | None = None
    ) -> Installed:
        """Checks the release before the active one, and goes back to it. A lone model needs no name."""
        return self._open_store().rollback(name, Activation(after_activate), progress or silent)

    def remove(self, name: str | None = None) -> Installed:
        """Deletes every release of the model, and returns what it was."""
        return self._open_store().remove(name)

    def close(self) -> None:
        self._store = None
        for session in list(self._sessions):
            session.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_store(self) -> Store:
        if self._store is None:
            raise InputError(f"The connection to {self.name} is closed. Connect again.")
        return self._store

    def _install(
        self, package: Package | StrPath, activation: Activation | None, progress: Progress | None
    ) -> DeviceSession:
        package = as_package(package)
        if package.manifest.os == "none":
            runner, deployment = self._boot(package, activation, progress or silent)
        else:
            runner, deployment = self._open_store().install(package, activation, progress or silent)
        self.bytes_sent += deployment.bytes_sent
        session = DeviceSession(runner, package, deployment)
        self._sessions.add(session)
        return session

    def _boot(
        self, package: Package, activation: Activation | None, progress: Progress
    ) -> tuple[Runner, Deployment]:
        """An emulated microcontroller has no store: its release lasts as long as the session."""
        self.require_fit(package)
        assert isinstance(self._connection, LocalConnection)
        if activation and activation.after_activate:
            raise InputError("A microcontroller has no shell to run after_activate in.")
        progress("Checking" if activation else "Starting", 0, 0)
        runner = boot(self._connection, package, check=activation is not None)
        return runner, Deployment(package.name, package.release, None, package.files[RUNNER].size, True)


def as_package(package: Package | StrPath) -> Package:
    if isinstance(package, Package):
        return package
    if not isinstance(package, str) and not hasattr(package, "__fspath__"):
        raise InputError(f"A device takes a package, not a {type(package).__name__}. Make one with ew.build.")
    return Package.load(package)


def connect(
    target: str = "local",
    *,
    ssh_config: StrPath | None = None,
    remote_dir: str | None = None,
    accept_new_host_key: bool = False,
    board: Board | StrPath | None = None,
    limits: Limits | None = None,
    prompts: Prompts | None = None,
) -> Device:
    """Connects to "local", "emulator", "[user@]host[:port]" or an SSH alias.

    `ssh_config` is as `ssh -F`. `remote_dir` holds the releases, in place of ~/.edgewright. `board` is what
    the emulator emulates: by default, the board of each package. A profile needs it for a board file of
    your own.
    """
    if not isinstance(target, str):
        raise InputError(f'{target!r} is not a device. Give "local", "emulator" or "[user@]host[:port]".')
    limits = limits or Limits()
    if remote_dir is not None:
        remote_dir = str(remote_dir)
        shell_folder(remote_dir)
    named = find_board(board) if board else None
    connection: Connection
    if target == "local":
        connection = LocalConnection(limits)
    elif target == "emulator":
        from edgewright.devices.emulator import EmulatorConnection

        connection = EmulatorConnection(limits)
    else:
        from edgewright.devices.ssh.connection import SshConnection

        connection = SshConnection(target, ssh_config, accept_new_host_key, prompts or Prompts(), limits)
    connection.named_board = named
    return Device(connection, remote_dir)
