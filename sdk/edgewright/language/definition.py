"""A kernel as it was made, its use on tensors of known shapes, and its meaning in NumPy."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from edgewright.ir.graph import Array, Shape, Value, constant, placeholder
from edgewright.ir.linear import macs
from edgewright.ir.operator import require
from edgewright.language.application import Application
from edgewright.language.places import Machine, Names, Place
from edgewright.language.refusals import KernelError, Line, blaming, calling_line
from edgewright.language.tensor import ANY_AXES, BlockSize, Sizer, Tensor, largest, sizer
from edgewright.language.trace import Trace, mean_cost
from edgewright.simd.index import Index

TRIAL_ELEMENTS = (20_000, 60_000)
REGISTERED: dict[str, Definition] = {}  # by the operator's name


class _Disagreement(KernelError):
    """Of outer shapes, where no sizes could make up for it."""


def _halves(size: BlockSize, length: int, last: bool) -> int:
    """Sizes that give both an interior and an edge."""
    return size.candidates[-1] if size.candidates else length // 2 + 1


def _options_of(function: Callable[..., Any], skipped: int) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[skipped:])


class Definition:
    def __init__(
        self,
        arrangement: Callable[..., Any],
        application: Callable[..., None],
        tensors: Sequence[Tensor],
        shapes: Callable[..., Any] | None,
    ) -> None:
        self.line = calling_line()
        with blaming(self.line):
            listed = isinstance(tensors, Sequence) and all(isinstance(each, Tensor) for each in tensors)
            require(listed, "`tensors` is a tuple of Tensors, one for each input and output")
            self.arrangement, self.tensors, self.shapes = arrangement, tuple(tensors), shapes
            self.application = Application(application, len(tensors))
            self.name = self.application.function.__name__
            self.names = self.application.tensors
            self.inputs = len(tensors) - len(self.application.outputs)
            self.options = {
                function: _options_of(function, self.inputs if function is shapes else len(tensors))
                for function in (arrangement, application, shapes)
                if function
            }
        self._try_out()

    def __reduce__(self) -> tuple[Any, ...]:
        """Cached graphs name the operator; the cache's key has made sure that its kernel is the same."""
        return _registered, (next(name for name, each in REGISTERED.items() if each is self),)

    def _try_out(self) -> None:
        """Open sizes get stand-ins. A fault that all of those show in the same words is always there."""
        if any(each.default is each.empty for own in self.options.values() for each in own.values()):
            return
        rank, faults = max(1, *(len(tensor.axes) for tensor in self.tensors)), []
        small, large = (int(elements ** (1 / rank)) for elements in TRIAL_ELEMENTS)
        # Neighbouring sizes leave different remainders, whatever the block.
        for size in (small, small + 1, small + 2, large + 3):
            shapes = [tuple(size if isinstance(n, str) else n for n in each.axes) for each in self.tensors]
            try:
                Call(self, tuple(shapes), ()).check()
                return
            except KernelError as error:
                faults.append(error)
        names = [axis for tensor in self.tensors for axis in set(tensor.axes) if isinstance(axis, str)]
        tied = all(name and names.count(name) > 1 for name in names)  # so the stand-ins break no relation
        # The user's own checks are about sizes, whatever their words.
        own = isinstance(faults[0].__cause__, AssertionError | ValueError | LookupError | ArithmeticError)
        same = len(set(map(str, faults))) == 1 and not (own and names)
        if same or (tied and all(isinstance(fault, _Disagreement) for fault in faults)):
            raise faults[0]

    def given(self, function: Callable[..., Any], options: Names) -> Names:
        return {name: value for name, value in options.items() if name in self.options[function]}

    def bind(self, shapes: Sequence[Shape], options: Names) -> Call:
        """`shapes` are those of the inputs, or of the outputs too."""
        for name in options:
            require(any(name in own for own in self.options.values()), f"the kernel has no option {name!r}")
        inputs = ", ".join(self.names[: self.inputs])
        require(
            len(shapes) in (self.inputs, len(self.names)),
            f"the kernel takes {inputs}, not {len(shapes)} inputs",
        )
        sizes: dict[str, Shape] = {}
        for name, tensor, shape in zip(self.names, self.tensors, shapes, strict=False):
            _match(name, tensor, shape, sizes)
        if len(shapes) == self.inputs:
            return self.bind([*shapes, *self._output_shapes(shapes, sizes, options)], options)
        call = Call(self, tuple(shapes), Call.frozen(options))
        call.check()
        return call

    def _output_shapes(self, inputs: Sequence[Shape], sizes: dict[str, Shape], options: Names) -> list[Shape]:
        outputs = self.tensors[self.inputs :]
        with blaming(self.line):
            if self.shapes:
                found = self.shapes(*inputs, **self.given(self.shapes, options))
                shapes = [tuple(map(int, shape)) for shape in (found if len(outputs) > 1 else [found])]
                require(len(shapes) == len(outputs), f"`shapes` must give {len(outputs)} shapes")
                return shapes
            named = all(isinstance(axis, int) or axis in sizes for tensor in outputs for axis in tensor.axes)
            require(
                named, 'the shape of an output is open; name its axes as in Tensor("m n"), or pass `shapes`'
            )
        return [
            sum((sizes[n] if isinstance(n, str) else (n,) for n in tensor.axes), ()) for tensor in outputs
        ]


def _registered(name: str) -> Definition:
    return REGISTERED[name]


def _frozen(option: Any) -> Any:
    option = option.tolist() if isinstance(option, np.ndarray | np.generic) else option
    require(isinstance(option, Hashable | list), f"a {type(option).__name__} cannot be a kernel's option")
    return tuple(map(_frozen, option)) if isinstance(option, list | tuple) else option


def _parts(tensor: Tensor, shape: Shape) -> list[Shape]:
    """The sizes that each of the tensor's axes stands for."""
    if tensor.axes[:1] != (ANY_AXES,):
        return [(size,) for size in shape]
    leading = max(0, len(shape) - len(tensor.axes) + 1)
    return [shape[:leading], *((size,) for size in shape[leading:])]


def _match(name: str, tensor: Tensor, shape: Shape, sizes: dict[str, Shape]) -> None:
    parts = _parts(tensor, shape)
    require(
        len(parts) == len(tensor.axes), f"{name} is {shape}, but the kernel takes {len(tensor.axes)} axes"
    )
    require(all(size > 0 for size in shape), f"{name} is {shape}, but a kernel cannot take an empty tensor")
    for axis, part in zip(tensor.axes, parts, strict=True):
        if axis != "":
            wanted = sizes.setdefault(axis, part) if isinstance(axis, str) else (axis,)
            require(
                part == wanted,
                f"{name} is {shape}, but its axis {axis!r} must be {'x'.join(map(str, wanted))}",
            )


@dataclass(frozen=True)
class Call:
    definition: Definition
    shapes: tuple[Shape, ...]  # of the inputs and the outputs
    options: tuple[tuple[str, Any], ...]

    @staticmethod
    def frozen(options: Names) -> tuple[tuple[str, Any], ...]:
        return tuple((name, _frozen(options[name])) for name in sorted(options))

    def arrange(self, size_of: Sizer) -> Arranged:
        """`size_of` is asked once for each open size."""
        own, sizes = self.definition, dict[BlockSize, int]()
        sources = [
            Tensor([math.prod(part) for part in _parts(tensor, shape)], tensor.other)
            for tensor, shape in zip(own.tensors, self.shapes, strict=True)
        ]
        code = getattr(getattr(own.arrangement, "func", own.arrangement), "__code__", None)
        line = Line(code.co_filename, code.co_firstlineno) if code else own.line
        for source in sources:
            source.line = line
        token = sizer.set(lambda size, *axis: sizes.get(size) or sizes.setdefault(size, size_of(size, *axis)))
        try:
            with blaming(line):
                tensors = own.arrangement(*sources, **own.given(own.arrangement, dict(self.options)))
                listed = (
                    isinstance(tensors, Sequence) and [getattr(t, "origin", t) for t in tensors] == sources
                )
                require(
                    listed, f"the arrangement must return {', '.join(own.names)}, arranged, in that order"
                )
        finally:
            sizer.reset(token)
        return Arranged(self, tuple(tensors))

    def check(self) -> None:
        self.arrange(_halves).check()

    @cached_property
    def macs(self) -> int:
        arranged = self.arrange(largest)
        statements = arranged.trace([placeholder(shape) for shape in self.shapes]).statements
        return round(math.prod(arranged.outer) * mean_cost(statements, macs))

    def evaluate(self, *arrays: Array) -> list[Array]:
        """In NumPy, block by block. Open sizes are as large as can be, unlike those of compiled code."""
        arranged = self.arrange(largest)
        outputs = [np.full(shape, np.nan, np.float32) for shape in self.shapes[len(arrays) :]]
        data = [constant(np.ravel(array), np.float32) for array in (*arrays, *outputs)]
        for index in np.ndindex(arranged.outer):
            arranged.run(_NumPy(), index, data)
        return outputs


@dataclass(frozen=True)
class Arranged:
    call: Call
    tensors: tuple[Tensor, ...]

    @cached_property
    def outer(self) -> Shape:
        names, last = self.call.definition.names, self.tensors[-1]
        for name, tensor in zip(names, self.tensors, strict=True):
            if tensor.shape != last.shape and tensor.source_shape:  # every block sees a scalar
                ranks = f"{name} has {len(tensor.shape)} outer axes, and {names[-1]} has {len(last.shape)}"
                why = f"the outer shapes disagree: {ranks}"
                if len(tensor.shape) == len(last.shape):
                    why = (
                        f"the outer shapes disagree: {name} of {tensor.source_shape} makes {tensor.shape} "
                        f"blocks, and {names[-1]} of {last.source_shape} makes {last.shape}"
                    )
                # Windows leave out what is over at the end, so they may agree for sizes that divide.
                kind = KernelError if tensor.windowed or last.windowed else _Disagreement
                raise kind(tensor.line.quoted(why))
        return last.shape

    def check(self) -> None:
        own, _ = self.call.definition, self.outer
        for name, tensor in list(zip(own.names, self.tensors, strict=True))[own.inputs :]:
            indices = tensor.indices()
            writes = np.bincount(indices[indices >= 0], minlength=math.prod(tensor.source_shape))
            if writes.max() > 1:
                why = f"two blocks, or two places in one, would write the same element of {name}"
                raise KernelError((tensor.repeating or tensor.line).quoted(why))
            with blaming(tensor.line):
                require(
                    writes.min() > 0,
                    f"no block writes some elements of {name}, which is {tensor.source_shape}",
                )
                require(len(tensor.levels) <= 3, f"{name} is an output, so it can be tiled at most twice")
        self.trace([placeholder(shape) for shape in self.call.shapes], probing=True)

    def trace(self, data: Sequence[Value], probing: bool = False) -> Trace:
        return Trace(self.outer, lambda machine, index: self.run(machine, index, data), probing)

    def run(self, machine: Machine, index: Sequence[Index], data: Sequence[Value]) -> None:
        own, places = self.call.definition, []
        for number, (name, tensor, value) in enumerate(zip(own.names, self.tensors, data, strict=True)):
            path = tuple(index) if tensor.shape == self.outer else (0,) * len(tensor.shape)
            place = Place(machine, name, tensor, value, tensor.strides, tensor.other, path)
            if number >= own.inputs:
                place = replace(place, written=np.zeros(() if place.is_block else place.shape, bool))
            places.append(place)
        application = own.application
        application.run(machine, places, own.given(application.function, dict(self.call.options)))


class _NumPy(Machine):
    """Operators of the IR fold constants at once, so blocks of constants are all that this takes."""

    def is_zero(self, index: Index) -> bool:
        return index == 0

    def _addresses(self, place: Place) -> Array:
        index = [*place.path, *np.indices(place.shape, sparse=True)]
        return np.broadcast_to(place.tensor.addresses(index, place.strides), place.shape)

    def load(self, place: Place) -> Value:
        at = self._addresses(place)
        return constant(np.where(at >= 0, place.data.array[at], place.other), np.float32)

    def store(self, place: Place, value: Value) -> None:
        at = self._addresses(place)
        place.data.array[at[at >= 0]] = value.array[at >= 0]
