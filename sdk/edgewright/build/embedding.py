"""A model as C sources or as a library, for an app to link."""

import re
from collections.abc import Iterator

import numpy as np

from edgewright.codegen.library import Library
from edgewright.resources import resource
from edgewright.targets.boards import Board

# NAME.h is on the app's include path, where it must not hide one of these.
_TAKEN_HEADERS = """alloca assert complex cpuid ctype edge edge_model edge_pool endian errno fcntl features
    fenv float limits locale malloc math memory pool pthread sched search signal stddef stdint stdio stdlib
    string strings time unistd wchar"""

# Where each feature's bit is: in a word from the kernel; or, on x86, in CPUID's leaf and register.
_KERNEL_BITS = {
    ("aarch64", "AT_HWCAP"): {"asimd": 1, "atomics": 8, "asimdhp": 10, "asimdrdm": 12, "asimddp": 20},
    ("aarch64", "AT_HWCAP2"): {"i8mm": 13},
    ("armhf", "AT_HWCAP"): {"vfp": 6, "edsp": 7, "neon": 12, "vfpv4": 16, "idiva": 17},
    ("riscv64", "AT_HWCAP"): {letter: ord(letter) - ord("a") for letter in "mafdcv"},
}
_X86_BITS = {
    (1, "c"): {"fma": 12, "movbe": 22, "f16c": 29},
    (7, "b"): {"avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512bw": 30, "avx512vl": 31},
    (7, "c"): {"avx512_vnni": 11},
}


def c_name(name: str) -> str:
    """The prefix of a model's files and symbols."""
    identifier = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    if not identifier[:1].isalpha():
        return f"model_{identifier}".rstrip("_")
    return f"{identifier}_model" if identifier.lower() in _TAKEN_HEADERS.split() else identifier


def c_sources(library: Library, board: Board, embed_weights: bool) -> dict[str, str]:
    """Everything to compile, by file name."""
    name = library.name
    shared = ["edge_model.h", *(["pool.h", "pool.c"] if board.os != "none" else [])]
    sources = {
        f"{name}.h": library.header + _declarations(name, board, embed_weights),
        f"{name}.c": library.source,
        f"{name}_cpu.c": _cpu_check(name, board),
        **{file: resource(f"runners/{file}").read_text() for file in shared},
    }
    if embed_weights:
        sources[f"{name}_weights.c"] = "".join(_weights(name, library.weights))
    return sources


def _declarations(name: str, board: Board, embed_weights: bool) -> str:
    weights = (
        f"/* The first argument of {name}_run. */\nextern const uint64_t {name}_weights[];"
        if embed_weights
        else f"/* The weights are in {name}.weights: map that file, after checking its size. */"
    )
    return f"""
#ifndef {name.upper()}_EXTRAS_H
#define {name.upper()}_EXTRAS_H
#include <stdint.h>
#ifdef __cplusplus
extern "C" {{
#endif

{weights}

/* Call it once, before {name}_run. Returns NULL if this CPU can run the code, or else a message that says
 * what it lacks. The code is for {board.arch}, with: {", ".join(board.features) or "no extensions"}. */
const char *{name}_check_cpu(void);

#ifdef __cplusplus
}}
#endif
#endif
"""


def _weights(name: str, weights: bytes) -> Iterator[str]:
    yield f'#include "{name}.h"\n\n'
    yield f"__attribute__((aligned(EDGE_ALIGNMENT))) const uint64_t {name}_weights[] = {{\n"
    yield from c_words(weights)
    yield "};\n"


def c_words(content: bytes) -> Iterator[str]:
    """The lines of an initialiser. Compilers read 64-bit words several times faster than bytes."""
    for a, b, c, d in np.frombuffer(content + bytes(-len(content) % 32), "<u8").reshape(-1, 4).tolist():
        yield f"    {a:#018x}, {b:#018x}, {c:#018x}, {d:#018x},\n"


def _cpu_check(name: str, board: Board) -> str:
    def refusal(word: str, bits: dict[str, int]) -> list[str]:
        return [
            f'if (!({word} >> {bit} & 1)) return "{name} needs a CPU with {feature}, which this one lacks";'
            for feature, bit in bits.items()
            if feature in board.features
        ]

    include, lines = "", []
    if board.arch == "x86_64" and board.features:
        include, lines = "#include <cpuid.h>\n", ["unsigned a, b, c, d;"]
        for (leaf, register), bits in _X86_BITS.items():
            if tests := refusal(register, bits):
                lines += [f"if (!__get_cpuid_count({leaf}, 0, &a, &b, &c, &d)) b = c = 0;", *tests]
    elif board.os == "linux":
        include = "#include <sys/auxv.h>\n"
        for (arch, word), bits in _KERNEL_BITS.items():
            lines += refusal(f"getauxval({word})", bits) if arch == board.arch else []
    if board.isa.startswith("rvv"):
        width = board.isa.removeprefix("rvv")
        lines += [
            "unsigned long vlenb;",
            '__asm__ volatile("csrr %0, 0xc22" : "=r"(vlenb));',
            f'if (8 * vlenb < {width}) return "{name} needs {width}-bit vectors, which this CPU lacks";',
        ]
    body = "".join(f"    {line}\n" for line in [*lines, "return 0;"])
    return f'#include "{name}.h"\n{include}\nconst char *{name}_check_cpu(void) {{\n{body}}}\n'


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
