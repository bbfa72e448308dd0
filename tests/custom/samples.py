"""Kernels as a user would write them."""

import math

import edgewright as ew
from edgewright import Tensor, block_size
from edgewright import language as el

M, N, K = block_size(), block_size(), block_size()


def in_runs(*tensors):
    return [tensor.tile((N,)) for tensor in tensors]


def added(x, y, out):
    out[...] = x + y


add = ew.make(in_runs, added, [Tensor("...")] * 3)


def in_rows(*tensors):
    return [tensor.tile((M, -1)) for tensor in tensors]


def normalised(x, out):
    powers = el.exp(x - el.max(x, 1, keepdims=True))
    out[...] = powers * (1 / el.sum(powers, 1, keepdims=True))


softmax = ew.make(in_rows, normalised, [Tensor("... n")] * 2)


def rows_and_weight(x, weight, out):
    x, out = in_rows(x, out)
    return x, weight.unsqueeze(0).tile((1, -1)).expand(x.shape), out


def rms_normalised(x, weight, out, eps=1e-6):
    out[...] = x * el.rsqrt(el.mean(x * x, 1, keepdims=True) + eps) * weight


rms_norm = ew.make(rows_and_weight, rms_normalised, (Tensor("... n"), Tensor("n"), Tensor("... n")))


def for_product(a, b, out, m=M, n=N, k=K):
    out = out.tile((m, n))
    a = a.tile((m, k)).tile((1, -1)).expand(out.shape).squeeze(0, level=1)
    b = b.tile((k, n)).tile((-1, 1)).expand(out.shape).squeeze(1, level=1)
    return a, b, out


def product(a, b, out):
    total = el.zeros(out.shape)
    for k in range(a.shape[0]):
        total += el.dot(a[k], b[k])
    out[...] = total


matmul = ew.make(for_product, product, (Tensor("m k"), Tensor("k n"), Tensor("m n")))


def as_product(x, w, out, stride=1, padding=0, dilation=1, m=M, n=N, k=K):
    x = x.pad([(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = x.tile((1, *w.shape[1:]), (-1, -1, stride, stride), (1, 1, dilation, dilation))
    patches = windows.ravel().flatten(0, 5).flatten(1).permute((1, 0))
    w, patches, out = for_product(w.flatten(1), patches, out.permute((1, 0, 2, 3)).flatten(1), m, n, k)
    return patches, w, out


def convolved(patches, w, out):
    total = el.zeros(out.shape)
    for k in range(w.shape[0]):
        total += el.dot(w[k], patches[k])
    out[...] = total


def conv_shape(x, w, stride=1, padding=0, dilation=1):
    sizes = (
        (n + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
        for n, taps in zip(x[2:], w[2:], strict=True)
    )
    return x[0], w[0], *sizes


conv = ew.make(as_product, convolved, (Tensor("n c h w"), Tensor("o c r s"), Tensor("n o p q")), conv_shape)


def by_heads(q, k, v, out, m=M, n=N):
    q, out = (each.tile((1, m, -1)).squeeze(0, level=1) for each in (q, out))
    k, v = (
        each.tile((1, n, -1)).tile((1, -1, 1)).expand(q.shape).flatten(level=1).squeeze(0, level=2)
        for each in (k, v)
    )
    return q, k, v, out


def attended(q, k, v, out, causal=False):
    scaled = q * (1 / math.sqrt(q.shape[1]))
    top, weight, total = el.full((q.shape[0], 1), -math.inf), el.zeros((q.shape[0], 1)), el.zeros(out.shape)
    for i in range(k.shape[0]):
        scores = el.dot(scaled, k[i].T)
        if causal:
            scores = el.where(q.offsets(1) >= k[i].offsets(1).T, scores, -math.inf)
        higher = el.maximum(top, el.max(scores, 1, keepdims=True))
        powers, fade = el.exp(scores - higher), el.exp(top - higher)
        weight = weight * fade + el.sum(powers, 1, keepdims=True)
        total = total * fade + el.dot(powers, v[i])
        top = higher
    out[...] = total / weight


attention = ew.make(
    by_heads, attended, (Tensor("... t d"), Tensor("... s d"), Tensor("... s e"), Tensor("... t e"))
)
