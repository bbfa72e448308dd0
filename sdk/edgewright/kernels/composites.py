"""The kernels of the composite operators. Importing a module registers its kernels."""

from edgewright.kernels import attention, matmul, norms, recurrent, resize, softmax, transpose

__all__ = ["attention", "matmul", "norms", "recurrent", "resize", "softmax", "transpose"]
