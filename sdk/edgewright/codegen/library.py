"""What the C generator gives back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tap:
    """A tensor of the source model that can be read once its step has run, and before the next one."""

    name: str
    shape: tuple[int, ...]  # as stored
    dtype: str
    axes: tuple[int, ...] | None  # stored = source.transpose(axes)
    scale: float | None  # source = (stored - zero) * scale
    zero: int
    output: int | None  # the model output that holds it; None for the arena
    offset: int


@dataclass(frozen=True)
class Step:
    """One call of NAME_step: a kernel, or a chain of kernels, with everything that was fused into it."""

    sources: tuple[str, ...]  # the source model's node names
    kernel: str
    precision: str
    macs: int
    bytes: int  # weights, inputs and outputs
    arena_bytes: int  # in use while it runs
    taps: tuple[Tap, ...]
    choices: tuple[tuple[str, str], ...] = ()  # what tuning may change: each key, and what was picked


@dataclass(frozen=True)
class Library:
    """NAME.c, NAME.h and the weights. The entry points are described in runners/edge_model.h."""

    name: str
    source: str
    header: str
    weights: bytes
    arena_bytes: int
    state_bytes: int
    threads: int  # the most parts that a step is split into
    steps: tuple[Step, ...]
    pieces: dict[str, str]

    @property
    def files(self) -> dict[str, str]:
        """What to compile into a program or a shared library: a long source in pieces, one for each core."""
        return (self.pieces or {f"{self.name}.c": self.source}) | {f"{self.name}.h": self.header}
