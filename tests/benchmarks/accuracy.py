"""Quantizes a classifier at the defaults, and compares its compiled builds: top-1, size and time.

    python tests/benchmarks/accuracy.py net.onnx calibration.npz labelled.npz
    python tests/benchmarks/accuracy.py net.onnx calibration.npz photos/ --scale 1/255 --mean 0.5 --std 0.5

The labelled data is a .npz file with a `labels` array, or images in folders named 0, 1, 2...
"""

import argparse
import resource
import time

import numpy as np

import edgewright as ew
from edgewright.formats.samples import load_samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "calibration", "labelled", "--scale", "--mean", "--std"):
        parser.add_argument(name)
    parser.add_argument("--all-integer", action="store_true")
    given = parser.parse_args()
    images = ew.Images(given.scale, given.mean, given.std)

    start, model = time.perf_counter(), ew.load(given.model)
    quantized = ew.quantize(model, given.calibration, images=images, all_integer=given.all_integer)
    seconds, megabytes = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    held_out = min(quantized.quantization.snr_db.values())
    print(f"{model.name}: quantized in {seconds:.1f} s and {megabytes} MB; {held_out:.1f} dB held out")

    samples = load_samples(given.labelled, model.graph.inputs, images)
    packages = [ew.build(each, threads=1) for each in (model, quantized)]
    sessions = [package.open() for package in packages]
    scores, best = [[], []], [np.inf, np.inf]
    for sample in samples:
        for index, session in enumerate(sessions):
            session.run(sample)  # brings its weights back into the cache
            start = time.perf_counter()
            outputs = session.run(sample)
            best[index] = min(best[index], time.perf_counter() - start)
            scores[index].append(next(iter(outputs.values())))
    exact, rounded = (np.reshape(each, (samples.labels.size, -1)) for each in scores)
    for package, each, least in zip(packages, (exact, rounded), best, strict=True):
        top1, manifest = np.mean(each.argmax(1) == samples.labels.ravel()), package.manifest
        size = manifest.weights_bytes / 1e6
        print(f"  {manifest.precision}: top-1 {top1:.1%}, {size:.3f} MB, {1e3 * least:.3f} ms")
    snr = 10 * np.log10(exact.var() / np.mean(np.square(exact - rounded)))
    same = np.mean(exact.argmax(1) == rounded.argmax(1))
    print(f"  {best[0] / best[1]:.2f}x as fast; the same class for {same:.1%}; {snr:.1f} dB on all the data")


if __name__ == "__main__":
    main()
