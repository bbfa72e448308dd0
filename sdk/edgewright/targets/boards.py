"""The boards in boards/*.toml, this host as a board, and which board a probed machine is."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from numbers import Integral
from pathlib import Path

from edgewright.errors import InputError
from edgewright.files import Kinds, StrPath, check_table, read_toml, suggest
from edgewright.resources import resource
from edgewright.targets.cpu import Cpu
from edgewright.targets.machines import Machine, host_cache_kib, host_machine, misfit

MAX_THREADS = 255  # of runners/pool.c

_SYSTEMS = ("linux", "none")
_KEYS: Kinds = {
    **dict.fromkeys(["title", "arch", "isa", "os"], str),
    **dict.fromkeys(["cores", "l1_kib", "l2_kib", "memory_mib", "flash_kib", "ram_kib"], int),
    **dict.fromkeys(["features", "models", "cpu_parts"], list),
    **dict.fromkeys(["compile", "emulator", "peak", "npu"], dict),
    "generic": bool,
}


@dataclass(frozen=True)
class Emulator:
    program: str
    cpu: str
    # For a microcontroller: QEMU's machine, and where its memories lie.
    machine: str = ""
    vectors_start: int = 0
    flash_start: int = 0
    flash_bytes: int = 0
    ram_start: int = 0
    ram_bytes: int = 0


@dataclass(frozen=True)
class Peak:
    """The roofline: billions of multiply-adds a second on one core, and of bytes a second from memory."""

    fp32_gmacs: float
    int8_gmacs: float
    memory_gbps: float


@dataclass(frozen=True)
class Npu:
    """An Ethos-U, in Vela's words: its configuration, and a system and a memory mode of Arm/vela.ini."""

    accelerator: str
    system: str
    memory: str


@dataclass(frozen=True)
class Board:
    name: str
    arch: str
    isa: str
    compile: Mapping[str, str] = field(hash=False)  # the words that a toolchain's commands take
    title: str = ""
    os: str = "linux"
    cores: int = 1
    features: tuple[str, ...] = ()  # what code built for it needs
    l1_kib: int = 32
    l2_kib: int = 512
    memory_mib: int = 0  # of the smallest version sold; 0 if unknown
    flash_kib: int = 0  # these two are a microcontroller's, whose os is "none"
    ram_kib: int = 0
    generic: bool = False
    models: tuple[str, ...] = ()  # parts of the device tree's model name
    cpu_parts: tuple[str, ...] = ()
    emulator: Emulator | None = None
    peak: Peak | None = None
    npu: Npu | None = None

    @property
    def cpu(self) -> Cpu:
        return Cpu(self.isa, self.l1_kib << 10, self.l2_kib << 10)


def read_board(path: Path) -> Board:
    table = read_toml(path, _KEYS, required=["arch", "isa", "compile"])
    for key, part in (("emulator", Emulator), ("peak", Peak), ("npu", Npu)):
        if key in table:
            required = [f.name for f in fields(part) if f.default is MISSING or table.get("os") == "none"]
            check_table(table[key], part.__annotations__, f"[{key}] of {path}", required)
            table[key] = part(**table[key])
    check_table(table["compile"], dict.fromkeys(table["compile"], str), f"[compile] of {path}")
    for key in ("features", "models", "cpu_parts"):
        if not all(isinstance(word, str) for word in table.get(key, ())):
            raise InputError(f"In {path}, {key!r} must be a list of text, not {table[key]}.")
    if table.get("os", "linux") not in _SYSTEMS:
        raise InputError(f"In {path}, there is no os {table['os']!r}. {suggest(table['os'], _SYSTEMS)}")
    for key, least in (("cores", 1), ("l1_kib", 0), ("l2_kib", 0)):
        if table.get(key, least) < least:
            raise InputError(f"In {path}, {key!r} must be at least {least}, not {table[key]}.")
    table |= {key: tuple(value) for key, value in table.items() if isinstance(value, list)}
    return Board(path.stem, **table)


@cache
def known_boards() -> Mapping[str, Board]:
    paths = sorted(resource("boards").glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: read_board(path) for path in paths}


def find_board(board: Board | StrPath) -> Board:
    """By name, or by the path of the user's own TOML file."""
    if isinstance(board, Board):
        return board
    name = str(board)
    if name == "host":
        return host_board()
    if name.lower().endswith(".toml"):
        return read_board(Path(name))
    if name not in known_boards():
        raise InputError(f"There is no board {name!r}. {suggest(name, ['host', *known_boards()])}")
    return known_boards()[name]


def thread_count(threads: int | None, board: Board) -> int:
    if threads is None:
        return min(board.cores, MAX_THREADS)
    if not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"Threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
    return int(threads)


def board_for(machine: Machine) -> Board:
    """The board that the machine is, or else the fastest one whose code it can run."""
    fitting = [b for b in known_boards().values() if not misfit(machine, b.arch, b.features, b.os)]
    named = [board for board in fitting if any(model in machine.model for model in board.models)]
    alike = [board for board in fitting if machine.cpu_parts.intersection(board.cpu_parts)]
    generic = [board for board in fitting if board.generic]
    if candidates := named or alike or generic:
        return max(candidates, key=lambda board: len(board.features))
    reason = misfit(machine, machine.arch, ()) or f"no board has {machine.arch} programs"
    advice = "Install a Linux with glibc on it, or describe it in a board file of your own."
    raise InputError(f"No known board fits this device: {reason}. {advice}")


def with_oldest_cpu(board: Board) -> Board:
    """The board's system and compiler, but the CPU flags of the plainest board of its architecture."""
    generic = [each for each in known_boards().values() if each.generic and each.arch == board.arch]
    oldest = min(generic, key=lambda each: len(each.features), default=board)
    flags = {key: oldest.compile[key] for key in ("zig_cpu", "gcc_flags") if key in oldest.compile}
    return replace(board, compile={**board.compile, **flags})


def require_fit(
    machine: Machine,
    device: str,
    board: str,
    arch: str,
    features: Collection[str],
    system: str = "linux",
    memory_bytes: int = 0,
) -> None:
    """Refuses code that was built for `board` if the machine cannot run it, and names the right board."""
    if reason := misfit(machine, arch, features, system):
        try:
            advice = f"Use --board {'host' if machine == host_machine() else board_for(machine).name}."
        except InputError as error:
            advice = str(error)
        raise InputError(f"{device} cannot run code for board {board}: {reason}. {advice}")
    if 0 < machine.memory_bytes < memory_bytes:
        raise InputError(
            f"The model needs {memory_bytes >> 20} MiB, but {device} has {machine.memory_bytes >> 20} MiB. "
            "Try --precision int8, or smaller inputs."
        )


@cache
def host_board() -> Board:
    machine = host_machine()
    like = board_for(replace(machine, os="linux"))
    board = replace(like, name="host", title=f"This machine (as {like.name})", cores=machine.cores)
    if machine.os == "macos":
        words = {**like.compile, "zig_target": f"{machine.arch}-macos", "gcc_prefix": ""}
        return replace(board, os="macos", compile=words, emulator=None)
    caches = host_cache_kib() if like.generic else {}
    l1, l2 = caches.get("1", like.l1_kib), caches.get("2", like.l2_kib)
    return replace(board, memory_mib=machine.memory_bytes >> 20, l1_kib=l1, l2_kib=l2)
