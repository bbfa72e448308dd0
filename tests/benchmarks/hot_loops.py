"""Finds where traced aarch64 code spends its time, and has llvm-mca estimate it.

The estimates take every load to hit the first cache and every branch to be predicted.
"""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass

# By instruction set: LLVM's model of the core, and the instructions that it decodes in a cycle, which the
# model leaves out. LLVM takes a Cortex-A76 for an A57, so its sibling stands in.
CORES = {"neon": ("cortex-a72", 3), "neon-dot": ("neoverse-n1", 4), "neon-i8mm": ("neoverse-n2", 5)}
ITERATIONS = 12
COLD = 2e-4  # a piece with less than this share of the instructions is not simulated
# The cycles for which a multiply holds the vector pipes: there are two, but only one multiplies integers.
PIPE_CYCLES = {
    **dict.fromkeys(["fmla", "fmls", "fmul", "sdot", "udot", "usdot", "smmla"], 0.5),
    **{f"{name}{half}": 1.0 for name in ("smlal", "smull", "umlal", "umull") for half in ("", "2")},
}
BRANCH = re.compile(r"(b|b\.\w+|cbn?z|tbn?z) .*?0x([0-9a-f]+)")


@dataclass
class Piece:
    """An innermost loop, or a straight run of instructions outside one."""

    step: int
    address: int
    code: list
    runs: int
    loop: bool
    cycles: float = 0  # of one run

    @property
    def instructions(self):
        return len(self.code) * self.runs

    @property
    def multiplies(self):
        return [line for line in self.code if line.split()[0] in PIPE_CYCLES and " v" in line]

    @property
    def by_lane(self):
        return sum(line.endswith("]") for line in self.multiplies)

    @property
    def spills(self):
        """Loads and stores on the stack."""
        return sum("[sp" in line for line in self.code)

    @property
    def multiply_cycles(self):
        return sum(PIPE_CYCLES[line.split()[0]] for line in self.multiplies)


def _llvm(tool, *arguments, text=None):
    program = shutil.which(f"{tool}-19") or shutil.which(tool) or sys.exit(f"Install {tool}: it is in llvm.")
    return subprocess.check_output([program, *arguments], input=text, text=True)


def disassemble(program):
    listing = _llvm("llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+all", program)
    lines = re.findall(r"^ *([0-9a-f]+):\s+(.*?)\s*(?:<.*|//.*)?$", listing, re.MULTILINE)
    return {int(address, 16): " ".join(text.split()) for address, text in lines}


def _split(step, blocks, listing):
    """Adjacent instructions that ran equally often, up to a backward branch."""
    runs = Counter()
    for address, count, times in blocks.tolist():
        if address in listing:  # the C library's are not
            runs.update(dict.fromkeys(range(address, address + 4 * count, 4), times))
    piece = None
    for address, times in sorted(runs.items()):
        if not piece or piece.loop or (piece.runs, piece.address + 4 * len(piece.code)) != (times, address):
            yield (piece := Piece(step, address, [], times, False))
        piece.code.append(listing[address])
        branch = BRANCH.match(listing[address])
        piece.loop = bool(branch) and piece.address <= int(branch[2], 16) <= address


def _simulate(bodies, cpu):
    """The cycles of one run of each, in a steady state."""
    text = "".join(f"# LLVM-MCA-BEGIN\n{body}\n# LLVM-MCA-END\n" for body in bodies)
    flags = [
        f"-mcpu={cpu}",
        "-mtriple=aarch64",
        "-mattr=+lse",
        "-json",
        "-instruction-info=0",
        "-resource-pressure=0",
    ]

    def cycles(iterations):
        report = json.loads(_llvm("llvm-mca", *flags, f"-iterations={iterations}", text=text))
        return [region["SummaryView"]["TotalCycles"] for region in report["CodeRegions"]]

    short, long = cycles(ITERATIONS), cycles(2 * ITERATIONS)
    # The difference leaves out the filling and draining of the pipeline.
    return [(b - a) / ITERATIONS for a, b in zip(short, long, strict=True)]


def _body(piece):
    """Without what names an address, which the assembler would refuse."""
    return "\n".join("nop" if re.match(r"(bl?r?|b\.\w+|[ct]bn?z|adrp?|ret)\b", x) else x for x in piece.code)


def pieces(trace, isa):
    """All that ran, with its cycles."""
    listing, (cpu, decoded) = disassemble(trace.program), CORES[isa]
    found = [piece for step, blocks in enumerate(trace.blocks) for piece in _split(step, blocks, listing)]
    hot = COLD * sum(trace.steps)
    bodies = list({_body(piece) for piece in found if piece.instructions >= hot})
    simulated = dict(zip(bodies, _simulate(bodies, cpu), strict=True))
    for piece in found:
        piece.cycles = max(simulated.get(_body(piece), 0), len(piece.code) / decoded, piece.multiply_cycles)
    return found
