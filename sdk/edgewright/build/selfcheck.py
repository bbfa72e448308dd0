"""What a device must compute before it activates a release, and how closely."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgewright.ir import Array, Graph
from edgewright.ir.integer import reproducible
from edgewright.quantize.criteria import Criteria

# These three are shares of an output's largest value.
FLOAT_TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-2
# Where a runtime rounds in its own way at every layer, that grows to the size of the quantization noise.
# This catches a broken runtime; samples judge the accuracy. It also serves where no spread is known.
INEXACT_TOLERANCE = 0.25
SPREAD_MARGIN = 2.5
ANYTHING = 1e300


@dataclass(frozen=True)
class SelfCheck:
    """Seeded inputs, to be run in turn, and what must come out."""

    inputs: Sequence[dict[str, Array]]
    outputs: Sequence[dict[str, Array]]
    reference: str
    criteria: Criteria = field(default_factory=lambda: Criteria(()))
    unchecked: tuple[str, ...] = ()  # outputs that a rounding could change by any amount, on these inputs
    spread: Mapping[str, float] = field(default_factory=dict)  # as `measure.sensitivity` finds it

    def tolerance(self, graph: Graph, name: str, exact: bool) -> float:
        """The largest difference that passes, in the numbers that the output stores.

        `exact` says that the runtime's integer arithmetic is the evaluator's.
        """
        value, share = graph.outputs[name], _share(graph, exact)
        # An index may flip with a rounding, and then by any amount.
        discrete = value.dtype.kind != "f" and not value.quant
        if name in self.unchecked or (discrete and share > FLOAT_TOLERANCE):
            return ANYTHING
        if discrete or (value.quant and share < INEXACT_TOLERANCE):
            return 0.0
        numbers = np.stack([run[name] for run in self.outputs]).astype(np.float64)
        if value.quant:
            numbers -= value.quant.spread(value.shape)[1]
        parts = [part for part in self.criteria.parts if part.output == name]
        least = max((part.least for part in parts), default=0)
        largest = float(np.abs(numbers[np.isfinite(numbers)]).max(initial=least)) or 1e-3
        if share < INEXACT_TOLERANCE:
            return share * largest
        if np.isfinite(spread := self.spread.get(name, np.inf)):
            return SPREAD_MARGIN * spread + (1 if value.quant else FLOAT_TOLERANCE * largest)
        # On noise, an output such as a detector's scores may be all but zero. Then its usual spread counts.
        usual = max((part.power**0.5 / part.scale for part in parts), default=0)
        return max(share * largest, usual / 2) + (2 if value.quant else 0)


def uses_half(graph: Graph) -> bool:
    """Whether it rounds to float16 anywhere, as a model that was saved in float16 does at its edges."""
    return any(value.dtype == np.float16 for node in graph.nodes for value in (*node.inputs, *node.outputs))


def is_mixed(graph: Graph) -> bool:
    """Whether it has both integer layers and float32 ones whose last bits depend on the board."""
    return _share(graph, exact=True) == INEXACT_TOLERANCE and not uses_half(graph)


def _share(graph: Graph, exact: bool) -> float:
    if not any(node.quantized for node in graph.nodes):
        return HALF_TOLERANCE if uses_half(graph) else FLOAT_TOLERANCE
    return 0.0 if exact and all(map(reproducible, graph.nodes)) else INEXACT_TOLERANCE
