"""Layer, RMS, instance and group norms. Variances are taken about the mean, so that nothing cancels."""

import math

from edgewright.ir.graph import Node, Value
from edgewright.ir.rewrite import Op, remake, rule
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.folds import fold_along, fold_down
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.registry import kernel, lowering
from edgewright.kernels.rows import CHAINS, all_floats, each_row, lanes_of, loads
from edgewright.kernels.view import View
from edgewright.simd.builder import Vec
from edgewright.simd.code import Span
from edgewright.simd.index import Index, Pointer

CYCLES = 4  # for each vector


def _inverse_deviation(f: Frame, variance: Vec, node: Node) -> Vec:
    return 1 / f.op("sqrt", variance + node.attrs["epsilon"])


def _statistics(f: Frame, node: Node, row: Pointer, length: int) -> tuple[Vec | None, Vec]:
    """A run's mean, unless the norm leaves it in, and the inverse of its deviation."""
    centre = None
    if node.op != "rms_norm":
        centre = fold_along(f, "sum", length, lambda at, lanes: f.load(row + at, lanes)) / length

    def square(at: Index, lanes: int) -> Vec:
        deviation = _less(f.load(row + at, lanes), centre)
        return deviation * deviation

    return centre, _inverse_deviation(f, fold_along(f, "sum", length, square) / length, node)


def _less(x: Vec, centre: Vec | None) -> Vec:
    return x - centre if centre else x


def _normalise_row(f: Frame, node: Node, out: Output, index: tuple[Index, ...]) -> None:
    x, scale, *bias = node.inputs
    row, length = f.hold(f.view(x).at(*index)), x.shape[-1]
    centre, factor = _statistics(f, node, row, length)
    for start, count in f.chunks(length, CHAINS * f.lanes):
        results = []
        for at, lanes in lanes_of(f, start, count):
            terms = [f.load(f.pointer(term) + at, lanes) for term in (scale, *bias)]
            unit = _less(f.load(row + at, lanes), centre) * factor
            results.append(f.op("fma" if bias else "mul", unit, *terms))
        out.store((*index, start), results, count)


@kernel("layer_norm", "rms_norm", when=all_floats, fuses=True)
def row_norm(f: Frame, group: Group) -> None:
    node, out = group.nodes[0], Output.of(f, group)
    for index in each_row(f, out.shape[:-1], CYCLES * node.output.size / f.lanes):
        _normalise_row(f, node, out, index)


def _average_groups(f: Frame, sums: Pointer, span: Span, members: int, pixels: int) -> None:
    """Replaces each channel's sum by the mean of its group."""
    for first in f.loop(*span, members):
        total = f.declare("float", "0", "s")
        for channel in f.loop(first, first + members):
            f.line(f"{total} += {sums[channel]};")
        for channel in f.loop(first, first + members):
            f.line(f"{sums[channel]} = {total} / {members * pixels}.0f;")


def _normalise_image(f: Frame, node: Node, image: View, out: Output, means: Pointer, span: Span) -> None:
    pixels, channels, width = math.prod(image.shape[:-1]), image.shape[-1], 2 * CHAINS * f.lanes
    factors, members = means + aligned(channels, f.lanes), channels // node.attrs["groups"]

    def add_up(start: Index, count: int, squares: bool) -> None:
        centres = loads(f, means + start, count) if squares else []

        def terms(pixel: Index) -> list[Vec]:
            values = loads(f, image.pointer + (pixel * channels + start), count)
            deviations = [value - centre for value, centre in zip(values, centres, strict=False)]
            return [deviation * deviation for deviation in deviations] if squares else values

        f.store(
            (factors if squares else means) + start,
            fold_down(f, "sum", pixels, len(f.counts(count)), terms),
            count,
        )

    for target in (means, factors):
        for start, count in f.chunks(channels, width, span):
            add_up(start, count, squares=target is factors)
        _average_groups(f, target, span, members, pixels)
    scale, bias = map(f.pointer, node.inputs[1:])
    for start, count in f.chunks(channels, f.lanes, span):
        factor = _inverse_deviation(f, f.load(factors + start, count), node)
        f.store(factors + start, [factor * f.load(scale + start, count)])
    for index in f.loops(image.shape[:-1]):
        for start, count in f.chunks(channels, width, span):
            runs = (loads(f, source + start, count) for source in (image.at(*index), means, factors, bias))
            results = [f.op("fma", x - mean, *terms) for x, mean, *terms in zip(*runs, strict=True)]
            out.store((*index, start), results, count)


@lowering
@rule(
    Op(
        "transpose",
        Op("instance_norm", Op("transpose", "x", name="pixels"), "scale", "bias", name="norm"),
        name="y",
    )
)
def norm_between_transposes(
    x: Value, pixels: Value, scale: Value, bias: Value, norm: Value, y: Value
) -> Value | None:
    there, back = (list(value.producer.attrs["axes"]) for value in (pixels, y))
    last = y.rank - 1
    if not norm.producer.attrs["channels_last"] or (there, back) != (
        [0, *range(2, y.rank), 1],
        [0, last, *range(1, last)],
    ):
        return None
    return remake(norm.producer, [x, scale, bias], channels_last=False)[0]


@kernel("instance_norm", when=lambda node: all_floats(node) and not node.attrs["channels_last"], fuses=True)
def instance_norm_of_planes(f: Frame, group: Group) -> None:
    node, whole = group.nodes[0], Output.of(f, group)
    (batch, channels, *space), groups = whole.shape, node.attrs["groups"]
    out, members = whole.reshaped((batch, channels, math.prod(space))) or whole, channels // groups
    planes, (scale, bias) = View.dense(f.pointer(node.inputs[0]), out.shape), map(f.pointer, node.inputs[1:])
    for image, run in each_row(f, (batch, groups), CYCLES * node.output.size / f.lanes):
        first = run * members
        centre, factor = _statistics(f, node, f.hold(planes.at(image, first)), members * math.prod(space))
        for channel in f.loop(first, first + members):
            terms = factor * f.splat(scale[channel]), f.splat(bias[channel])
            for index, count in f.split_loops(out.shape[2:], 0, CHAINS * f.lanes):
                values = loads(f, planes.at(image, channel, *index), count)
                out.store(
                    (image, channel, *index), [f.op("fma", _less(x, centre), *terms) for x in values], count
                )


@kernel("instance_norm", when=lambda node: all_floats(node) and node.attrs["channels_last"], fuses=True)
def instance_norm(f: Frame, group: Group) -> None:
    node, out = group.nodes[0], Output.of(f, group)
    x, channels = node.inputs[0], out.shape[-1]
    statistics = f.scratch(2 * aligned(channels, f.lanes))
    granule = math.lcm(channels // node.attrs["groups"], 2 * CHAINS * f.lanes)
    span = f.split(channels, CYCLES * x.size / f.lanes, granule)
    for image in f.loop(0, x.shape[0]):
        _normalise_image(f, node, f.view(x).fixed(0, image), out.fixed(0, image), statistics, span)
