"""Finds a runtime's shared libraries for a board: the user's, those installed here, or its makers' wheel."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgewright.build.cache import cached, digest
from edgewright.errors import EdgeError, InputError, UnsupportedError
from edgewright.progress import Progress
from edgewright.targets.boards import Board

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_ARM": "armhf", "EM_RISCV": "riscv64"}
_WHEEL_ARCHES = ("aarch64", "x86_64")
# A device has its own, which must match its loader.
_SYSTEM = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "libstdc++.", "ld-linux")


@dataclass(frozen=True)
class Library:
    runtime: str  # and its package on PyPI, if it has one
    patterns: tuple[str, ...]  # the file with the C interface, then any that it opens as it runs
    version: str | None = None  # of the wheel; None if there is no wheel

    def missing_for(self, board: Board) -> str | None:
        """Why there is none to be had for this board."""
        if board.os != "linux":
            return f"{self.runtime} needs Linux here, and board {board.name} runs {board.os}"
        if self.version and board.arch not in _WHEEL_ARCHES:
            return f"{self.runtime} has no published build for {board.arch}, which board {board.name} is"
        return None

    def require_board(self, board: Board, given: Path | None) -> None:
        reason = self.missing_for(board)
        if reason and not (board.os == "linux" and self._given(given)):
            own = ", or name a build of your own with --library PATH" * (board.os == "linux")
            raise UnsupportedError(f"{reason}. Use --runtime native{own}.")

    def files(self, board: Board, given: Path | None, progress: Progress) -> list[Path]:
        """In the order to load them. None at all means that the device's own is used."""
        if place := self._given(given):
            return self._load_order(place, board)
        if not self.version:
            return []
        return self._load_order(self._installed(board) or self._fetched(board, progress), board)

    def stamp(self, board: Board, given: Path | None) -> object:
        if not (place := self._given(given)):
            return self.version
        return [
            (path, path.stat().st_size, path.stat().st_mtime_ns) for path in self._load_order(place, board)
        ]

    def _given(self, given: Path | None) -> Path | None:
        named = os.environ.get(f"EDGE_{self.runtime.upper()}_LIBRARY")
        return given or (Path(named) if named else None)

    def _installed(self, board: Board) -> Path | None:
        spec = importlib.util.find_spec(self.runtime)
        if not spec or not spec.origin or sys.platform != "linux" or os.uname().machine != board.arch:
            return None
        folder = Path(spec.origin).parent
        same = installed_version(self.runtime) == self.version and any(folder.rglob(self.patterns[0]))
        return folder if same else None

    def _fetched(self, board: Board, progress: Progress) -> Path:
        wanted, platform = f"{self.runtime}=={self.version}", f"manylinux_2_28_{board.arch}"
        # The libraries need no Python, so any version that has a wheel will do.
        request = ["download", wanted, "--no-deps", "--only-binary=:all:", "--python-version=3.12"]
        request.append(f"--platform={platform}")

        def fetch(folder: Path) -> None:
            progress(f"Fetching {self.runtime} for {board.arch}", 0, 0)
            command = [sys.executable, "-I", "-m", "pip", *request, "--no-input", f"--dest={folder}"]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                reason = (done.stderr.strip().splitlines() or ["pip failed"])[-1]
                raise EdgeError(
                    f"Cannot fetch {wanted} for {board.arch}: {reason}\nTo work offline, run\n"
                    f"  pip {' '.join(request)}\non another machine, and pass the wheel as --library PATH."
                )
            (wheel,) = folder.glob("*.whl")
            self._unpack(wheel, folder)
            wheel.unlink()

        return cached("runtimes", digest(wanted, platform), fetch)

    def _unpack(self, wheel: Path, folder: Path) -> None:
        try:
            with zipfile.ZipFile(wheel) as archive:
                names = [name for name in archive.namelist() if Path(name).match("lib*.so*")]
                archive.extractall(folder, names)
        except (zipfile.BadZipFile, EOFError) as error:
            raise InputError(f"{wheel} is not a whole wheel ({error}). Download it again.") from None

    def _load_order(self, place: Path, board: Board) -> list[Path]:
        if not place.exists():
            raise InputError(f"The {self.runtime} library {place} does not exist.")
        folder = place if place.is_dir() else place.resolve().parent
        is_wheel = place.suffix.lower() == ".whl"
        is_library = place.is_file() and not is_wheel
        if is_wheel:
            folder = cached("runtimes", digest(place.read_bytes()), lambda out: self._unpack(place, out))
        order: list[Path] = []
        seen: set[Path] = set()

        def add(path: Path) -> None:
            if path.resolve() not in seen:
                seen.add(path.resolve())
                for needed in _needs(path, board):
                    if not needed.startswith(_SYSTEM) and (found := _find(folder, needed)):
                        add(found)
                order.append(path)

        for index, pattern in enumerate(self.patterns):
            if not (path := place if index == 0 and is_library else _find(folder, pattern)):
                where = f"beside {place}" if is_library else f"in {place}"
                raise InputError(f"There is no {pattern.rstrip('*')} {where}, and {self.runtime} needs it.")
            add(path)
        return order


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _find(folder: Path, pattern: str) -> Path | None:
    """The nearest one. A wheel keeps its libraries at most four folders down."""
    return next((path for depth in range(5) for path in sorted(folder.glob("*/" * depth + pattern))), None)


def _needs(path: Path, board: Board) -> list[str]:
    """The libraries that this one is linked to. Refuses one that the board cannot load."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with path.open("rb") as stream:
            elf = ELFFile(stream)
            arch = _MACHINES.get(elf["e_machine"], elf["e_machine"])
            sections: list[Any] = list(elf.iter_sections("SHT_DYNAMIC"))
            needed = [tag.needed for section in sections for tag in section.iter_tags("DT_NEEDED")]
            if elf["e_type"] != "ET_DYN":
                raise ELFError("it cannot be loaded")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ELFError:
        raise InputError(f"{path} is not a Linux shared library, or it is cut short.") from None
    if arch != board.arch:
        raise InputError(
            f"{path} is built for {arch}, but board {board.name} is {board.arch}. "
            f"Name a build for {board.arch}."
        )
    return needed
