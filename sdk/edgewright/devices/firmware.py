"""A bare-metal image under qemu-system-arm, which counts its instructions exactly."""

import json
import shutil
from typing import Any

from edgewright.devices.local import LocalConnection, ProcessPipe
from edgewright.devices.protocol import Kind, Runner, RunnerError
from edgewright.errors import EdgeError, InputError
from edgewright.package import FOOTPRINT, RUNNER, Package
from edgewright.units import size


class _EmulatorPipe(ProcessPipe):
    def close(self) -> None:
        self._process.kill()  # it has nothing to finish, and an image that hangs reads no more
        super().close()


def system_command(machine: str) -> list[str]:
    """The words that boot an image, which follows them."""
    if (program := shutil.which("qemu-system-arm")) is None:
        raise EdgeError(
            "Emulating a microcontroller needs qemu-system-arm. Install it with "
            "`sudo apt install qemu-system-arm`, or on macOS `brew install qemu`."
        )
    silent = ["-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
    counting = ["-icount", "shift=7,sleep=off"]  # each instruction takes 128 ns of the machine's time
    return [program, "-M", machine, *silent, "-semihosting", *counting, "-kernel"]


def footprint(package: Package) -> dict[str, Any]:
    if FOOTPRINT not in package.files or RUNNER not in package.files:
        raise InputError(f"The package of {package.name} holds no firmware image. Build it again.")
    return json.loads((package.folder / FOOTPRINT).read_bytes())


def boot(connection: LocalConnection, package: Package, check: bool) -> Runner:
    """With `check`, the image must pass its self-check, and fit the board's RAM with its stack."""
    needs = footprint(package)
    command = [*system_command(needs["machine"]), str(package.folder / RUNNER)]
    runner = Runner(connection, connection.adopt(_EmulatorPipe(command, connection.limits.silence)))
    if not check:
        return runner
    try:
        runner.call(Kind.LOAD, 0, 0)
        try:
            runner.call(Kind.CHECK, seconds=connection.limits.check)
        except RunnerError as error:
            raise EdgeError(f"Release {package.release} failed its self-check. {error}") from None
        stack = int.from_bytes(runner.call(Kind.MEMORY), "little")
        if 0 < needs["board_ram_bytes"] < needs["ram_bytes"] + stack:
            raise InputError(
                f"The model does not fit {package.manifest.board}: it takes {size(needs['ram_bytes'])} of "
                f"RAM and {size(stack)} of stack, and the board has {size(needs['board_ram_bytes'])}."
            )
    except BaseException:
        runner.close()
        raise
    return runner
