"""A model's inputs, with every open dimension pinned."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.onnx.registry import is_plain, numpy_type
from edgewright.ir.graph import Array, Value, constant, placeholder
from edgewright.ir.limits import check_tensor

Dims = list[int | str]  # an open dimension is its name, or "" if it has none


def declared_dims(info: onnx.ValueInfoProto) -> Dims | None:
    """None if even the rank is open."""
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in tensor.shape.dim
    ]


def read_inputs(
    graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]], fixed: Mapping[str, ArrayLike]
) -> tuple[dict[str, Value], list[str]]:
    """A placeholder for each input, or a constant if it is `fixed`; and notes on what was assumed."""
    weights = {tensor.name for tensor in graph.initializer} - fixed.keys()
    infos = {info.name: info for info in graph.input if info.name not in weights}
    for name in (*shapes, *fixed):
        if name not in infos:
            raise InputError(f"the model has no input {name!r}; its inputs are {', '.join(map(repr, infos))}")
    for name, info in infos.items():
        if not info.type.HasField("tensor_type"):
            raise UnsupportedError(f"input {name!r} is not a tensor; export the model with tensors as inputs")
    types = {name: numpy_type(info.type.tensor_type.elem_type) for name, info in infos.items()}
    declared = {name: declared_dims(info) for name, info in infos.items()}
    arrays = {name: _fixed(name, data, types[name], declared[name]) for name, data in fixed.items()}
    given = {**shapes, **{name: array.shape for name, array in arrays.items()}}
    pinned, notes = _pin(declared, given)
    values = {}
    for name, dtype in types.items():
        if name in arrays:
            values[name] = constant(arrays[name])
            continue
        if not is_plain(dtype):
            kind = onnx.TensorProto.DataType.Name(infos[name].type.tensor_type.elem_type).lower()
            raise UnsupportedError(f"input {name!r} is of type {kind}, which is not supported")
        check_tensor(pinned[name], dtype, name)
        values[name] = placeholder(pinned[name], dtype, name)
    return values, notes


def _fixed(name: str, data: ArrayLike, dtype: np.dtype, dims: Dims | None) -> Array:
    try:
        given = np.asarray(data)
        with np.errstate(invalid="ignore"):
            array = given.astype(dtype)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"input {name!r} is {dtype}, and cannot be fixed to {data!r}") from None
    if dtype.kind in "biu" and not np.array_equal(array, given):
        raise InputError(f"input {name!r} is {dtype}, and cannot be fixed to {data!r}")
    if array.ndim == 0 and dims and all(isinstance(size, int) for size in dims):
        check_tensor(shape := tuple(map(int, dims)), dtype, name)
        return np.broadcast_to(array, shape)
    return array


def _pin(
    declared: dict[str, Dims | None], given: Mapping[str, Sequence[int]]
) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    symbols: dict[str, int] = {}
    for name, shape in given.items():
        dims = declared[name]
        if dims is None:
            continue
        pairs = list(zip(dims, shape, strict=False))
        if len(dims) != len(shape) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            raise InputError(f"input {name!r} is {_text(dims)}, so it cannot have the shape {_text(shape)}")
        symbols |= {dim: size for dim, size in pairs if isinstance(dim, str) and dim.strip("?")}
    # The batch is the first axis of a tensor that has others, and whatever is named like it.
    batches = {dims[0] for dims in declared.values() if dims and len(dims) > 1} - {"", "?"}
    named = any("batch" in str(dim).lower() for dims in declared.values() for dim in dims or ())
    pinned, assumed = {}, []
    missing: dict[str, Dims] = {}
    for name, dims in declared.items():
        if name in given:
            pinned[name] = tuple(map(int, given[name]))
            continue
        sizes = [symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in dims or ()]
        for axis, dim in enumerate(sizes):
            first = axis == 0 and len(sizes) > 1
            if isinstance(dim, str) and (
                "batch" in dim.lower() if named and dim else first or dim in batches
            ):
                sizes[axis] = 1
                assumed.append(name)
        if dims is None or any(isinstance(size, str) for size in sizes):
            missing[name] = sizes if dims is not None else ["SHAPE"]
        else:
            pinned[name] = tuple(map(int, sizes))
    if missing:
        raise InputError(_ask_for_shapes(missing))
    notes = [f"The batch size of {', '.join(dict.fromkeys(assumed))} is open, and was set to 1."]
    return pinned, notes if assumed else []


def _ask_for_shapes(missing: dict[str, Dims]) -> str:
    open_dims = [
        f"axis {axis} of {name!r}" + (f" ({dim})" if dim else "")
        for name, dims in missing.items()
        for axis, dim in enumerate(dims)
        if isinstance(dim, str)
    ]
    flags = " ".join("--shape " + shlex.quote(f"{name}={_text(dims)}") for name, dims in missing.items())
    advice = "Pin them, with numbers in place of the capitals:"
    return f"the model leaves sizes open: {', '.join(open_dims)}. {advice}\n  {flags}"


def _text(dims: Sequence[int | str]) -> str:
    return "x".join(str(dim).upper() or "N" for dim in dims) or "a scalar"
