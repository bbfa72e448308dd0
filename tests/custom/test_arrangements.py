"""Random chains of arrangements, against the same steps taken on a NumPy array of element numbers."""

import numpy as np
import pytest

import edgewright as ew
from custom.checks import Checks, some_isas
from edgewright import Tensor


class Numbers:
    """An arrangement as an array, whose axes are those of all the levels."""

    def __init__(self, shape):
        self.array, self.ranks = np.arange(np.prod(shape)).reshape(shape), [len(shape)]

    def axes(self, level):
        return range(sum(self.ranks[:level]), sum(self.ranks[: level + 1]))

    def shape(self, level):
        return [self.array.shape[axis] for axis in self.axes(level)]

    def reshape(self, level, shape):
        axes = self.axes(level)
        self.array = self.array.reshape(
            [*self.array.shape[: axes.start], *shape, *self.array.shape[axes.stop :]]
        )
        self.ranks[level] = len(shape)

    def tile(self, shape, strides, dilation):
        rank = self.ranks[0]
        for axis, (size, stride, gap) in enumerate(zip(shape, strides, dilation, strict=True)):
            line = list(range(self.array.shape[axis]))
            size = len(line[::gap]) if size == -1 else size
            span = (size - 1) * gap + 1
            if stride == -1:
                span = min(span, (len(line[::gap]) - 1) * gap + 1)
                blocks = [line[start : start + span : gap] for start in line[::span]]
            else:
                blocks = [line[start : start + span : gap] for start in line[: len(line) - span + 1 : stride]]
            picks = np.array([block + [-1] * (len(blocks[0]) - len(block)) for block in blocks])
            ends = [(0, int(each == axis)) for each in range(self.array.ndim)]
            cut = np.pad(self.array, ends, constant_values=-1).take(picks, axis)
            self.array = np.moveaxis(cut, axis + 1, rank + axis)
        self.ranks.insert(0, rank)

    def expand(self, shape, level):
        for axis, size in zip(self.axes(level), shape, strict=True):
            self.array = self.array if size == -1 else self.array.repeat(size, axis)

    def squeeze(self, axis, level):
        self.reshape(level, np.empty(self.shape(level)).squeeze(axis).shape)

    def unsqueeze(self, axis, level):
        self.reshape(level, np.expand_dims(np.empty(self.shape(level)), axis).shape)

    def permute(self, order, level):
        axes = self.axes(level)
        self.array = np.moveaxis(self.array, [axes[each] for each in order], axes)

    def flatten(self, start, stop, level):
        shape = self.shape(level)
        self.reshape(level, [*shape[:start], np.prod(shape[start:stop]), *shape[stop:]])

    def ravel(self):
        self.ranks = [self.array.ndim]

    def pad(self, pads, level):
        sides = dict(zip(self.axes(level), pads, strict=True))
        self.array = np.pad(
            self.array, [sides.get(i, (0, 0)) for i in range(self.array.ndim)], constant_values=-1
        )


def random_step(rng, numbers):
    def number(low, high):
        return int(rng.integers(low, high + 1))

    level = number(0, len(numbers.ranks) - 1)
    shape = numbers.shape(level)
    rank, start = len(shape), number(0, len(shape) - 1)
    kind = rng.choice(
        ["tile", "tile", "expand", "squeeze", "unsqueeze", "permute", "flatten", "ravel", "pad"]
    )
    if kind == "tile" and numbers.array.ndim <= 5:
        axes = []
        for length in numbers.shape(0):
            gap = number(1, 2) if rng.random() < 0.3 else 1
            window = (number(1, (length - 1) // gap + 1), number(1, 3), gap)
            axes.append(window if rng.random() < 0.3 else (number(0, 5) or -1, -1, gap))
        return "tile", *zip(*axes, strict=True)
    if kind == "expand":
        return kind, [number(1, 3) if size == 1 else -1 for size in shape], level
    if kind == "squeeze" and 1 in shape and rank > 1:
        return kind, shape.index(1) - rank * number(0, 1), level
    if kind == "unsqueeze":
        return kind, number(-rank - 1, rank), level
    if kind == "flatten":
        return kind, start, number(start + 1, rank), level
    if kind == "pad":
        return (
            kind,
            [(number(0, 2), number(0, 1)) if axis == start else (0, 0) for axis in range(rank)],
            level,
        )
    return ("ravel",) if kind == "ravel" else ("permute", rng.permutation(rank).tolist(), level)


def random_chain(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 10, rng.integers(1, 4)).tolist())
    numbers, steps = Numbers(shape), []
    while len(steps) < 2 + seed % 7 and numbers.array.size < 2000:
        steps.append(random_step(rng, numbers))
        getattr(numbers, steps[-1][0])(*steps[-1][1:])
    return shape, steps, numbers


def follow(tensor, steps):
    for name, *arguments in steps:
        tensor = getattr(tensor, name)(*arguments)
    return tensor


def test_random_chains_give_numpys_indices():
    for seed in range(600):
        shape, steps, numbers = random_chain(seed)
        tensor = follow(Tensor(shape), steps)
        assert tensor.levels == tuple(tuple(numbers.shape(i)) for i in range(len(numbers.ranks))), steps
        np.testing.assert_array_equal(tensor.indices(), numbers.array, str(steps))


def test_the_indices_of_a_tiling():
    assert Tensor((5,)).tile((2,)).indices().tolist() == [[0, 1], [2, 3], [4, -1]]
    assert Tensor((6,)).tile((2,), (2,), (2,)).indices().tolist() == [[0, 2], [2, 4]]


def doubled(x, out):
    out[...] = 2 * x


def doubled_by_steps(x, out):
    for k in range(x.shape[0]):
        out[k] = 2 * x[k]


def reading_case(checks, shape, steps, numbers):
    """Copies every position of the arrangement, padding too, into an array of its own."""
    flat = numbers.array.shape
    cut = len(flat) // 2

    def in_blocks(tensor):
        block = [1] * cut + [size // 2 + 1 for size in flat[cut:]]
        return tensor.tile(block)

    x = checks.normal(*shape)
    tensors = (Tensor(shape, other=-7), Tensor(flat))
    kernel = ew.make(lambda x, out: (in_blocks(follow(x, steps).ravel()), in_blocks(out)), doubled, tensors)
    checks.case(kernel, [x], 2 * np.append(x, -7)[numbers.array])


def writing_case(checks, shape, steps, numbers):
    """Arranges the input and the output alike, which is refused unless each element has one place."""
    levels = len(numbers.ranks)
    steps = [*steps, ("flatten", 0, None, 1)] if levels == 3 else steps
    application = doubled_by_steps if levels == 3 else doubled

    def make():
        return ew.make(lambda *both: [follow(each, steps) for each in both], application, [Tensor(shape)] * 2)

    if sorted(numbers.array[numbers.array >= 0]) != list(range(np.prod(shape))):
        with pytest.raises(ew.InputError, match=r"same element|no block writes"):
            make()
    elif levels <= 3:
        x = checks.normal(*shape)
        checks.case(make(), [x], 2 * x)


@some_isas
def test_compiled_kernels_follow_random_chains(isa):
    checks = Checks(0)
    for seed in range(1000, 1040):
        reading_case(checks, *random_chain(seed))
        writing_case(checks, *random_chain(seed))
    assert len(checks.wanted) > 55
    checks.verify(isa, threads=3)
