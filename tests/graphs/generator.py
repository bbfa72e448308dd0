"""A seeded generator of random graphs, built from the steps and the idioms that real models hold.

Each step is evaluated as it is drawn, and dropped if it does not fit or its values leave a moderate range. So
every graph is valid and well conditioned, and one tolerance serves them all.
"""

import math
import random

import numpy as np

from edgewright.errors import InputError
from edgewright.ir import Graph, constant, placeholder
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.attention import attention, rotary, swap_last
from edgewright.ir.conv_transpose import conv_transpose
from edgewright.ir.evaluator import evaluate_node
from edgewright.ir.graph import ancestors
from edgewright.ir.linear import Window, average_pool, conv, image_parts, image_shape, matmul, pool
from edgewright.ir.norms import instance_norm, layer_norm, rms_norm
from edgewright.ir.operator import apply, require, standing_for
from edgewright.ir.recurrent import gru, lstm
from edgewright.ir.reductions import mean, reduce, softmax
from edgewright.ir.resize import Sampling, resize

EPSILON = 0.01  # large, so that a norm of nearly equal values does not magnify their rounding
WIDTHS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 33]
STEPS = []


def step(weight=1):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.values = []
        self.inputs = {}
        self.arrays = {}

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def weights(self, *shape, inputs=1):
        return constant(self.normal(*shape, scale=inputs**-0.5))

    def input(self, shape):
        value = placeholder(shape, name=f"x{len(self.inputs)}")
        self.inputs[value.name] = value
        self.arrays[value] = self.normal(*shape)
        return value

    def axis(self, x):
        return self.randrange(x.rank)

    def coin(self):
        return self.random() < 0.5

    def like(self, x):
        """An operand that broadcasts to x."""
        peers = [value for value in self.values if value.shape == x.shape]
        axis = self.axis(x)
        return self.choice(
            [
                lambda: self.choice(peers or [x]),
                lambda: self.choice(peers or [x]),
                lambda: self.weights(),
                lambda: self.weights(x.shape[axis], *[1] * (x.rank - 1 - axis)),
                lambda: self.weights(*x.shape),
                lambda: self.input([size if self.coin() else 1 for size in x.shape[axis:]]),
                lambda: mean(x, [axis]),
            ]
        )()

    def window(self, rank, dilated=True):
        taps = [self.choice([1, 1, 2, 3, 3, 5]) for _ in range(rank)]
        strides = [self.choice([1, 1, 1, 2, 3]) for _ in taps]
        dilations = [self.choice([1, 1, 1, 1 + dilated]) for _ in taps]
        pads = [(self.randrange(t), self.randrange(t)) if self.coin() else (t // 2, t // 2) for t in taps]
        return Window.of(taps, strides, dilations, pads)

    def layout(self, x):
        require(x.rank in (3, 4), "not an image")
        return self.random() < 0.15

    def filter(self, x, last):
        _, space, channels = image_parts(x.shape, last)
        groups = self.choice([1, 1, 1, channels, self.choice(divisors(channels))])
        outputs = self.choice(WIDTHS) if groups == 1 else groups * self.choice([1, 1, 2])
        window = self.window(len(space)) if self.coin() else Window.of([1] * len(space))
        shape = image_shape(outputs, window.taps, channels // groups, last)
        return self.weights(*shape, inputs=math.prod(shape[1:])), self.weights(outputs), window, groups, last


def divisors(number):
    return [n for n in range(1, number + 1) if number % n == 0]


@step(8)
def convolution(draw, x):
    last = draw.layout(x)
    if draw.random() < 0.2:
        space = [(draw.randrange(2), draw.randrange(3)) for _ in range(x.rank - 2)]
        x = m.pad(x, image_shape((0, 0), space, (0, 0), last), draw.choice([0, 0, 1]))
    return conv(x, *draw.filter(x, last))


@step()
def heads(draw, x):
    last, window = draw.layout(x), draw.window(x.rank - 2)
    channels, parts = image_parts(x.shape, last)[2], []
    for width in (1, 4, 3):
        w = draw.weights(*image_shape(width, [1] * (x.rank - 2), channels, last), inputs=channels)
        y = conv(x, w, draw.weights(width), Window.of([1] * (x.rank - 2)), 1, last)
        w = draw.weights(*image_shape(width, window.taps, 1, last), inputs=4)
        parts.append(conv(y, w, None, window, width, last) if draw.random() < 0.8 else y)
    return m.concat([m.reshape(part, [x.shape[0], -1]) for part in parts], 1)


@step()
def transposed_convolution(draw, x):
    w, bias, window, groups, last = draw.filter(x, draw.layout(x))
    return conv_transpose(x, w, bias, window, groups, last, [draw.randrange(s) for s in window.strides])


@step(2)
def pooling(draw, x):
    last = draw.layout(x)
    window = draw.choice([draw.window(x.rank - 2, False), Window.of(image_parts(x.shape, last)[1])])
    if draw.coin():
        return pool(x, "max", window, last)
    return average_pool(x, window, draw.choice([(), window.pads]), last)


@step(3)
def dense(draw, x):
    if draw.random() < 0.3:
        x = m.reshape(x, [x.shape[0], -1])
    require(x.rank > 1, "not a matrix")
    width, depth = draw.choice(WIDTHS), x.shape[-1]
    if draw.random() < 0.2:
        return matmul(draw.weights(width, x.shape[-2], inputs=x.shape[-2]), x)
    return matmul(x, draw.weights(depth, width, inputs=depth), draw.choice([None, draw.weights(width)]))


@step()
def product(draw, x):
    require(x.rank > 1, "not a matrix")
    other = draw.choice([swap_last(x), draw.input([*x.shape[draw.choice([0, -2]) : -2], x.shape[-1], 7])])
    return e.div(matmul(x, other), x.shape[-1])


@step(5)
def activation(draw, x):
    return draw.choice(
        [
            lambda: e.clip(x, 0),
            lambda: e.clip(x, 0, 6),
            lambda: e.minimum(e.maximum(x, -0.5), 1),
            lambda: e.tanh(x),
            lambda: e.sqrt(e.add(e.power(x, 2), 1)),
            lambda: e.absolute(x),
            lambda: e.where(e.less(x, 0), e.mul(x, 0.1), x),
            lambda: apply(draw.choice(["sigmoid", "silu", "hard_swish"]), x),
            lambda: apply("gelu", x, approximate=draw.coin()),
            lambda: apply("prelu", x, draw.like(x)),
            lambda: e.mul(apply("sigmoid", x), x),
            lambda: e.div(e.mul(x, e.clip(e.add(x, 3), 0, 6)), draw.choice([6, 5])),
            lambda: e.div(e.clip(e.add(x, 3), 0, 6), draw.choice([6, 5])),
            lambda: e.mul(e.mul(x, e.add(e.erf(e.div(x, draw.choice([2**0.5, 1.5]))), 1)), 0.5),
        ]
    )()


@step(6)
def arithmetic(draw, x):
    if draw.random() < 0.15:
        return e.div(x, e.add(e.absolute(draw.like(x)), 0.5))
    operands = [x, draw.like(x)]
    draw.shuffle(operands)
    return draw.choice([e.add, e.add, e.mul, e.mul, e.sub, e.maximum])(*operands)


@step(3)
def transposing(draw, x):
    axes = list(range(x.rank))
    return m.transpose(x, draw.choice([draw.sample(axes, x.rank), [0, *axes[2:], *axes[1:2]]]))


@step(3)
def reshaping(draw, x):
    shape, axis = list(x.shape), draw.axis(x)
    if x.rank < 5 and draw.coin():
        outer = draw.choice(divisors(shape[axis]))
        shape[axis : axis + 1] = [outer, shape[axis] // outer]
    elif draw.coin():
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    else:
        draw.shuffle(shape)
    return m.reshape(x, shape)


@step()
def shuffling(draw, x):
    require(x.rank == 4, "not an image")
    n, c, h, w = x.shape
    if c % 4 == 0 and draw.coin():
        pixels = m.transpose(m.reshape(x, [n, c // 4, 2, 2, h, w]), [0, 1, 4, 2, 5, 3])
        return m.reshape(pixels, [n, c // 4, 2 * h, 2 * w])
    return m.reshape(
        m.transpose(m.reshape(x, [n, draw.choice(divisors(c)), -1, h, w]), [0, 2, 1, 3, 4]), x.shape
    )


@step(4)
def moving(draw, x):
    axis = draw.axis(x)
    size = x.shape[axis]
    return draw.choice(
        [
            lambda: m.sliced(x, {axis: slice(draw.randrange(size), None, draw.choice([1, 1, 2, -1]))}),
            lambda: m.concat([x, m.expand(draw.like(x), x.shape)], axis),
            lambda: m.pad(x, [(draw.randrange(2), draw.randrange(2)) for _ in x.shape], draw.choice([0, 2])),
            lambda: m.gather(x, constant(draw.numbers.integers(-size, size, draw.choice([(), 2, 5]))), axis),
        ]
    )()


@step(2)
def reducing(draw, x):
    axes = draw.sample(range(x.rank), draw.randint(1, min(x.rank, 2)))
    return mean(x, axes) if draw.coin() else reduce(x, draw.choice(["sum", "max", "min"]), axes)


@step()
def soft_maximum(draw, x):
    axis = draw.choice([-1, draw.axis(x)])
    if draw.coin():
        return softmax(x, axis)
    powers = e.exp(e.sub(x, reduce(x, "max", [axis])))
    return e.div(powers, reduce(powers, "sum", [axis]))


@step(3)
def normalising(draw, x):
    kind, width = draw.randrange(4), x.shape[-1]
    if kind == 0:
        return layer_norm(x, draw.weights(width), draw.weights(width), EPSILON)
    if kind == 1:
        return rms_norm(x, draw.weights(width), EPSILON)
    if kind == 2:
        last = draw.layout(x)
        width = image_parts(x.shape, last)[2]
        groups = draw.choice(divisors(width))
        return instance_norm(x, draw.weights(width), draw.weights(width), EPSILON, groups, last)
    axes = draw.choice([[-1], [draw.axis(x)], range(draw.axis(x), x.rank)])
    x = e.sub(x, mean(x, draw.choice([axes, axes, [0]]))) if draw.coin() else x
    return e.div(x, e.sqrt(e.add(mean(e.power(x, 2), axes), EPSILON)))


@step()
def resizing(draw, x):
    last = draw.layout(x)
    mode, coordinates = draw.choice(
        [
            ("nearest", "asymmetric"),
            ("linear", "half_pixel"),
            ("linear", "align_corners"),
            ("cubic", "half_pixel"),
        ]
    )
    sizes = enumerate(image_parts(x.shape, last)[1], 2 - last)
    return resize(
        x,
        {axis: Sampling(n, draw.choice([2 * n, 2 * n, 5]), mode, coordinates, "floor") for axis, n in sizes},
    )


@step(2)
def attending(draw, x):
    x = m.reshape(x, [x.shape[0], -1, x.shape[-1]])
    (batch, length, width), count, depth = x.shape, draw.choice([1, 2, 4]), draw.choice([2, 6, 16])
    require(length < 70, "too long")

    def project(count):
        rows = matmul(x, draw.weights(width, count * depth, inputs=4 * width))
        return m.transpose(m.reshape(rows, [batch, length, count, depth]), [0, 2, 1, 3])

    shared = draw.choice([count, count, 1, max(count // 2, 1)])
    q, k, v = project(count), project(shared), project(shared)
    causal = constant(np.triu(np.full((length, length), -np.inf, np.float32), 1))
    mask = draw.choice([lambda: None, lambda: causal, lambda: draw.input([batch, 1, 1, length])])()
    if draw.random() < 0.3:
        angles, interleaved = draw.normal(length, depth // 2), draw.coin()
        q, k = (
            rotary(each, constant(np.cos(angles)), constant(np.sin(angles)), interleaved) for each in (q, k)
        )
    if shared != count or draw.coin():
        y = attention(q, k, v, mask)
    else:
        scores = e.div(matmul(q, swap_last(k)), depth**0.5)
        y = matmul(softmax(e.add(scores, mask) if mask else scores, -1), v)
    return m.reshape(m.transpose(y, [0, 2, 1, 3]), [batch, length, count * depth])


@step()
def recurring(draw, x):
    require(x.rank == 3 and x.shape[0] < 9, "not a short sequence")
    hidden, count, depth = draw.choice(WIDTHS), draw.choice([3, 4]), x.shape[-1]
    gates = matmul(x, draw.weights(depth, count * hidden, inputs=depth), draw.weights(count * hidden))
    weights, state = draw.weights(hidden, count * hidden, inputs=hidden), draw.input([x.shape[1], hidden])
    if count == 3:
        return gru(gates, weights, draw.weights(3 * hidden), state, draw.coin(), draw.coin())
    return draw.choice(lstm(gates, weights, state, draw.weights(*state.shape), draw.coin()))


def _moderate(draw, y):
    """Evaluates the new nodes, and names their results as a model's reader would."""
    for node in ancestors([y]):
        if node.outputs[0] not in draw.arrays:
            arrays = [draw.arrays.get(x, x.data) for x in node.inputs]
            for value, array in zip(node.outputs, evaluate_node(node, arrays), strict=True):
                draw.arrays[value], value.name = array, f"t{len(draw.arrays)}"
    return y.rank > 0 and 0.2 < np.abs(draw.arrays[y]).max() < 30


def random_graph(seed, steps=12):
    """A graph, and an array for each of its inputs."""
    draw = Draw(seed)
    space = [draw.randint(1, 12) for _ in range(draw.choice([1, 2, 2, 2]))]
    draw.values.append(draw.input([draw.choice([1, 1, 1, 2]), draw.choice(WIDTHS), *space]))
    while len(draw.values) <= steps:
        x = draw.values[-1] if draw.random() < 0.8 else draw.choice(draw.values)
        chosen = draw.choice(STEPS)
        try:
            with standing_for(f"{chosen.__name__}{len(draw.values)}"):
                y = chosen(draw, x)
        except InputError:
            continue
        if y.node and y not in draw.values and 0 < y.size < 20000 and _moderate(draw, y):
            draw.values.append(y)
    results = dict.fromkeys([draw.values[-1], *draw.sample(draw.values[1:], 2)])
    outputs = {f"y{i}": value for i, value in enumerate(results)}
    used = {x for node in ancestors(results) for x in node.inputs}
    inputs = {name: value for name, value in draw.inputs.items() if value in used}
    return Graph(inputs, outputs), {name: draw.arrays[value] for name, value in inputs.items()}


def side_by_side(seeds):
    """Several random graphs as one, which takes one compile. Each name starts with its seed."""
    inputs, outputs, arrays = {}, {}, {}
    for seed in seeds:
        graph, given = random_graph(seed)
        for joined, part in ((inputs, graph.inputs), (outputs, graph.outputs), (arrays, given)):
            joined.update({f"{seed} {name}": item for name, item in part.items()})
    return Graph(inputs, outputs), arrays
