"""Times every command and API call, for each runtime, precision and output format, with its peak memory.

python tests/benchmarks/commands.py MODEL.onnx...

Each model needs samples in NAME.npz. It starts with an empty build cache, which its commands then share, in
the order shown; and so again for the calls. luci is left out unless EDGE_LUCI_LIBRARY names its library.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RUNTIMES = ["onnxruntime", "onert", *["luci"] * ("EDGE_LUCI_LIBRARY" in os.environ)]
REFUSED = 2  # the exit status
ENDINGS = ("onnx", "circle", "tflite", "tosa")
COMMANDS = [
    "--help",
    "boards",
    "doctor",
    "init MODEL",
    "inspect MODEL",
    "inspect MODEL --board rpi5",
    *(f"convert MODEL -o out.{ending}" for ending in ENDINGS),
    "convert MODEL --to c -o sources",
    *(f"build MODEL -o {name}" for name in ("out.edge", "libout.a", "libout.so")),
    "build MODEL --installer -o out.run",
    *(f"build MODEL --precision {kind} --data DATA -o small.edge" for kind in ("int8", "int16", "int4")),
    "build MODEL --precision fp16 --board rpi5 --data DATA -o small.edge",
    *(f"quantize MODEL --data DATA -o small.{ending}" for ending in ENDINGS),
    "deploy MODEL",
    *(f"deploy MODEL --runtime {runtime}" for runtime in RUNTIMES),
    "deploy out.edge",
    "run MODEL --input in.npz --output out.npz",
    "verify MODEL",
    "profile MODEL",
    "profile MODEL --runtime onnxruntime",
    "status",
    "rollback",
    "remove --name MODEL_NAME",
    "tune MODEL --tuning out.tuning.json",
]
ON_A_DEVICE = ("deploy", "run", "verify", "profile", "tune", "status", "rollback", "remove")

# Each call has a process of its own, which first makes the names that it uses.
NAMES = {
    "model": "ew.load(MODEL)",
    "package": "ew.Package.load('out.edge')",
    "device": "ew.connect('local', remote_dir='device')",
    "session": "ew.Package.load('out.edge').open()",
    "inputs": "dict(np.load('in.npz'))",
}
CALLS = [
    "ew.load(MODEL)",
    "ew.inspect(model, board='rpi5')",
    *(f"model.save('out.{ending}')" for ending in ENDINGS),
    "ew.export_c(model, 'sources')",
    "ew.export_library(model, 'libout.a')",
    "ew.build(model).save('out.edge')",
    *(f"ew.build(model, runtime='{runtime}')" for runtime in RUNTIMES),
    *(f"ew.quantize(model, DATA, precision='{kind}')" for kind in ("int8", "int16", "int4")),
    "ew.quantize(model, DATA, precision='fp16', board='rpi5')",
    "ew.Package.load('out.edge')",
    "package.open()",
    "session.run(inputs)",
    "ew.connect('local')",
    "device.deploy(package)",
    "device.status()",
    "ew.verify(package, device, model)",
    "ew.profile(package, device, model)",
    "ew.tune(model, device)",
]


def program(call):
    """Python that prints the call's seconds, which include whatever it is the first to import."""
    made = [f"{name} = {code}" for name, code in NAMES.items() if re.search(rf"(?<!')\b{name}\b", call)]
    start = ["import sys, time, numpy as np, edgewright as ew", "MODEL, DATA = sys.argv[1:]", *made]
    timed = ["began = time.perf_counter()", f"try: {call}", f"except ew.InputError: sys.exit({REFUSED})"]
    return "\n".join([*start, *timed, "print(time.perf_counter() - began)"])


def measure(arguments, folder):
    """Its seconds, the last line that it printed, and the megabytes of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"EDGE_CACHE": str(folder / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    printed = process.stdout.read().splitlines()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(process.returncode), arguments)
    return time.perf_counter() - began, printed[-1:], usage.ru_maxrss * 1024 / 1e6


def time_command(command, words, folder):
    arguments = [words.get(word, word) for word in command.split()]
    place = ["--remote-dir", "device"] * (arguments[0] in ON_A_DEVICE)
    seconds, _, megabytes = measure(["-m", "edgewright", *arguments, *place], folder)
    (folder / "edge.toml").unlink(missing_ok=True)
    return seconds, megabytes


def time_call(call, words, folder):
    _, (seconds,), megabytes = measure(["-c", program(call), words["MODEL"], words["DATA"]], folder)
    return float(seconds), megabytes


def first_sample(samples, path):
    import numpy as np

    np.savez(path, **{key: array[0] for key, array in np.load(samples).items()})


def column(model, rows, timer):
    words = {"MODEL": str(model), "DATA": str(model.with_suffix(".npz")), "MODEL_NAME": model.stem}
    with tempfile.TemporaryDirectory() as name:
        # In another process, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(first_sample, words["DATA"], Path(name, "in.npz")).result()
        for row in rows:
            try:
                seconds, megabytes = timer(row, words, Path(name))
            except subprocess.CalledProcessError as error:
                yield "refused" if error.returncode == REFUSED else "failed"
                continue
            spent = f"{seconds:.2f} s" if seconds >= 0.1 else f"{1e3 * seconds:.3g} ms"
            yield f"{spent}, {megabytes:.0f} MB"


def main(models):
    for title, rows, timer in (("`edge`", COMMANDS, time_command), ("Python", CALLS, time_call)):
        print(f"\n| {title} | {' | '.join(model.stem for model in models)} |\n|---|{'---:|' * len(models)}")
        for row, *cells in zip(rows, *(column(model, rows, timer) for model in models), strict=True):
            print(f"| `{row}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package comes compiled
    main([Path(each).resolve() for each in sys.argv[1:]] or sys.exit(__doc__))
