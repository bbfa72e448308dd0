"""What AVX2 and AVX-512 share: their intrinsics differ mostly in a prefix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.isa import Multiplier


def templates(bits: int) -> dict[str, str]:
    mm = f"_mm{bits}"
    return {
        "splat": f"{mm}_set1_ps({{0}})",
        "splat_int": f"{mm}_set1_epi32({{0}})",
        "load_float32": f"{mm}_loadu_ps({{0}})",
        "load_int32": load(bits),
        "load_int16": f"{mm}_cvtepi16_epi32({load(bits // 2)})",
        "load_int8": f"{mm}_cvtepi8_epi32({load(bits // 4)})",
        "load_uint8": f"{mm}_cvtepu8_epi32({load(bits // 4)})",
        "store_float32": f"{mm}_storeu_ps({{0}}, {{1}})",
        "store_int32": f"{mm}_storeu_si{bits}((void *){{0}}, {{1}})",
        **{op: f"{mm}_{op}_ps({{0}}, {{1}})" for op in ("add", "sub", "mul", "div", "max", "min")},
        "fma": f"{mm}_fmadd_ps({{0}}, {{1}}, {{2}})",
        "neg": f"{mm}_xor_ps({{0}}, {mm}_set1_ps(-0.0f))",
        "absolute": f"{mm}_andnot_ps({mm}_set1_ps(-0.0f), {{0}})",
        "sqrt": f"{mm}_sqrt_ps({{0}})",
        "to_int": f"{mm}_cvtps_epi32({{0}})",
        "to_float": f"{mm}_cvtepi32_ps({{0}})",
        "to_bits": f"{mm}_castps_si{bits}({{0}})",
        "from_bits": f"{mm}_castsi{bits}_ps({{0}})",
        "add_int": f"{mm}_add_epi32({{0}}, {{1}})",
        "shift_left": f"{mm}_slli_epi32({{0}}, {{1}})",
        "shift_right": f"{mm}_srai_epi32({{0}}, {{1}})",
    }


def load(bits: int) -> str:
    return f"_mm{bits if bits > 128 else ''}_loadu_si{bits}((const void *){{0}})"


def spread(bits: int) -> tuple[str, str]:
    """Four bytes of activations, in every lane."""
    return f"__m{bits}i", f"_mm{bits}_broadcastd_epi32({load(32)})"


def multipliers(bits: int) -> dict[str, Multiplier]:
    """Bytes are widened to 16 bits first, because vpmaddubsw saturates."""
    mm, floats, ints = f"_mm{bits}", f"__m{bits}", f"__m{bits}i"
    single, short = np.dtype(np.float32), np.dtype(np.int16)
    left, right = (floats, f"{mm}_set1_ps(*{{0}})"), (floats, f"{mm}_loadu_ps({{0}})")
    widened = (ints, f"{mm}_cvtepi8_epi16({load(bits // 2)})")
    pairs = f"{mm}_add_epi32({{0}}, {mm}_madd_epi16({{1}}, {{2}}))"
    return {
        "float32": Multiplier(single, single, 1, 1, left, right, f"{mm}_fmadd_ps({{1}}, {{2}}, {{0}})"),
        "int16": Multiplier(short, np.dtype(np.int8), 2, 1, spread(bits), widened, pairs, spare=1),
        "int16x16": Multiplier(short, short, 2, 1, spread(bits), (ints, load(bits)), pairs, spare=1),
    }


def with_dot_products(bits: int, intrinsic: str) -> dict[str, Multiplier]:
    """VNNI's multipliers. `intrinsic` has a {} for the instruction's name."""
    plain, dot = multipliers(bits), intrinsic + "({{0}}, {{1}}, {{2}})"
    words = {name: replace(plain[name], add=dot.format("dpwssd"), spare=0) for name in ("int16", "int16x16")}
    fours = replace(
        words["int16x16"],
        activation=np.dtype(np.uint8),
        weight=np.dtype(np.int8),
        depth=4,
        add=dot.format("dpbusd"),
    )
    return {**plain, **words, "int8": fours}


def packed(code: Code, bits: int, vectors: Sequence[str], zero: int, dtype: DType) -> str:
    """Up to a register's worth, narrowed. Packing works within 128-bit quarters, so they need sorting."""
    mm, ints = f"_mm{bits}", f"__m{bits}i"
    if dtype.itemsize == 2:
        assert zero == 0
    words = [
        code.declare(ints, f"{mm}_packs_epi32({pair[0]}, {pair[-1]})")
        for pair in (vectors[:2], vectors[2:])
        if pair
    ]
    if zero:
        words = [code.declare(ints, f"{mm}_adds_epi16({word}, {mm}_set1_epi16({zero}))") for word in words]
    result = words[0]
    if dtype.itemsize == 1:
        result = f"{mm}_pack{'us' if dtype.kind == 'u' else 's'}_epi16({words[0]}, {words[-1]})"
    order = np.arange(bits // 32).reshape(-1, 4 // dtype.itemsize, dtype.itemsize).swapaxes(0, 1).ravel()
    places = f"{mm}_setr_epi32({', '.join(map(str, order))})"
    if bits == 512:
        return code.declare(ints, f"_mm512_permutexvar_epi32({places}, {result})")
    return code.declare(ints, f"_mm256_permutevar8x32_epi32({result}, {places})")
