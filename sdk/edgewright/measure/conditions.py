"""What the device was going through while it was timed, and whether that spoils the figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from edgewright.ir import Array

if TYPE_CHECKING:
    from edgewright.devices.remote import Reading

# The low bits of a Raspberry Pi's get_throttled say what holds now; the same bits from 16 up, since boot.
_PI_FLAGS = ("under-voltage", "a capped clock", "throttling", "its soft temperature limit")
_HOT_CELSIUS = 80.0
_CLOCK_DROP = 0.9
_DRIFT = 1.2
_SCATTER = 1.5
_CALL_MS = 0.001  # below this, the clock's own cost decides


@dataclass(frozen=True)
class Conditions:
    celsius: list[float] | None = None  # lowest and highest
    mhz: list[float] | None = None
    governor: str | None = None
    throttled: int | None = None  # a Raspberry Pi's flags
    disturbances: list[str] = field(default_factory=list)


def assess(
    times_ms: Array, readings: Sequence[Reading], emulated: bool, layers_ms: float = 0.0
) -> Conditions:
    celsius = [reading.celsius for reading in readings if reading.celsius is not None]
    mhz = [reading.mhz for reading in readings if reading.mhz]
    flags = [reading.throttled for reading in readings if reading.throttled is not None]
    found = []
    if flags:
        since_start = (flags[-1] & ~flags[0]) >> 16  # it came and went between two readings
        active = int(np.bitwise_or.reduce(flags)) | since_start
        found += [f"the board reported {what}" for bit, what in enumerate(_PI_FLAGS) if active >> bit & 1]
    if mhz and min(mhz) < _CLOCK_DROP * max(mhz):
        found.append(f"the clock moved between {min(mhz):.0f} and {max(mhz):.0f} MHz")
    if celsius and max(celsius) >= _HOT_CELSIUS:
        found.append(f"the chip reached {max(celsius):.0f} °C, where boards throttle")
    if not emulated and len(times_ms) >= 12:
        first, *_, last = (float(np.median(part)) for part in np.array_split(times_ms, 4))
        if max(first / last, last / first) > _DRIFT:
            found.append(f"the last quarter of the runs took {last / first:.2f} times as long as the first")
        elif np.percentile(times_ms, 90) > _SCATTER * np.median(times_ms):
            found.append("a tenth of the runs took over 1.5 times the median, so something else was running")
        elif np.mean(times_ms) > _SCATTER * np.median(times_ms):
            found.append("a few long stalls took a third of the time, so something else was running")
        elif layers_ms and (median := np.median(times_ms)) > _SCATTER * layers_ms + _CALL_MS:
            found.append(f"the median is {median / layers_ms:.1f} times the sum of the layers, timed next")
    return Conditions(
        [min(celsius), max(celsius)] if celsius else None,
        [min(mhz), max(mhz)] if mhz else None,
        next((reading.governor for reading in readings if reading.governor), None),
        int(np.bitwise_or.reduce(flags)) if flags else None,
        found,
    )
