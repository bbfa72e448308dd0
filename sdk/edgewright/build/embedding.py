"""A model as C sources or as a library, for an app to link."""

import json
import re
import zlib
from collections.abc import Iterator

import numpy as np

from edgewright.build.cache import digest
from edgewright.build.cpu_check import with_cpu_check
from edgewright.codegen.library import Library
from edgewright.resources import resource
from edgewright.targets.boards import Board

# NAME.h is on the app's include path, where it must not hide one of these.
_TAKEN_HEADERS = """alloca assert complex cpuid ctype edge edge_model edge_pool endian errno fcntl features
    fenv float limits locale malloc math memory pool pthread sched search signal stddef stdint stdio stdlib
    string strings time unistd wchar"""
_LINE = "    %#018x, %#018x, %#018x, %#018x,\n"
_BLOCK_BYTES = 1 << 18


def c_name(name: str) -> str:
    """The prefix of a model's files and symbols."""
    identifier = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    if not identifier[:1].isalpha():
        return f"model_{identifier}".rstrip("_")
    return f"{identifier}_model" if identifier.lower() in _TAKEN_HEADERS.split() else identifier


def c_sources(library: Library, board: Board, embed_weights: bool) -> dict[str, str]:
    """Everything to compile but the weights, by file name."""
    name = library.name
    shared = ["edge_model.h", *(["pool.h", "pool.c"] if board.os != "none" else [])]
    return {
        f"{name}.h": library.header + _declarations(library, board, embed_weights),
        **with_cpu_check(name, library.source, board),
        **{file: resource(f"runners/{file}").read_text() for file in shared},
    }


def _declarations(library: Library, board: Board, embed_weights: bool) -> str:
    name = library.name
    weights = (
        f"/* The first argument of {name}_run. */\nextern const uint64_t {name}_weights[];"
        if embed_weights
        else f"/* The weights are in {name}.weights: map that file, after checking its size.\n"
        " * To find a damaged one, compare what zlib's crc32 gives for it with this. */\n"
        f"#define {name.upper()}_WEIGHTS_CRC32 {zlib.crc32(library.weights):#010x}u"
    )
    return f"""
#ifndef {name.upper()}_EXTRAS_H
#define {name.upper()}_EXTRAS_H
#include <stdint.h>
#ifdef __cplusplus
extern "C" {{
#endif

{weights}

/* Why {name}_run returns EDGE_WRONG_CPU: a message that says what this CPU lacks, or NULL if it can run
 * the code. The code is for {board.arch}, with: {", ".join(board.features) or "no extensions"}. */
const char *{name}_check_cpu(void);

#ifdef __cplusplus
}}
#endif
#endif
"""


def weights_in_c(library: Library) -> Iterator[str]:
    """NAME_weights.c, in pieces: the whole is nearly three times the size of the weights."""
    yield f'#include "{library.name}.h"\n\n'
    yield f"__attribute__((aligned(EDGE_ALIGNMENT))) const uint64_t {library.name}_weights[] = {{\n"
    yield from c_words(library.weights)
    yield "};\n"


def c_words(content: bytes) -> Iterator[str]:
    """The lines of an initialiser. Compilers read 64-bit words several times faster than bytes."""
    for start in range(0, len(content), _BLOCK_BYTES):
        block = content[start : start + _BLOCK_BYTES]
        words = np.frombuffer(block + bytes(-len(block) % 32), "<u8").tolist()
        yield _LINE * (len(words) // 4) % tuple(words)


def weights_to_compile(library: Library, board: Board) -> dict[str, str | bytes]:
    """The same symbol for our own builds: the assembler copies the bytes, and nothing parses them."""
    symbol, file = f"{library.name}_weights", f"{library.name}.weights"
    if board.os == "macos":
        symbol, start, end = f"_{symbol}", [".pushsection __TEXT,__const"], []
    else:
        start = [f'.pushsection .rodata.{symbol}, "a"', f".type {symbol}, %object"]
        end = [f".size {symbol}, {len(library.weights)}"]
    lines = [*start, f".globl {symbol}", ".balign 64", f"{symbol}:", f'.incbin "{file}"', *end, ".popsection"]
    # zig's cache does not look into that file, so its checksum goes into this one.
    literal = json.dumps("\n".join(lines))
    text = f"/* {digest(library.weights)} */\n__asm__({literal});\n"
    return {f"{library.name}_weights.c": text, file: library.weights}


def cmake_file(name: str, board: Board, embed_weights: bool) -> str:
    units = " ".join(f"{name}{part}.c" for part in ["", "_cpu", *(["_weights"] if embed_weights else [])])
    if board.os == "none":  # the firmware's own project sets the core's flags
        return f"""\
# add_subdirectory() this folder, and link to {name}.
add_library({name} STATIC {units})
target_include_directories({name} PUBLIC "${{CMAKE_CURRENT_SOURCE_DIR}}")
set_source_files_properties({name}.c PROPERTIES COMPILE_FLAGS "-O2 -ffp-contract=off -fno-math-errno")
"""
    return f"""\
# add_subdirectory() this folder, and link to {name}. For threads, link to edge_pool too.
cmake_minimum_required(VERSION 3.13)
project({name} C)

add_library({name} STATIC {units})
target_include_directories({name} PUBLIC "${{CMAKE_CURRENT_SOURCE_DIR}}")
target_link_libraries({name} PUBLIC m)
set_target_properties({name} PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
# Without -ffp-contract=off, an integer model no longer gives the same bits on every board.
set_source_files_properties({name}.c PROPERTIES COMPILE_FLAGS
    "-O2 -ffp-contract=off -fno-math-errno {board.compile.get("gcc_flags", "")}")

find_package(Threads)
if(Threads_FOUND AND NOT TARGET edge_pool)
    add_library(edge_pool STATIC pool.c)
    target_include_directories(edge_pool PUBLIC "${{CMAKE_CURRENT_SOURCE_DIR}}")
    target_link_libraries(edge_pool PUBLIC Threads::Threads)
    target_compile_options(edge_pool PRIVATE -O2)
    set_target_properties(edge_pool PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()
"""
