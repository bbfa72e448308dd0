"""What a machine is found to have, this host included, and whether it can run some code."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

OLDEST_GLIBC = (2, 28)


@dataclass(frozen=True)
class Machine:
    """What probing a device finds."""

    arch: str  # of its programs, not its kernel: aarch64, x86_64, armhf...
    features: frozenset[str]  # as /proc/cpuinfo names them
    cores: int = 1
    memory_bytes: int = 0  # 0 if unknown
    libc: str = "glibc"
    libc_version: tuple[int, ...] = ()  # empty if unknown
    model: str = ""  # from the device tree
    cpu_parts: frozenset[str] = frozenset()  # such as "0xd0b"
    os: str = "linux"


def misfit(machine: Machine, arch: str, features: Collection[str], system: str = "linux") -> str | None:
    """Why the machine cannot run code with these needs."""
    if machine.os != system:
        return f"it runs {machine.os}, not {system}"
    if machine.arch != arch:
        narrow = " (a 32-bit system)" if "64" not in machine.arch else ""
        return f"it runs {machine.arch} programs{narrow}, not {arch}"
    if missing := sorted(set(features) - machine.features):
        return f"its CPU lacks {', '.join(missing)}"
    if system == "linux" and machine.libc != "glibc":
        return f"its C library is {machine.libc}, not glibc"
    if system == "linux" and machine.libc_version and machine.libc_version < OLDEST_GLIBC:
        return f"its glibc {'.'.join(map(str, machine.libc_version))} is older than 2.28"
    return None


@cache
def host_machine() -> Machine:
    from edgewright.session import cpu_features

    arch = platform.machine().replace("arm64", "aarch64")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if sys.platform == "darwin":
        return Machine(arch, _mac_features(arch), os.cpu_count() or 1, memory, os="macos")
    info = Path("/proc/cpuinfo").read_text()
    if sys.maxsize < 1 << 32:
        arch = "armhf" if arch.startswith(("arm", "aarch64")) else arch.replace("x86_64", "i686")
    tree = Path("/proc/device-tree/model")
    libc, version = platform.libc_ver()
    return Machine(
        arch,
        cpu_features(info, arch),
        len(os.sched_getaffinity(0)),
        memory,
        libc or "musl",
        tuple(map(int, re.findall(r"\d+", version))),
        tree.read_text().rstrip("\0") if tree.exists() else "",
        frozenset(re.findall(r"^CPU part\s*:\s*(\S+)", info, re.MULTILINE)),
    )


def _mac_features(arch: str) -> frozenset[str]:
    if arch == "aarch64":  # every Apple core has them
        return frozenset(["asimd", "asimdhp", "asimdrdm", "asimddp", "atomics"])
    command = ["sysctl", "-n", "machdep.cpu.features", "machdep.cpu.leaf7_features"]
    return frozenset(subprocess.run(command, capture_output=True, text=True).stdout.lower().split())


def host_cache_kib() -> dict[str, int]:
    """The data caches, by level."""
    sizes = {}
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, kind = (index.with_name(name).read_text().strip() for name in ("level", "type"))
        if kind != "Instruction":
            sizes[level] = int(index.read_text().strip().removesuffix("K"))
    return sizes
