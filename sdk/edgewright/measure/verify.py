"""Compares a running release with the source model: its outputs, and then layer by layer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.build.selfcheck import FLOAT_TOLERANCE
from edgewright.errors import EdgeError
from edgewright.ir import Array
from edgewright.measure.compare import Comparison
from edgewright.measure.source import Arrays, Source
from edgewright.quantize.criteria import decibels, differences, signal_power

if TYPE_CHECKING:
    from edgewright.devices.remote import RemoteSession


@dataclass(frozen=True)
class LayerError:
    step: int
    name: str  # of the source model's node
    tensor: str
    error: float | None  # the largest difference over the largest value; None if it is not finite
    snr_db: float


@dataclass(frozen=True)
class Verification:
    reference: str  # the runtime that the source model ran in
    inputs: str  # what it ran on, in words
    emulated: bool
    comparison: Comparison
    layers: tuple[LayerError, ...] = ()
    snr_db: float | None = None  # the budget of a quantized model

    @property
    def ok(self) -> bool:
        return self.comparison.ok

    @property
    def error(self) -> float | None:
        return worst_error(self.comparison)

    @property
    def first_divergent(self) -> LayerError | None:
        """The first layer that is further off than an output may be, if the outputs fail."""
        for layer in () if self.ok else self.layers:
            too_far = layer.error is None or layer.error > FLOAT_TOLERANCE
            if too_far if self.snr_db is None else layer.snr_db < self.snr_db:
                return layer
        return None

    def require(self) -> None:
        if not self.ok:
            layer = self.first_divergent
            where = f" The first layer that diverges is {layer.name!r}." if layer else ""
            raise EdgeError(
                f"The outputs differ from {self.reference}'s on {self.inputs}: "
                f"{self.comparison.summary}.{where}"
            )

    def to_json(self) -> dict[str, Any]:
        first = self.first_divergent
        return {
            **self.comparison.to_json(),
            "reference": self.reference,
            "inputs": self.inputs,
            "emulated": self.emulated,
            "error": self.error,
            "first_divergent": first.name if first else None,
            "layers": [asdict(layer) for layer in self.layers],
        }


def worst_error(comparison: Comparison) -> float | None:
    """None if it is not finite."""
    errors = [verdict.error for verdict in comparison.verdicts]
    return None if None in errors else max((error or 0.0 for error in errors), default=0.0)


def run_all(session: RemoteSession, feeds: list[Arrays]) -> list[Arrays]:
    session.reset()
    return [session.run(feed) for feed in feeds]


def layer_errors(
    session: RemoteSession, source: Source, feed: Arrays, source_feed: Arrays
) -> list[LayerError]:
    """Steps through one inference, and compares each tensor that both sides have."""
    steps = session.package.steps
    names = {tap["name"] for step in steps for tap in step["taps"]}
    if not names:
        return []
    (expected,) = source.tensors(names, source_feed).outputs
    makers = {value.name: node.sources for node in source.graph.nodes for value in node.outputs}
    session.reset()
    session.feed(feed)
    errors = []
    for index, step in enumerate(steps):
        session.step(index)
        for tap in step["taps"]:
            wanted = expected.get(tap["name"])
            if (
                not isinstance(wanted, np.ndarray)
                or wanted.size != math.prod(tap["shape"])
                or not wanted.size
            ):
                continue
            # A QDQ model names a tensor twice, and this may be the name of its integers.
            found = _read(session, tap, real=wanted.dtype.kind == "f")
            stored = wanted.transpose(tap["axes"]) if tap["axes"] else wanted
            name = (step["sources"] or makers.get(tap["name"]) or [tap["name"]])[0]
            errors.append(LayerError(index, name, tap["name"], *_distance(stored.ravel(), found)))
    return errors


def _read(session: RemoteSession, tap: Mapping[str, Any], real: bool) -> Array:
    size = math.prod(tap["shape"]) * np.dtype(tap["dtype"]).itemsize
    stored = np.frombuffer(session.read(tap["offset"], size, tap["output"]), tap["dtype"]).astype(np.float64)
    return (stored - tap["zero"]) * tap["scale"] if real and tap["scale"] is not None else stored


def _distance(expected: Array, actual: Array) -> tuple[float | None, float]:
    expected = expected.astype(np.float64)
    gaps = differences(expected, actual)
    error = float(gaps.max() / (np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1e-3))
    noise = float(np.mean(np.square(gaps)))
    return error if math.isfinite(error) else None, decibels(noise / (signal_power(expected) or 1e-6))
