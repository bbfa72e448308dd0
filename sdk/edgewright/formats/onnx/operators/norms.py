"""Normalisations."""

from edgewright.formats.onnx.functions import UseFunctionBody
from edgewright.formats.onnx.operators.pooling import lp_norm
from edgewright.formats.onnx.operators.reductions import total
from edgewright.formats.onnx.registry import onnx_op, real_type, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir import norms
from edgewright.ir.formula import Term
from edgewright.ir.graph import Value
from edgewright.ir.linear import Window, pool
from edgewright.ir.reductions import mean


@onnx_op("BatchNormalization")
def batch_norm(
    x: Value,
    *terms: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    scale, bias, centre, variance = (e.cast(term, real_type(x)) for term in terms)
    shape = scale.shape + (1,) * (x.rank - 1 - scale.rank)
    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        deviation = e.sub(x, mean(x, axes))
        batch = [m.reshape(mean(y, axes), scale.shape) for y in (x, e.mul(deviation, deviation))]
        pairs = zip((centre, variance), batch, strict=True)
        running = [(Term(old) * momentum + Term(new) * (1 - momentum)).value for old, new in pairs]
        centre, variance = batch
    factor = e.div(scale, e.sqrt(e.add(variance, epsilon)))
    shift = e.sub(bias, e.mul(centre, factor))
    return [e.add(e.mul(x, m.reshape(factor, shape)), m.reshape(shift, shape)), *running]


@onnx_op("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Value:
    if outputs > 1:
        raise UseFunctionBody
    return norms.layer_norm(x, scale, bias, epsilon, axis)


@onnx_op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    return norms.rms_norm(e.cast(x, real_type(scale)) if not x.quant else x, scale, epsilon, axis)


@onnx_op("InstanceNormalization")
def instance_norm(
    x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5, groups: int | None = None
) -> Value:
    image = m.reshape(x, (*x.shape, 1)) if x.rank == 2 else x
    return m.reshape(norms.instance_norm(image, scale, bias, epsilon, groups), x.shape)


@onnx_op("GroupNormalization")
def group_norm(x: Value, *terms: Value, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    # Before opset 21, the scale and the bias have one element a group.
    scale, bias = (
        m.reshape(m.expand(m.reshape(term, (-1, 1)), (term.size, x.shape[1] // term.size)), [-1])
        for term in terms
    )
    return instance_norm(x, scale, bias, epsilon=epsilon, groups=num_groups)


@onnx_op("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    supported(p in (1, 2), f"p = {p}")
    norm = lp_norm(x, p, lambda powers: total(powers, [axis]))
    return e.where(e.equal(norm, 0), 0, e.div(x, norm))


@onnx_op("MeanVarianceNormalization")
def mean_variance_norm(x: Value, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    deviation = e.sub(x, mean(x, axes))
    return e.div(deviation, e.add(e.sqrt(mean(e.mul(deviation, deviation), axes)), epsilon))


@onnx_op("LRN")
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    # The channels become a spatial axis, so that a pool sums their neighbours.
    squares = m.reshape(e.mul(x, x), (*x.shape[:2], 1, -1))
    window = Window.of((size, 1), pads=[((size - 1) // 2, size // 2), (0, 0)])
    sums = m.reshape(pool(squares, "sum", window, channels_last=True), x.shape)
    return e.div(x, e.power(e.add(e.mul(sums, alpha / size), bias), beta))
