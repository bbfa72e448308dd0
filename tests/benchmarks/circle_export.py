"""Times torch to circle beside Samsung's TICO, in turn in one run, and counts each file's operators.

    python tests/benchmarks/circle_export.py FILE.py:FACTORY [MODEL.onnx ...]

It needs `pip install tico`. Imports are left out of the times, and torch.export is in both.
"""

import runpy
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import edgewright as ew
from edgewright.formats.circle.file import File


def report(label, convert, path):
    start = time.perf_counter()
    convert(path)
    seconds = time.perf_counter() - start
    file = File(path.read_bytes())
    counts = Counter(map(file.operator_name, file.model.subgraphs[0].operators))
    print(f"{label:40} {seconds:6.2f} s {counts.total():4} operators {counts['TRANSPOSE']:4} transposes")


def from_torch(factory, path):
    import onnxscript.optimizer  # noqa: F401
    import tico
    import torch

    file, _, function = factory.rpartition(":")
    module, inputs = runpy.run_path(file)[function]()
    converters = {
        "Edgewright": lambda module, inputs, path: ew.load(module, example_inputs=inputs).save(path),
        "TICO": lambda module, inputs, path: tico.convert(module, inputs).save(path),
    }
    for convert in converters.values():  # both import much of torch on their first call
        convert(torch.nn.Conv2d(1, 1, 1).eval(), (torch.ones(1, 1, 2, 2),), path)
    for name, convert in converters.items():
        report(f"{name}, from {function}()", lambda path, run=convert: run(module, inputs, path), path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for source in sys.argv[1:]:
            if source.endswith(".onnx"):
                save = lambda path, source=source: ew.load(source).save(path)  # noqa: E731
                report(f"Edgewright, from {Path(source).name}", save, Path(folder, "net.circle"))
            else:
                from_torch(source, Path(folder, "net.circle"))
