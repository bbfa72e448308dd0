"""Each bad kernel is refused as it is made, with the line that is marked."""

import math
import runpy
import textwrap

import numpy as np
import pytest

import edgewright as ew
from custom import samples
from edgewright import Tensor

SCRIPT = """\
import math
import numpy as np
import edgewright as ew
from edgewright import Tensor, language as el

def arrangement(x, out):
{}

def application(x, out):
{}

ew.make(arrangement, application, [Tensor({})] * 2)
"""
ROWS = "return x.tile((4, -1)), out.tile((4, -1))"
STEPS = "return [each.tile((1, 8)).tile((1, -1)).squeeze(0, level=1) for each in (x, out)]"

ARRANGEMENTS = {
    "outer shapes": ("x = x.tile((4, 4))  # here\nreturn x, out.tile((8, 4))", "outer shapes disagree"),
    "outer ranks": (
        "x = x.flatten().tile((4,))  # here\nreturn x, out.tile((2, 2))",
        "outer shapes disagree",
    ),
    "squeeze": ("x = x.tile((2, 4))\nx = x.squeeze(1, level=1)  # here", "axis 1, whose size is 4"),
    "repeated axis": ("x = x.permute((0, -2))  # here", "repeats an axis"),
    "squeezed twice": ("x = x.tile((1, 1)).squeeze((0, 0), level=1)  # here", "repeats an axis"),
    "no such axis": ("x = x.unsqueeze(3)  # here", "no axis 3"),
    "no such level": ("x = x.flatten(level=1)  # here", "no level 1"),
    "empty flatten": ("x = x.flatten(1, 1)  # here", "no axes 1:1"),
    "tile's rank": ("x = x.tile((4,))  # here", "tuple of 2 sizes"),
    "tile of none": ("x = x.tile((4, 0))  # here", "cannot be (4, 0)"),
    "tile of a fraction": ("x = x.tile((4, 2.5))  # here", "integer"),
    "stride": ("x = x.tile((2, 2), strides=(0, 1))  # here", "strides cannot be"),
    "expand": ("x = x.tile((2, 2)).expand((3, 3), level=1)  # here", "cannot expand"),
    "negative pad": ("x = x.pad([(0, -1), (0, 0)])  # here", "negative"),
    "overlap": (
        "out = out.tile((1, 3), strides=(-1, 1))  # here\nreturn x.tile((1, 3), strides=(-1, 1)), out",
        "same element of out",
    ),
    "expanded output": (
        "x = x.tile((1, 2))\nout = out.tile((1, -1))\nout = out.expand(x.shape)  # here\nreturn x, out",
        "same element of out",
    ),
}
APPLICATIONS = {
    "while": ("out = x\nwhile True:  # here\n    out = x", "cannot hold this"),
    "import": ("import os  # here\nout = x", "cannot hold this"),
    "break": ("for k in range(3):\n    break  # here\nout = x", "cannot hold this"),
    "return": ("out = x\nreturn out  # here", "returns nothing"),
    "unused": ("el.exp(x)  # here\nout = x", "not used"),
    "branch on data": ("if el.sum(x) > 0:  # here\n    out = x", "use where"),
    "branch in a loop": ("for k in range(99):\n    y = x if x > 0 else 0  # here\nout = x", "use where"),
    "math": ("out = math.exp(x)  # here", "edgewright.language"),
    "numpy": ("out = np.exp(x)  # here", "edgewright.language"),
    "python's max": ("out = max(x)  # here", "edgewright.language"),
    "text": ("out = x + 'one'  # here", "str is not a block"),
    "unknown name": ("out = x * gain  # here", "'gain' is not defined"),
    "assigned input": ("x = x * 2  # here\nout = x", "use a new name"),
    "read output": ("out += x  # here", "cannot be read"),
    "part of a block": ("out[0] = x  # here", "changed in part"),
    "maybe unwritten": ("if x.shape[0] > 9:\n    out = x  # here", "unwritten"),
    "made in a loop": ("for k in range(3):\n    y = x\nout = y  # here", "set it before"),
    "condition": ("out = el.where(x, 1, 0)  # here", "comparison"),
    "repeated axis": ("out = el.sum(x, (1, -1))  # here", "repeats an axis"),
}


def refusal(tmp_path, arrangement, application, shape):
    text = SCRIPT.format(*(textwrap.indent(part, "    ") for part in (arrangement, application)), repr(shape))
    (path := tmp_path / "mine.py").write_text(text)
    with pytest.raises(ew.InputError) as raised:
        runpy.run_path(str(path))
    ((number, line),) = [each for each in enumerate(text.splitlines(), 1) if "# here" in each[1]]
    assert str(raised.value).startswith(f"{path}, line {number}: ")
    assert str(raised.value).endswith(line.strip())
    return str(raised.value)


@pytest.mark.parametrize("shape", ["m n", (16, 12)])
@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_bad_arrangements(tmp_path, name, shape):
    assert ARRANGEMENTS[name][1] in refusal(tmp_path, ARRANGEMENTS[name][0], "out = x", shape)


@pytest.mark.parametrize("shape", [2, (16, 12)])
@pytest.mark.parametrize("name", APPLICATIONS)
def test_bad_applications(tmp_path, name, shape):
    assert APPLICATIONS[name][1] in refusal(tmp_path, ROWS, APPLICATIONS[name][0], shape)


@pytest.mark.parametrize(
    ("arrangement", "application", "words"),
    [
        (STEPS, "for k in range(3):\n    out[k] = el.sum(x[k + 1])  # here", "outside the 3 blocks"),
        (STEPS, "for k in range(2):\n    out[k] = x[k]  # here", "unwritten"),
        (STEPS, "out[0] = x  # here", "pick one"),
        (STEPS, "y = 0\nfor k in range(99):\n    y += k  # here\nout[0] = y", "can only pick blocks"),
        # The last block has one element, which would quietly broadcast.
        (STEPS, "for k in range(3):\n    out[k] = el.sum(x[0] + x[k])  # here", "do not broadcast"),
        (ROWS, "out = x.T  # here", "does not fit"),
        ("return x.tile((1, 2), (-1, 3)), out.tile((1, 2), (-1, 3))  # here", "out = x", "no block writes"),
    ],
)
def test_faults_that_depend_on_sizes(tmp_path, arrangement, application, words):
    assert words in refusal(tmp_path, arrangement, application, (8, 17))


def test_open_sizes_are_checked_when_they_are_known():
    def arrangement(x, out):
        assert x.shape[0] % 7 == 0, "it takes weeks"
        return x.tile((7,)).squeeze(0).unsqueeze(0), out.tile((-1,))

    def application(x, out):
        out[...] = x * math.pi

    kernel = ew.make(arrangement, application, [Tensor("n")] * 2)
    np.testing.assert_allclose(kernel.evaluate(np.ones(7, "f")), [math.pi] * 7)
    for length, words in [(8, "it takes weeks"), (14, "whose size is 2")]:
        with pytest.raises(ew.InputError, match=f"test_refusals.py, line .*{words}"):
            kernel(np.ones(length, "f"))


@pytest.mark.parametrize(
    ("shapes", "options", "words"),
    [
        ([(2, 3), (4, 5)], {}, "its axis 'k' must be 3"),
        ([(2, 3), (3,)], {}, "takes 2 axes"),
        ([(2, 3)], {}, "takes a, b"),
        ([(0, 3), (3, 4)], {}, "empty"),
        ([(2, 3), (3, 4), (2, 5)], {}, "its axis 'n' must be 4"),
        ([(2, 3), (3, 4)], {"gain": 2}, "no option 'gain'"),
    ],
)
def test_bad_calls(shapes, options, words):
    with pytest.raises(ew.InputError, match=words):
        samples.matmul(*(np.ones(shape, "f") for shape in shapes), **options)


@pytest.mark.parametrize("name", ["Relu", "com.microsoft.Gelu", "a.b */ c"])
def test_bad_operator_names(name):
    with pytest.raises(ew.InputError, match=r"Name the operator|built in"):
        ew.register(name, samples.add)


@pytest.mark.parametrize("size", range(2, 12))
@pytest.mark.parametrize("axes", ["n", "m n", "a b c n"])
def test_a_kernel_for_sizes_that_divide_is_made(axes, size):
    def arrangement(x, out):
        return [each.tile((1,) * (len(x.shape) - 1) + (size,)) for each in (x, out)]

    def application(x, out):
        out[...] = x * np.arange(size)

    x = np.ones((2,) * axes.count(" ") + (2 * size,), "f")
    result = ew.make(arrangement, application, [Tensor(axes)] * 2).evaluate(x)
    np.testing.assert_array_equal(result, x * np.tile(np.arange(size), 2))
