"""A board's programs under qemu-user, with its own CPU. It shows that they are right, never how fast."""

import os
import shutil
import sys
from pathlib import Path

from edgewright.build.cache import cached, digest
from edgewright.devices.firmware import system_command
from edgewright.devices.local import LocalConnection
from edgewright.devices.probe import LOADERS
from edgewright.errors import EdgeError, InputError
from edgewright.package import Manifest, Package
from edgewright.targets.boards import Board, host_board
from edgewright.targets.machines import Machine, host_machine

# The folder under /usr of each architecture's C library, and Debian's name for that architecture.
_CROSS_LIBRARIES = {
    "aarch64": ("aarch64-linux-gnu", "arm64"),
    "x86_64": ("x86_64-linux-gnu", "amd64"),
    "armhf": ("arm-linux-gnueabihf", "armhf"),
    "riscv64": ("riscv64-linux-gnu", "riscv64"),
}


class EmulatorConnection(LocalConnection):
    """Without a board, it becomes the one that each package was built for."""

    name = "emulator"
    default_folder = "~/.edgewright/emulator"

    @property
    def emulated(self) -> bool:
        return True

    def board(self) -> Board:
        return self.named_board or host_board()

    def machine(self) -> Machine:
        board = self.board()
        model = f"{board.title}, emulated"
        return Machine(board.arch, frozenset(board.features), board.cores, model=model, os=board.os)

    def require_fit(self, package: Package) -> None:
        if self.named_board:
            super().require_fit(package)
        if package.manifest.os != "none":  # an image names its own core
            self.launcher(package.manifest)

    def launcher(self, manifest: Manifest) -> list[str]:
        named = self.named_board or self.board_of(manifest)
        if named is None:
            raise InputError(f"Board {manifest.board} is one of your own: name its file with --board.")
        return emulator_command(named)


def emulator_command(board: Board) -> list[str]:
    """The words that run a program for the board. Says what to install if this host cannot."""
    if board.emulator is None:
        raise InputError(f"Board {board.name} has no emulator. Name another with --board, or a --device.")
    if board.os == "none":
        return system_command(board.emulator.machine)
    if sys.platform != "linux":
        raise EdgeError("The emulator, qemu-user, runs only on Linux and WSL. Name a board with --device.")
    program = shutil.which(board.emulator.program) or shutil.which(f"{board.emulator.program}-static")
    triple, debian = _CROSS_LIBRARIES.get(board.arch, (f"{board.arch}-linux-gnu", board.arch))
    foreign = board.arch != host_machine().arch
    sysroot = Path(os.environ.get("QEMU_LD_PREFIX") or f"/usr/{triple}").absolute()
    loader = Path(LOADERS.get(board.arch, "/lib"))
    has_library = any((sysroot / folder / loader.name).exists() for folder in ("lib", "lib64"))
    if program is None or (foreign and not has_library):
        lacking = f"a C library for {board.arch} in {sysroot}" if program else board.emulator.program
        packages = f"qemu-user libc6-{debian}-cross libstdc++6-{debian}-cross" if foreign else "qemu-user"
        raise EdgeError(
            f"Emulating {board.name} needs {lacking}. Install it with `sudo apt install {packages}`, "
            "or name a real board with --device."
        )
    prefix = ["-L", str(_prefix(board, sysroot))] if foreign else []
    return [program, "-cpu", board.emulator.cpu, *prefix]


def _prefix(board: Board, sysroot: Path) -> Path:
    """The sysroot, with the board's /proc/cpuinfo: libraries that read this host's would crash."""
    part = board.cpu_parts[0] if board.cpu_parts else "0xd03"
    core = (
        f"Features\t: fp {' '.join(board.features)}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
        f"CPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: 0\n"
    )
    cpuinfo = "".join(f"processor\t: {index}\n{core}\n" for index in range(os.cpu_count() or 1))

    def make(folder: Path) -> None:
        for name in ("lib", "lib64", "usr/lib"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).symlink_to(sysroot / (name if (sysroot / name).exists() else "lib"))
        if board.arch == "aarch64":
            (folder / "proc").mkdir()
            (folder / "proc/cpuinfo").write_text(cpuinfo)

    return cached("emulator", digest(sysroot, board.arch, cpuinfo), make)
