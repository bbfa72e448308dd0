"""What this host or a device has and lacks."""

from __future__ import annotations

import importlib.metadata
import platform
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgewright.build.cache import cache_folder
from edgewright.build.toolchain import compile_c, find_toolchain
from edgewright.errors import EdgeError
from edgewright.targets.boards import Board, host_board, require_fit
from edgewright.units import size

if TYPE_CHECKING:
    from edgewright.api.device import Device


@dataclass(frozen=True)
class Finding:
    what: str
    ok: bool
    detail: str  # what was found, or how to get it
    needed: bool = False  # whether builds or deploys fail without it


def examine_host(board: Board, toolchain: str = "zig") -> Iterator[Finding]:
    """`board` is the one whose compiler and emulator matter."""
    yield Finding("Python", True, f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Finding("Board of this host", True, f"{host_board().title}, {host_board().cores} cores")
    yield _compiler(board, toolchain)
    yield Finding("Build cache", True, str(cache_folder()))
    for package in ("onnxruntime", "torch", "onnxscript"):
        try:
            yield Finding(package, True, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            needed = package == "onnxruntime"
            yield Finding(
                package, False, f"{'' if needed else 'For torch models: '}pip install {package}", needed
            )
    ssh = shutil.which("ssh")
    yield Finding(
        "OpenSSH client", bool(ssh), ssh or "To read every kind of SSH alias: apt install openssh-client"
    )
    if board.emulator:
        yield _emulator(board)


def _compiler(board: Board, toolchain: str) -> Finding:
    what = f"Compiler for {board.name}"
    try:
        tools = find_toolchain(board, toolchain)
        main = {"main.c": "int main(void) { return 0; }\n"}
        compile_c(main, board, "static" if board.os == "none" else "program", toolchain=tools)
    except EdgeError as error:
        return Finding(what, False, str(error), needed=True)
    version = subprocess.run([*tools.cc, "--version"], capture_output=True, text=True).stdout
    return Finding(what, True, f"{tools.name}: {''.join(version.splitlines()[:1])}", needed=True)


def _emulator(board: Board) -> Finding:
    from edgewright.devices.emulator import emulator_command

    what = f"Emulator for {board.name}"
    try:
        return Finding(what, True, " ".join(emulator_command(board)))
    except EdgeError as error:
        return Finding(what, False, str(error))


def examine_device(device: Device, board: Board | None) -> Iterator[Finding]:
    machine = device.facts
    yield Finding("Machine", True, f"{machine.model or machine.os}, {machine.arch}, {machine.cores} cores")
    yield Finding("Memory", True, size(machine.memory_bytes))
    yield Finding("C library", True, f"{machine.libc} {'.'.join(map(str, machine.libc_version))}")
    try:
        board = board or device.board()
        require_fit(machine, device.name, board.name, board.arch, board.features, board.os)
        yield Finding("Board", True, f"{board.name}: {board.title}", needed=True)
    except EdgeError as error:
        yield Finding("Board", False, str(error), needed=True)
