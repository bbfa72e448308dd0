"""The files that the benchmark times, made once and kept in the build cache."""

import contextlib
import json
import pickle
import shutil
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import edgewright as ew
from edgewright.api.recipe import content_digest
from edgewright.build.cache import cache_folder, cached, digest
from edgewright.formats.samples import load_samples
from edgewright.ir.linear import macs
from edgewright.measure.source import seeded_run

SDK = Path(ew.__file__).parent
ANY_ACCURACY_DB = 0.1
FORM_ENDINGS = (".onnx", ".xml", ".tflite", ".so")


class Subject:
    """NAME.onnx; and beside it, if there are any, samples in NAME.npz, NAME.tflite and NAME.int8.tflite."""

    def __init__(self, path, reuse_quantized):
        self.path, self.name, self.reuse_quantized = path.resolve(), path.stem, reuse_quantized
        self.data = path.with_suffix(".npz") if path.with_suffix(".npz").exists() else None
        self.key = digest(content_digest(path), content_digest(self.data))
        self.model = ew.load(path)
        self.macs = sum(map(macs, self.model.graph.nodes))

    def case(self, tflites=None):
        """The arguments of peers.Case."""
        folder = cached("benchmark", digest(self.key, "samples"), self._write_samples)
        files = {"data": str(folder / "data.npz"), "expected": str(folder / "expected.npz")}
        return {"onnx": str(self.path), **files, "macs": self.macs, "tflites": tflites}

    def _write_samples(self, folder):
        graph = self.model.graph
        feeds = (
            list(load_samples(self.data, graph.inputs).spread(16)) if self.data else seeded_run(graph, 1)[0]
        )
        np.savez(folder / "data.npz", **{name: np.stack([f[name] for f in feeds]) for name in graph.inputs})
        np.savez(folder / "expected.npz", **next(self.model.source.answers(feeds[:1])).outputs[0])

    def package(self, precision, threads):
        return ew.build(self.model if precision == "fp32" else self.quantized, threads=threads)

    @cached_property
    def quantized(self):
        """At the default budget. It is made again whenever the code that it comes from changes."""
        latest = cache_folder() / "benchmark" / f"{self.key[:32]}.latest"

        def write(folder):
            model = ew.quantize(self.model, self.data)
            (folder / "model").write_bytes(pickle.dumps((model.graph.nodes, model.graph, model.quantization)))

        if not (self.reuse_quantized and latest.exists()):
            sources = sorted(p for part in ("quantize", "passes", "ir") for p in (SDK / part).rglob("*.py"))
            key = digest(self.key, *(path.read_bytes() for path in sources))
            shutil.copyfile(cached("benchmark", key, write) / "model", latest)
        _, graph, report = pickle.loads(latest.read_bytes())
        return replace(self.model, graph=graph, quantization=report)

    def tflites(self, precision):
        """LiteRT reads no ONNX. It gets the published files, and the channels-last ones that we write."""

        def write(kind, out):
            model = self.model
            if kind == "int8":  # as much in integers as LiteRT can take, whatever that costs in accuracy
                samples = load_samples(self.data, model.graph.inputs).spread(16)
                model = ew.quantize(model, samples, runtime="tflite", budget=ANY_ACCURACY_DB)
            model.save(out / "m.tflite")

        found = {}
        for kind in {"fp32", precision}:
            published = self.path.with_suffix(".tflite" if kind == "fp32" else ".int8.tflite")
            found[kind] = {"published": str(published)} if published.exists() else {}
            with contextlib.suppress(ew.EdgeError):
                folder = cached("benchmark", digest(self.key, "tflite", kind), partial(write, kind))
                found[kind]["converted"] = str(folder / "m.tflite")
        return dict(sorted(found.items()))

    def forms(self, peer, precision):
        """The peer's forms of the model, and why others could not be made."""
        case = self.case(self.tflites(precision) if peer.name == "litert" else None)

        def convert(folder):
            (folder / "failures.json").write_text(
                json.dumps(peer.ask("convert", case, precision, str(folder)))
            )

        recipes = Path(__file__).with_name("peers.py").read_bytes()
        key = digest(self.key, peer.name, peer.version, precision, recipes, case["tflites"])
        folder = cached("benchmark", key, convert)
        forms = sorted(path for path in folder.iterdir() if path.suffix in FORM_ENDINGS)
        return forms, json.loads((folder / "failures.json").read_text())
