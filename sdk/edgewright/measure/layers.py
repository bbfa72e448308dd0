"""Where a running release spends its time."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.ir import Graph
from edgewright.targets.boards import Peak

if TYPE_CHECKING:
    from edgewright.devices.remote import RemoteSession


@dataclass(frozen=True)
class Layer:
    """One kernel, with all that was fused into it."""

    name: str  # the first of `sources`
    sources: list[str]  # the source model's nodes
    kernel: str
    precision: str
    ms: float
    share: float = 0.0
    macs: int | None = None
    bytes: int | None = None
    arena_bytes: int | None = None
    roofline: float | None = None  # the least time that the roofline allows, over the time taken
    bound: str | None = None  # which roof that is: "compute" or "memory"
    snr_db: float | None = None  # of its result, beside the source model's
    instructions: int | None = None  # on an emulated microcontroller


def measure_peak(session: RemoteSession) -> Peak:
    """From a session of build.peak's package. The figures are for all its threads together."""
    work = session.run({})["work"]
    rates = work / session.time_steps(30).min(axis=0) / 1e6
    return Peak(*(round(float(rate), 2) for rate in rates))


def time_layers(session: RemoteSession, feed: Mapping[str, Any], runs: int) -> list[Layer]:
    if steps := session.package.steps:
        cold = int(session.package.manifest.runtime != "native")  # their steps load on first use
        times = np.median(session.time_steps(runs + cold)[cold:], axis=0)
        layers = [_native(step, float(ms)) for step, ms in zip(steps, times, strict=True)]
    elif session.package.manifest.runtime == "onnxruntime":
        session.load(profiling=True)
        for _ in range(min(runs, 30) + 1):
            session.run(feed)
        layers = onnxruntime_layers(session.report())
        session.load()
    else:
        return []
    total = sum(layer.ms for layer in layers) or 1.0
    return [replace(layer, share=layer.ms / total) for layer in layers]


def _native(step: Mapping[str, Any], ms: float) -> Layer:
    name = next(iter(step["sources"]), f"({step['kernel']})")
    sizes = {key: step[key] for key in ("macs", "bytes", "arena_bytes")}
    return Layer(name, step["sources"], step["kernel"], step["precision"], ms, **sizes)


def onnxruntime_layers(trace: str) -> list[Layer]:
    """From its own profiler, which counts whole microseconds."""
    events: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for event in json.loads(trace):
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            events[event["name"].removesuffix("_kernel_time")].append(event)
    layers = []
    for name, runs in events.items():
        details = runs[0]["args"]
        ms = float(np.median([run["dur"] for run in runs[1:] or runs])) / 1e3
        moved = sum(int(details.get(f"{part}_size", 0)) for part in ("activation", "parameter", "output"))
        first_type = next((next(iter(typed)) for typed in details.get("input_type_shape", [])), "float")
        source = re.sub(r"_nchwc$", "", name)
        precision = first_type.replace("float16", "fp16").replace("float", "fp32")
        layers.append(Layer(source, [source], details["op_name"], precision, ms, 0.0, _macs(details), moved))
    return layers


def under_node_names(layers: list[Layer], graph: Graph) -> list[Layer]:
    """onnxruntime names a node that it has rewritten after its result. This finds the source's own."""
    makers = {value.name: node for node in graph.nodes for value in node.outputs}
    taken = {name for node in graph.nodes for name in node.sources}
    order = {node: index for index, node in enumerate(graph.nodes)}

    def renamed(layer: Layer) -> Layer:
        if layer.name in taken or layer.name not in makers:
            return layer
        chain = [makers[layer.name]]
        while "Conv" in layer.kernel and chain[0].op != "conv":
            if not (earlier := [value.node for value in chain[0].inputs if value.node]):
                return layer
            chain.insert(0, min(earlier, key=lambda node: (node.op != "conv", -order[node])))
        sources = list(dict.fromkeys(name for node in chain for name in node.sources))
        return replace(layer, name=sources[0], sources=sources) if sources else layer

    return list(map(renamed, layers))


def _macs(details: Mapping[str, Any]) -> int | None:
    """None where it does not show the weights' shape, as when it has packed them."""
    inputs, outputs = (
        [next(iter(typed.values())) for typed in details.get(f"{side}_type_shape", [])]
        for side in ("input", "output")
    )
    if details["op_name"] in ("Conv", "FusedConv") and len(inputs) > 1 and len(inputs[1]) > 2:
        return math.prod(outputs[0]) * math.prod(inputs[1][1:])
    if details["op_name"] in ("MatMul", "Gemm", "FusedGemm", "QGemm", "QLinearMatMul", "MatMulInteger"):
        return math.prod(outputs[0]) * inputs[0][-1]
    return None


def on_roofline(layer: Layer, peak: Peak, emulated: bool) -> Layer:
    if layer.macs is None or layer.bytes is None:
        return layer
    compute_ms = layer.macs / peak_gmacs(peak, layer.precision) / 1e6
    memory_ms = layer.bytes / peak.memory_gbps / 1e6
    share = None if emulated or not layer.ms else max(compute_ms, memory_ms) / layer.ms
    return replace(layer, roofline=share, bound="compute" if compute_ms >= memory_ms else "memory")


def peak_gmacs(peak: Peak, precision: str) -> float:
    return peak.int8_gmacs if "int" in precision else peak.fp32_gmacs
