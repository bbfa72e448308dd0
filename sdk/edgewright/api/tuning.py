"""Tuning a model's kernels on the device that will run it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from edgewright.api.building import self_check
from edgewright.api.device import Device, DeviceSession
from edgewright.api.model import Model
from edgewright.api.verifying import check_device
from edgewright.build.release import assemble
from edgewright.build.runtimes import Job
from edgewright.build.toolchain import find_toolchain
from edgewright.build.tuning import Tuning
from edgewright.errors import InputError
from edgewright.files import StrPath
from edgewright.kernels.choices import Choices
from edgewright.measure.profile import check_seconds
from edgewright.measure.tune import search
from edgewright.package import Package
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Board, find_board, thread_count


def tune(
    model: Model,
    device: Device,
    board: Board | StrPath | None = None,
    threads: int | None = None,
    *,
    toolchain: StrPath = "zig",
    seconds: float = 0.5,
    verify: bool = True,
    progress: Progress | None = None,
) -> Tuning:
    """Times the native runtime's kernel variants on the device. Give the result to `build`, or save it.

    `seconds` is how long each build is timed for. Every variant must pass the model's self-check.
    """
    check_device(device)
    check_seconds(seconds)
    if device.emulated:
        raise InputError("An emulator's timings say nothing of a board. Name the board with --device.")
    target = find_board(board) if board else device.board()
    count, tools = thread_count(threads, target), find_toolchain(target, toolchain)
    check = self_check(model, verify)

    @contextmanager
    def open_build(choices: Choices) -> Iterator[DeviceSession]:
        job = Job(model.graph, target, count, tools, choices=choices)
        package = Package.temporary(lambda folder: assemble(folder, model.name, "native", job, check, {}))
        with device.open(package) as session:
            session.check()
            session.feed(check.inputs[0])
            yield session

    found = search(open_build, seconds, progress or silent)
    return Tuning(target.name, target.isa, count, model.precision, *found)
