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
    counters = element(len(place.shape))
    last = str(counters[-1]) if counters else "none"

    def tabled(index: Index) -> Index:
        """Divisions that depend on the last axis alone are done once, and not for every row."""
        terms = index.terms if isinstance(index, Sum) else ()
        own = [term for term in terms if mentions(variable(term[0]), last)]
        part = Sum(tuple(own))
        if "/" not in str(part) or any(mentions(part, str(counter)) for counter in counters[:-1]):
            return index
        table = f.scratch(place.shape[-1], "int32")
        with f.block(f"for (ptrdiff_t {last} = 0; {last} < {place.shape[-1]}; {last}++)"):
            f.line(f"{table[counters[-1]]} = {part};")
        return index - part + variable(table[counters[-1]])

    tests = " & ".join(f"((size_t)({tabled(bound.index)}) < {bound.size})" for bound in place.bounds) or "1"
    there, here = f.pointer(place.data)[tabled(place.address)], buffer.at(*counters)[0]
    loops = (
        f"for (ptrdiff_t {at} = 0; {at} < {size}; {at}++)"
        for at, size in zip(counters, place.shape, strict=True)
    )
    with f.block(" ".join(loops)):
        reads = f"{here} = {tests} ? {there} : {float_literal(place.other)};"
        f.line(reads if place.written is None else f"if ({tests}) {there} = {here};")
