"""The table of our operators in TOSA's, and its arithmetic on real numbers, plain integers and booleans."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgewright.formats.circle.builtins import kind
from edgewright.formats.tosa.program import PROPAGATE_NAN, TYPE_CODES, Program, Tensor
from edgewright.ir.graph import Node, Value
from edgewright.ir.operator import only_moves

MAX_RANK = 6  # as in the 8K level
FLOAT, NUMBERS, WHOLE = ("float32",), ("float32", "int32"), ("int32", "int16", "int8")
STORED = ("float32", *WHOLE, "qint8", "qint16")
Read = Callable[[Value], Tensor]
Spell = Callable[[Program, Node, Read], Tensor]


@dataclass(frozen=True)
class Spelling:
    fits: Callable[[Node], bool]
    spell: Spell


SPELLINGS: dict[str, list[Spelling]] = defaultdict(list)


def spells(*ops: str, when: Callable[[Node], bool]) -> Callable[[Spell], Spell]:
    def register(spell: Spell) -> Spell:
        for op in ops:
            SPELLINGS[op].append(Spelling(when, spell))
        return spell

    return register


def on(*kinds: str, place: int = 0) -> Callable[[Node], bool]:
    """Nodes without quantization, whose input in this place has one of these types."""
    return lambda node: not node.quantized and kind(node.inputs[place]) in kinds


def moving(*kinds: str) -> Callable[[Node], bool]:
    return lambda node: kind(node.output) in kinds and (not node.quantized or only_moves(node))


def ranked(p: Program, node: Node, read: Read) -> list[Tensor]:
    """The inputs, each with as many axes as the output: TOSA broadcasts only between equal ranks."""
    return [p.reshape(read(x), (1,) * (node.output.rank - x.rank) + x.shape) for x in node.inputs]


def _one_for_one(names: dict[str, str], *kinds: str) -> None:
    @spells(*names, when=on(*kinds, place=-1))
    def spell(p: Program, node: Node, read: Read) -> Tensor:
        name, inputs = names[node.op], ranked(p, node, read)
        attributes = [PROPAGATE_NAN] * (name in ("MAXIMUM", "MINIMUM"))
        ordered = inputs[::-1] if name.startswith("GREATER") else inputs
        return p.each(name, *ordered, type=node.output.dtype.name, attributes=attributes)


_one_for_one(
    {op: op.upper() for op in ("ceil", "cos", "erf", "exp", "floor", "log", "sigmoid", "sin", "tanh")}, *FLOAT
)
_one_for_one({op: op.upper() for op in ("add", "sub", "mul", "maximum", "minimum", "equal")}, *NUMBERS)
_one_for_one({"absolute": "ABS", "less": "GREATER", "less_equal": "GREATER_EQUAL"}, *NUMBERS)
_one_for_one({"div": "INTDIV"}, "int32")
_one_for_one({"where": "SELECT"}, *FLOAT, *WHOLE, "bool")
_one_for_one({f"bit_{op}": f"LOGICAL_{op.upper()}" for op in ("and", "or", "xor", "not")}, "bool")
_one_for_one({f"bit_{op}": f"BITWISE_{op.upper()}" for op in ("and", "or", "xor", "not")}, *WHOLE)


@spells("neg", when=on(*NUMBERS))
def _negate(p: Program, node: Node, read: Read) -> Tensor:
    x = read(node.inputs[0])
    return p.add("NEGATE", [x, p.constant([0], x.type), p.constant([0], x.type)], x.shape, x.type)


@spells("div", when=on(*FLOAT))
def _divide(p: Program, node: Node, read: Read) -> Tensor:
    a, b = ranked(p, node, read)
    return p.each("MUL", a, p.each("RECIPROCAL", b))


@spells("sqrt", when=on(*FLOAT))
def _root(p: Program, node: Node, read: Read) -> Tensor:
    return p.each("RECIPROCAL", p.each("RSQRT", read(node.inputs[0])))


def _negative(p: Program, x: Tensor) -> Tensor:
    return p.each("GREATER", p.scalar(0, x), x, type="bool")


def _select(p: Program, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return p.each("SELECT", condition, a, b, type=a.type)


def _constant_exponent(node: Node) -> bool:
    exponent = node.inputs[1].data
    return on(*FLOAT)(node) and exponent is not None and exponent.size == 1 and exponent.item() > 0


@spells("power", when=_constant_exponent)
def _power(p: Program, node: Node, read: Read) -> Tensor:
    """POW takes no negative base."""
    x, exponent = ranked(p, node, read)
    size, number = p.each("POW", p.each("ABS", x), exponent), node.inputs[1].array.item()
    sign = {0: 1, 1: -1}.get(number % 2, math.nan)
    return size if sign == 1 else _select(p, _negative(p, x), p.each("MUL", size, p.scalar(sign, x)), size)


@spells("rint", when=on(*FLOAT))
def _round(p: Program, node: Node, read: Read) -> Tensor:
    """CAST rounds halves to even. A float past its range is whole already."""
    x = read(node.inputs[0])
    small = p.each("GREATER", p.scalar(2**23, x), p.each("ABS", x), type="bool")
    return _select(p, small, p.cast(p.cast(_select(p, small, x, p.scalar(0, x)), "int32"), "float32"), x)


@spells("cast", when=lambda node: on(*FLOAT, *WHOLE, "bool")(node) and kind(node.output) in TYPE_CODES)
def _cast(p: Program, node: Node, read: Read) -> Tensor:
    x, target = read(node.inputs[0]), node.output.dtype.name
    if (x.type, target) == ("bool", "float32"):
        return _select(p, x, *(p.scalar(number, Tensor(x.shape, target)) for number in (1, 0)))
    if x.type != "float32":
        return p.cast(x, target)
    if target == "bool":
        return p.each("LOGICAL_NOT", p.each("EQUAL", x, p.scalar(0, x), type="bool"))
    return p.cast(_select(p, _negative(p, x), p.each("CEIL", x), p.each("FLOOR", x)), target)


def clamp(p: Program, x: Tensor, low: float, high: float) -> Tensor:
    bounds = (np.array(bound, x.type).tobytes() for bound in (low, high))
    return p.add("CLAMP", [x], x.shape, x.type, *bounds, PROPAGATE_NAN)


@spells("clip", when=on(*FLOAT))
def _clip(p: Program, node: Node, read: Read) -> Tensor:
    return clamp(p, read(node.inputs[0]), min(node.attrs["low"], node.attrs["high"]), node.attrs["high"])


def reduced(p: Program, name: str, x: Tensor, axis: int) -> Tensor:
    nan = [PROPAGATE_NAN] * (name in ("MAX", "MIN"))
    return p.add(f"REDUCE_{name}", [x], (*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.type, axis, *nan)


def _reducible(node: Node) -> bool:
    kinds = {"sum": NUMBERS, "prod": FLOAT}.get(node.attrs["kind"], (*FLOAT, *WHOLE, "bool"))
    return on(*kinds)(node)


@spells("reduce", when=_reducible)
def _reduce(p: Program, node: Node, read: Read) -> Tensor:
    x, how = read(node.inputs[0]), node.attrs["kind"]
    names = {"max": "ANY", "min": "ALL"} if x.type == "bool" else {"prod": "PRODUCT"}
    for axis in node.attrs["axes"]:
        x = reduced(p, names.get(how, how.upper()), x, axis % len(x.shape))
    return x
