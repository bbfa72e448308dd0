"""Writes a graph as TOSA 1.0, within a target's profiles and extensions."""

from dataclasses import dataclass

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.legalize import legalize
from edgewright.formats.tosa import integers, layers, specification  # noqa: F401 (they register)
from edgewright.formats.tosa.program import Program, Tensor
from edgewright.formats.tosa.spellings import MAX_RANK, SPELLINGS, Spelling
from edgewright.ir.graph import Graph, Node, Value
from edgewright.passes.edges import describe_edges, integer_edges
from edgewright.targets.runtimes import TOSA


@dataclass(frozen=True)
class Written:
    content: bytes
    needs: str  # the least specification that holds it
    notes: tuple[str, ...]


def write_tosa(graph: Graph, spec: str | None = None) -> Written:
    """Takes a simplified graph. Without the float profile, float edges become integers where they can."""
    allowed = specification.parse(spec) if spec else frozenset(specification.FEATURES)
    legal = legalize(
        graph if "FP" in allowed else integer_edges(graph), TOSA, lambda node: bool(_spelling(node))
    )
    graph, program = legal.graph, Program()
    tensors = {x: Tensor(x.shape, x.dtype.name, name=name) for name, x in graph.inputs.items()}

    def read(value: Value) -> Tensor:
        if value not in tensors:
            tensors[value] = program.constant(value.array, value.dtype.name)
        return tensors[value]

    lines, needed = dict.fromkeys(legal.lacking), set[str]()
    for node in [] if lines else graph.nodes:
        spelling, start = _spelling(node), len(program.operators)
        assert spelling, node
        tensors[node.output] = spelling.spell(program, node, read)
        for operator in program.operators[start:]:
            needed |= (needs := specification.needs(operator))
            if needs - allowed:
                where = f", in {node.sources[0]!r}" if node.sources else ""
                types = " and ".join(dict.fromkeys(x.type for x in operator.inputs[:2] if x.type != "shape"))
                missing = "+".join(sorted(needs - allowed))
                lines[f"{operator.name} on {types}{where}: it needs +{missing}"] = None
    if lines:
        raise UnsupportedError(_refusal(spec, list(lines)))
    inputs, outputs = [tensors[x] for x in graph.inputs.values()], list[Tensor]()
    for name, value in graph.outputs.items():
        if (y := read(value)).name or y.data is not None:  # an input, a constant, or another output
            y = program.add("IDENTITY", [y], y.shape, y.type)
        y.name = name if name not in graph.inputs else f"{name}_out"
        outputs.append(y)
    least = specification.spelled(needed or {"FP" if "FP" in allowed else "INT"})
    return Written(program.pack(inputs, outputs), least, (f"It needs {least}.", *describe_edges(graph)))


def _spelling(node: Node) -> Spelling | None:
    tensors = (*node.inputs, *node.outputs)
    if not all(x.size and x.rank <= MAX_RANK for x in tensors):
        return None
    return next((each for each in SPELLINGS.get(node.op, ()) if each.fits(node)), None)


def _refusal(spec: str | None, lines: list[str]) -> str:
    shown = lines if len(lines) <= 8 else [*lines[:8], f"and {len(lines) - 8} more"]
    message = "\n  ".join([f"{spec or 'TOSA 1.0'} cannot hold:", *shown])
    if any(line.endswith("+FP") for line in lines):
        message += (
            "\nAdd that to the specification, or quantize the model with --precision int8 --all-integer."
        )
    return message
