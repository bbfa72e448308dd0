"""TOSA's profiles and extensions: what a target offers, and what each operator needs."""

import re
from collections.abc import Iterable

from edgewright.errors import InputError
from edgewright.files import suggest
from edgewright.formats.tosa.program import Operator

FEATURES = ("INT", "FP", "int16", "int4")
# A target may list these too. Nothing that is written needs them.
_UNUSED = (
    "8k",
    "bf16",
    "controlflow",
    "doubleround",
    "dynamic",
    "fft",
    "fp8e4m3",
    "fp8e5m2",
    "inexactround",
    "variable",
)
_IN_BOTH = {"ADD", "SUB", "MUL", "INTDIV", "CONST", "CONST_SHAPE", "IDENTITY"}  # on int32
_INT16_EXTENSION = {
    "ARGMAX",
    "AVG_POOL2D",
    "CLAMP",
    "CONV2D",
    "DEPTHWISE_CONV2D",
    "MATMUL",
    "MAX_POOL2D",
    "TABLE",
}


def parse(text: str) -> frozenset[str]:
    """The features in a string such as "TOSA-1.0+INT+int16"."""
    version, *words = text.strip().split("+")
    if not re.fullmatch(r"TOSA-1\.0(\.\d+)?", version, re.IGNORECASE):
        raise InputError(f"Cannot write {version!r}: only TOSA 1.0 is written, as in TOSA-1.0+INT+int16.")
    known = {word.lower(): word for word in (*FEATURES, *_UNUSED)}
    for word in words:
        if word.lower() not in known:
            raise InputError(f"TOSA has no profile or extension {word!r}. {suggest(word, known.values())}")
    features = frozenset(known[word.lower()] for word in words)
    if not features & {"INT", "FP"}:
        raise InputError(f"{text} names no profile. Add +INT, +FP or both.")
    return features


def spelled(features: Iterable[str]) -> str:
    return "+".join(["TOSA-1.0", *sorted(set(features), key=FEATURES.index)])


def needs(operator: Operator) -> set[str]:
    """Nothing, if either profile will do."""
    name, main = operator.name, operator.inputs[: 1 if operator.name == "MUL" else None]
    types = {tensor.type for tensor in (*main, operator.output)} - {"shape"}
    if name in ("CONST", "CONST_SHAPE"):
        return set()  # whatever reads it needs as much
    if "float32" in types:
        return {"FP"}
    if types == {"bool"} or (types == {"int32"} and name in _IN_BOTH):
        return set()
    wide = "int48" in types or (operator.inputs[0].type == "int16" and name in _INT16_EXTENSION)
    return {"INT", *["int16"] * wide, *["int4"] * ("int4" in types)}
