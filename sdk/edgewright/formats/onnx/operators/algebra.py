"""Einsum and determinants."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgewright.formats.onnx.operators.indexing import positions
from edgewright.formats.onnx.registry import like, onnx_op
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.control import loop
from edgewright.ir.formula import Term, at, index_map
from edgewright.ir.graph import Value, constant
from edgewright.ir.linear import matmul
from edgewright.ir.operator import require
from edgewright.ir.ordering import top
from edgewright.ir.reductions import reduce

Labelled = tuple[Value, list[str]]  # a tensor, and a label for each axis


def _labels(text: str, rank: int) -> list[str]:
    """The axes that "..." stands for are labelled by their distance from its end."""
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after) if dots else 0
    return [*before, *(str(index) for index in range(-hidden, 0)), *after]


def _arranged(x: Value, labels: list[str], *groups: Sequence[str]) -> Value:
    """One axis for each group of labels."""
    sizes = dict(zip(labels, x.shape, strict=True))
    moved = m.transpose(x, [labels.index(label) for group in groups for label in group])
    return m.reshape(moved, [math.prod(sizes[label] for label in group) for group in groups])


def _keeping(x: Value, labels: list[str], needed: Sequence[str]) -> Labelled:
    """Takes diagonals, and sums over the axes that nothing later needs."""
    sizes = dict(zip(labels, x.shape, strict=True))
    if len(sizes) < len(labels):
        whole, repeated, labels = x, labels, list(sizes)
        x = index_map(sizes.values(), lambda *i: at(whole, *(i[labels.index(label)] for label in repeated)))
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = [label for label in labels if label in needed]
    return m.reshape(reduce(x, "sum", summed) if summed else x, [sizes[label] for label in kept]), kept


@onnx_op("Einsum")
def einsum(*inputs: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(text, x.rank) for text, x in zip(left.split(","), inputs, strict=True)]
    uses = Counter(label for labels in terms for label in labels)
    hidden = sorted((label for label in uses if not label.isalpha()), key=int)
    once = sorted(label for label in uses if label.isalpha() and uses[label] == 1)
    wanted = _labels(right, len(right.replace("...", "")) + len(hidden)) if arrow else hidden + once
    sizes: dict[str, int] = {}
    for x, labels in zip(inputs, terms, strict=True):
        sizes |= {label: n for label, n in zip(labels, x.shape, strict=True) if sizes.get(label, 1) == 1}
    operands = [(m.expand(x, map(sizes.__getitem__, t)), t) for x, t in zip(inputs, terms, strict=True)]
    a, own = operands[0]
    for index, (b, other) in enumerate(operands[1:], 2):
        later = wanted + [label for labels in terms[index:] for label in labels]
        (a, own), (b, other) = _keeping(a, own, later + other), _keeping(b, other, later + own)
        batch = [label for label in own if label in other and label in later]
        summed = [label for label in own if label in other and label not in later]
        rows, columns = [x for x in own if x not in other], [x for x in other if x not in own]
        product = matmul(_arranged(a, own, batch, rows, summed), _arranged(b, other, batch, summed, columns))
        own = batch + rows + columns
        a = m.reshape(e.cast(product, b.dtype), [sizes[label] for label in own])
    return _arranged(*_keeping(a, own, wanted), *([label] for label in wanted))


@onnx_op("Det")
def determinant(x: Value) -> Value:
    """Gaussian elimination, with the largest pivot of each column."""
    size = x.shape[-1]
    require(x.shape[-2] == size, f"matrices of {list(x.shape[-2:])} are not square")
    batch = math.prod(x.shape[:-2])

    def eliminate(step: Value, matrices: Value, product: Value) -> list[Value]:
        column = e.where(e.less(positions(size), step), -1, e.absolute(m.gather(matrices, step, 2)))
        best, k = top(column, 1, largest=True), Term(step)

        def pivot(n: Term) -> Term:
            return at(matrices, n, at(best, n, 0), k)

        def element(n: Term, i: Term, j: Term) -> Term:
            row = i.equals(at(best, n, 0)).choose(k, i)
            factor = pivot(n).equals(0).choose(0, at(matrices, n, row, k) / pivot(n))
            return at(matrices, n, row, j) - factor * at(matrices, n, at(best, n, 0), j)

        signed = index_map([batch], lambda n: at(best, n, 0).equals(k).choose(pivot(n), -pivot(n)))
        return [constant(True), index_map(matrices.shape, element), e.mul(product, signed)]

    start = [m.reshape(x, (batch, size, size)), like(x, np.ones(batch))]
    return m.reshape(loop(eliminate, start, size)[2], x.shape[:-2])
