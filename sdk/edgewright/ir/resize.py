"""Resizing: along each axis, every output is a fixed weighted sum of a few inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from edgewright.ir.elementwise import add, cast, mul, rint, saturate
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.movement import axis_of, gather
from edgewright.ir.operator import ShapeError, apply, composite, require

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Sampling:
    """How one axis goes from `source` elements to `size`. The words are those of ONNX's Resize."""

    source: int
    size: int
    mode: str = "nearest"  # or "linear", "cubic"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    scale: float | None = None  # if it is not size / source
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    roi: tuple[float, float] = (0, 1)

    @property
    def ratio(self) -> float:
        return self.size / self.source if self.scale is None else float(self.scale)

    @cached_property
    def positions(self) -> Array:
        """Where each output lies among the inputs."""
        index, last = np.arange(self.size, dtype=np.float64), self.source - 1
        length = self.size if self.scale is None else self.ratio * self.source

        def shrunk(places: Array) -> Array:
            # With whole sizes, multiplying first keeps a position that should be a tie exact.
            return places * self.source / length

        match self.coordinates:
            case "asymmetric":
                return shrunk(index)
            case "half_pixel":
                return shrunk(index + 0.5) - 0.5
            case "pytorch_half_pixel":
                return shrunk(index + 0.5) - 0.5 if self.size > 1 else index
            case "half_pixel_symmetric":
                return self.source / 2 * (1 - self.size / length) + shrunk(index + 0.5) - 0.5
            case "tf_half_pixel_for_nn":
                return shrunk(index + 0.5)
            case "align_corners":
                return index * last / (self.size - 1) if self.size > 1 else index
            case "tf_crop_and_resize":
                start, end = self.roi
                fractions = index / (self.size - 1) if self.size > 1 else index + 0.5
                return (start + fractions * (end - start)) * last
        raise ShapeError(f"unknown coordinate transformation {self.coordinates!r}")

    @cached_property
    def table(self) -> tuple[Array, Array]:
        """The inputs that each output reads, and their weights: both [size, taps]."""
        require(self.mode in ("nearest", "linear", "cubic"), f"unknown resize mode {self.mode!r}")
        require(self.rounding in ROUNDINGS, f"unknown rounding {self.rounding!r}")
        require(self.source > 0 and self.size > 0, f"cannot resize {self.source} elements to {self.size}")
        positions = self.positions[:, None]
        if self.mode == "nearest":
            indices, weights = ROUNDINGS[self.rounding](positions), np.ones_like(positions)
        else:
            stretch = min(self.ratio, 1) if self.antialias else 1
            reach = math.ceil((1 if self.mode == "linear" else 2) / stretch)
            indices = np.floor(positions) + np.arange(1 - reach, 1 + reach)
            weights = self._filter(np.abs(indices - positions) * stretch)
            if self.exclude_outside:
                weights = weights * ((indices >= 0) & (indices < self.source))
            sums = weights.sum(1, keepdims=True)
            weights = weights / np.where(sums, sums, 1)
            used = weights.any(0)
            indices, weights = indices[:, used], weights[:, used]
        return indices.clip(0, self.source - 1).astype(np.int32), weights

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a = self.cubic_a
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        return np.select([distance <= 1, distance < 2], [near, far])

    def same_as(self, other: "Sampling") -> bool:
        """Whether the two give the same results, however they are described."""
        if (self.source, self.size) != (other.source, other.size):
            return False
        indices = np.hstack([self.table[0], other.table[0]])
        weights = np.hstack([self.table[1], -other.table[1]])
        # Each input that either reads must get the same total weight from both.
        totals = ((indices[:, :, None] == indices[:, None]) * weights[:, None]).sum(-1)
        return bool(np.abs(totals).max() < 1e-7)


def resize_axis(x: Value, axis: int, sampling: Sampling) -> Value:
    indices, weights = sampling.table
    require(x.shape[axis] == sampling.source, f"axis {axis} of {list(x.shape)} is not {sampling.source}")
    taps = [gather(x, constant(column), axis) for column in indices.T]
    if sampling.mode == "nearest":
        return taps[0]
    along = (-1, *[1] * (x.rank - 1 - axis))
    return reduce(add, (mul(tap, column.reshape(along)) for tap, column in zip(taps, weights.T, strict=True)))


@composite("resize")
def _resize(x: Value, samplings: tuple[Sampling | None, ...]) -> Value:
    # Inner axes first: enlarging the outer ones then works on long runs.
    for axis, sampling in reversed(list(enumerate(samplings))):
        x = resize_axis(x, axis, sampling) if sampling else x
    return x


def resize(x: Value, samplings: Mapping[int, Sampling]) -> Value:
    """The node has a Sampling, or None, for every axis. Positions outside the input read its edge."""
    changed = {
        axis_of(x, axis): sampling
        for axis, sampling in samplings.items()
        if not sampling.same_as(Sampling(sampling.source, sampling.source))
    }
    if x.dtype.kind in "iu" and not x.quant and any(each.mode != "nearest" for each in changed.values()):
        real, limits = resize(cast(x, np.float64), changed), np.iinfo(x.dtype)
        if x.dtype.itemsize > 2:
            return cast(rint(real), x.dtype)
        return saturate(cast(real, np.float32), 0, limits.min, limits.max, x.dtype)
    return apply("resize", x, samplings=tuple(map(changed.get, range(x.rank)))) if changed else x
