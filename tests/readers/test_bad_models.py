"""Models and options that must be refused, each with its cause."""

import tracemalloc

import numpy as np
import onnx
import pytest

import edgewright as ew
from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.onnx.reader import read_onnx
from edgewright.ir import evaluate
from readers.onnx_text import Example, normal, parse


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        read_onnx(source, **options)
    return str(caught.value)


def test_files_that_are_no_model(tmp_path):
    whole = Example("y = Add(x, W)", x=normal(9), W=normal(9)).model.SerializeToString()
    contents = {whole[:size]: "cut short" for size in range(0, len(whole) - 55, 7)}
    contents |= {b"PK\x03\x04...": "zip archive", b"<!DOCTYPE html>": "web page", b"\x1c\0\0\0TFL3": "TFLite"}
    contents |= {b"version https://git-lfs.github.com/spec/v1\n": "git lfs pull", b"hello": "not an ONNX"}
    for content, cause in contents.items():
        (tmp_path / "m.onnx").write_bytes(content)
        assert cause in refusal(tmp_path / "m.onnx")
    assert "No such file" in refusal(tmp_path / "gone.onnx")
    assert "directory" in refusal(tmp_path)


def test_a_damaged_model_is_read_or_refused_but_never_crashes(tmp_path):
    nodes = """c = Conv <pads=[1,1,1,1]> (x, W) p = MaxPool <kernel_shape=[2,2]> (c) s = Shape(p)
               k = Constant <value_ints=[0,-1]> () r = Reshape(p, k)
               t = Cast <to=7> (r) y = Softmax <axis=1> (r)"""
    whole = Example(nodes, x=normal(1, 1, 4, 4), W=normal(1, 1, 1, 1)).model.SerializeToString()
    random, refused = np.random.default_rng(0), 0
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(random.choice([16, 256]))
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            read_onnx(tmp_path / "m.onnx")
        except InputError:
            refused += 1
    assert refused > 300


def test_one_message_lists_every_unsupported_operator():
    inner = """then_branch = a () => (float r) { r = local.Inner(x) },
               else_branch = b () => (float r) { r = Abs(x) }"""
    nodes = f"[noise] a = RandomNormalLike(x) [mine] b = local.Mine(a) d = local.Mine(b) y = If <{inner}> (c)"
    message = refusal(Example(nodes, x=normal(), c=True).model)
    for part in (
        "RandomNormalLike at node 'noise'",
        "local.Mine at node 'mine' and 1 more",
        "local.Inner at node 'r'",
    ):
        assert part in message


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("[sum] y = Add(x, W)", "Add node 'sum': shapes [2, 3] and [4] do not broadcast"),
        ("y = Relu <novel=1> (x)", "attribute 'novel'"),
        ("y = Relu(ghost)", "makes the tensor 'ghost'"),
        ("a = Relu(y) y = Relu(a)", "depends on its own output"),
        ("y = Conv(x)", "Conv cannot take"),
        ("y = Gather(x, FAR)", "index 9 is outside"),
        ("y = Cast <to=16> (x)", "bfloat16"),
        ("y = Reshape(x, sizes)", "depends on 'sizes'. If that never changes, fix it: --fix sizes=VALUE"),
        ("y = Dropout(x, , YES)", "training mode"),
        ("y = com.microsoft.MultiHeadAttention <num_heads=1, unidirectional=1> (Q, K, K)", "unequal lengths"),
        ("y = SequenceConstruct(x)", "not a tensor"),
        ("i = NonZero(x) y = Unique(i)", "size depends on the data"),
        ("i = NonZero(x) t = Transpose(i) y = MatMul(t, i)", "size depends on the data"),
        ("i = NonZero(x) t = Transpose(i) y = MatMul(i, t)", "size depends on the data"),
        ("i = NonZero(x) r = Cast <to=1> (i) y = LpNormalization(r)", "size depends on the data"),
        ("i = NonZero(x) y = Slice(i, BACK, END, BACK, BACK)", "size depends on the data"),
        ("i = NonZero(x) y = Reshape(i, FLIP)", "size depends on the data"),
    ],
)
def test_nodes_that_cannot_be_taken(nodes, cause):
    arrays = {"x": normal(2, 3), "sizes": [3, 2], "W": normal(4), "FAR": 9, "YES": True}
    arrays |= {"Q": normal(1, 2, 4), "K": normal(1, 3, 4)}
    assert cause in refusal(Example(nodes, BACK=[-1], END=[-(10**9)], FLIP=[-1, 2], **arrays).model)


def test_opsets_out_of_range():
    assert "opset 6" in refusal(Example("y = PRelu(x, x)", 6, x=normal(2)).model)
    assert "opset 99" in refusal(Example("y = Relu(x)", 99, x=normal(2)).model)


def test_nodes_out_of_order_are_read():
    example = Example("y = Neg(a) a = Abs(x)", x=np.float32([1, -2]))
    np.testing.assert_array_equal(evaluate(read_onnx(example.model), example.inputs)["y"], [-1, -2])


OPEN = "m (float[batch,tokens] ids, float[batch,tokens] mask, int64 rate) => (float y) { y = Add(ids, mask) }"


def test_open_dimensions():
    message = refusal(parse(OPEN))
    assert "axis 1 of 'ids' (tokens), axis 1 of 'mask' (tokens)" in message
    assert message.endswith("--shape ids=1xTOKENS --shape mask=1xTOKENS")
    graph = read_onnx(parse(OPEN), {"ids": (2, 7)}, {"rate": 8000})
    assert {name: value.shape for name, value in graph.inputs.items()} == {"ids": (2, 7), "mask": (2, 7)}
    graph = read_onnx(parse("m (float[N,3] x, float[2,N] h) => (float y) { y = Relu(x) }"))
    assert [value.shape for value in graph.inputs.values()] == [(1, 3), (2, 1)]
    assert graph.notes == ("The batch size of x, h is open, and was set to 1.",)
    assert "x=SAMPLES" in refusal(parse("m (float[samples] x) => (float y) { y = Relu(x) }"))


def test_wrong_shapes_and_constants():
    assert "no input 'id'; its inputs are 'ids', 'mask', 'rate'" in refusal(
        parse(OPEN), shapes={"id": (1, 2)}
    )
    assert "cannot have the shape 1x2x3" in refusal(parse(OPEN), shapes={"ids": (1, 2, 3)})
    assert "cannot be fixed to 0.5" in refusal(parse(OPEN), shapes={"ids": (1, 2)}, fixed={"rate": 0.5})
    assert "negative size" in refusal(parse(OPEN), shapes={"ids": (1, -2)})


HUGE = 10**6
GROWING = """y = Loop <body = b (int64 i, bool c, float[N] s) => (bool go, float[M] t)
                       { go = Identity(c) t = Concat <axis=0> (s, x) }> (MANY, YES, x)"""


@pytest.mark.parametrize(
    "nodes",
    [
        "c = ConstantOfShape(SHAPE) y = Add(c, c)",
        "y = Expand(x, SHAPE)",
        "y = Tile(SQUARE, SHAPE)",
        "y = Range(ZERO, MANY, ONE)",
        "y = OneHot(ZERO, MANY, SHAPE)",
        "y = Pad(x, PADS)",
        'y = Pad <mode="wrap"> (x, PADS)',
        "y = Resize(SQUARE, , , SHAPE)",
        "y = HannWindow(MANY)",
        "y = DFT(IMAGE, MANY)",
        "y = MaxPool <kernel_shape=[1], pads=[1000000000000,0]> (IMAGE)",
        "y = AveragePool <kernel_shape=[1], pads=[1000000000000,0]> (IMAGE)",
        "y = ConvTranspose <strides=[1000000000000]> (IMAGE, IMAGE)",
        "y = Split <num_outputs=1000000000000> (x)",
        pytest.param(GROWING, id="Loop", marks=pytest.mark.slow),
        "y = local.Again(x)",
    ],
)
def test_a_small_file_that_asks_for_too_much_is_refused_in_little_memory(nodes):
    arrays = {"x": normal(1), "SQUARE": normal(2, 2), "IMAGE": normal(1, 1, 1), "SHAPE": [HUGE, HUGE]}
    arrays |= {"ZERO": 0, "ONE": 1, "MANY": HUGE**2, "PADS": [HUGE**2, 0], "YES": True}
    again = '<domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }'
    model = Example(nodes, functions=again, **arrays).model
    tracemalloc.start()
    try:
        message = refusal(model)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert any(word in message for word in ("limit", "more than", "cannot split")), message
    assert peak < 50e6


def test_functions_that_multiply_are_counted_before_they_are_inlined():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    calls = [f"{header} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}" for i in range(28)]
    functions = " ".join([*calls, f"{header} F28 (a) => (b) {{ b = Neg(a) }}"])
    assert "more than 1,000,000 nodes" in refusal(
        Example("y = local.F0(x)", functions=functions, x=normal(1)).model
    )


def test_declared_sizes():
    assert "the limit is 2 GiB" in refusal(parse("m (float[99999,99999] x) => (float y) { y = Relu(x) }"))
    model = Example("y = Add(x, W)", x=normal(1), W=normal(1)).model
    model.graph.initializer[0].dims[0] = 10**8
    assert "does not hold the 100000000 elements" in refusal(model)


@pytest.fixture
def external(tmp_path):
    example, path = (
        Example("y = Add(x, W)", x=normal(4), W=np.float32([1, 2, 3, 4])),
        tmp_path / "model/m.onnx",
    )
    path.parent.mkdir()
    onnx.save(example.model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_is_found_from_any_folder(external, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(evaluate(read_onnx("model/m.onnx"), {"x": np.zeros(4)})["y"], [1, 2, 3, 4])
    external.with_name("w.bin").write_bytes(b"1234")
    assert "cut short" in refusal(external)
    external.with_name("w.bin").unlink()
    assert "'w.bin', which is missing" in refusal(external)


def test_external_data_stays_in_the_models_folder(external, tmp_path):
    outside = external.with_name("w.bin").rename(tmp_path / "w.bin")
    external.with_name("w.bin").symlink_to(outside)
    assert "a link out of the model's folder" in refusal(external)
    for location in ("../w.bin", str(outside)):
        model = onnx.load(external, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        onnx.save(model, external)
        assert "outside the model's folder" in refusal(external)


def test_a_download_caches_links_are_followed(external, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "w.bin"):
        (snapshot / name).symlink_to(external.with_name(name))
    assert read_onnx(snapshot / "m.onnx").outputs["y"].shape == (4,)


@pytest.mark.slow
def test_names_stay_text():
    name = '*/ #error "\\\n??/ $(touch x) ../é'
    model = Example("y = Relu(x)", x=normal(3)).model
    node = model.graph.node[0]
    node.name = node.input[0] = model.graph.input[0].name = name
    node.output[0] = model.graph.output[0].name = name + "'"
    with ew.build(ew.load(model), threads=1).open() as session:
        np.testing.assert_array_equal(session.run({name: np.float32([-1, 0, 2])})[name + "'"], [0, 0, 2])


@pytest.mark.slow
def test_an_index_outside_a_tensor_fails_the_run():
    nodes = """y = Gather(x, a) y1 = GatherElements(x, b) y2 = GatherND(x, c) y3 = ScatterElements(x, d, U)
               y4 = ScatterND(x, e, V) y5 = MaxUnpool <kernel_shape=[2]> (P, f)"""
    good = {name: np.zeros((1, 1), np.int64) for name in "abcde"} | {"f": np.zeros((1, 1, 1), np.int64)}
    example = Example(nodes, x=normal(2, 3), U=normal(1, 1), V=normal(1, 3), P=normal(1, 1, 1), **good)
    with ew.build(ew.load(example.model), threads=2).open() as session:
        for name in good:
            for index in (2, -3, 2**40, -(2**63)):
                with pytest.raises(ew.EdgeError, match="index"):
                    session.run(example.inputs | {name: good[name] + index})
        np.testing.assert_array_equal(session.run(example.inputs)["y"][0, 0], example.inputs["x"][0])


@pytest.mark.slow
def test_a_branch_that_does_not_fit_the_shapes_fails_only_when_taken():
    branches = """then_branch = a () => (float[2,2] r) { r = Reshape(x, FOUR) },
                  else_branch = b () => (float[3,3] r) { r = Reshape(x, NINE) }"""
    example = Example(f"y = If <{branches}> (flag)", x=normal(4), flag=True, FOUR=[2, 2], NINE=[3, 3])
    model = ew.load(example.model)
    assert "does not fit" in model.graph.notes[0]
    with ew.build(model, threads=1).open() as session:
        np.testing.assert_array_equal(session.run(example.inputs)["y"].ravel(), example.inputs["x"])
        with pytest.raises(ew.EdgeError):
            session.run(example.inputs | {"flag": np.array(False)})
    example.model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(np.array([4, 1]), "NINE"))
    with pytest.raises(UnsupportedError, match="--fix flag=VALUE"):
        read_onnx(example.model)
