"""The C function of one step, as its kernel sees it: where tensors are, scratch memory, and threads."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from edgewright.ir.graph import Array, Graph, Shape, Value
from edgewright.kernels.choices import Choices, T
from edgewright.kernels.view import Nested, View, storage
from edgewright.simd import INSTRUCTION_SETS
from edgewright.simd.builder import Builder
from edgewright.simd.code import Span
from edgewright.simd.index import Index, Pointer, c_type, least, variable
from edgewright.targets.cpu import Cpu

ALIGNMENT = 64
FORK_CYCLES = 1500  # to hand work to other cores and see them finish, with the cache misses that follow
Nest = Callable[[Graph], tuple[str, int]]  # a subgraph -> the C that runs it on the job `inner`; its arena


def aligned(size: int, to: int = ALIGNMENT) -> int:
    return -(-size // to) * to


class Frame(Builder):
    """Every address is a parameter of the function, so that layers of one shape share their code.

    The function runs once for each part, perhaps at the same time. Parts never wait for each other.
    """

    def __init__(
        self, cpu: Cpu, threads: int, nest: Nest | None = None, choices: Choices | None = None
    ) -> None:
        super().__init__(INSTRUCTION_SETS[cpu.isa])
        self.cpu, self.threads, self._nest, self._choices = cpu, threads, nest, choices or Choices()
        self.chosen: list[tuple[str, str]] = []
        self.nested: Nested = {}
        self.parts = 1
        self.calls_subgraph = False
        self.scratch_bytes = 0  # for each part
        self.tensors: dict[Value, Pointer] = {}

    def choose(self, key: str, candidates: Sequence[T]) -> T:
        """The first candidate, unless tuning found a faster one. `key` names the kernel and its shapes."""
        picked = self._choices.pick(key, candidates)
        self.chosen.append((key, str(picked)))
        return picked

    def pointer(self, value: Value) -> Pointer:
        """The first element of an input, an output or a constant, which are all stored in C order."""
        if storage(value) in self.nested:
            return self.view(value).pointer
        if value not in self.tensors:
            self.tensors[value] = Pointer(
                f"{'a' if value.data is None else 'w'}{len(self.tensors)}", value.dtype
            )
        return self.tensors[value]

    def view(self, value: Value) -> View:
        """Only stages, tails and copies are ever given a value whose view has gaps."""
        if storage(value) not in self.nested:
            return View.dense(self.pointer(value), value.shape)
        whole, ranges = self.nested[storage(value)]
        view = self.view(whole).sliced(ranges).reshaped(value.shape)
        assert view
        return view

    def holder(self, value: Value) -> Value:
        """The parameter through which a value is reached."""
        while storage(value) in self.nested:
            value = self.nested[storage(value)][0]
        return value

    def pack(self, array: Array) -> Pointer:
        """Adds an array to the weights."""
        return self.pointer(Value(array.shape, array.dtype, data=array))

    def scratch(self, elements: int, dtype: DTypeLike = np.float32) -> Pointer:
        """Aligned memory of this part's own, which holds anything at first. Ask before the first loop."""
        offset, dtype = self.scratch_bytes, np.dtype(dtype)
        self.scratch_bytes += aligned(elements * dtype.itemsize)
        return Pointer(self.declare(f"{c_type(dtype)} *", f"(void *)(scratch + {offset})", "s"), dtype)

    def split(self, total: int, cycles: float, granule: int = 1) -> Span:
        """This part's share of `total`, in whole granules. Work of few `cycles` is not worth sharing."""
        worth = 1 + int(cycles / (2 * FORK_CYCLES))
        return self.share(total, min(self.threads, worth), granule)

    def split_loops(
        self, shape: Shape, cycles: float, chunk: int = 1
    ) -> Iterator[tuple[tuple[Index, ...], int]]:
        """Loops over this part's share of `shape`, the last axis in chunks. Gives the index and the count."""
        pieces = [*shape[:-1], -(-shape[-1] // chunk)]
        even = [axis for axis, n in enumerate(pieces) if n % self.threads == 0 or n >= 8 * self.threads]
        axis = even[0] if even else pieces.index(max(pieces))
        spans: list[Span] = [(0, size) for size in shape]
        if cycles:
            spans[axis] = self.split(shape[axis], cycles, chunk if axis == len(shape) - 1 else 1)
        for index in self.loops(spans[:-1]):
            for start, count in self.chunks(shape[-1], chunk, spans[-1]):
                yield (*index, start), count

    def share(self, total: int, parts: int, granule: int = 1) -> Span:
        granules = -(-total // granule)
        self.parts = max(1, min(parts, granules))
        if self.parts == 1:
            return 0, total

        def edge(part: Index) -> Index:
            return self.let((part * granules + self.parts - 1) // self.parts) * granule

        part = variable("part")
        return edge(part), self.let(least(edge(part + 1), total))

    def fail(self, status: str) -> None:
        """Ends the inference with an edge_status."""
        self.line(f"return {status};")

    def call(self, graph: Graph, inputs: Sequence[Pointer], outputs: Sequence[Pointer]) -> None:
        """Runs a subgraph on all the threads, from a step that is not split. Tensors may not overlap."""
        assert self._nest
        self.calls_subgraph = True
        run, arena_bytes = self._nest(graph)
        with self.block():
            arena = self.scratch(arena_bytes, np.uint8)
            self.line(f"const void *inputs[] = {{{', '.join(map(str, inputs)) or 'NULL'}}};")
            self.line(f"void *outputs[] = {{{', '.join(map(str, outputs)) or 'NULL'}}};")
            self.line(f"edge_job inner = {{job->weights, {arena}, NULL, inputs, outputs, job->threads, 0}};")
            self.line(f"if ({run}) return inner.status;")
