"""Compiles C for a board, with a toolchain from toolchains/*.toml or from the user's own file."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgewright.build.cache import cached, digest, zig_cache
from edgewright.errors import EdgeError, InputError
from edgewright.files import StrPath, read_toml, suggest, user_path
from edgewright.resources import resource
from edgewright.targets.boards import Board, with_oldest_cpu

Kind = Literal["program", "shared", "static"]

# Contraction is off because integer models must give the same bits on every board.
C_FLAGS = ("-O2", "-ffp-contract=off", "-fno-math-errno", "-fomit-frame-pointer", "-g0")
_BARE_FLAGS = ("-ffreestanding", "-fno-pic", "-ffunction-sections", "-fno-unwind-tables", "-fshort-enums")
_BUILT = "built"
_ARMV7 = 10  # as an ELF file's Tag_CPU_arch
# A Pi 5's pages are 16 KiB, and some Arm kernels' 64 KiB.
_LINUX_LINK = ("-s", "-Wl,-z,max-page-size=65536", "-lm", "-lpthread", "-ldl")


@dataclass(frozen=True)
class Toolchain:
    """The commands for one board."""

    name: str
    cc: tuple[str, ...]
    plain_cc: tuple[str, ...]  # for the oldest CPU of the board's architecture
    ar: tuple[str, ...]
    link: tuple[str, ...]
    stamp: str  # changes when the compiler does


def toolchain_names() -> list[str]:
    return sorted(path.stem for path in resource("toolchains").glob("*.toml"))


def find_toolchain(board: Board, toolchain: Toolchain | StrPath = "zig") -> Toolchain:
    """By name, or by the path of the user's own TOML file."""
    if isinstance(toolchain, Toolchain):
        return toolchain
    name = os.fspath(toolchain)
    if not name.lower().endswith(".toml") and name not in toolchain_names():
        raise InputError(f"There is no toolchain {name!r}. {suggest(name, toolchain_names())}")
    path = user_path(name) if name.lower().endswith(".toml") else resource(f"toolchains/{name}.toml")
    table = read_toml(
        path, dict.fromkeys(["cc", "ar", "link", "bare_link", "sysroot", "install"], str), required=["cc"]
    )

    def command(template: str, board: Board = board) -> tuple[str, ...]:
        words = {**board.compile, "zig": shlex.quote(_zig())}
        if missing := set(re.findall(r"\{(\w+)\}", template)) - set(words):
            raise InputError(f"Toolchain {path.stem} needs {min(missing)!r} in [compile] of {board.name}.")
        return tuple(shlex.split(re.sub(r"\{(\w+)\}", lambda found: words[found[1]], template)))

    cc, plain_cc = command(table["cc"]), command(table["cc"], with_oldest_cpu(board))
    if "sysroot" in table:
        sysroot = (path.parent / user_path(table["sysroot"])).resolve()
        if not sysroot.is_dir():
            raise InputError(f"The sysroot {sysroot} of {path} is not a folder.")
        cc, plain_cc = ((*each, f"--sysroot={sysroot}") for each in (cc, plain_cc))
    program = shutil.which(cc[0]) if cc else None
    if program is None:
        advice = f"Install it: {table['install']}" if "install" in table else f"Check `cc` in {path}."
        raise InputError(f"The compiler of toolchain {path.stem}, {' '.join(cc[:1])}, is missing. {advice}")
    link = (*(_LINUX_LINK if board.os == "linux" else ()), *command(table.get("link", "")))
    link += command(table.get("bare_link", "")) if board.os == "none" else ()
    status = Path(program).stat()
    cc, plain_cc = ((str(Path(program).absolute()), *each[1:]) for each in (cc, plain_cc))
    ar = command(table.get("ar", "{zig} ar"))
    return Toolchain(path.stem, cc, plain_cc, ar, link, f"{status.st_size} {status.st_mtime}")


def _zig() -> str:
    spec = importlib.util.find_spec("ziglang")
    return str(Path(spec.origin).with_name("zig")) if spec and spec.origin else "zig"


def compile_c(
    sources: Mapping[str, str | bytes | Path],
    board: Board,
    kind: Kind,
    flags: Sequence[str] = (),
    toolchain: Toolchain | StrPath = "zig",
    plain: Collection[str] = (),
) -> Path:
    """The built file, in the cache. `sources` maps file names to their content or their path.

    The headers in runners/ can be included too. `flags` go to the compiler and to the linker. The files that
    `plain` names are compiled for any CPU of the board's architecture.
    """
    tools = find_toolchain(board, toolchain)
    runners = resource("runners")
    files = {path.relative_to(runners).as_posix(): path.read_bytes() for path in sorted(runners.rglob("*.h"))}
    for name, source in sources.items():
        if isinstance(source, Path):
            place = source.relative_to(runners).as_posix() if source.is_relative_to(runners) else name
            files[place] = source.read_bytes()
        else:
            files[name] = source.encode() if isinstance(source, str) else source
    units = [name for name in files if name.endswith(".c")]
    options = [*C_FLAGS, *(_BARE_FLAGS if board.os == "none" else ["-fPIC"]), *flags]

    def compile_unit(name: str) -> Path:
        # Only the files that it includes are in its key, so one pool.o serves every model.
        used = _included(name, files)
        cc = [*(tools.plain_cc if name in plain else tools.cc), *options, "-c", name, "-o", _BUILT]
        key = digest(tools, cc, *used, *used.values())
        return cached("objects", key, lambda out: _run(cc, used, out)) / _BUILT

    def link(out: Path) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = dict(zip(units, pool.map(compile_unit, units), strict=True))
        named = {f"{Path(name).stem}.o": path.read_bytes() for name, path in objects.items()}
        if kind == "static":
            _run([*tools.ar, "rcsD", _BUILT, *named], named, out)
        else:
            cc = [*tools.cc, *options, *(["-shared"] if kind == "shared" else [])]
            _run([*cc, *named, "-o", _BUILT, *tools.link], named, out)
            if board.isa == "armv6" and board.os == "linux":
                _require_armv6(out / _BUILT, board, tools)

    key = digest(tools, options, kind, sorted(plain), *files, *files.values())
    return cached("linked", key, link) / _BUILT


def _require_armv6(path: Path, board: Board, tools: Toolchain) -> None:
    """Debian's compiler links in ARMv7 start-up code whatever its flags, and the emulator would run that."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        sections: list[Any] = list(ELFFile(stream).iter_sections("SHT_ARM_ATTRIBUTES"))
        parts = [part for each in sections for one in each.subsections for part in one.subsubsections]
        levels = [found.value for part in parts for found in part.iter_attributes("TAG_CPU_ARCH")]
    if max(levels, default=0) >= _ARMV7:
        raise InputError(
            f"Toolchain {tools.name} links ARMv7 code of its own, which {board.name} cannot run. "
            "Use --toolchain zig, or a compiler for Raspberry Pi OS."
        )


def _included(unit: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    used, pending = {unit: files[unit]}, [unit]
    while pending:
        includer = pending.pop()
        for written in re.findall(rb'(?:#\s*include|\.incbin)\s*\\?"([^"\\]+)', files[includer]):
            name = os.path.normpath(Path(includer).parent / os.fsdecode(written))
            if name in files and name not in used:
                used[name] = files[name]
                pending += [name] if name.endswith(".h") else []
    return used


def _run(command: Sequence[str], files: Mapping[str, bytes], out: Path) -> None:
    """Runs a tool in an empty folder that holds `files`, and moves what it built into `out`.

    The tool sees only relative paths, since LLVM takes a "%" in an output's path as a wildcard.
    """
    with tempfile.TemporaryDirectory(prefix="edge-cc-") as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        Path(folder, ".zig-shared").symlink_to(zig_cache())
        environment = os.environ | {
            "TMPDIR": ".",
            "ZIG_GLOBAL_CACHE_DIR": ".zig-shared",
            "ZIG_LOCAL_CACHE_DIR": ".zig",  # or zig keeps a second copy of every object, for ever
        }
        try:
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        except OSError as error:
            raise EdgeError(f"Cannot run {command[0]}: {error.strerror}.") from None
        if done.returncode or not Path(folder, _BUILT).exists():
            complaint = "\n".join(done.stderr.decode(errors="replace").splitlines()[:20])
            if "riscv_vector.h: No such file" in complaint:
                complaint = "RISC-V vectors need GCC 14 or newer. Use --toolchain zig."
            raise EdgeError(f"{Path(command[0]).name} failed on {', '.join(files)}:\n{complaint}")
        shutil.move(Path(folder, _BUILT), out)
