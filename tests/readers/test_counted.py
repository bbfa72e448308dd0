"""Tensors whose size depends on the data, beside onnxruntime and torch."""

import warnings

import numpy as np
import onnx
import pytest
import torch

import edgewright as ew
from edgewright.formats.onnx.counted import trimmed
from edgewright.formats.onnx.reader import read_onnx
from edgewright.ir import Graph, constant, evaluate, placeholder
from edgewright.ir.rewrite import decompose
from edgewright.ir.suppression import suppress
from readers.onnx_text import RANDOM, Example, check, normal

pytestmark = pytest.mark.slow
f32 = np.float32
NUMBERS = {"ZERO": [0], "ONE": [1], "TWO": [2], "THREE": [3], "NINE": [9], "LAST": [-1], "BACK": [-2]}
NUMBERS |= {"END": [2**63 - 1], "I0": 0, "I1": 1}
# `rows` is [n, 4], and `some` is [k, 4].
FILTERS = """rows = Compress <axis=0> (x, mask) some = Compress <axis=0> (x, other)
             shape = Shape(rows) n = Slice(shape, ZERO, ONE) """
USES = [
    "y = Shape(rows) y1 = Size(rows)",
    "width = Slice(shape, ONE, TWO) y = Reshape(x, width2) width2 = Concat <axis=0> (width, LAST)",
    "y = ReduceSum(rows, ZERO) y1 = ReduceProd(rows, ZERO) y2 = ReduceMin(rows) y3 = ReduceL2(rows, ONE)",
    "y = Softmax <axis=0> (rows) y1 = LogSoftmax(rows) y2 = CumSum <reverse=1> (rows, I0)",
    "y = Elu(rows) y1 = Celu(rows) y2 = Sigmoid(rows)",
    "y = Concat <axis=0> (rows, x, some) y1 = Concat <axis=1> (rows, rows)",
    "again = Compress <axis=0> (x, mask) y = Mul(rows, again)",
    "k = Min(n, THREE) y, y1 = TopK <axis=0> (rows, k) y2, y3 = TopK <axis=0, largest=0> (x, k)",
    "y = Slice(rows, ONE, THREE) y1 = Slice(rows, BACK, END) y2 = Slice(rows, ONE, LAST, ZERO, TWO)",
    "y = Slice(x, n, END) y1 = Slice(x, ONE, n) y2 = Slice(rows, NINE, END)",
    "y = ConstantOfShape <value=float[1] {3}> (shape) one = Slice(x, ZERO, ONE) y1 = Expand(one, shape)",
    "count = Squeeze(n) y = Range(I1, count, I1)",
    "y = Reshape(rows, LAST) y1 = Flatten <axis=0> (rows) s = Concat <axis=0> (LAST, TWO) y2 = Reshape(y, s)",
    "more = Sub(NINE, n) pads = Concat <axis=0> (ZERO, ONE, more, ZERO) y = Pad(rows, pads)",
    "fewer = Sub(TWO, n) pads = Concat <axis=0> (ONE, ZERO, fewer, ZERO) y = Pad(rows, pads)",
    "z = Cast <to=1> (I0) up = Greater(rows, z) i = NonZero(up) t = Transpose(i) y = GatherND(rows, t)",
    "i = NonZero(mask) t = Transpose(i) new = Neg(rows) y = ScatterND(x, t, new)",
    "i = NonZero(mask) t = Transpose(i) e = Expand(t, shape) r = Abs(rows) y = ScatterElements(x, e, r)",
    "w = Transpose(x) y = MatMul(rows, w) y1 = Gemm <transB=1> (rows, x)",
    """none = Equal(n, ZERO) y = If <then_branch = a () => (float[1,4] r) { r = Slice(x, ZERO, ONE) },
       else_branch = b () => (float[N,4] r) { last = Gather(rows, LAST) r = Sub(rows, last) }> (none)""",
]
NEEDING_ROWS = [
    "y = ReduceMean(rows, ZERO) y1 = ArgMax(rows) y2 = ArgMin(rows) y3 = ReduceMax(rows)",
    "y = Gather(rows, BACK) y1, y2 = TopK <axis=0> (rows, TWO) y3, y4 = TopK(rows, TWO)",
    "s = Concat <axis=0> (n, LAST, TWO) y = Reshape(rows, s)",
]


def filtered(nodes, mask):
    arrays = {"x": normal(7, 4) - 1, "mask": np.array(mask, bool), "other": np.arange(7) % 3 == 1}
    return Example(FILTERS + nodes, **arrays, **NUMBERS)


def test_operators_on_filtered_rows():
    check({nodes: filtered(nodes, [0, 1, 1, 0, 1, 0, 1]) for nodes in USES + NEEDING_ROWS})


@pytest.mark.parametrize("mask", [[0] * 7, [1] * 7, [0, 0, 0, 0, 0, 0, 1]])
def test_with_no_row_one_row_and_all(mask):
    for nodes in USES:
        example = filtered(nodes, mask)
        graph = read_onnx(example.model)
        ours = trimmed(graph, evaluate(graph, example.inputs)).values()
        for y, expected in zip(ours, example.expected(), strict=True):
            np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6, err_msg=nodes, strict=True)


def test_sizes_that_cancel_are_fixed():
    graph = read_onnx(filtered(USES[13], [1] * 7).model)
    assert (graph.outputs["y"].shape, graph.counts) == ((9, 5), {})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather(rows, THREE)",
        "y = Add(rows, some)",
        "y, y1 = TopK <axis=0> (rows, NINE)",
        "s = Concat <axis=0> (TWO, TWO) y = Reshape(rows, s)",
    ],
)
def test_a_run_fails_where_the_source_would(nodes):
    example = filtered(nodes, [1, 1, 1, 0, 0, 0, 0])
    with pytest.raises(ew.EdgeError, match="outside"):
        evaluate(read_onnx(example.model), example.inputs)


def random_boxes(*shape):
    corners = RANDOM.uniform(0, 10, (*shape, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(1, 6, (*shape, 2))], -1).astype(f32)


def test_suppression_means_what_it_decomposes_to():
    arrays = {"boxes": random_boxes(2, 30), "scores": normal(2, 3, 30).round(1)}
    inputs = {name: placeholder(x.shape) for name, x in arrays.items()}
    terms = constant(6), constant(f32(0.2)), constant(f32(0.5))
    graph = Graph(inputs, dict(zip("ab", suppress(*inputs.values(), *terms, 8), strict=True)))
    np.testing.assert_equal(evaluate(graph, arrays), evaluate(decompose(graph, lambda _: False), arrays))


class Suppress(torch.autograd.Function):
    """Exports as torchvision's `nms` does."""

    @staticmethod
    def forward(_, boxes, scores):
        return scores.argsort()

    @staticmethod
    def symbolic(g, boxes, scores):
        def known(*numbers):
            return g.op("Constant", value_t=torch.tensor(numbers))

        batched = g.op("Unsqueeze", boxes, known(0)), g.op("Unsqueeze", scores, known(0, 1))
        found = g.op("NonMaxSuppression", *batched, known(2**63 - 1), known(0.3))
        return g.op("Squeeze", g.op("Gather", found, known(2), axis_i=1), known(1))


class ByClass(torch.nn.Module):
    """The best boxes of each class, joined, and kept apart by an offset."""

    def forward(self, boxes, scores):
        parts = []
        for label in range(scores.shape[1]):
            good = scores[:, label] > 0.5
            score = scores[:, label][good]
            score, order = score.topk(torch.minimum(torch._shape_as_tensor(score)[0], torch.tensor(8)))
            parts.append((boxes[good][order], score, torch.full_like(score, label)))
        boxes, scores, labels = map(torch.cat, zip(*parts, strict=True))
        keep = Suppress.apply(boxes + (labels * (boxes.max() + 1))[:, None], scores)[:10]
        return boxes[keep], scores[keep], labels[keep]


class Padded(torch.nn.Module):
    """A fixed number of rows for each image."""

    def forward(self, boxes, scores):
        out = torch.zeros(1, 20, 6)
        score, label = scores.max(-1)
        good = score > 0.5
        boxes, score, label = boxes[good], score[good], label[good]
        keep = Suppress.apply(boxes + label.view(label.shape[0], 1).expand(label.shape[0], 4) * 99, score)[
            :20
        ]
        rows = torch.cat([boxes[keep], score[keep].view(-1, 1), label[keep].view(-1, 1).float()], -1)
        out[0] = torch.nn.functional.pad(rows, (0, 0, 0, 20 - rows.shape[0]))
        return out


def test_detectors_that_filter_by_score(tmp_path):
    examples = {}
    for head in (ByClass, Padded):
        for shift in (0, -1.5):
            example = examples[head, shift] = Example(
                "", boxes=random_boxes(40), scores=normal(40, 3) + shift
            )
            arguments, path = tuple(map(torch.tensor, example.inputs.values())), tmp_path / "head.onnx"
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(head(), arguments, path, input_names=list(example.inputs), dynamo=False)
            example.model = onnx.load(path)
    check(examples)


def test_boolean_masks_in_a_torch_module():
    class Masked(torch.nn.Module):
        def forward(self, x):
            rows = x[x[:, 0] > 0]
            return torch.cat([rows, -rows]).softmax(0), rows.sum(0), torch.ones_like(rows)

    x = torch.tensor(normal(9, 4))
    model = ew.load(Masked(), example_inputs=(x,))
    with ew.build(model).open() as session:
        outputs = trimmed(model.graph, session.run({"x": x.numpy()}))
    for ours, theirs in zip(outputs.values(), Masked()(x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_sizes_that_depend_on_the_data():
    boxes = random_boxes(2, 60)
    detector = """found = NonMaxSuppression(boxes, scores, MOST, IOU, LEAST)
                  column = Gather <axis=1> (found, TWO) kept = Squeeze(column, ONE)
                  first = Gather(boxes, ZERO) picked = Gather(first, kept) y = Mul(picked, IOU)
                  classes = Slice(found, ONE, TWO, ONE) real = Cast <to=1> (classes)
                  y1 = Concat <axis=1> (y, real)"""
    terms = {"MOST": [7], "IOU": f32([0.3]), "LEAST": f32([0.2]), "ZERO": 0, "ONE": [1], "TWO": [2]}
    check(
        {
            "detector": Example(detector, boxes=boxes, scores=normal(2, 3, 60), **terms),
            "mask": Example(
                "m = Greater(x, Z) i = NonZero(m) t = Transpose(i) y = GatherND(x, t)",
                x=normal(4, 5),
                Z=f32(0),
            ),
            "halves": Example(
                "y = Compress(x, c)", reference=True, x=np.float16([1, 2, 3]), c=[True, False, True]
            ),
            "none": Example("y = NonZero(x)", x=np.zeros((2, 3), f32)),
            "unique": Example("y, y1, y2, y3 = Unique <sorted=0> (x)", x=RANDOM.integers(0, 9, 50)),
        }
    )
