"""Estimates a chain's cycles: its arithmetic, and its traffic at each level of the cache."""

from edgewright.codegen.chain import Chain
from edgewright.kernels.frame import FORK_CYCLES
from edgewright.kernels.view import storage
from edgewright.targets.cpu import Cpu

# Cycles that moving one vector adds to a kernel, from the second-level cache and from beyond it.
NEAR, FAR = 0.6, 2.5
ACROSS = 6.0  # that storing one adds when other cores have had the memory
ROOM = 1.0  # what each vector of scratch memory is worth, to keep the arena small
CALL_CYCLES = 30  # of starting a stage on a row
MEMORY_CYCLES = 7  # that main memory takes for a vector, all cores together


def cycles(chain: Chain, cpu: Cpu) -> float:
    """Of the slowest part."""
    stages, last = chain.stages, chain.stages[-1]
    vector = 4 * max(last.isa.lanes, 4)
    ways = chain.parts if chain.split == "channels" else 1
    images = -(-last.images // chain.parts) if chain.split == "batch" else last.images
    rows = chain.rows_for(chain.share)
    shares = [
        count / stage.height * images / last.images / (ways if stage.source else 1)
        for stage, count in zip(stages, rows, strict=True)
    ]
    rings = chain.ring_bytes
    all_weights = sum(stage.weight_bytes for stage in stages)
    weights, held = all_weights / ways, sum(rings) + last.working_bytes(chain.bands[-1])

    def level(size: float) -> float:
        """Of each vector that passes through a buffer of this size."""
        return 0 if size < 0.6 * cpu.l1_bytes else NEAR if size < 0.7 * cpu.l2_bytes else FAR

    work = traffic = 0.0
    for i, (stage, share) in enumerate(zip(stages, shares, strict=True)):
        lead = i - chain.slabs(i)
        passes = (
            1 if stages[lead].channelwise or not stage.source else -(-stage.channels // chain.granule(lead))
        )
        work += stage.cycles(chain.bands[i]) * share
        work += CALL_CYCLES * rows[i] / stage.row_step * images * -(-passes // ways)
        if stage.source:
            size = rings[i - 1] if i else stage.source.nbytes * min(1, chain.bands[0] / stage.height)
            if chain.slabs(i):
                size *= min(1, chain.granule(lead) / chain.ring_shape(lead)[2])
            readings = stage.window.taps[0] / stage.window.strides[0] if stage.channelwise else passes / 2
            traffic += level(size) / 2 * (readings + (1 if i else -0.5)) * stage.source.nbytes * share
    if cpu.small:
        return work
    bands = -(-chain.share // chain.band) * images
    traffic += weights * (FAR / 2 + (bands - 1) * level(weights + held) / 2)
    traffic += last.working_bytes(chain.bands[-1]) * bands * level(held)
    first = stages[0]
    read = first.source.nbytes if first.source else max(value.nbytes for value in first.group.operands)
    # Dividing channels makes every part read the whole input, much of which other cores wrote.
    moved = read * (shares[0] if ways == 1 else 1) + last.group.output.nbytes * shares[-1]
    traffic += moved * level(moved + weights) + (ways > 1) * (read + last.group.output.nbytes / ways) * FAR
    traffic += (chain.parts > 1) * last.group.output.nbytes * shares[-1] * ACROSS + held * chain.parts * ROOM
    # Large weights come from main memory. That mostly overlaps with the rest, but cores share it.
    streamed = (
        all_weights * MEMORY_CYCLES * (all_weights > 4 * cpu.l2_bytes) * (1 if chain.parts == 1 else 0.8)
    )
    return (
        FORK_CYCLES * (chain.parts > 1)
        + max(work + traffic / vector, streamed / vector)
        + streamed / vector / 4
    )


def arena_bytes(chain: Chain) -> int:
    """What it needs at once: its rings, its result, and what it reads that is no input or constant."""
    first, last = chain.stages[0], chain.stages[-1]
    read = {first.source, *(value for stage in chain.stages for value in stage.group.operands)}
    computed = sum(value.nbytes for value in read if value and storage(value).node)
    return computed + sum(chain.ring_bytes) + last.working_bytes(chain.bands[-1]) + last.group.output.nbytes
