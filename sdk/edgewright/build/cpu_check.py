"""NAME_cpu.c: the entry points of a library, which refuse a CPU that lacks what its kernels use."""

from edgewright.codegen.source import ARGUMENTS
from edgewright.targets.boards import Board

# Where each feature's bit is: in a word from the kernel; or, on x86, in CPUID's leaf, subleaf and register.
_KERNEL_BITS = {
    ("aarch64", "AT_HWCAP"): {"asimd": 1, "atomics": 8, "asimdhp": 10, "asimdrdm": 12, "asimddp": 20},
    ("aarch64", "AT_HWCAP2"): {"i8mm": 13},
    ("armhf", "AT_HWCAP"): {"vfp": 6, "edsp": 7, "neon": 12, "vfpv4": 16, "idiva": 17},
    ("riscv64", "AT_HWCAP"): {letter: ord(letter) - ord("a") for letter in "mafdcv"},
}
_X86_BITS = {
    (1, 0, "c"): {"fma": 12, "movbe": 22, "f16c": 29},
    (7, 0, "b"): {"avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512bw": 30, "avx512vl": 31},
    (7, 0, "c"): {"avx512_vnni": 11},
    (7, 1, "a"): {"avx_vnni": 4},
}

_SOURCE = """\
/* Compile this file without the board's CPU flags: it must run on the CPUs that it refuses. */
#include "{name}.h"
{include}
const char *{name}_check_cpu(void) {{
{tests}    return 0;
}}
"""
_GUARDS = """
/* Asking the CPU can take longer than a small model does, so a yes is remembered. */
static int cpu_fits(void) {{
    static int fits;
    if (__atomic_load_n(&fits, __ATOMIC_RELAXED)) return 1;
    if ({name}_check_cpu()) return 0;
    __atomic_store_n(&fits, 1, __ATOMIC_RELAXED);
    return 1;
}}

__attribute__((visibility("hidden"))) __typeof__({name}_run) {name}_run_unchecked;
__attribute__((visibility("hidden"))) __typeof__({name}_step) {name}_step_unchecked;

int {name}_run({arguments}) {{
    if (!cpu_fits()) return EDGE_WRONG_CPU;
    return {name}_run_unchecked(weights, arena, state, inputs, outputs, threads);
}}

int {name}_step(int step, {arguments}) {{
    if (!cpu_fits()) return EDGE_WRONG_CPU;
    return {name}_step_unchecked(step, weights, arena, state, inputs, outputs, threads);
}}
"""
_RENAMING = """\
/* The entry points are in {name}_cpu.c, which checks the CPU and then calls these. */
#define {name}_run {name}_run_unchecked
#define {name}_step {name}_step_unchecked

"""


def with_cpu_check(name: str, kernels: str, board: Board) -> dict[str, str]:
    """NAME.c and NAME_cpu.c, by file name."""
    include, tests = _tests(name, board)
    check = _SOURCE.format(name=name, include=include, tests="".join(f"    {line}\n" for line in tests))
    if tests:
        kernels = _RENAMING.format(name=name) + kernels
        check += _GUARDS.format(name=name, arguments=ARGUMENTS)
    return {f"{name}.c": kernels, f"{name}_cpu.c": check}


def _tests(name: str, board: Board) -> tuple[str, list[str]]:
    """What to include, and the statements that return a message."""

    def refusal(word: str, bits: dict[str, int]) -> list[str]:
        return [
            f'if (!({word} >> {bit} & 1)) return "{name} needs a CPU with {feature}, which this one lacks";'
            for feature, bit in bits.items()
            if feature in board.features
        ]

    include, lines = "", []
    if board.arch == "x86_64" and board.features:
        include, lines = "#include <cpuid.h>\n", ["unsigned a, b, c, d;"]
        for (leaf, subleaf, register), bits in _X86_BITS.items():
            if tests := refusal(register, bits):
                lines += [
                    f"if (!__get_cpuid_count({leaf}, {subleaf}, &a, &b, &c, &d)) a = b = c = 0;",
                    *tests,
                ]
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
    return include, lines
