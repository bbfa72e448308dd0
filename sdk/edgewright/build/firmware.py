"""A model for a microcontroller: whether it fits, and a bare-metal image of it with the runner."""

import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgewright.build.cache import cached, digest
from edgewright.build.embedding import c_words
from edgewright.build.runner import Arrays, case_bytes
from edgewright.build.runtimes import Payload
from edgewright.build.toolchain import Toolchain, compile_c
from edgewright.codegen.library import Library
from edgewright.errors import EdgeError, InputError, UnsupportedError
from edgewright.ir import Graph
from edgewright.ir.interface import caller_tensors
from edgewright.package import FOOTPRINT, RUNNER
from edgewright.resources import resource
from edgewright.targets.boards import Board
from edgewright.units import brief, size

_BLAMED = 3
# The stack comes first in RAM, so that an overflow faults and does not write over the arena.
_LINKER_SCRIPT = """
ENTRY(on_reset)
MEMORY {{
    VECTORS (rx) : ORIGIN = {machine.vectors_start:#x}, LENGTH = 0x400
    FLASH (rx) : ORIGIN = {machine.flash_start:#x}, LENGTH = {machine.flash_bytes:#x}
    RAM (rw) : ORIGIN = {machine.ram_start:#x}, LENGTH = {machine.ram_bytes:#x}
}}
SECTIONS {{
    .vectors : {{ KEEP(*(.vectors)) }} > VECTORS
    .model : {{ *model.o(.text .text.* .rodata .rodata.*) }} > FLASH
    .text : {{ *(.text .text.* .rodata .rodata.*) }} > FLASH
    .stack (NOLOAD) : {{ bare_stack_bottom = .; . += 0x40000; bare_stack_top = .; }} > RAM
    .data : {{ bare_data_start = .; *(.data .data.*) bare_data_end = .; }} > RAM AT > FLASH
    bare_data_image = LOADADDR(.data);
    .bss (NOLOAD) : {{ bare_zero_start = .; *(.bss .bss.* COMMON) bare_zero_end = .; }} > RAM
    /DISCARD/ : {{ *(.ARM.exidx* .ARM.extab*) }}
}}
"""


def buffer_bytes(graph: Graph) -> int:
    """Of the inputs and the outputs, which the firmware holds beside the arena."""
    values = [value for side in caller_tensors(graph) for value in side.values()]
    return sum(math.prod(value.shape) * value.dtype.itemsize for value in values)


def require_room(graph: Graph, library: Library, board: Board) -> None:
    """Refuses a model whose data alone is too much for the board, and names the layers to blame."""
    buffers, faults = buffer_bytes(graph), []
    if 0 < board.flash_kib << 10 < len(library.weights):
        layers = [
            (sum(value.data.nbytes for value in node.inputs if value.data is not None), node.sources)
            for node in graph.nodes
        ]
        faults.append(
            f"its weights take {size(len(library.weights))} of flash, and the board has "
            f"{size(board.flash_kib << 10)}; the most are in {_blame(layers)}"
        )
    if 0 < board.ram_kib << 10 < (ram := library.arena_bytes + library.state_bytes + buffers):
        steps = [(step.arena_bytes, step.sources) for step in library.steps]
        faults.append(
            f"it takes {size(ram)} of RAM ({size(library.arena_bytes)} for the arena, {size(buffers)} for "
            f"inputs and outputs), and the board has {size(board.ram_kib << 10)}; the arena is fullest at "
            f"{_blame(steps)}"
        )
    if faults:
        narrower = "" if any(node.quantized for node in graph.nodes) else "--precision int8, "
        raise InputError(
            f"The model does not fit {board.name}: {'. Also, '.join(faults)}. Try {narrower}smaller inputs, "
            "or a board file with your part's flash_kib and ram_kib."
        )


def _blame(layers: Sequence[tuple[int, Sequence[str]]]) -> str:
    worst = sorted(layers, key=lambda layer: -layer[0])[:_BLAMED]
    return ", ".join(f"{brief(next(iter(names), 'a copy'), 44)} ({size(count)})" for count, names in worst)


def with_image(
    payload: Payload,
    cases: Sequence[tuple[Arrays, Arrays]],
    tolerances: Sequence[float],
    board: Board,
    toolchain: Toolchain,
) -> Payload:
    """Adds the image, which is this release's runner, to the model's sources."""
    if board.emulator is None:
        raise InputError(f"Board {board.name} has no emulator, so no package. Write a library: -o libNAME.a.")
    text = _LINKER_SCRIPT.format(machine=board.emulator)
    script = cached("scripts", digest(text), lambda out: (out / "image.ld").write_text(text)) / "image.ld"
    folder = resource("runners")
    sources: dict[str, str | Path] = {
        **{path.name: path for path in (folder / "serve.c", *sorted(folder.glob("bare/*.c")))},
        **{
            n: c.decode() for n, c in payload.files.items() if n[-2:] in (".c", ".h") and isinstance(c, bytes)
        },
        "plan.c": _plan(payload, cases, tolerances),
    }
    tools = replace(toolchain, link=(*toolchain.link, "-T", str(script), "-Wl,--gc-sections"))
    try:
        image = compile_c(sources, board, "program", ["-DEDGE_SAMPLES=4096"], tools)
    except EdgeError as error:
        if missing := re.findall(r"undefined (?:symbol: |reference to .)(\w+)", str(error)):
            raise UnsupportedError(
                f"The model calls {', '.join(sorted(set(missing)))}, which toolchain {toolchain.name} "
                "lacks without a C library. Use --toolchain zig, or write a library with -o libNAME.a."
            ) from None
        raise

    code = _section_sizes(image.read_bytes()).get(".model", 0)
    if 0 < board.flash_kib << 10 < code + payload.weights_bytes:
        raise InputError(
            f"The model does not fit {board.name}: it takes {size(code)} of code and "
            f"{size(payload.weights_bytes)} of weights, and its flash holds {size(board.flash_kib << 10)}."
        )
    buffers = sum(array.nbytes for side in cases[0] for array in side)
    footprint = {
        "machine": board.emulator.machine,
        "code_bytes": code,
        "flash_bytes": code + payload.weights_bytes,
        "ram_bytes": payload.arena_bytes + payload.state_bytes + buffers,
        "board_ram_bytes": board.ram_kib << 10,
    }
    return replace(payload, files={**payload.files, RUNNER: image, FOOTPRINT: json.dumps(footprint).encode()})


def _plan(payload: Payload, cases: Sequence[tuple[Arrays, Arrays]], tolerances: Sequence[float]) -> str:
    """What plan.txt and check.bin say, as C."""
    inputs, outputs = cases[0]
    sizes = {"arena": payload.arena_bytes, "state": payload.state_bytes}
    lines = []
    for role, arrays, allowed in (("input", inputs, [0.0] * len(inputs)), ("output", outputs, tolerances)):
        names = [f"{role}_{index}" for index in range(len(arrays))]
        sizes |= {name: array.nbytes for name, array in zip(names, arrays, strict=True)}
        tensors = "".join(
            f"{{.kind = '{a.dtype.kind}', .item_size = {a.itemsize}, "
            f".bytes = {a.nbytes}, .tolerance = {t:.17e}}}, "
            for a, t in zip(arrays, allowed, strict=True)
        )
        lines.append(f"static edge_tensor {role}s[] = {{{tensors}{{0}}}};")
        lines.append(f"static void *{role}_data[] = {{{', '.join([*names, 'NULL'])}}};")
    check = case_bytes(cases)
    fields = {
        "threads": 1,
        "steps": payload.steps,
        "cases": len(cases),
        "input_count": len(inputs),
        "output_count": len(outputs),
        "arena_bytes": payload.arena_bytes,
        "state_bytes": payload.state_bytes,
        **{name: name for name in ("inputs", "outputs", "input_data", "output_data", "arena", "state")},
    }
    return "\n".join(
        [
            '#include "bare/bare.h"',
            *(
                f"static char {name}[{count or 1}] __attribute__((aligned(64)));"
                for name, count in sizes.items()
            ),
            *lines,
            f"const edge_instance bare_plan = {{{', '.join(f'.{k} = {v}' for k, v in fields.items())}}};",
            f"const size_t bare_cases_size = {len(check)};",
            f"const uint64_t bare_cases[] = {{\n{''.join(c_words(check))}0}};\n",
        ]
    )


def _section_sizes(elf: bytes) -> Mapping[str, int]:
    """Of a 32-bit ELF file."""
    table, stride, count, names_index = struct.unpack_from("<I10xHHH", elf, 32)
    sections = [struct.unpack_from("<I12xII", elf, table + index * stride) for index in range(count)]
    names = sections[names_index][1]
    return {elf[names + at : elf.index(0, names + at)].decode(): length for at, _, length in sections}
