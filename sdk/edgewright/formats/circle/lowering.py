"""The table of ways to restate a node that a runtime cannot take as it is."""

from collections import defaultdict
from collections.abc import Callable

from edgewright.ir.graph import Node, Value
from edgewright.targets.runtimes import Runtime

# Gives an equal result that is closer to what the runtime has, or None. It may be lowered again.
Lower = Callable[[Node, Runtime], Value | list[Value] | None]
RESHAPINGS: dict[str, list[Lower]] = defaultdict(list)  # these keep quantized tensors quantized
FORMULAS: dict[str, list[Lower]] = defaultdict(list)  # these see no quantized tensors
ANY_ELEMENTWISE = "elementwise"


def lowers(*ops: str, quantized: bool = False) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        for op in ops:
            (RESHAPINGS if quantized else FORMULAS)[op].append(lower)
        return lower

    return register
