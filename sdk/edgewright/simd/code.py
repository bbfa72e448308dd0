"""Writes the statements of one C function.

Loops are Python generators. The Python body runs once for each copy that the C needs: once for a real loop,
not at all for an empty one, and once an iteration for an unrolled one.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from edgewright.simd.index import Index, Pointer, Sum, c_type, variable

Span = tuple[Index, Index]  # from the first, up to the second


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._names = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._names)}"

    def declare(self, ctype: str, expression: object, prefix: str = "v") -> str:
        name = self.name(prefix)
        self.line(f"{ctype}{'' if ctype.endswith('*') else ' '}{name} = {expression};")
        return name

    def let(self, index: Index) -> Index:
        """The index, computed here once."""
        return self.counter(index) if isinstance(index, Sum) else index

    def counter(self, start: Index) -> Sum:
        """An integer variable, which may be assigned to."""
        return variable(self.declare("ptrdiff_t", start, "n"))

    def hold(self, pointer: Pointer, writable: bool = False) -> Pointer:
        """The pointer, computed here once."""
        ctype = f"{'' if writable else 'const '}{c_type(pointer.dtype)} *"
        return Pointer(self.declare(ctype, pointer, "p"), pointer.dtype)

    def forget(self, pointer: Pointer) -> Pointer:
        """Hides a held pointer from the compiler, which then loads through it afresh.

        Otherwise it moves loads out of a loop whose registers are all in use, and spills.
        """
        self.line(f'__asm__ volatile("" : "+r"({pointer.base}));')
        return pointer

    def assembly(
        self, lines: Sequence[str], kept: Mapping[str, object], used: Mapping[str, object], rest: str
    ) -> None:
        """Runs `lines` with variables in the named registers. Only those `kept` are read back.

        `rest` is the statement's inputs and clobbers.
        """
        with self.block():
            for register, value in {**kept, **used}.items():
                self.line(f"uintptr_t {register}_value = (uintptr_t){value};")
            for register in (*kept, *used):
                self.line(f'register uintptr_t {register} __asm__("{register}") = {register}_value;')
            self.line("__asm__ volatile(")
            # Written out, not repeated by the assembler: the compiler sizes its branches by counting lines.
            for start in range(0, len(lines), 4):
                self.line('    "' + "".join(f"{line}\\n" for line in lines[start : start + 4]) + '"')
            operands = ", ".join(f'"+r"({register})' for register in (*kept, *used))
            self.line(f'    : {operands} : {rest}, "cc", "memory");')
            self.line(" ".join(f"{value} = {register};" for register, value in kept.items()))

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".strip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def loop(self, start: Index, stop: Index, step: int = 1, unroll: bool = False) -> Iterator[Index]:
        length = stop - start
        if not isinstance(length, Sum) and (unroll or length <= step):
            yield from (start + offset for offset in range(0, length, step))
            return
        # The variable counts steps, so that dividing the index by the step stays exact.
        name = self.name("i")
        index = start + variable(name) * step
        # What is unrolled has been chosen already; more only costs code and compile time.
        self.line("EDGE_ROLLED")
        with self.block(f"for (ptrdiff_t {name} = 0; {index} < {stop}; {name}++)"):
            yield index

    def loops(self, sizes: Sequence[int | Span]) -> Iterator[tuple[Index, ...]]:
        if not sizes:
            yield ()
            return
        for first in self.loop(*sizes[0]) if isinstance(sizes[0], tuple) else self.loop(0, sizes[0]):
            for rest in self.loops(sizes[1:]):
                yield (first, *rest)

    def chunks(self, total: int, size: int, within: Span | None = None) -> Iterator[tuple[Index, int]]:
        """The start and length of each whole chunk of `total`, and then of the remainder.

        `within` must start and end where chunks do.
        """
        start, stop = within or (0, total)
        length = stop - start
        known = not isinstance(length, Sum)
        rest = total % size if isinstance(length, Sum) else length % size
        if total >= size:
            for index in self.loop(start, stop - rest if known else stop - size + 1, size):
                yield index, size
        if rest and known:
            yield stop - rest, rest
        elif rest:
            with self.block(f"if ({stop} == {total} && {start} < {total})"):
                yield total - rest, rest
