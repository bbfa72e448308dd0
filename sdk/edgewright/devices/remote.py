"""A model that is open in a runner."""

import math
import struct
import time
import weakref
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgewright.devices.firmware import footprint
from edgewright.devices.protocol import U64, Field, Kind, Runner
from edgewright.errors import InputError
from edgewright.package import Package
from edgewright.session import needs_variant, prepare_inputs, run_variant
from edgewright.targets.boards import MAX_THREADS

_MAX_COUNT = 1 << 31


@dataclass(frozen=True)
class Reading:
    """The state of the device before a timed run. What it does not report is None."""

    run: int
    celsius: float | None
    mhz: float | None
    governor: str | None
    throttled: int | None  # a Raspberry Pi's flags, as `vcgencmd get_throttled` gives them


@dataclass(frozen=True)
class Timing:
    ms: NDArray[np.float64]  # of each run, by the device's clock
    readings: list[Reading]  # one for each 100 ms of runs, and one after the last


class RemoteSession:
    """The model is loaded at its first use. Timing it, or running single steps, moves its state on."""

    def __init__(self, runner: Runner, package: Package) -> None:
        self.package = package
        self.device = runner.connection.name
        self.emulated = runner.connection.emulated
        #: What the package was built for; None for a board file that the connection was not given.
        self.board = runner.connection.board_of(package.manifest)
        self.inputs, self.outputs = package.manifest.inputs, package.manifest.outputs
        #: Once it is loaded, those in use: by default no more than the device has cores.
        self.threads: int = package.manifest.threads
        #: The last `run`, by the device's clock.
        self.last_run_ms = math.nan
        #: Whether the device's clock counts instructions, as a microcontroller's does.
        self.counts = package.manifest.os == "none"
        self._ticks_per_ms = 1e6
        self._runner = runner
        self._steps: int | None = None  # until it is loaded
        self._layout = [(out.name, out.shape, np.dtype(out.dtype), out.nbytes) for out in self.outputs]
        self._close = weakref.finalize(self, runner.close)

    def load(self, threads: int | None = None, profiling: bool = False) -> float:
        """Opens the model anew, with a zero state, and returns the milliseconds that this took."""
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InputError(f"A session has 1 to {MAX_THREADS} threads, not {threads}.")
        if self.device == "emulator":  # it stands for the board, whatever cores this host has
            threads = threads or self.package.manifest.threads
        self._steps = None
        reply = self._runner.call(Kind.LOAD, threads or 0, profiling)
        ticks, self._steps, self.threads = struct.unpack("<QQQ", reply)
        return ticks / self._ticks_per_ms

    def _call(self, kind: Kind, *fields: Field, longer: float = 0) -> bytearray:
        if self._steps is None:
            self.load()
        return self._runner.call(kind, *fields, seconds=self._runner.connection.limits.request + longer)

    def _input_bytes(self, inputs: Any) -> list[memoryview]:
        arrays = prepare_inputs(self.inputs, inputs).values()
        return [array.reshape(-1).view(np.uint8).data for array in arrays]

    def run(self, inputs: Any, /) -> dict[str, NDArray[Any]]:
        """One inference, from arrays or torch tensors by input name to new arrays by output name."""
        if needs_variant(variants := self.package.manifest.variants, inputs):
            return run_variant(self.run, self.inputs, variants, inputs)
        started = time.perf_counter()
        reply = self._call(Kind.RUN, *self._input_bytes(inputs))
        ticks = int.from_bytes(reply[:8], "little")
        if self.counts:  # its times are then the emulator's own, shared out by instructions
            self._ticks_per_ms = ticks / (time.perf_counter() - started) / 1e3
        self.last_run_ms = ticks / self._ticks_per_ms
        outputs, at = {}, 8
        for name, shape, dtype, size in self._layout:
            outputs[name] = np.frombuffer(reply[at : at + size], dtype).reshape(shape)
            at += size
        return outputs

    def feed(self, inputs: Any) -> None:
        """Sets the inputs for `time`, `time_steps` and `step`, as `run` also does."""
        self._call(Kind.FEED, *self._input_bytes(inputs))

    def reset(self) -> None:
        """Zeroes the state, as at the start of a stream."""
        self._call(Kind.RESET)

    def check(self) -> None:
        """Runs the package's self-check, and raises if it fails."""
        self._call(Kind.CHECK)

    def time(self, warmup: int = 3, min_runs: int = 10, max_runs: int = 10_000, seconds: float = 1) -> Timing:
        """Times runs on the device until they add up to `seconds`, within the two counts."""
        if not (
            0 <= warmup < _MAX_COUNT and min_runs >= 0 and 0 < max_runs < _MAX_COUNT and 0 <= seconds < 1e9
        ):
            raise InputError("Timing needs at least one run, and no count or time below zero.")
        times, readings = np.zeros(0), []
        # The runner's buffer may hold fewer than are wanted.
        while len(times) < max_runs and (len(times) < max(min_runs, 1) or times.sum() < seconds * 1e3):
            least = min(max(min_runs - len(times), 1), max_runs)
            budget = U64(max(seconds * 1e3 - times.sum(), 0) * self._ticks_per_ms)
            reply = self._call(Kind.TIME, warmup, least, max_runs - len(times), budget, longer=seconds)
            lines = self._call(Kind.READINGS).decode(errors="replace").splitlines()
            readings += [_parse_reading(line, len(times)) for line in lines]
            times, warmup = np.append(times, np.frombuffer(reply, "<u8") / self._ticks_per_ms), 0
        return Timing(times, readings)

    def time_steps(self, runs: int) -> NDArray[np.float64]:
        """Milliseconds, by run and by step."""
        if not 0 < runs < _MAX_COUNT:
            raise InputError(f"Timing needs at least one run, not {runs}.")
        samples = self._call(Kind.TIME_STEPS, runs)
        steps = self._steps or 0
        while len(samples) < 8 * runs * steps:
            samples += self._call(Kind.TIME_STEPS, runs - len(samples) // (8 * steps))
        return np.frombuffer(samples, "<u8").reshape(runs, steps) / self._ticks_per_ms

    def count(self) -> tuple[int, list[int]]:
        """The instructions of one run, and of each step in another. Only for a session that `counts`."""
        if not self.counts:
            raise InputError("Instructions are counted only on an emulated microcontroller.")
        whole = int.from_bytes(self._call(Kind.TIME, 0, 1, 1, U64(0)), "little")
        return whole, np.frombuffer(self._call(Kind.TIME_STEPS, 1), "<u8").tolist()

    def footprint(self) -> dict[str, int]:
        """On a microcontroller: the model's code, flash, RAM, and deepest stack since it was loaded."""
        needs = footprint(self.package)
        sizes = {key: needs[key] for key in ("code_bytes", "flash_bytes", "ram_bytes")}
        return {**sizes, "stack_bytes": int.from_bytes(self._call(Kind.MEMORY), "little")}

    def step(self, index: int) -> None:
        self._call(Kind.STEP, index)

    def read(self, offset: int, size: int, output: int | None = None) -> bytes:
        """Bytes of the arena, or of the output of that number."""
        return bytes(self._call(Kind.READ, 0 if output is None else output + 1, U64(offset), size))

    def peak_memory(self) -> int:
        """The most bytes that the runner has had resident. Under an emulator, that includes the emulator."""
        if self.counts:
            return sum(size for key, size in self.footprint().items() if key in ("ram_bytes", "stack_bytes"))
        return int.from_bytes(self._call(Kind.MEMORY), "little")

    def report(self) -> str:
        """The runtime's own profile of the runs since `load(profiling=True)`, if it keeps one."""
        return self._call(Kind.REPORT).decode(errors="replace")

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _parse_reading(line: str, first_run: int) -> Reading:
    run, heat, clock, governor, flags = line.split()

    def number(word: str, base: int) -> int | None:
        try:
            return int(word, base)
        except ValueError:
            return None

    millidegrees, khz = number(heat, 10), number(clock, 10)
    return Reading(
        first_run + int(run),
        None if millidegrees is None else millidegrees / 1000,
        None if khz is None else khz / 1000,
        None if governor == "-" else governor,
        number(flags, 16),
    )
