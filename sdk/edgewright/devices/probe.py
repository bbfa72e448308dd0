"""Finds out what a device is, with only its shell, before anything is pushed."""

import re

from edgewright.devices.connection import Connection, printable
from edgewright.session import cpu_features
from edgewright.targets.machines import Machine

#: glibc's dynamic loader, by the architecture of the programs that it starts.
LOADERS = {
    "aarch64": "/lib/ld-linux-aarch64.so.1",
    "x86_64": "/lib64/ld-linux-x86-64.so.2",
    "riscv64": "/lib/ld-linux-riscv64-lp64d.so.1",
    "armhf": "/lib/ld-linux-armhf.so.3",
    "i686": "/lib/ld-linux.so.2",
}
_NARROW = {"aarch64": "armhf", "x86_64": "i686"}

SCRIPT = f"""
echo "system: $(uname -s)"
echo "kernel: $(uname -m)"
for file in {" ".join(LOADERS.values())} /lib/ld-musl-*; do [ -e "$file" ] && echo "loader: $file"; done
{{
    getconf GNU_LIBC_VERSION ||
    for file in /lib/*-linux-*/libc.so.6 /lib64/libc.so.6 /lib/libc.so.6; do "$file" && break; done
    echo "cores: $(nproc)"
    printf 'tree: '; cat /proc/device-tree/model; echo
    cat /proc/meminfo /proc/cpuinfo
}} 2>/dev/null
true
"""


def probe(connection: Connection) -> Machine:
    return parse_probe(connection.run(SCRIPT).decode(errors="replace").replace("\0", ""))


def parse_probe(text: str) -> Machine:
    def values(key: str) -> list[str]:
        return re.findall(rf"^(?:{key})[ \t]*:[ \t]*(.*)", text, re.MULTILINE)

    def first(key: str) -> str:
        return printable("".join(values(key)[:1]).encode())

    kernel = re.sub(r"^arm(v\d.*)?$", "armhf", first("kernel")).replace("arm64", "aarch64")
    version = re.search(r"^(?:glibc |GNU C Library.* version )(\d+)\.(\d+)", text, re.MULTILINE)
    loaders = values("loader")
    # A 64-bit kernel may carry a 32-bit system, as Raspberry Pi OS did: the loader tells.
    with_glibc = [arch for arch in (kernel, _NARROW.get(kernel, "")) if LOADERS.get(arch) in loaders]
    if any("musl" in loader for loader in loaders) and not version:
        libc = "musl"
    else:
        libc = "glibc" if with_glibc else "unknown"
    arch = with_glibc[0] if with_glibc else kernel
    return Machine(
        arch=arch,
        features=cpu_features(text, arch),
        cores=int(first("cores")) if first("cores").isdigit() else len(values("processor")) or 1,
        memory_bytes=int(first("MemTotal").removesuffix("kB") or 0) << 10,
        libc=libc,
        libc_version=(int(version[1]), int(version[2])) if version else (),
        model=first("tree"),
        cpu_parts=frozenset(values("CPU part")),
        os=first("system").lower().replace("darwin", "macos"),
    )
