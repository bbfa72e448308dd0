"""How large a model may be. Each limit is far above real models, and is checked before memory is spent."""

import math

from edgewright.errors import InputError
from edgewright.ir.graph import DType, Shape

MAX_NODES = 1_000_000  # read in all, with functions inlined and loops unrolled
MAX_NESTING = 32  # subgraphs and functions inside each other
MAX_UNROLLED_STEPS = 4096  # of a loop whose shapes change as it runs
MAX_WINDOW = 2**20  # a filter's size, stride, dilation or padding, along one axis
MAX_RANK = 32
MAX_TENSOR_BYTES = 2**31 - 1


class LimitError(InputError):
    """A model past one of the limits above."""


def check_tensor(shape: Shape, dtype: DType, name: str = "") -> None:
    tensor = f"tensor {name!r}" if name else "a tensor"
    if len(shape) > MAX_RANK:
        raise LimitError(f"{tensor} has {len(shape)} axes; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise LimitError(f"{tensor} has a negative size: {list(shape)}")
    # An empty tensor is held to the limit too, since its other axes still size loops and tables.
    size = math.prod(max(size, 1) for size in shape) * dtype.itemsize
    if size > MAX_TENSOR_BYTES:
        raise LimitError(
            f"{tensor} of {dtype}{list(shape)} takes {size / 2**30:,.1f} GiB; the limit is 2 GiB"
        )
