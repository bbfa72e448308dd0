"""Which kernel runs which node.

    @kernel("softmax", when=lambda node: node.output.dtype == np.float32)
    def softmax(f: Frame, group: Group) -> None: ...

A composite that no kernel takes is decomposed. `lowering` adds a rule that reshapes the graph for a kernel's
sake.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from edgewright.ir.graph import Node
from edgewright.ir.rewrite import Rule
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame

Emit = Callable[[Frame, Group], None]


@dataclass(frozen=True)
class Kernel:
    emit: Emit
    when: Callable[[Node], bool]
    fuses: bool  # it stores its one output through an `Output`, and so its group may have a tail
    general: bool  # it is taken only if nothing else is, vector code and views included


_KERNELS: dict[str, list[Kernel]] = defaultdict(list)
LOWERINGS: list[Rule] = []


def lowering(rule: Rule) -> Rule:
    LOWERINGS.append(rule)
    return rule


def kernel(
    *ops: str, when: Callable[[Node], bool] = lambda _: True, fuses: bool = False, general: bool = False
) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        for op in ops:
            _KERNELS[op].append(Kernel(emit, when, fuses, general))
            _KERNELS[op].sort(key=lambda each: each.general)
        return emit

    return register


def kernel_for(node: Node) -> Kernel | None:
    return next((each for each in _KERNELS[node.op] if each.when(node)), None)
