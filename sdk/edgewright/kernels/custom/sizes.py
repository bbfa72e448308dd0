"""Chooses the block sizes that a kernel leaves open."""

import math
from collections.abc import Sequence

from edgewright.ir.graph import Value, ancestors
from edgewright.ir.linear import macs
from edgewright.kernels.frame import FORK_CYCLES, Frame, aligned
from edgewright.language.definition import Arranged, Call
from edgewright.language.tensor import BlockSize
from edgewright.language.trace import Statement, mean_cost, results

Rungs = dict[BlockSize, int]  # how far down its ladder each size is
NEIGHBOURS = (0, -1, 1, -2, 2, 3)  # the rungs around the default that tuning tries


def cycles_of(statements: Sequence[Statement], lanes: int) -> float:
    """Roughly, for one block."""
    return mean_cost(statements, lambda node: macs(node) / 2 or 1.5 * node.output.size) / lanes


def _ladder(length: int, granule: int) -> list[int]:
    """The whole axis, its halves, its quarters and so on."""
    sizes = (aligned(-(-length // 2**power), granule) for power in range(length.bit_length() + 1))
    return list(dict.fromkeys(min(size, length) for size in sizes))


def _bytes(arranged: Arranged) -> int:
    return 4 * sum(math.prod(tensor.levels[-1]) for tensor in arranged.tensors if len(tensor.levels) > 1)


def choose_sizes(f: Frame, name: str, call: Call, data: Sequence[Value]) -> Arranged:
    """Blocks shrink until they fit the cache, and then until the threads have even shares."""
    ladders: dict[BlockSize, Sequence[int]] = {}

    def arrange(rungs: Rungs) -> Arranged:
        def size_of(size: BlockSize, length: int, last: bool) -> int:
            ladder = ladders.setdefault(size, size.candidates or _ladder(length, f.lanes if last else 1))
            return ladder[rungs.get(size, 0)]

        return call.arrange(size_of)

    def smaller(rungs: Rungs) -> list[tuple[Rungs, Arranged]]:
        steps = [rungs | {size: rung + 1} for size, rung in rungs.items() if rung + 1 < len(ladders[size])]
        return sorted(((step, arrange(step)) for step in steps), key=lambda pair: _bytes(pair[1]))

    arranged = arrange({})
    rungs, statements = dict.fromkeys(ladders, 0), arranged.trace(data).statements
    # A product reads each element many times from registers, so the second-level cache feeds it well.
    multiplies = any(node.op == "matmul" for node in ancestors(results(statements)))
    room = f.cpu.l2_bytes if multiplies else f.cpu.l1_bytes // 2
    cycles = math.prod(arranged.outer) * cycles_of(statements, f.lanes)
    parts = min(f.threads, 1 + int(cycles / (2 * FORK_CYCLES)))
    while _bytes(arranged) > room and (options := smaller(rungs)):
        rungs, arranged = options[0]
    while (blocks := math.prod(arranged.outer)) % parts and blocks < 8 * parts:
        options = [option for option in smaller(rungs) if math.prod(option[1].outer) > blocks]
        if not options:
            break
        rungs, arranged = options[0]
    shapes = " ".join("x".join(map(str, shape)) for shape in call.shapes)
    for number, (size, ladder) in enumerate(ladders.items()):
        near = [ladder[rungs[size] + by] for by in NEIGHBOURS if 0 <= rungs[size] + by < len(ladder)]
        rungs[size] = ladder.index(f.choose(f"{name} {shapes} block size {number}", near))
    arranged = arrange(rungs)
    arranged.check()
    return arranged
