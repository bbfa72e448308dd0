"""A float16 model is computed in float32: that is what the fast kernels take, and it cannot overflow."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgewright.formats.onnx.counted import Counted
from edgewright.ir.elementwise import cast
from edgewright.ir.graph import Value

# These look at a tensor's type, or only pass it on.
_AS_IS = re.compile(
    "BitCast|EyeLike|Identity|If|Loop|OneHot|Scan|Shape|Size|(Optional|Sequence|SplitTo|.*[qQ]uantize).*"
)


class Halves:
    """Each float16 result remembers the float32 value behind it, so only the model's edges convert."""

    def __init__(self) -> None:
        self._wide: dict[Value, Value] = {}

    def apply(self, op: str, inputs: Sequence[Any], function: Callable[[list[Any]], list[Any]]) -> list[Any]:
        floats = [item for item in inputs if isinstance(item, Value) and item.dtype.kind == "f"]
        if all(value.dtype != np.float16 for value in floats) or _AS_IS.fullmatch(op):
            return function(list(inputs))
        if op in ("Cast", "CastLike"):
            (plain,) = function(list(inputs))
            return [plain] if plain is inputs[0] else function([self._widened(inputs[0]), *inputs[1:]])
        results = function([self._widened(item) for item in inputs])
        return [self._narrowed(item) for item in results] if floats[0].dtype == np.float16 else results

    def _widened(self, item: Any) -> Any:
        if not isinstance(item, Value) or item.dtype != np.float16:
            return item
        if item.data is not None and item not in self._wide:
            self._wide[item] = cast(item, np.float32)
        return self._wide.get(item) or cast(item, np.float32)

    def _narrowed(self, item: Any) -> Any:
        if isinstance(item, Counted):
            return replace(item, buffer=self._narrowed(item.buffer))
        if not isinstance(item, Value) or (item.dtype != np.float32 and not item.quant):
            return item
        narrow = cast(item, np.float16)
        self._wide[narrow] = item
        return narrow
