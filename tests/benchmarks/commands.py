"""Times every command, for each runtime, precision and output format, with its peak memory.

python tests/benchmarks/commands.py MODEL.onnx...

Each model needs samples in NAME.npz. It starts with an empty build cache, which its commands then share, in
the order shown. luci is left out unless EDGE_LUCI_LIBRARY names its library.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

COMMANDS = [
    "boards",
    "doctor",
    "init MODEL",
    "inspect MODEL",
    "inspect MODEL --board rpi5",
    *(f"convert MODEL -o out.{ending}" for ending in ("onnx", "circle", "tflite", "tosa")),
    "convert MODEL --to c -o sources",
    "build MODEL -o out.edge",
    "build MODEL -o libout.a",
    *(f"build MODEL --precision {kind} --data DATA -o small.edge" for kind in ("int8", "int16", "int4")),
    "build MODEL --precision fp16 --board rpi5 --data DATA -o small.edge",
    "quantize MODEL --data DATA -o small.circle",
    "deploy MODEL",
    *(f"deploy MODEL --runtime {runtime}" for runtime in ("onnxruntime", "onert", "luci")),
    "deploy out.edge",
    "run MODEL --input in.npz --output out.npz",
    "verify MODEL",
    "profile MODEL",
    "status",
    "rollback",
]
ON_A_DEVICE = ("deploy", "run", "verify", "profile", "status", "rollback")


def measure(arguments, folder):
    """Seconds, and the megabytes of the largest process; None if it failed."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "edgewright", *arguments],
        cwd=folder,
        env=os.environ | {"EDGE_CACHE": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return None if process.returncode else (time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)


def first_sample(samples, path):
    import numpy as np

    np.savez(path, **{key: array[0] for key, array in np.load(samples).items()})


def column(model, commands):
    with tempfile.TemporaryDirectory() as name:
        folder, words = Path(name), {"MODEL": str(model), "DATA": str(model.with_suffix(".npz"))}
        # In another process, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(first_sample, words["DATA"], folder / "in.npz").result()
        for command in commands:
            arguments = [words.get(word, word) for word in command.split()]
            result = measure(arguments + ["--remote-dir", "device"] * (arguments[0] in ON_A_DEVICE), folder)
            (folder / "edge.toml").unlink(missing_ok=True)
            yield f"{result[0]:.2f} s, {result[1]:.0f} MB" if result else "failed"


def main(models):
    commands = [each for each in COMMANDS if "luci" not in each or "EDGE_LUCI_LIBRARY" in os.environ]
    columns = [list(column(model.resolve(), commands)) for model in models]
    print(f"| `edge` | {' | '.join(model.stem for model in models)} |\n|---|{'---:|' * len(models)}")
    for command, *cells in zip(commands, *columns, strict=True):
        print(f"| `{command}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]] or sys.exit(__doc__))
