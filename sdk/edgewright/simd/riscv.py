"""64-bit RISC-V: its scalar floats, and version 1.0 of its vectors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.isa import InstructionSet, Multiplier
from edgewright.simd.plain import PLAIN

# One multiplier and one load pipe. Pointers, counters and a product share the registers of integer sums.
WORDS = replace(PLAIN.multipliers["int16"], registers=21, add_cycles=1, load_cycles=1)
FLOATS = replace(
    PLAIN.multipliers["float32"], add="__builtin_fmaf({1}, {2}, {0})", add_cycles=1, load_cycles=1
)

RV64 = replace(
    PLAIN,
    name="rv64",
    registers=32,
    templates={**PLAIN.templates, "fma": "__builtin_fmaf({0}, {1}, {2})"},
    multipliers={
        "float32": FLOATS,
        "int8": replace(WORDS, activation=np.dtype(np.int8)),
        "int16": WORDS,
        "int16x16": replace(WORDS, weight=np.dtype(np.int16)),
    },
    helpers={
        **PLAIN.helpers,
        "edge_to_int": "int32_t edge_to_int(float x) "
        '{ int32_t n; __asm__("fcvt.w.s %0, %1, rne" : "=r"(n) : "f"(x)); return n; }',
    },
)


def _call(name: str, *arguments: object) -> str:
    return f"__riscv_{name}({', '.join(map(str, arguments))})"


def _narrow(lanes: int, code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    """Unsigned bytes are clipped as signed ones, 128 lower."""
    stores, zero = [], zero - 128 * (dtype == np.uint8)
    for start, vector in zip(range(0, count, lanes), vectors, strict=True):
        value = _call("vnclip_wx_i16mf2", vector, 0, "__RISCV_VXRM_RDN", lanes)
        if zero:
            value = _call("vsadd", value, zero, lanes)
        if dtype.itemsize == 1:
            value = _call("vnclip_wx_i8mf4", value, 0, "__RISCV_VXRM_RDN", lanes)
        if dtype == np.uint8:
            value = _call("vreinterpret_u8mf4", _call("vxor", value, -128, lanes))
        stores.append(_call(f"vse{8 * dtype.itemsize}", f"{{0}} + {start}", value, min(lanes, count - start)))
    return "; ".join(stores) + ";"


def _memory(count: object, suffix: str) -> dict[str, str]:
    """Loads and stores of `count` lanes."""
    unsigned = _call("vzext_vf4", _call("vle8_v_u8mf4", "(const void *){0}", count), count)
    templates = {
        "load_float32": _call("vle32_v_f32m1", "{0}", count),
        "load_int32": _call("vle32_v_i32m1", "{0}", count),
        "load_int16": _call("vsext_vf2", _call("vle16_v_i16mf2", "{0}", count), count),
        "load_int8": _call("vsext_vf4", _call("vle8_v_i8mf4", "{0}", count), count),
        "load_uint8": _call("vreinterpret_i32m1", unsigned),
        "store_float32": _call("vse32", "{0}", "{1}", count),
        "store_int32": _call("vse32", "{0}", "{1}", count),
    }
    return {name + suffix: text for name, text in templates.items()}


def _vectors(bits: int) -> InstructionSet:
    """For cores whose vector registers hold at least so many bits."""
    lanes = bits // 32

    def op(name: str, *operands: str) -> str:
        return _call(name, *operands, lanes)

    def total(name: str, start: str) -> str:
        return _call("vfmv_f", op(name, "{0}", start))

    def multiplier(activation: str, weight: str, right: str) -> Multiplier:
        left, add = (f"{activation}_t", "*{0}"), op("vwmacc_vx_i32m1", "{0}", "{1}", "{2}")
        return Multiplier(np.dtype(activation), np.dtype(weight), 1, 1, left, ("vint16mf2_t", right), add)

    widened, single = op("vsext_vf2", op("vle8_v_i8mf4", "{0}")), np.dtype(np.float32)
    whole = op("vfsgnj", op("vfcvt_f", op("vfcvt_x", "{0}")), "{0}")
    return InstructionSet(
        name=f"rvv{bits}",
        lanes=lanes,
        registers=31,  # the other holds masks
        headers=("riscv_vector.h",),
        types={"float": "vfloat32m1_t", "int": "vint32m1_t", "mask": "vbool32_t"},
        templates={
            "splat": op("vfmv_v_f_f32m1", "{0}"),
            "splat_int": op("vmv_v_x_i32m1", "{0}"),
            **_memory(lanes, ""),
            **_memory("{n}", "_part"),
            **{name: op(f"vf{name}", "{0}", "{1}") for name in ("add", "sub", "mul", "div")},
            "fma": op("vfmacc", "{2}", "{0}", "{1}"),
            # vfmax and vfmin would drop a NaN.
            "max": op("vmerge", "{1}", "{0}", op("vmflt", "{1}", "{0}")),
            "min": op("vmerge", "{1}", "{0}", op("vmfgt", "{1}", "{0}")),
            "neg": op("vfneg", "{0}"),
            "absolute": op("vfabs", "{0}"),
            "sqrt": op("vfsqrt", "{0}"),
            "rint": op("vmerge", "{0}", whole, op("vmflt", op("vfabs", "{0}"), "0x1p23f")),
            "less": op("vmflt", "{0}", "{1}"),
            "less_equal": op("vmfle", "{0}", "{1}"),
            "equal": op("vmfeq", "{0}", "{1}"),
            "where": op("vmerge", "{2}", "{1}", "{0}"),
            "to_int": op("vfcvt_x", "{0}"),
            "to_float": op("vfcvt_f", "{0}"),
            "to_bits": _call("vreinterpret_i32m1", "{0}"),
            "from_bits": _call("vreinterpret_f32m1", "{0}"),
            "add_int": op("vadd", "{0}", "{1}"),
            "shift_left": op("vsll", "{0}", "{1}"),
            "shift_right": op("vsra", "{0}", "{1}"),
            "total_sum": total("vfredusum", op("vfmv_s_f_f32m1", "-0.0f")),
            "total_max": total("vfredmax", "{0}"),
            "total_min": total("vfredmin", "{0}"),
        },
        multipliers={
            "float32": Multiplier(
                activation=single,
                weight=single,
                depth=1,
                steps=1,
                left=("float", "*{0}"),
                right=("vfloat32m1_t", op("vle32_v_f32m1", "{0}")),
                add=op("vfmacc", "{0}", "{1}", "{2}"),
            ),
            "int8": multiplier("int8", "int8", widened),
            "int16": multiplier("int16", "int8", widened),
            "int16x16": multiplier("int16", "int16", op("vle16_v_i16mf2", "{0}")),
        },
        narrow=partial(_narrow, lanes),
        saturates=True,
    )


RVV128, RVV256 = _vectors(128), _vectors(256)
