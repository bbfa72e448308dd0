"""Many devices at once. Each has a thread, so one that is dead or slow holds up no other."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgewright.api.device import Device, DeviceSession, as_package, connect
from edgewright.devices.installer import write_installer
from edgewright.devices.upload import KEEP, Activation
from edgewright.errors import EdgeError, InputError
from edgewright.files import StrPath
from edgewright.package import Package
from edgewright.targets.boards import Board

__all__ = ["Outcome", "deploy_fleet", "on_each", "write_installer"]

PARALLEL = 32
_CANARY_PATIENCE = 2.0  # seconds that the first device has to answer, once another is ready


@dataclass
class Outcome:
    """How one device is getting on, and in the end how it went."""

    device: str
    stage: str = "Waiting"
    done: int = 0
    total: int = 0
    finished: bool = False
    error: EdgeError | None = None
    emulated: bool = False
    board: str | None = None
    canary: bool = False
    models: list[dict[str, Any]] = field(default_factory=list)
    bytes_sent: int = 0
    latency_ms: float | None = None
    instructions: int | None = None  # these two on a microcontroller
    memory: dict[str, int] | None = None
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.finished and self.error is None

    def progress(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.stage, self.done, self.total = stage, done, total

    def to_json(self) -> dict[str, Any]:
        keys = (
            "device",
            "ok",
            "emulated",
            "models",
            "bytes_sent",
            "board",
            "canary",
            "latency_ms",
            "instructions",
            "memory",
            "seconds",
        )
        return {**{key: getattr(self, key) for key in keys}, "error": self.error and str(self.error)}


class SkippedError(EdgeError):
    """The device was left as it was, because a canary failed."""


Connect = Callable[[str], Device]
Watch = Callable[[Sequence[Outcome]], None]


def on_each(
    targets: Sequence[str],
    job: Callable[[Device, Outcome], None],
    *,
    connect: Connect = connect,
    parallel: int = PARALLEL,
    watch: Watch | None = None,
    ended: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    """Connects to each and does the job there. A failure goes into that device's outcome.

    `watch` is called in this thread, ten times a second. `ended` is called in the device's.
    """
    if parallel < 1:
        raise InputError(f"At least one device must be worked on at a time, not {parallel}.")
    outcomes = [Outcome(target) for target in dict.fromkeys(targets)]
    waiting, devices = outcomes[::-1], set()
    faults: list[BaseException] = []
    stopped = threading.Event()

    def attend(outcome: Outcome) -> None:
        outcome.progress("Connecting")
        with connect(outcome.device) as device:
            devices.add(device)
            outcome.emulated = device.emulated
            try:
                if not stopped.is_set():
                    job(device, outcome)
            finally:
                outcome.bytes_sent = device.bytes_sent

    def work() -> None:
        while not stopped.is_set():
            try:
                outcome = waiting.pop()
            except IndexError:
                return
            started = time.monotonic()
            try:
                attend(outcome)
            except BaseException as error:
                outcome.error = error if isinstance(error, EdgeError) else EdgeError(str(error))
                if not isinstance(error, EdgeError | OSError):
                    faults.append(error)
            outcome.seconds, outcome.finished = round(time.monotonic() - started, 3), True
            if ended:
                ended(outcome)

    threads = [threading.Thread(target=work, daemon=True) for _ in outcomes[:parallel]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                if watch:
                    watch(outcomes)
                thread.join(0.1)
    finally:  # at Ctrl-C, closing a link ends its runner
        stopped.set()
        for device in list(devices):
            device.close()
    if faults:
        raise faults[0]
    return outcomes


class _Canaries:
    """One device goes before all others, and one of each release before the others of that release."""

    def __init__(self, targets: Sequence[str], chosen: str | None) -> None:
        self._changed = threading.Condition()
        self._order = list(dict.fromkeys(targets))
        self._chosen = chosen
        self._flying: dict[str, str] = {}  # the canary of each release
        self._passed: set[str] = set()
        self.reached: set[str] = set()  # only a build can still delay these
        self._failed: str | None = None

    def _is_turn(self, device: str, release: str, patient: bool) -> bool:
        if self._passed:
            return release in self._passed or release not in self._flying
        first = self._order[0]
        return not self._flying and (
            device == first or not (patient or self._chosen or first in self.reached)
        )

    @contextlib.contextmanager
    def turn(self, outcome: Outcome, release: str) -> Iterator[None]:
        with self._changed:
            deadline = time.monotonic() + _CANARY_PATIENCE
            while not self._failed and not self._is_turn(
                outcome.device, release, time.monotonic() < deadline
            ):
                outcome.progress("Waiting for the canary")
                self._changed.wait(0.1)
            if self._failed:
                raise SkippedError(f"{outcome.device} was left as it was: the canary {self._failed} failed.")
            outcome.canary = self._flying.setdefault(release, outcome.device) == outcome.device
        yield
        with self._changed:
            self._passed.add(release)
            self._changed.notify_all()

    def end(self, outcome: Outcome) -> None:
        """A device that never got its turn says nothing about the release, unless it was the chosen one."""
        with self._changed:
            self._order.remove(outcome.device)
            if outcome.error and (outcome.canary or outcome.device == self._chosen):
                self._failed = self._failed or outcome.device
            self._changed.notify_all()


class _Builds:
    """Builds once for each board, one at a time, and remembers a failure too."""

    def __init__(self, build: Callable[[Board], Package]) -> None:
        self._build, self._turn = build, threading.Lock()
        self._results: dict[Board, Package | EdgeError] = {}

    def __call__(self, board: Board) -> Package:
        if board not in self._results:
            with self._turn:
                try:
                    self._results[board] = self._results.get(board) or self._build(board)
                except EdgeError as error:
                    self._results[board] = error
        if isinstance(result := self._results[board], EdgeError):
            raise result
        return result


def deploy_fleet(
    targets: Sequence[str],
    package: Package | StrPath | Callable[[Board], Package],
    *,
    canary: str | None = None,
    vet: Callable[[DeviceSession], None] | None = None,
    after_activate: str | None = None,
    keep: int = KEEP,
    connect: Connect = connect,
    parallel: int = PARALLEL,
    watch: Watch | None = None,
) -> list[Outcome]:
    """Deploys one package, or what a function builds for each board, and returns an outcome per device.

    The `canary` goes first, and its failure stops the rest. By default it is the first device that can be
    reached. `vet` gets each release as a scratch session on its canary, and refuses it by raising.
    """
    Activation(after_activate, keep)
    targets = [targets] if isinstance(targets, str) else list(targets)
    if not targets:
        raise InputError("There is no device to deploy to. Name at least one.")
    if canary is not None and canary not in targets:
        raise InputError(f"The canary {canary} is not one of the devices: {', '.join(targets)}.")
    ordered = sorted(targets, key=lambda target: target != canary)
    source = _Builds(package) if callable(package) else as_package(package)
    canaries = _Canaries(ordered, canary)

    def deploy(device: Device, outcome: Outcome) -> None:
        canaries.reached.add(outcome.device)
        if isinstance(source, Package):
            built = source
        else:
            board = device.board()
            outcome.progress(f"Building for {board.name}")
            built = source(board)
        outcome.board = built.manifest.board
        device.require_fit(built)
        with canaries.turn(outcome, built.release):
            if vet and outcome.canary:
                with device.open(built, progress=outcome.progress) as trial:
                    outcome.progress("Checking on the samples")
                    vet(trial)
            session = device.deploy(
                built, after_activate=after_activate, keep=keep, progress=outcome.progress
            )
        with session:
            done = session.deployment
            outcome.models = [{key: getattr(done, key) for key in ("name", "release", "path", "changed")}]
            if done.changed:
                outcome.progress("Timing")
                outcome.latency_ms = _latency(session, briefly=len(targets) > 1)
            if session.counts:
                outcome.instructions, outcome.memory = session.count()[0], session.footprint()

    outcomes = on_each(ordered, deploy, connect=connect, parallel=parallel, watch=watch, ended=canaries.end)
    return sorted(outcomes, key=lambda outcome: targets.index(outcome.device))


def _latency(session: DeviceSession, briefly: bool) -> float | None:
    """A first look, in milliseconds. The release is active by now, so a failure here fails nothing."""
    try:
        session.run(session.package.cases()[0][0])
        if session.emulated or session.last_run_ms > 500:
            return session.last_run_ms
        times = sorted(session.time(0, 1, 10 if briefly else 1000, seconds=0.2).ms.tolist())
        return times[len(times) // 2]
    except EdgeError:
        return None
