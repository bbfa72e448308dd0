"""LiteRT, onert and luci in this process, through their own interfaces."""

import ctypes
import importlib.util
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgewright.formats.circle.builtins import kind
from edgewright.formats.circle.file import File
from edgewright.targets.runtimes import RUNTIMES

LUCI_LIBRARY = os.environ.get("EDGE_LUCI_LIBRARY")
needs_luci = pytest.mark.skipif(not LUCI_LIBRARY, reason="EDGE_LUCI_LIBRARY names no luci library")


def run_litert(content, inputs, like=(), resolver=OpResolverType.AUTO):
    marked = content[:4] + b"TFL3" + content[8:]
    interpreter = Interpreter(model_content=marked, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def _buffers(arrays):
    return [(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)) for array in arrays]


class _TensorInfo(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_int), ("rank", ctypes.c_int), ("dims", ctypes.c_int * 64))


@cache
def _onert():
    folder = Path(importlib.util.find_spec("onert").origin).parent
    return ctypes.CDLL(str(folder / "native/libonert.so"))


def run_onert(content, inputs, like):
    """`like` gives the outputs' shapes and types."""
    session = ctypes.c_void_p()
    inputs = [np.array(array, order="C") for array in inputs]
    outputs = [np.zeros(array.shape, array.dtype) for array in like]

    def call(name, *arguments):
        status = getattr(_onert(), f"nnfw_{name}")(session, *arguments)
        assert status == 0, f"nnfw_{name} failed"

    _onert().nnfw_create_session(ctypes.byref(session))
    with tempfile.NamedTemporaryFile(suffix=".circle") as file:
        Path(file.name).write_bytes(content[:4] + b"CIR0" + content[8:])
        call("load_model_from_file", file.name.encode())
        call("set_available_backends", b"cpu")
        call("prepare")
    for role, arrays in (("input", inputs), ("output", outputs)):
        for index, buffer in enumerate(_buffers(arrays)):
            info = _TensorInfo()
            call(f"{role}_tensorinfo", index, ctypes.byref(info))
            assert tuple(info.dims[: info.rank]) == arrays[index].shape, "onert infers another shape"
            call(f"set_{role}", index, info.dtype, *buffer)
    call("run")
    call("close_session")
    return outputs


@cache
def _luci():
    library = ctypes.CDLL(LUCI_LIBRARY)
    library.Interpreter_new.restype = ctypes.c_void_p
    library.get_last_error.restype = ctypes.c_char_p
    return library


def run_luci(content, inputs, like):
    inputs = [np.array(array, order="C") for array in inputs]
    outputs = [np.zeros(array.shape, array.dtype) for array in like]

    def call(name, *arguments):
        _luci().clear_last_error()
        result = getattr(_luci(), f"Interpreter_{name}")(*arguments)
        assert not _luci().get_last_error(), _luci().get_last_error()
        return result

    marked = content[:4] + b"CIR0" + content[8:]
    handle = ctypes.c_void_p(call("new", marked, ctypes.c_size_t(len(marked))))
    for index, buffer in enumerate(_buffers(inputs)):
        call("writeInputTensor", handle, index, *buffer)
    call("interpret", handle)
    for index, buffer in enumerate(_buffers(outputs)):
        call("readOutputTensor", handle, index, *buffer)
    call("delete", handle)
    return outputs


RUN = {"tflite": run_litert, "onert": run_onert, "luci": run_luci}
TARGETS = ["tflite", "onert", pytest.param("luci", marks=needs_luci)]


def operators(content):
    """Each operator's name, with the types that choose its kernel, as the runtime table spells them."""
    file = File(content)
    (graph,) = file.model.subgraphs
    for operator in graph.operators:
        name = file.operator_name(operator)
        read, written = (
            [file.tensor(graph, i) for i in side] for side in (operator.inputs, operator.outputs)
        )
        main = [read[{"TRANSPOSE_CONV": 2, "SELECT_V2": 1}.get(name, 0)]]
        if name == "QUANTIZE":
            main = [
                each for each in read + written if each.quant and (not read[0].quant or each.dtype == "u1")
            ]
        yield name, {kind(each) for each in main + written * (name == "CAST")}, read


def runtimes_for(content):
    """Every real runtime here that has all of the file's operators, in the forms that it uses."""
    for name in RUN:
        runtime = RUNTIMES[name]
        if (name != "luci" or LUCI_LIBRARY) and all(_takes(runtime, *each) for each in operators(content)):
            yield name


def _takes(runtime, name, kinds, inputs):
    if not all(runtime.has(name, each) for each in kinds):
        return False
    if name == "QUANTIZE":
        return not inputs[0].quant or runtime.has("DEQUANTIZE", "qint8")
    if name not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        return True
    x, w = inputs[:2]
    by_channel, dense = bool(w.quant and w.quant.scale.ndim), name == "FULLY_CONNECTED"
    needs = {
        "per_channel_dense": dense and by_channel,
        "per_channel_uint8": by_channel and w.dtype == np.uint8,
        "dense_keeps_axes": dense and len(x.shape) > 2,
        "grouped_conv": name == "CONV_2D" and x.shape[-1] != w.shape[-1],
    }
    if x.dtype == np.int16 and runtime.int16_weights != (w.dtype == np.int16):
        return False
    return all(getattr(runtime, feature) for feature, needed in needs.items() if needed)


def run_everywhere(content, target, inputs, like):
    """The outputs of each runtime that can run the file, which must include the one it was written for."""
    names = list(runtimes_for(content))
    assert target in names or target == "circle"
    return {name: RUN[name](content, list(inputs), list(like)) for name in names}
