"""The QEMU machine that stands in for each Cortex-M core."""

from dataclasses import dataclass

from edgewright.errors import InputError
from edgewright.files import suggest

#: In a package for one: the core that it is emulated on, and what it takes of the flash and the RAM.
FOOTPRINT = "firmware.json"


@dataclass(frozen=True)
class QemuMachine:
    """Its vector table is at address 0."""

    name: str
    flash_start: int
    flash_bytes: int
    ram_start: int
    ram_bytes: int


_MACHINES = {
    "cortex-m4": QemuMachine("mps2-an386", 0x400, (4 << 20) - 0x400, 0x20000000, 4 << 20),
    "cortex-m7": QemuMachine("mps2-an500", 0x400, (4 << 20) - 0x400, 0x20000000, 4 << 20),
    "cortex-m55": QemuMachine("mps3-an547", 0x28000000, 8 << 20, 0x21000000, 4 << 20),
}


def qemu_machine(core: str) -> QemuMachine:
    if core not in _MACHINES:
        raise InputError(f"No emulated microcontroller has the core {core!r}. {suggest(core, _MACHINES)}")
    return _MACHINES[core]
