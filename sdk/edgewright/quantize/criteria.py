"""What a model's outputs are held to: their parts, and the signal-to-noise ratio of each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from edgewright.ir import Array, Graph, Value
from edgewright.ir.operator import OPERATORS

DEFAULT_SNR_DB = 20.0
MOST_PARTS = 32  # of one output
EXACT_DB = 200.0  # stands for no error at all, since JSON has no infinity
# Runtimes compute a sigmoid to within 1e-7, however small it is. On noise, a detector gives only small ones.
LEAST_PROBABILITY = 0.01

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Part:
    """An output, or one slice of a joined output: the flat indices i with start <= i % period < stop."""

    name: str
    output: str
    period: int
    start: int
    stop: int
    discrete: bool = False  # indices or truth values, which are right or wrong
    scale: float = 1.0  # of a quantized output
    zero: int = 0
    power: float = 0.0  # its signal on the samples that the model was quantized with
    least: float = 0.0  # stands for its largest value, where that is smaller

    def take(self, runs: Sequence[Outputs]) -> Array:
        """The part's real numbers, as [run, element]."""
        rows = [np.reshape(run[self.output], (-1, self.period))[:, self.start : self.stop] for run in runs]
        taken = np.stack(rows).reshape(len(runs), -1)
        if self.discrete:
            return taken
        real = taken.astype(np.float64)
        return real if taken.dtype.kind == "f" else (real - self.zero) * self.scale


@dataclass(frozen=True)
class Criteria:
    """How to judge a model's outputs, without its graph. `snr_db` is None for a float32 model."""

    parts: tuple[Part, ...]
    snr_db: float | None = None

    @staticmethod
    def of(graph: Graph, snr_db: float | None = None) -> Criteria:
        """A quantized graph is held to the default budget, unless another is given."""
        if snr_db is None and any(node.quantized for node in graph.nodes):
            snr_db = DEFAULT_SNR_DB
        parts = (part for name, value in graph.outputs.items() for part in _parts(name, value))
        return Criteria(tuple(parts), snr_db)

    def to_json(self) -> dict[str, Any]:
        return {"parts": [asdict(part) for part in self.parts], "snr_db": self.snr_db}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Criteria:
        return Criteria(tuple(Part(**part) for part in stored["parts"]), stored["snr_db"])


def signal_power(expected: Array) -> float:
    """The variance, since an offset that all values share would hide their errors.

    A few numbers, or nearly equal ones, have no variance to speak of: their size stands in.
    """
    finite = expected[np.isfinite(expected)]
    if not finite.size:
        return 0.0
    square = float(np.mean(np.square(finite)))
    return max(float(finite.var()), 1e-4 * square) if finite.size >= 8 else square


def differences(expected: Array, actual: Array) -> Array:
    """Infinite where only one side is a NaN or an infinity."""
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    with np.errstate(invalid="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf))


def noise_by_run(part: Part, expected: Array, actual: Array, signal: float) -> Array:
    """Each run's noise power over the signal's. In a discrete part, one wrong value in 20 counts as 20 dB."""
    if part.discrete:
        return np.mean(expected != actual, 1) / 5
    with np.errstate(over="ignore"):
        noise = np.mean(np.square(differences(expected, actual)), 1)
        return noise / signal if signal else np.where(noise > 0, math.inf, 0)


def decibels(ratio: float) -> float:
    """The signal-to-noise ratio, from noise over signal."""
    return min(max(-10 * math.log10(ratio), -EXACT_DB), EXACT_DB) if ratio else EXACT_DB


def _parts(name: str, value: Value) -> list[Part]:
    if not value.size:
        return []
    quant = value.quant if value.quant and not value.quant.scale.ndim else None
    scale, zero = (float(quant.scale), int(quant.zero)) if quant else (1.0, 0)
    discrete = value.dtype.kind != "f" and not value.quant
    for joins in (3, 2, 1, 0):
        origins = _origins(value, joins).ravel()
        period = _period(origins)
        cuts = [0, *(np.flatnonzero(np.diff(origins[:period])) + 1).tolist(), period]
        if len(cuts) <= MOST_PARTS + 1:
            break
    least = LEAST_PROBABILITY if _holds_probabilities(value) else 0.0
    return [
        Part(name + _label(value, period, *cut), name, period, *cut, discrete, scale, zero, least=least)
        for cut in itertools.pairwise(cuts)
    ]


def _holds_probabilities(value: Value) -> bool:
    """Whether it is sigmoids, perhaps moved, joined, averaged or multiplied together."""
    seen, waiting = {value}, [value]
    while waiting:
        node = waiting.pop().node
        if not node:
            continue
        if node.op == "sigmoid":
            return True
        product = node.op == "mul" and all(each.op in ("sigmoid", "slice") for each in node.inputs)
        if product or node.op in ("mean", "resize", "pool") or OPERATORS[node.op].kind == "movement":
            waiting += set(node.inputs) - seen
            seen.update(node.inputs)
    return False


def _origins(value: Value, joins: int) -> Array:
    """For each element, a number that tells which input of the last few joins it came from."""
    path = []
    source = value
    while source.node and source.op != "concat":
        node = source.node
        computed = [each for each in node.inputs if each.data is None]
        kind = OPERATORS[node.op].kind
        if (
            kind == "other"
            or len(computed) != 1
            or (kind == "movement" and computed[0] is not node.inputs[0])
        ):
            break
        path.append(node)
        source = computed[0]
    if source.op != "concat" or not joins:
        return np.zeros(value.shape, np.int64)
    join = source.producer
    pieces = [_origins(each, joins - 1) * len(join.inputs) + i for i, each in enumerate(join.inputs)]
    origins = np.concatenate(pieces, join.attrs["axis"])
    for node in reversed(path):
        operator = OPERATORS[node.op]
        if operator.kind == "elementwise":
            origins = np.broadcast_to(origins, node.output.shape)
        else:
            attrs = node.attrs | {"value": -1} if node.op == "pad" else node.attrs
            origins = operator.compute(origins, *(each.array for each in node.inputs[1:]), **attrs)
    return origins


def _period(origins: Array) -> int:
    size = origins.size
    small = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
    divisors = small + [size // n for n in reversed(small)]
    return next(n for n in divisors if np.array_equal(origins[n:], origins[: size - n]))


def _label(value: Value, period: int, start: int, stop: int) -> str:
    if stop - start == period:
        return ""
    for axis in reversed(range(value.rank)):
        inner = math.prod(value.shape[axis + 1 :])
        if inner * value.shape[axis] == period and start % inner == stop % inner == 0:
            return f"[{':, ' * axis}{start // inner}:{stop // inner}]"
    return f"[{start}:{stop} of every {period}]"
