"""What ONNX's conformance suite leaves out, on the compiled C beside onnxruntime."""

import numpy as np
import pytest

from readers.onnx_text import RANDOM, Example, check, normal

pytestmark = pytest.mark.slow
f32, i32 = np.float32, np.int32


def test_faults_that_other_converters_have_shipped():
    ones, small = np.ones((1, 1, 5, 5), f32), normal(1, 1, 3, 3)
    pool = "y = AveragePool <kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad={}> (x)"
    ceil = "y = {} <kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1> (x)"
    examples = {
        "transposed": Example(
            "y = ConvTranspose <strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]> (x, W, B)",
            x=normal(1, 16, 4, 4),
            W=normal(16, 3, 3, 3),
            B=normal(3),
        ),
        "old softmax": Example("y = Softmax(x)", 11, x=normal(2, 3, 4)),
        "layout": Example(
            "c = Conv(x, W) y = Reshape(c, S)", x=normal(1, 4, 4, 4), W=normal(4, 4, 1, 1), S=[1, 32, 2]
        ),
        "batch": Example("y = Conv(x, W, B)", x=normal(2, 1, 2, 2), W=normal(2, 1, 1, 1), B=normal(2)),
    }
    for counted in (0, 1):
        examples[f"divisor {counted}"] = Example(pool.format(counted), reference=True, x=ones)
    for op in ("MaxPool", "AveragePool"):
        examples[op] = Example(ceil.format(op), 22, x=normal(1, 1, 17, 17))
    for mode in ("nearest", "linear"):
        resize = f'y = Resize <mode="{mode}"> (x, , S)'
        examples[mode] = Example(resize, reference=True, x=small, S=f32([1, 1, 2.5, 2.5]))
    assert examples["divisor 1"].expected()[0][0, 0, 0, 0] == pytest.approx(4 / 9)
    assert examples["MaxPool"].expected()[0].shape == (1, 1, 9, 9)
    check(examples)


def test_a_float16_layer_norm_does_not_overflow():
    nodes = """m = ReduceMean <axes=[-1]> (x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean <axes=[-1]> (s)
               r = Sqrt(v) y = Div(d, r)"""
    example = Example(nodes, 17, x=np.float16([[300, -310, 290, -280]]))
    wide = example.inputs["x"].astype(float)
    example.expected = lambda: [((wide - wide.mean()) / wide.std()).astype(np.float16)]
    check({"layer norm": example}, tolerance=1e-3)


def test_old_opsets():
    x = normal(2, 3, 4, 4)
    nodes = {
        7: [
            "y = Upsample <scales=[1.0,1.0,2.0,3.0]> (x)",
            'y = Upsample <mode="linear", scales=[1.0,1.0,2.0,2.0]> (x)',
            "y = Slice <starts=[1], ends=[-1], axes=[2]> (x)",
            "y = Clip <min=-0.5> (x)",
            "y = Pad <pads=[0,0,1,2,0,0,3,0], value=2.0> (x)",
            "y, y1 = TopK <k=2, axis=1> (x)",
            "y = Dropout <ratio=0.5> (x)",
            "y, y1 = Split <axis=1, split=[1,2]> (x)",
            "a = Unsqueeze <axes=[0,3]> (x) y = Squeeze <axes=[3]> (a)",
            "y = LogSoftmax <axis=2> (x)",
            "y = Hardmax(x)",
            "y = ReduceL2 <axes=[1,3], keepdims=0> (x)",
            "y = LRN <size=3> (x)",
        ],
        10: [
            "y = Resize(x, UP)",
            "y = Resize(x, DOWN)",
            "y = Resize(x, BOTH)",
            "y = ThresholdedRelu(x)",
            "y = Shrink(x)",
        ],
        12: ["y = Celu <alpha=2.0> (x)", "y = MeanVarianceNormalization(x)"],
    }
    scales = {"UP": f32([1, 1, 1.5, 2]), "DOWN": f32([1, 1, 0.6, 0.75]), "BOTH": f32([1, 1, 0.6, 1.5])}
    examples = {text: Example(text, opset, x=x, **scales) for opset in nodes for text in nodes[opset]}
    check(examples)


def test_recurrent_layers_in_every_form():
    examples = {}
    for kind, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        arrays = {"x": normal(5, 3, 4), "W": normal(2, gates * 6, 4), "R": normal(2, gates * 6, 6) / 3}
        arrays |= {"B": normal(2, gates * 12), "h": normal(2, 3, 6), "c": normal(2, 3, 6), "P": normal(2, 18)}
        arrays["n"] = i32([5, 0, 3])
        outputs, state = ("y, y1, y2", "h, c") if kind == "LSTM" else ("y, y1", "h")
        names = ", ".join(['"HardSigmoid"', '"Softsign"', '"Tanh"'][: min(gates // 2 + 1, 3)] * 2)
        forms = [("", "", ""), ("", "n", ""), (", clip=0.7", "", "")]
        forms += [
            (f", activations=[{names}], activation_alpha=[0.3, 0.1], activation_beta=[0.4, 0.6]", "", "")
        ]
        forms += [(", linear_before_reset=1", n, "") for n in ("", "n")] if kind == "GRU" else []
        forms += [(", input_forget=1", "", ""), ("", "n", ", P")] if kind == "LSTM" else []
        for options, lengths, more in forms:
            attributes = f'hidden_size=6, direction="bidirectional"{options}'
            text = f"{outputs} = {kind} <{attributes}> (x, W, R, B, {lengths}, {state}{more})"
            examples[text] = Example(text, **arrays)
    check(examples)


def test_control_flow():
    step = "body = b (int64 i, bool c, float[2,3] s) => (bool go, float[2,3] t, float[2,3] row)"
    halve = f"""{step} {{ t = Mul(s, HALF) row = MatMul(t, w)
                m = ReduceMax <keepdims=0> (t) go = Greater(m, least) }}"""
    known = {"x": abs(normal(2, 3)) + 4, "w": normal(3, 3), "HALF": f32(0.5), "least": f32(0.3), "T": True}
    branches = """then_branch = a () => (float[2,3] r) { r = MatMul(x, w) },
                  else_branch = b () => (float[2,3] r) { r = Identity(x) }"""
    growing = """body = b (int64 i, bool c, float[2,N] s) => (bool go, float[2,M] t)
                 { go = Identity(c) t = Concat <axis=1> (s, x) }"""
    appending = """body = b (int64 i, bool c, seq(float[3]) s) => (bool go, seq(float[3]) t)
                   { go = Identity(c) row = Gather(x, i) r = Relu(row) t = SequenceInsert(s, r) }"""
    nested = f"""body = o (int64 j, bool d, float[2,3] u) => (bool on, float[2,3] v) {{
                 on = Identity(d) odd = Cast <to=9> (j) p = If <{branches}> (odd) q = Add(p, u)
                 v, rows = Loop <{halve}> (N, T, q) }}"""
    function = """<domain: "local", opset_import: ["" : 21]>
                  Twice <gain> (a) => (b) { g = Constant <value_float: float = @gain> () b = Mul(a, g) }"""
    check(
        {
            "stops early": Example(f"y, y1 = Loop <{halve}> (N, T, x)", N=20, **known),
            "reaches its count": Example(f"y, y1 = Loop <{halve}> (N, T, x)", N=3, **known),
            "then": Example(f"y = If <{branches}> (flag)", flag=True, **known),
            "else": Example(f"y = If <{branches}> (flag)", flag=[False], **known),
            "grows": Example(f"y = Loop <{growing}> (N, T, x)", N=3, **known),
            "list": Example(
                f"""e = SequenceEmpty() l = Loop <{appending}> (N, T, e)
                    y = ConcatFromSequence <axis=0, new_axis=1> (l)""",
                N=2,
                **known,
            ),
            "nested": Example(f"y = Loop <{nested}> (n, T, x)", n=3, N=4, **known),
            "picked": Example("l = SplitToSequence <keepdims=0> (x) y = SequenceAt(l, n)", n=-1, **known),
            "function": Example("y = local.Twice <gain=2.0> (x)", functions=function, **known),
        }
    )


def test_the_long_tail():
    image, rois = normal(2, 3, 9, 11), f32([[1, 1, 7, 6], [0, 2, 10, 8], [3, 3, 3.5, 4]])
    examples = {
        "roi pool": Example(
            "y = MaxRoiPool <pooled_shape=[2,3]> (x, r)", x=image, r=np.c_[f32([0, 1, 1]), rois.round()]
        ),
        "conv 3-D": Example(
            "y = Conv <pads=[1,0,1,1,1,0], strides=[2,1,1], group=2> (x, W, B)",
            x=normal(2, 4, 5, 4, 6),
            W=normal(6, 2, 3, 2, 3),
            B=normal(6),
        ),
        "given groups": Example("y = Conv <group=3, strides=[2,1]> (x, w)", x=image, w=normal(12, 1, 2, 3)),
        "transposed 3-D": Example(
            "y = ConvTranspose <strides=[2,1,2]> (x, W)", x=normal(1, 3, 2, 3, 4), W=normal(3, 5, 3, 2, 2)
        ),
        "classes": Example("y = ArgMax <axis=1> (x) y1 = ArgMax <select_last_index=1> (x)", x=image.round()),
        "given filter": Example(
            "y = Conv <pads=[1,1,1,1], dilations=[2,1]> (x, w)", x=image, w=normal(4, 3, 3, 3)
        ),
        "unpool": Example(
            """p, i = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x)
               y = MaxUnpool <kernel_shape=[2,2], strides=[2,2]> (p, i)""",
            x=normal(2, 3, 4, 6),
        ),
        "einsum": Example(
            'y = Einsum <equation="...ij,jk,kl->l...i"> (a, b, c)',
            a=normal(2, 3, 4),
            b=normal(4, 5),
            c=normal(5, 2),
        ),
        "mean of large integers": Example("y = ReduceMean(x)", x=i32([2**30, 2**30, 2**30 + 2])),
        "determinant": Example("y = Det(x)", x=normal(3, 6, 6)),
        "sort": Example(
            "y, y1 = TopK <axis=0> (x, K)", x=RANDOM.integers(0, 30, (300, 2)).astype(f32), K=[77]
        ),
        "long transform": Example("y = DFT(x)", reference=True, x=normal(2, 1200, 1)),
        "spectrogram": Example(
            "y = STFT(x, HOP, W)", reference=True, x=normal(1, 3000, 1), HOP=256, W=normal(1024)
        ),
        "softplus": Example("y = Softplus(x) y1 = Mish(x)", x=f32([-200, -20, -1, 0, 1, 20, 200])),
        "pipeline": Example(
            """s = ai.onnx.ml.Scaler <offset=[1.0,2.0], scale=[3.0,4.0]> (x)
               n = ai.onnx.ml.Normalizer <norm="L2"> (s)
               y = ai.onnx.ml.LinearRegressor <coefficients=[1.0,2.0], intercepts=[0.5]> (n)""",
            x=normal(3, 2),
        ),
    }
    for options in (
        "",
        ", sampling_ratio=2, spatial_scale=1.4",
        ', mode="max", sampling_ratio=2',
        ', coordinate_transformation_mode="output_half_pixel"',
    ):
        text = f"y = RoiAlign <output_height=2, output_width=3{options}> (x, r, n)"
        examples[text] = Example(text, x=image, r=rois, n=[1, 0, 1])
    for mode in ("nearest", "linear", "cubic"):
        for padding in ("zeros", "border", "reflection"):
            text = f'y = GridSample <mode="{mode}", padding_mode="{padding}"> (x, g)'
            examples[text] = Example(text, x=image, g=normal(2, 5, 4, 2) * 2)
    check(examples)


def test_fused_transformer_operators():
    x, vector, past = normal(2, 5, 32), normal(32), normal(2, 2, 3, 16)
    angles = normal(12, 8)
    arrays = {
        "x": x,
        "k": normal(2, 5, 32),
        "v": normal(2, 5, 32),
        "G": vector,
        "B": normal(32),
        "D": normal(32),
    }
    arrays |= {
        "W": normal(32, 96) / 6,
        "WB": normal(96),
        "extra": normal(2, 2, 5, 5),
        "pk": past,
        "pv": -past,
    }
    arrays |= {"mask": i32([[1, 1, 1, 0, 0], [1] * 5]), "ends": i32([4, 2]), "both": np.stack([past, -past])}
    arrays |= {
        "COS": np.cos(angles),
        "SIN": np.sin(angles),
        "at": RANDOM.integers(0, 12, (2, 5)),
        "start": [3],
    }
    arrays |= {"ids": i32(RANDOM.integers(0, 9, (2, 5))), "E": normal(9, 32), "image": normal(1, 2, 5, 5)}
    arrays |= {"F": normal(2, 2, 1, 1), "m": normal(3, 32), "wide": normal(2, 5, 64), "q": normal(1, 1, 64)}
    arrays |= {"k1": normal(1, 1, 32), "pk1": past[:1], "pv1": -past[:1], "L3": i32([3])}
    arrays |= {"L": i32([4, 4]), "T": i32(5), "L1": i32([1]), "T2": i32(2), "t4": i32(4)}
    arrays |= {"one": normal(2, 1, 32)}
    heads = "num_heads=4, kv_num_heads=2"
    nodes = [
        "y = ms.BiasGelu(x, B)",
        "y = ms.FastGelu(x, B)",
        "y = ms.QuickGelu(x)",
        "y = ms.FusedMatMul <transB=1, alpha=0.5> (x, k)",
        'y = ms.FusedGemm <activation="LeakyRelu", activation_alpha=0.1> (m, W, WB)',
        'y = ms.FusedConv <activation="Clip", activation_params=[0.0,1.0], strides=[2,2]> (image, F)',
        "y, , , y1 = ms.SkipLayerNormalization <epsilon=1e-5> (x, k, G, B, D)",
        "y, , , y1 = ms.SkipSimplifiedLayerNormalization <epsilon=1e-5> (x, k, G)",
        "y = SimplifiedLayerNormalization(x, G)",
        "y, y1 = ms.EmbedLayerNormalization(ids, mask, E, E, E, G, B, mask)",
        "y = ms.Attention <num_heads=2> (x, W, WB, mask)",
        "y = ms.Attention <num_heads=2> (x, W, WB, ends, , extra)",
        "y, y1 = ms.Attention <num_heads=2, unidirectional=1> (x, W, WB, , both)",
        "y = ms.MultiHeadAttention <num_heads=2, scale=0.1> (x, k, v, WB, mask, extra)",
        "y, y1, y2 = ms.MultiHeadAttention <num_heads=2, unidirectional=1> (x, k, v, , , , pk, pv)",
        "y = ms.RotaryEmbedding(x, at, COS, SIN)",
        "y = ms.RotaryEmbedding <interleaved=1> (x, start, COS, SIN)",
        "y = ms.MultiHeadAttention <num_heads=2, unidirectional=1> (one, k, v)",
        f"y, y1, y2 = ms.GroupQueryAttention <{heads}, do_rotary=1> (wide, k, v, , , L, T, COS, SIN)",
        f"y, y1, y2 = ms.GroupQueryAttention <{heads}, local_window_size=2> (wide, k, v, , , L, T)",
        f"y, y1, y2 = ms.GroupQueryAttention <{heads}, do_rotary=1> (q, k1, k1, pk1, pv1, L3, t4, COS, SIN)",
        f"y, y1, y2 = ms.GroupQueryAttention <{heads}> (q, k1, k1, pk1, pv1, L1, T2)",
    ]
    check({text: Example(text.replace("ms.", "com.microsoft."), **arrays) for text in nodes})


def test_a_query_that_two_masks_hide_every_key_from():
    nodes = """s = MatMul(q, k) a = Where(LATER, LEAST, s) b = Where(padding, LEAST, a)
               w = Softmax(b) y = MatMul(w, v)"""
    masks = {
        "LATER": ~np.tri(4, dtype=bool),
        "padding": [True, True, False, False],
        "LEAST": np.finfo(f32).min,
    }
    check(
        {"masks": Example(nodes, q=normal(1, 2, 4, 8), k=normal(1, 2, 8, 4), v=normal(1, 2, 4, 8), **masks)}
    )


def test_log_softmax_along_each_axis():
    x = normal(2, 5, 3, 37) * 9
    examples = {axis: Example(f"y = LogSoftmax <axis={axis}> (x)", x=x) for axis in (0, 1, -1)}
    examples["image"] = Example("c = Conv(x, W) y = LogSoftmax <axis=1> (c)", x=x, W=normal(21, 5, 1, 1))
    check(examples)
