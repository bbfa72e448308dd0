"""Generators of C kernels, specialised to their shapes."""

# Importing a module of kernels registers them.
from edgewright.kernels import (  # noqa: F401
    attention,
    control,
    copies,
    formula,
    matmul,
    norms,
    ordering,
    patches,
    recurrent,
    reduce,
    resize,
    softmax,
    transpose,
)
