"""One graph as a sequence of steps: their kernels, and where every tensor lives."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from edgewright.codegen.chain import Chain, ChainWriter
from edgewright.codegen.lower import lower
from edgewright.codegen.memory import Lifetime, place
from edgewright.codegen.nesting import nested_values
from edgewright.codegen.overwriting import overwritten
from edgewright.codegen.planner import Planned, plan
from edgewright.ir.graph import Graph, Value
from edgewright.ir.interface import caller_tensors
from edgewright.ir.operator import apply
from edgewright.kernels.choices import Choices
from edgewright.kernels.copies import copy
from edgewright.kernels.elementwise import elementwise
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame, Nest, aligned
from edgewright.kernels.registry import kernel_for
from edgewright.kernels.view import storage
from edgewright.targets.cpu import Cpu

SCRATCH_GAP = 4096  # keeps one core's prefetcher out of the next one's memory


@dataclass(frozen=True)
class Place:
    area: str  # "arena", "state", "inputs" or "outputs"
    at: int  # a byte offset in the first two, a position in the others


@dataclass(eq=False)
class Call:
    """A step, written."""

    frame: Frame
    kernel: str
    groups: list[Group]
    results: list[Value]


class Program:
    def __init__(self, graph: Graph, cpu: Cpu, threads: int, nest: Nest, choices: Choices) -> None:
        self.cpu, self.threads, self.nest, self.choices = cpu, threads, nest, choices
        graph, self.quants = lower(graph, cpu)
        self.graph = graph = _with_own_outputs(graph)
        self.nested = nested_values(graph)
        steps = plan(graph, self.nested, cpu, threads, choices)
        if cpu.small:
            self.nested |= overwritten(graph, steps, self.nested)
        self.calls = [call for step in steps if (call := self._write(step)).frame.lines]
        inputs, outputs = caller_tensors(graph)
        self.places: dict[Hashable, Place] = {}
        self.places |= {value: Place("inputs", i) for i, value in enumerate(inputs.values())}
        self.places |= {storage(value): Place("outputs", i) for i, value in enumerate(outputs.values())}
        self.state_bytes = 0
        for name in graph.states:
            self.places[graph.inputs[name]] = Place("state", self.state_bytes)
            self.state_bytes += aligned(graph.inputs[name].nbytes)
        if graph.states:
            self.calls.append(self._keep_state())
        # Each part has the same scratch memory in every step, so that it stays in one core's cache.
        shared = [call.frame.scratch_bytes for call in self.calls if call.frame.parts > 1]
        self.scratch_stride = max(shared) + SCRATCH_GAP if any(shared) else 0
        self.lifetimes = self._lifetimes()
        offsets, self.arena_bytes = place(self.lifetimes)
        self.places |= {key: Place("arena", offset) for key, offset in offsets.items()}

    def _write(self, planned: Planned) -> Call:
        f, step = Frame(self.cpu, self.threads, self.nest, self.choices), planned.work
        f.nested, f.chosen = self.nested, list(planned.choices)
        if isinstance(step, Chain):
            ChainWriter(f, step).write()
            stages = [stage for stage in step.stages if stage.group.nodes]
            name = " + ".join(stage.name for stage in stages)
            ends = [stages[-1].group, *([step.summary] if step.summary else [])]
            return Call(f, name, [stage.group for stage in stages[:-1]] + ends, [end.output for end in ends])
        own = kernel_for(step.anchor) if step.anchor else None
        (own.emit if own else elementwise)(f, step)
        name = step.anchor.op if step.anchor else "elementwise"
        return Call(f, name, [step], list(step.nodes[-1].outputs))

    def _keep_state(self) -> Call:
        """Last of all, so that every step reads the old state, and a failed run leaves it as it was."""
        f, graph = Frame(self.cpu, 1, self.nest), self.graph
        for name, output in graph.states.items():
            copy(f, f.view(graph.outputs[output]), f.view(graph.inputs[name]))
        return Call(f, "state", [], [graph.inputs[name] for name in graph.states])

    def scratch_offset(self, call: Call) -> int:
        """Of the first part's."""
        return self.places[call if call in self.places else self].at

    def _lifetimes(self) -> dict[Hashable, Lifetime]:
        lifetimes: dict[Hashable, Lifetime] = {}
        if self.scratch_stride:
            parts = max(call.frame.parts for call in self.calls)
            lifetimes[self] = Lifetime(self.scratch_stride * parts, 0, len(self.calls) - 1)
        for step, call in enumerate(self.calls):
            if call.frame.scratch_bytes > self.scratch_stride:
                lifetimes[call] = Lifetime(call.frame.scratch_bytes, step, step)
            for value in map(storage, call.frame.tensors):
                if value.data is None and value not in self.places:
                    lifetimes.setdefault(value, Lifetime(value.nbytes, step, step)).last = step
        return lifetimes


def _with_own_outputs(graph: Graph) -> Graph:
    """Each output is written straight to the caller's memory, so one that shares or has none is copied."""
    outputs: dict[str, Value] = {}
    taken: set[Value] = set()
    for name, value in graph.outputs.items():
        if storage(value).node is None or storage(value) in taken:
            copied = apply("convert", replace(value, data=None, node=None))
            copied.producer.inputs = (value,)
            value = copied
        taken.add(storage(value))
        outputs[name] = value
    return replace(graph, outputs=outputs)
