"""Where a block's elements lie: at even strides if the arrangement allows, or else one by one."""

from edgewright.kernels.copies import copy
from edgewright.kernels.frame import Frame
from edgewright.kernels.view import View
from edgewright.language.places import Place, element, mentions
from edgewright.simd.builder import float_literal
from edgewright.simd.index import Index, Sum, variable


def _linear(index: Index, place: Place) -> tuple[Index, tuple[int, ...]] | None:
    """The index at the block's first element, and its stride along each axis; None if it has none."""
    counters = element(len(place.shape))
    terms = dict(index.terms) if isinstance(index, Sum) else {}
    strides = tuple(terms.get(str(counter), 0) for counter in counters)
    first = index - sum((counter * stride for counter, stride in zip(counters, strides, strict=True)), 0)
    return None if mentions(first, r"e\d+") else (first, strides)


def strided(f: Frame, place: Place) -> View | None:
    """The block where it lies, whatever its bounds."""
    linear = _linear(place.address, place)
    return View(f.pointer(place.data) + f.let(linear[0]), place.shape, linear[1]) if linear else None


def _all_inside(place: Place) -> str | None:
    """A C condition, if a block's corners can tell."""
    tests = []
    for bound in place.bounds:
        linear = _linear(bound.index, place)
        if not linear:
            return None
        reach = sum(stride * (size - 1) for stride, size in zip(linear[1], place.shape, strict=True))
        tests.append(f"{linear[0]} >= 0 && {linear[0] + reach} < {bound.size}")
    return " && ".join(tests)


def transfer(f: Frame, place: Place, buffer: View) -> None:
    """Fills the buffer from an input's block, or an output's block from the buffer."""
    inside, view = _all_inside(place), strided(f, place)
    if inside and view:
        with f.block(f"if ({inside})"):
            copy(f, *((view, buffer) if place.written is None else (buffer, view)))
    with f.block("else" if inside and view else ""):
        _one_by_one(f, place, buffer)


def _one_by_one(f: Frame, place: Place, buffer: View) -> None:
    """Whatever depends on the row alone, or on the column alone, is worked out once."""
    *rows, column = element(len(place.shape)) or [variable("e0")]
    length = place.shape[-1] if place.shape else 1
    along = f"for (ptrdiff_t {column} = 0; {column} < {length}; {column}++)"

    def split(index: Index) -> tuple[Index, Index]:
        terms = index.terms if isinstance(index, Sum) else ()
        own = [(name, factor) for name, factor in terms if mentions(variable(name), str(column))]
        part: Index = sum((variable(name) * factor for name, factor in own), 0)
        if "/" not in str(part) or any(mentions(part, str(row)) for row in rows):
            return index - part, part
        table = f.scratch(length, "int32")
        f.line(f"{along} {table[column]} = {part};")
        return index - part, variable(table[column])

    parts = [split(index) for index in (place.address, *(bound.index for bound in place.bounds))]
    down = (
        f"for (ptrdiff_t {row} = 0; {row} < {size}; {row}++)"
        for row, size in zip(rows, place.shape, strict=False)
    )
    with f.block(" ".join(down)):
        address, *indices = (f.let(fixed) + moving for fixed, moving in parts)
        pairs = zip(indices, place.bounds, strict=True)
        inside = " & ".join(f"((size_t)({at}) < {bound.size})" for at, bound in pairs) or "1"
        there, here = f.pointer(place.data)[address], buffer.at(*rows, column)[0]
        reads = f"{here} = {inside} ? {there} : {float_literal(place.other)};"
        writes = f"if ({inside}) {there} = {here};"
        f.line(f"{along} {reads if place.written is None else writes}")
