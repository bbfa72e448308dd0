"""Decides which stages share a chain, by which algorithm, in what bands, and how threads divide them."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgewright.codegen import estimate
from edgewright.codegen.chain import Chain
from edgewright.codegen.groups import group_nodes, is_stage
from edgewright.ir.graph import Graph, Shape
from edgewright.kernels import reduce, winograd
from edgewright.kernels.channelwise import Channelwise
from edgewright.kernels.choices import Choices
from edgewright.kernels.dense import Dense
from edgewright.kernels.elementwise import Elementwise
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.operators import TO_PIXELS
from edgewright.kernels.stage import Stage
from edgewright.kernels.view import Nested
from edgewright.targets.cpu import Cpu

LONGEST_CHAIN = 8
BANDS = (1, 2, 4, 8, 16)
SPARE_ROOM = 1.05  # on a microcontroller, speed may have this much of the least arena that would do
PLANS = 4  # of each chain, for tuning to try


@dataclass(frozen=True)
class Planned:
    work: Group | Chain
    choices: tuple[tuple[str, str], ...] = ()  # the keys that led to it, and what was picked


def plan(graph: Graph, nested: Nested, cpu: Cpu, threads: int, choices: Choices) -> list[Planned]:
    """The steps, in order. A chain takes the place of its last group."""
    groups, planner = group_nodes(graph, nested), Planner(cpu, threads, choices, nested)
    runs: dict[Group, list[Group]] = {}  # the groups that could be one chain, by the last of them
    makers = {group.output: group for group in groups}
    for group in groups:
        if not group.anchor or not is_stage(group.anchor):
            continue
        source = group.anchor.inputs[0]
        maker, runs[group] = makers.get(source), [group]
        if not maker or source.rank != 4 or len(graph.users[source]) > 1:
            continue
        if 0 not in winograd.sizes(maker.anchor, cpu):  # so it must end its chain
            continue
        if maker.anchor is None or (maker in runs and planner.stage(group).needs.layout != "planes"):
            runs[group] = [*runs.pop(maker, [maker]), group]
    if cpu.small:
        planner.room = SPARE_ROOM * max(map(planner.least_room, runs.values()), default=0)
    steps: dict[Group, Planned | None] = {group: Planned(group) for group in groups}
    for run in runs.values():
        for members, step in planner.divide(run):
            steps.update(dict.fromkeys(members[:-1]) | {members[-1]: step})
    for group in filter(_reduces_rows, groups):
        maker = makers.get(group.nodes[0].inputs[0])
        made = steps[maker] if maker else None
        if not maker or not made or not isinstance(chain := made.work, Chain) or chain.summary:
            continue
        if chain.stages[-1].shape == maker.output.shape:
            steps[maker], steps[group] = replace(made, work=replace(chain, summary=group)), None
    return [step for step in steps.values() if step]


def _reduces_rows(group: Group) -> bool:
    node = group.anchor
    if not node or group.tail or node.op != "reduce":
        return False
    return node.attrs["axes"] == (2,) and node.output.rank == 4 and reduce.takes(node)


class Planner:
    def __init__(self, cpu: Cpu, threads: int, choices: Choices, nested: Nested) -> None:
        self.cpu, self.threads, self.choices, self.nested = cpu, threads, choices, nested
        self.room = math.inf  # bytes of the arena that a step may take
        self._stages: dict[tuple[object, ...], Stage] = {}
        self._ranked: dict[tuple[Group, ...], list[tuple[float, Chain]]] = {}

    def stage(self, group: Group, shape: Shape | None = None, ways: int = 1, tile: int = 0) -> Stage:
        """`tile` is the size of Winograd's, or 0."""
        shape = shape or (1, 1, *group.output.shape)[min(2, group.output.rank - 1) :]
        key = (group, shape, ways, tile)
        if key not in self._stages and tile:
            self._stages[key] = winograd.Winograd(group, shape, self.cpu, ways, tile)
        elif key not in self._stages:
            kind = Elementwise if not group.anchor else Dense if group.anchor.op == "dense" else Channelwise
            self._stages[key] = kind(group, shape, self.cpu, ways)
        return self._stages[key]

    def divide(self, run: list[Group]) -> Iterator[tuple[list[Group], Planned]]:
        """Cuts a run of groups into steps. Tuning may prefer the best cuts into shorter chains."""
        options = dict.fromkeys(self._cuts(run, longest) for longest in (LONGEST_CHAIN, 4, 3, 2, 1))
        cuts_key = self._key("cuts", run)
        cuts = self.choices.pick(cuts_key, list(options))
        for start, end in zip((0, *cuts), cuts, strict=False):
            members = run[start:end]
            key = self._key("chain", members)
            chain = self.choices.pick(key, self._candidates(members))
            made = ((cuts_key, str(cuts)), (key, str(chain)))
            yield members, Planned(chain, made) if members[-1].anchor else Planned(members[0], made[:1])

    def _candidates(self, members: list[Group]) -> list[Chain]:
        """The likeliest plans, and the first of them with two smaller sizes of tile."""
        plans = [chain for _, chain in self._rank(members)[:PLANS]]
        registers = plans[0].stages[-1].isa.registers
        smaller = (registers * 7 // 8, registers * 3 // 4)
        return plans + [
            replace(plans[0], stages=tuple(s.with_registers(n) for s in plans[0].stages)) for n in smaller
        ]

    def least_room(self, run: list[Group]) -> float:
        """The arena that the hungriest step needs, if the run is cut for that alone."""
        best = [0]
        for end in range(1, len(run) + 1):
            starts = range(max(0, end - LONGEST_CHAIN), end)
            best.append(
                min(max(best[i], min(map(estimate.arena_bytes, self._chains(run[i:end])))) for i in starts)
            )
        return best[-1]

    def _cycles(self, chain: Chain) -> float:
        fits = self.room == math.inf or estimate.arena_bytes(chain) <= self.room
        return estimate.cycles(chain, self.cpu) if fits else math.inf

    def _key(self, kind: str, members: list[Group]) -> str:
        """Names the work, whatever its weights."""
        stages = [self.stage(group) for group in members]
        facts = [
            (
                stage.name,
                stage.shape,
                stage.window,
                stage.weight_bytes,
                [node.op for node in stage.group.tail],
            )
            for stage in stages
        ]
        types = [
            str(value.dtype) for stage in stages for value in (stage.source, stage.group.output) if value
        ]
        digest = hashlib.sha256(repr((facts, types, self.threads)).encode()).hexdigest()[:12]
        return f"{kind} to {'x'.join(map(str, members[-1].output.shape))} {digest}"

    def _cuts(self, run: list[Group], longest: int) -> tuple[int, ...]:
        """Where each chain ends, for the fewest cycles in all."""
        best: list[tuple[float, tuple[int, ...]]] = [(0, ())]
        for end in range(1, len(run) + 1):
            starts = range(max(0, end - longest), end)
            best.append(min((best[i][0] + self._rank(run[i:end])[0][0], (*best[i][1], end)) for i in starts))
        return best[-1][1]

    def _rank(self, members: list[Group]) -> list[tuple[float, Chain]]:
        """Cheapest first, but with the best of each kind ahead of the runners-up."""
        if tuple(members) not in self._ranked:
            costed = [(self._cycles(chain), chain) for chain in self._chains(members)]
            costed.sort(key=lambda each: each[0])
            kinds: dict[object, tuple[float, Chain]] = {}
            for cost, chain in costed:
                if cost <= 2 * costed[0][0]:
                    kinds.setdefault((chain.parts, chain.split, chain.stages[-1].name), (cost, chain))
            self._ranked[tuple(members)] = list(dict.fromkeys([*kinds.values(), *costed]))
        return self._ranked[tuple(members)]

    def _chains(self, members: list[Group]) -> Iterator[Chain]:
        tiles = winograd.sizes(members[-1].anchor, self.cpu)
        for shape, tile in [(shape, tile) for shape in self._shapes(members) for tile in tiles]:
            stages = self._line_up(members, shape, 1, tile)
            last, products = stages[-1], [stage for stage in stages if stage.source]
            splits = [(stages, 1, "rows")]
            for parts in sorted({self.threads, min(2, self.threads)} - {1}):
                splits.append((stages, min(parts, -(-last.height // last.row_step)), "rows"))
                if len(last.shape) > 3 and last.shape[0] > 1:
                    splits.append((stages, min(parts, last.shape[0]), "batch"))
                if len(products) == 1 or (len(products) == 2 and products[0].in_slabs and last.channelwise):
                    splits.append((self._line_up(members, shape, parts, tile), parts, "channels"))
            for lined_up, parts, split in dict.fromkeys(splits):
                share = Chain(lined_up, 1, parts, split).share
                for band in sorted({min(band * last.row_step, share) for band in (*BANDS, share)}):
                    chain = Chain(lined_up, band, parts, split)
                    if split != "channels" or chain.channel_granule < last.channels:
                        yield chain

    def _shapes(self, members: list[Group]) -> list[Shape | None]:
        """A lone matrix product may cut its pixels into rows of any length."""
        group = members[0]
        if len(members) > 1 or not self.stage(group).pointwise:
            return [None]
        *outer, channels = group.output.shape
        pixels = math.prod(outer)
        widths = [width for width in range(min(pixels, 4), min(pixels, 256) + 1) if pixels % width == 0]
        shapes = [(pixels // width, width, channels) for width in sorted({*widths[-12:], pixels})]
        trial = Frame(self.cpu, 1)
        trial.nested = self.nested
        out, source = Output.of(trial, group), trial.view(group.nodes[0].inputs[0])
        fit = (
            shape
            for shape in shapes
            if out.reshaped(shape) and source.reshaped((*shape[:2], source.shape[-1]))
        )
        return [None, *fit]

    def _line_up(self, members: list[Group], shape: Shape | None, ways: int, tile: int) -> tuple[Stage, ...]:
        stages = [
            self.stage(group, shape, ways if group.anchor else 1, tile if group is members[-1] else 0)
            for group in members
        ]
        if stages[0].source and stages[0].needs.ring:
            stages.insert(0, self.stage(Group(stages[0].source), stages[0].source.shape))
        if len(stages) > 1 and stages[1].needs.layout == "planes":
            head = stages[0].group
            stages[0] = self.stage(head, tuple(head.output.shape[axis] for axis in TO_PIXELS))
        return tuple(stages)
