"""Decides which stages share a chain, its band, and how threads divide it, by an estimate of the cycles."""

import math
from collections.abc import Iterator, Sequence

from edgewright.codegen.chain import Chain
from edgewright.codegen.groups import is_stage
from edgewright.ir.graph import Graph, Shape
from edgewright.kernels.channelwise import Channelwise
from edgewright.kernels.dense import Dense
from edgewright.kernels.elementwise import Elementwise
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import FORK_CYCLES, Frame
from edgewright.kernels.operators import TO_PIXELS
from edgewright.kernels.stage import Stage
from edgewright.targets.cpu import Cpu

LONGEST_CHAIN = 8
BANDS = (1, 2, 4, 8, 16)
# Cycles that moving one byte adds to a kernel, from the second-level cache and from beyond it.
NEAR, FAR = 1 / 96, 1 / 24
CALL_CYCLES = 30  # of starting a stage on a row


def plan(graph: Graph, groups: list[Group], cpu: Cpu, threads: int) -> list[Group | Chain]:
    """The steps, in order. A chain takes the place of its last group."""
    planner = Planner(cpu, threads)
    runs: dict[Group, list[Group]] = {}  # the groups that could be one chain, by the last of them
    makers = {group.output: group for group in groups}
    for group in groups:
        if group.anchor and is_stage(group.anchor):
            source = group.anchor.inputs[0]
            maker = makers.get(source)
            linked = maker and source.rank == 4 and len(graph.users[source]) == 1
            heads = maker and maker.anchor is None
            follows = maker in runs and planner.stage(group).needs.layout != "planes"
            runs[group] = (
                [*runs.pop(maker, [maker]), group] if maker and linked and (heads or follows) else [group]
            )
    steps: dict[Group, Group | Chain | None] = {group: group for group in groups}
    for run in runs.values():
        for members, step in planner.divide(run):
            steps.update(dict.fromkeys(members[:-1]) | {members[-1]: step})
    return [step for step in steps.values() if step]


class Planner:
    def __init__(self, cpu: Cpu, threads: int) -> None:
        self.cpu, self.threads = cpu, threads
        self._stages: dict[tuple[Group, Shape, int], Stage] = {}

    def stage(self, group: Group, shape: Shape | None = None, ways: int = 1) -> Stage:
        shape = shape or (1, 1, *group.output.shape)[min(2, group.output.rank - 1) :]
        if (group, shape, ways) not in self._stages:
            kind = Elementwise if not group.anchor else Dense if group.anchor.op == "dense" else Channelwise
            self._stages[group, shape, ways] = kind(group, shape, self.cpu, ways)
        return self._stages[group, shape, ways]

    def divide(self, run: list[Group]) -> list[tuple[list[Group], Group | Chain]]:
        """The cheapest way to cut a run of groups into steps."""
        best: list[tuple[float, list[tuple[list[Group], Group | Chain]]]] = [(0, [])]
        for end in range(1, len(run) + 1):
            options = []
            for start in range(max(0, end - LONGEST_CHAIN), end):
                members = run[start:end]
                cost, step = self._cheapest(members)
                options.append((best[start][0] + cost, [*best[start][1], (members, step)]))
            best.append(min(options, key=lambda option: option[0]))
        return best[-1][1]

    def _cheapest(self, members: list[Group]) -> tuple[float, Group | Chain]:
        cost, chain = min(
            ((self.cycles(chain), chain) for chain in self._chains(members)), key=lambda each: each[0]
        )
        return cost, chain if members[-1].anchor else members[0]

    def _chains(self, members: list[Group]) -> Iterator[Chain]:
        for shape in self._shapes(members):
            stages = self._line_up(members, shape, 1)
            last = stages[-1]
            splits = [(stages, 1, "rows")]
            for parts in {self.threads, min(2, self.threads)} - {1}:
                splits.append((stages, min(parts, -(-last.height // last.row_step)), "rows"))
                if len(last.shape) > 3 and last.shape[0] > 1:
                    splits.append((stages, min(parts, last.shape[0]), "batch"))
                products = [stage for stage in stages if stage.source]
                if products and all(stage.channelwise for stage in products[1:]):
                    divided = self._line_up(members, shape, parts)
                    granule = max(stage.granule for stage in divided)
                    if len(products) < 3 and (len(products) == 1 or products[0].in_slabs):
                        splits.append((divided, min(parts, -(-last.channels // granule)), "channels"))
            for lined_up, parts, split in splits:
                share = Chain(lined_up, 1, parts, split).share
                for band in {min(band * last.row_step, share) for band in (*BANDS, share)}:
                    yield Chain(lined_up, band, parts, split)

    def _shapes(self, members: list[Group]) -> list[Shape | None]:
        """A lone matrix product may cut its pixels into rows of any length."""
        group = members[0]
        if len(members) > 1 or not self.stage(group).pointwise:
            return [None]
        *outer, channels = group.output.shape
        pixels = math.prod(outer)
        widths = [width for width in range(min(pixels, 4), min(pixels, 256) + 1) if pixels % width == 0]
        shapes = [(pixels // width, width, channels) for width in {*widths[-12:], pixels}]
        out = Output.of(Frame(self.cpu, 1), group)
        return [None, *(shape for shape in shapes if out.reshaped(shape))]

    def _line_up(self, members: list[Group], shape: Shape | None, ways: int) -> tuple[Stage, ...]:
        stages = [self.stage(group, shape, ways if group.anchor else 1) for group in members]
        if stages[0].source and stages[0].needs.ring:
            stages.insert(0, self.stage(Group(stages[0].source)))
        if len(stages) > 1 and stages[1].needs.layout == "planes":
            head = stages[0].group
            stages[0] = self.stage(head, tuple(head.output.shape[axis] for axis in TO_PIXELS))
        return tuple(stages)

    def cycles(self, chain: Chain) -> float:
        """Of the slowest part."""
        stages, l1, l2 = chain.stages, self.cpu.l1_bytes, self.cpu.l2_bytes
        ways = chain.parts if chain.split == "channels" else 1
        batch = math.prod(stages[-1].shape[:-3])
        images = -(-batch // chain.parts) if chain.split == "batch" else batch
        rows = chain.rows_for(chain.share)
        shares = [
            count / stage.height * images / batch / (ways if stage.source else 1)
            for stage, count in zip(stages, rows, strict=True)
        ]
        rings = [
            math.prod(chain.ring_shape(i)) * stage.group.output.dtype.itemsize
            for i, stage in enumerate(stages[:-1])
        ]
        weights = sum(stage.weight_bytes for stage in stages) / ways
        bands = -(-chain.share // chain.band) * images
        total = FORK_CYCLES * (chain.parts > 1) + weights * FAR / 2
        total += weights * (bands - 1) * (FAR if weights + sum(rings) > 0.7 * l2 else NEAR / 2)
        for i, (stage, share) in enumerate(zip(stages, shares, strict=True)):
            passes = (
                1
                if stage.channelwise and not chain.slabs(i)
                else -(-stage.channels // stages[i - chain.slabs(i)].granule)
            )
            total += (
                stage.cycles * share + CALL_CYCLES * rows[i] * images * (passes if stage.source else 1) / ways
            )
            if stage.source:
                total += self._reading(chain, i, rings, passes) * stage.source.nbytes * share
        ends = _stored_bytes(stages)
        # Dividing channels makes every part read the whole input, half of which another core wrote.
        moved = ends[0] * (shares[0] if ways == 1 else 1.5) + ends[1] * shares[-1]
        return total + moved * (FAR if moved + weights > 0.7 * l2 else NEAR if moved > l1 / 2 else 0)

    def _reading(self, chain: Chain, i: int, rings: Sequence[int], passes: int) -> float:
        """The cycles that each byte of a stage's source costs, beyond its first reading from the arena."""
        stage, l1, l2 = chain.stages[i], self.cpu.l1_bytes, self.cpu.l2_bytes
        assert stage.source
        held: float = rings[i - 1] if i else stage.source.nbytes * min(1, chain.bands[0] / stage.height)
        if chain.slabs(i):
            held *= min(1, chain.stages[i - 1].granule / chain.ring_shape(i - 1)[2])
        readings = (
            (stage.window.taps[0] / stage.window.strides[0] if stage.channelwise else passes)
            + bool(i) * 2
            - 1
        )
        return readings * (0 if held < 0.6 * l1 else NEAR / 2 if held < l2 / 2 else FAR)


def _stored_bytes(stages: Sequence[Stage]) -> tuple[int, int]:
    """What a chain reads from the arena, and what it writes there."""
    first = stages[0]
    read = first.source.nbytes if first.source else max(value.nbytes for value in first.group.operands)
    return read, stages[-1].group.output.nbytes
