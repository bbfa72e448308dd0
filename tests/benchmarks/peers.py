"""Each runtime's forms of a model, and its ordinary Python call: arrays in, new arrays out.

`forms` maps a file name to what writes that file. `load` returns the call, and what turns the call's result
into real arrays. Where a form takes integers, its inputs are quantized before the timing.
"""

import ctypes
import importlib.metadata
import importlib.util
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np

CALIBRATION_SAMPLES = 16


@dataclass
class Case:
    onnx: str
    data: str  # a .npz of samples, in the order of the model's inputs
    expected: str  # a .npz of the first sample's outputs
    macs: int
    tflites: dict  # by precision: the published files, and those that Edgewright's writer gave

    def samples(self, count=CALIBRATION_SAMPLES):
        arrays = dict(np.load(self.data))
        total = len(next(iter(arrays.values())))
        return [{name: np.array(a[i]) for name, a in arrays.items()} for i in range(min(count, total))]


class Peer:
    package = ""

    def version(self):
        return importlib.metadata.version(self.package)


class Edgewright(Peer):
    def version(self):
        return ""

    def load(self, path, feed, precision, threads):
        spec = importlib.util.spec_from_file_location("session", path / "session.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        session = module.Session(path)
        return lambda: session.run(feed), dict.values


class Onnxruntime(Peer):
    package = "onnxruntime"

    def forms(self, case, precision):
        if precision == "fp32":
            return {"as-given.onnx": partial(shutil.copyfile, case.onnx)}
        return {
            f"{form}.onnx": partial(self._quantize, case, form) for form in ("QDQ", "QOperator", "dynamic")
        }

    def _quantize(self, case, form, path):
        import onnx
        from onnxruntime import quantization as q

        model = onnx.load(case.onnx)
        if max(o.version for o in model.opset_import if not o.domain) < 13:  # for per-channel scales
            model = onnx.version_converter.convert_version(model, 13)
        onnx.save(model, path)
        q.quant_pre_process(path, path, skip_symbolic_shape=True)
        if form == "dynamic":
            q.quantize_dynamic(path, path, op_types_to_quantize=["MatMul", "Gemm", "LSTM", "Attention"])
        else:
            samples = iter(case.samples())
            reader = type("Reader", (), {"get_next": lambda self: next(samples, None)})()
            # Arm's dot product is signed, and x86's unsigned.
            activations = q.QuantType.QUInt8 if platform.machine() == "x86_64" else q.QuantType.QInt8
            options = {"activation_type": activations, "weight_type": q.QuantType.QInt8}
            q.quantize_static(path, path, reader, q.QuantFormat[form], per_channel=True, **options)
        if not any("Quantize" in node.op_type for node in onnx.load(path).graph.node):
            raise ValueError("nothing was quantized")

    def load(self, path, feed, precision, threads):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda: session.run(names, feed), list


class OpenVino(Peer):
    package = "openvino"

    def forms(self, case, precision):
        if precision == "fp32":
            return {"as-given.onnx": partial(shutil.copyfile, case.onnx)}
        return {f"{form}.xml": partial(self._quantize, case, form) for form in ("nncf", "nncf-transformer")}

    def _quantize(self, case, form, path):
        import nncf
        import openvino

        model = openvino.Core().read_model(case.onnx)
        kind = None
        if form == "nncf-transformer":
            if sum(op.get_type_name() == "Softmax" for op in model.get_ops()) < 2:
                return
            kind = nncf.ModelType.TRANSFORMER
        samples = case.samples()
        quantized = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind)
        openvino.save_model(quantized, path, compress_to_fp16=False)

    def load(self, path, feed, precision, threads):
        import openvino

        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        if precision == "fp32":  # by default it would drop to 16 bits
            config["INFERENCE_PRECISION_HINT"] = "f32"
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
        return lambda: request.infer(feed, share_inputs=True), lambda result: result.to_tuple()


class LiteRt(Peer):
    package = "ai-edge-litert"

    def forms(self, case, precision):
        forms = {
            f"{name}.tflite": partial(shutil.copyfile, path) for name, path in case.tflites[precision].items()
        }
        if precision == "int8":
            for name, path in case.tflites["fp32"].items():
                for recipe in ("static_wi8_ai8", "dynamic_wi8_afp32"):
                    forms[f"{name}-{recipe}.tflite"] = partial(self._quantize, case, path, recipe)
        return forms

    def _quantize(self, case, source, recipe_name, path):
        from ai_edge_litert.interpreter import Interpreter
        from ai_edge_quantizer import quantizer, recipe

        tool = quantizer.Quantizer(source, getattr(recipe, recipe_name)())
        ranges = None
        if tool.need_calibration:
            signatures = Interpreter(source).get_signature_list()
            if not signatures:  # an old file, which it cannot calibrate
                return
            ((key, signature),) = signatures.items()
            samples = case.samples()
            if set(signature["inputs"]) != set(samples[0]):
                samples = [dict(zip(signature["inputs"], s.values(), strict=True)) for s in samples]
            ranges = tool.calibrate({key: samples})
        path.write_bytes(tool.quantize(ranges).quantized_model)

    def load(self, path, feed, precision, threads):
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(path), num_threads=threads)  # with XNNPACK, its default
        interpreter.allocate_tensors()
        inputs, outputs = [], interpreter.get_output_details()
        for slot, in_order in zip(interpreter.get_input_details(), feed.values(), strict=True):
            array, (scale, zero) = feed.get(slot["name"], in_order), slot["quantization"]
            if scale:
                limits = np.iinfo(slot["dtype"])
                array = np.clip(np.rint(array / scale) + zero, limits.min, limits.max)
            inputs.append((slot["index"], array.astype(slot["dtype"]).reshape(slot["shape"])))
        indices = [slot["index"] for slot in outputs]

        def call():
            for index, array in inputs:
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in indices]

        def real(arrays):
            steps = (slot["quantization"] for slot in outputs)
            return [
                (a.astype(float) - zero) * (scale or 1)
                for a, (scale, zero) in zip(arrays, steps, strict=True)
            ]

        return call, real


class Emx(Peer):
    """Plain C on one thread, compiled with every liberty. It is only timed on small float models."""

    package = "emx-onnx-cgen"
    most_macs = 20e6

    def forms(self, case, precision):
        return (
            {"c.so": partial(self._compile, case)}
            if precision == "fp32" and case.macs < self.most_macs
            else {}
        )

    def _compile(self, case, path):
        source = path.with_suffix(".c")
        options = ["--model-name", "model", "--large-weight-threshold", "0"]
        subprocess.run(
            [sys.executable, "-m", "emx_onnx_cgen", "compile", case.onnx, source, *options], check=True
        )
        native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
        subprocess.run(
            ["cc", "-O3", native, "-ffast-math", "-fPIC", "-c", source, "-o", f"{source}.o"], check=True
        )
        subprocess.run(["cc", "-shared", f"{source}.o", "-o", path, "-lm"], check=True)
        shutil.copyfile(case.expected, path.with_suffix(".npz"))

    def load(self, path, feed, precision, threads):
        model = ctypes.CDLL(str(path)).model
        outputs = [np.empty_like(array) for array in np.load(path.with_suffix(".npz")).values()]
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (*feed.values(), *outputs)]

        def call():
            model(*pointers)
            return [output.copy() for output in outputs]

        return call, list


PEERS = {
    "edgewright": Edgewright,
    "onnxruntime": Onnxruntime,
    "openvino": OpenVino,
    "litert": LiteRt,
    "emx": Emx,
}
