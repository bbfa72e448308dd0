"""The operators' meanings, against torch and ONNX's reference."""

import itertools
import random

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

from edgewright.errors import InputError
from edgewright.ir import constant, placeholder
from edgewright.ir.attention import attention, rotary
from edgewright.ir.conv_transpose import conv_transpose, swap_filter
from edgewright.ir.linear import Window, average_pool, conv, macs, matmul, pool
from edgewright.ir.movement import transpose
from edgewright.ir.norms import instance_norm, layer_norm, rms_norm
from edgewright.ir.operator import apply
from edgewright.ir.recurrent import gru, lstm
from edgewright.ir.resize import Sampling, resize
from edgewright.ir.rewrite import decompose
from graphs.checks import assert_close, graph_of, normal, weights


def tensors(*values):
    return [torch.tensor(value.array.copy()) for value in values]


def check(value, tensor):
    assert_close(value.array, tensor.detach().numpy())


def last(x):
    return transpose(x, [0, *range(2, x.rank), 1])


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions(rank, transposed):
    draw = random.Random(rank)
    for _ in range(25):
        taps, strides, dilations = ([draw.randint(1, 3) for _ in range(rank)] for _ in range(3))
        pads, groups = [draw.randint(0, 2) for _ in taps], draw.choice([1, 2, 4])
        window = Window.of(taps, strides, dilations, list(zip(pads, pads, strict=True)))
        x, bias = weights(2, 4, *[7, 8, 7][:rank]), weights(8)
        if transposed:
            w, extra = weights(4, 8 // groups, *taps), [draw.randrange(stride) for stride in strides]
            function = getattr(functional, f"conv_transpose{rank}d")
            wanted = function(*tensors(x, w, bias), strides, pads, extra, groups, dilations)
            w, layer, options = swap_filter(w, groups), conv_transpose, [extra]
        else:
            w, layer, options = weights(8, 4 // groups, *taps), conv, []
            wanted = getattr(functional, f"conv{rank}d")(
                *tensors(x, w, bias), strides, pads, dilations, groups
            )
        check(layer(x, w, bias, window, groups, False, *options), wanted)
        check(layer(last(x), last(w), bias, window, groups, True, *options), wanted.movedim(1, -1))


@pytest.mark.parametrize("taps", [2, 3, 4])
def test_transposed_convolution_multiplies_no_inserted_zeros(taps):
    x, pad = placeholder((1, 8, 16, 16)), (taps - 1) // 2
    window = Window.of([taps] * 2, [2, 2], pads=[(pad, pad)] * 2)
    y = conv_transpose(x, weights(8, 8, taps, taps), None, window, extra=[taps % 2] * 2)
    assert sum(map(macs, decompose(graph_of(y), lambda node: False).nodes)) == x.size * 8 * taps**2


@pytest.mark.parametrize("counted", [False, True])
def test_pools(counted):
    x, window = weights(2, 3, 9, 8), Window.of([3, 4], [2, 1], pads=[(1, 1), (2, 2)])
    wanted = functional.avg_pool2d(*tensors(x), (3, 4), (2, 1), (1, 2), count_include_pad=counted)
    check(average_pool(x, window, window.pads if counted else ()), wanted)
    check(pool(x, "max", window), functional.max_pool2d(*tensors(x), (3, 4), (2, 1), (1, 2)))


@pytest.mark.parametrize(
    ("op", "attrs", "function"),
    [
        ("sigmoid", {}, torch.sigmoid),
        ("silu", {}, functional.silu),
        ("hard_swish", {}, functional.hardswish),
        ("gelu", {"approximate": False}, functional.gelu),
        ("gelu", {"approximate": True}, lambda x: functional.gelu(x, approximate="tanh")),
        ("softmax", {"axis": 0}, lambda x: x.softmax(0)),
    ],
)
def test_activations(op, attrs, function):
    x = constant(np.linspace(-8, 8, 101), np.float32)
    check(apply(op, x, **attrs), function(*tensors(x)))


def test_norms():
    x, scale, bias = weights(2, 6, 4, 5), weights(4, 5), weights(4, 5, seed=2)
    check(
        layer_norm(x, scale, bias, 0.1, 2),
        functional.layer_norm(*tensors(x), (4, 5), *tensors(scale, bias), 0.1),
    )
    check(rms_norm(x, scale, 0.1, -2), functional.rms_norm(*tensors(x), (4, 5), *tensors(scale), 0.1))
    check(
        layer_norm(x, scale, None, 0.1), functional.layer_norm(*tensors(x), (5,), eps=0.1) * tensors(scale)[0]
    )
    scale, bias = weights(6), weights(6, seed=2)
    for groups in (1, 2, 6):
        wanted = functional.group_norm(*tensors(x), groups, *tensors(scale, bias), 0.1)
        check(instance_norm(x, scale, bias, 0.1, groups), wanted)
        check(instance_norm(last(x), scale, bias, 0.1, groups, True), wanted.movedim(1, -1))


@pytest.mark.parametrize("shared", [1, 2, 4])
@pytest.mark.parametrize("mask", [None, normal(2, 1, 5, 7), np.tri(5, 7, 2, bool)])
def test_attention(shared, mask):
    q, k, v = weights(2, 4, 5, 8), weights(2, shared, 7, 8), weights(2, shared, 7, 3)
    masks = [] if mask is None else [constant(mask)]
    wanted = functional.scaled_dot_product_attention(*tensors(q, k, v, *masks), enable_gqa=True)
    check(attention(q, k, v, *masks), wanted)


def reference(op, inputs, **attrs):
    names = [f"x{i}" if array is not None else "" for i, array in enumerate(inputs)]
    given = {name: array for name, array in zip(names, inputs, strict=True) if name}
    declared = [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in [*given, "y"]]
    graph = helper.make_graph([helper.make_node(op, names, ["y"], **attrs)], op, declared[:-1], declared[-1:])
    return ReferenceEvaluator(helper.make_model(graph)).run(None, given)[0]


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary(interleaved):
    x, cos, sin = normal(1, 3, 5, 8), normal(1, 5, 4), normal(1, 5, 4, seed=1)
    wanted = reference("RotaryEmbedding", [x, cos, sin], interleaved=interleaved)
    assert_close(rotary(*map(constant, (x, cos, sin)), interleaved).array, wanted)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"])
def test_resize(mode, coordinates):
    x = normal(7, 2)
    for scale, option in itertools.product([2.5, 0.625, 2], [0, 1]):
        options = {"exclude_outside": option, "antialias": option} if mode != "nearest" else {}
        scales = np.array([scale, 1], np.float32)
        wanted = reference(
            "Resize", [x, None, scales], mode=mode, coordinate_transformation_mode=coordinates, **options
        )
        sampling = Sampling(7, int(7 * scale), mode, coordinates, scale=scale, **options)
        assert_close(resize(constant(x), {0: sampling}).array, wanted)


def test_samplings_are_compared_by_their_results():
    assert Sampling(3, 6).same_as(Sampling(3, 6, "nearest", "asymmetric", "floor"))
    assert not Sampling(3, 6, "linear").same_as(Sampling(3, 6, "linear", "align_corners"))


def regrouped(tensor, order):
    """torch's gates, as columns in our order."""
    return constant(torch.cat([tensor.detach().chunk(len(order))[i] for i in order]).numpy().T)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("kind", "order"), [(torch.nn.LSTM, [0, 3, 1, 2]), (torch.nn.GRU, [1, 0, 2])])
def test_recurrent_layers(kind, order, reverse):
    torch.manual_seed(0)
    layer, x, hidden, cell = kind(3, 5), weights(4, 2, 3), weights(2, 5), weights(2, 5, seed=2)
    w, r, w_bias, r_bias = (regrouped(parameter, order) for parameter in layer.parameters())
    sequence, *states = tensors(x, hidden, cell)
    flips = [0] if reverse else []
    if kind is torch.nn.GRU:
        got = gru(matmul(x, w, w_bias), r, r_bias, hidden, True, reverse)
        wanted, _ = layer(sequence.flip(flips), states[0][None])
    else:
        got, got_cell = lstm(matmul(x, w, constant(w_bias.array + r_bias.array)), r, hidden, cell, reverse)
        wanted, (_, wanted_cell) = layer(sequence.flip(flips), tuple(state[None] for state in states))
        check(got_cell, wanted_cell[0])
    check(got, wanted.flip(flips))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: instance_norm(x, None, None, 1e-5, 4), "6 channels do not make 4 groups"),
        (lambda x: attention(x, placeholder((1, 4, 4, 4)), placeholder((1, 4, 4, 4))), "cannot share"),
        (lambda x: resize(x, {2: Sampling(4, 8, "bicubic")}), "bicubic"),
        (lambda x: conv(x, weights(2, 5, 1, 1), None, Window.of([1, 1])), "does not fit"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(make, words):
    with pytest.raises(InputError, match=words):
        make(placeholder((1, 6, 4, 4)))
