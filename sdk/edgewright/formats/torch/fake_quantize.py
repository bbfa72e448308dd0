"""Modules that were trained with torch's fake quantization, which its exporter cannot take as they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from edgewright.errors import UnsupportedError


@contextmanager
def frozen(module: torch.nn.Module) -> Iterator[None]:
    """For a while, each fake quantizer keeps its present scale, and exports as a QDQ pair."""
    # torch and torchao each have a class of this name.
    fakes = {
        name: part
        for name, part in module.named_modules()
        if any(kind.__name__ == "FakeQuantizeBase" for kind in type(part).__mro__)
        and "forward" not in vars(part)
    }
    try:
        for name, fake in fakes.items():
            fake.forward = _forward(fake, weights=name.endswith("weight_fake_quant"))
        yield
    finally:
        for fake in fakes.values():
            vars(fake).pop("forward", None)


def _forward(fake: Any, weights: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    if not int(fake.fake_quant_enabled):
        return lambda x: x
    low, high = fake.activation_post_process.quant_min, fake.activation_post_process.quant_max
    scale, zero = fake.scale.detach().float().clone(), fake.zero_point.detach().round().int()
    types = (torch.int8, torch.uint8, torch.int16)
    dtype = next((t for t in types if torch.iinfo(t).min <= low and high <= torch.iinfo(t).max), None)
    if dtype is None:
        raise UnsupportedError(f"fake quantization to the range {low} to {high} does not fit 16 bits")
    if low == 0 and dtype == torch.int8:
        dtype = torch.uint8
    axis = fake.ch_axis if scale.numel() > 1 else 0
    operands = [term.squeeze() for term in (scale, zero.to(dtype))]
    ends = [(limit - zero) * scale for limit in (low, high)]
    narrow = (low, high) != (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    floats = [end.item() for end in ends] if scale.numel() == 1 else None

    def forward(x: torch.Tensor) -> torch.Tensor:
        if not torch.compiler.is_exporting():
            if floats:
                return torch.fake_quantize_per_tensor_affine(x, scale.item(), int(zero), low, high)
            return torch.fake_quantize_per_channel_affine(x, scale, zero, axis, low, high)
        shape = [-1 if each == axis % x.ndim else 1 for each in range(x.ndim)]
        if (
            weights
        ):  # the largest lies half-way between two steps, where ONNX's division could round otherwise
            x = (x * (1 / scale.reshape(shape))).round() * scale.reshape(shape)
        if narrow:
            x = x.clamp(*floats) if floats else x.clamp(ends[0].reshape(shape), ends[1].reshape(shape))
        for op, result in (("QuantizeLinear", dtype), ("DequantizeLinear", torch.float32)):
            x = torch.onnx.ops.symbolic(op, (x, *operands), {"axis": axis}, dtype=result, shape=x.shape)
        return x

    return forward
