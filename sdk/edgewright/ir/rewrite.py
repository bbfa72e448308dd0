"""Rewrites, declared as a pattern and a replacement.

    @rule(Op("neg", Op("neg", "x")))
    def double_negation(x: Value) -> Value | None:
        return x

A string in a pattern matches any value, and the same string twice the same value. The function takes the
names that it needs, and returns the replacement, or None to decline.
"""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from edgewright.ir.graph import Graph, Node, Value
from edgewright.ir.operator import OPERATORS, apply_many, as_list, standing_for

COMMUTATIVE = {"add", "mul", "maximum", "minimum", "equal", "bit_and", "bit_or", "bit_xor"}


@dataclass(frozen=True)
class Const:
    """Matches a constant."""

    name: str


class Op:
    """Matches the result of one of these operators. With no inputs given, it matches whatever they are.

    Inside a pattern it matches only a value that nothing outside the match uses, unless `shared`.
    """

    def __init__(self, ops: str | Iterable[str], *inputs: "Pattern", name: str = "", shared: bool = False):
        self.ops = (ops,) if isinstance(ops, str) else tuple(ops)
        self.inputs, self.name, self.shared = inputs, name, shared


Pattern = str | Const | Op
Replace = Callable[..., Value | None]
Match = tuple[dict[str, Value], dict[Value, Op]]  # the names, and the values that Ops matched


@dataclass(frozen=True)
class Rule:
    pattern: Op
    replace: Replace
    names: tuple[str, ...]
    quantized: bool


def rule(pattern: Op, quantized: bool = False) -> Callable[[Replace], Rule]:
    """Float algebra would change an integer model's bits, so a rule sees quantized nodes only if it asks."""
    return lambda function: Rule(pattern, function, tuple(inspect.signature(function).parameters), quantized)


def transform(graph: Graph, visit: Callable[[Node, list[Value]], Sequence[Value] | None]) -> Graph:
    """Builds a graph node by node. `visit` gets each node with its new inputs, and gives its new outputs.

    With None, the node stays as it is. The new nodes and values take the old ones' source names.
    """
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = [new.get(value, value) for value in node.inputs]
        with standing_for(*node.sources):
            outputs = visit(node, inputs) or remake(node, inputs)
        for old, output in zip(node.outputs, outputs, strict=True):
            if output.node and not output.name and output.shape == old.shape:
                output.name, output.axes = old.name, old.axes
            new[old] = output
    return replace(graph, outputs={name: new.get(value, value) for name, value in graph.outputs.items()})


def remake(node: Node, inputs: Sequence[Value], **attrs: object) -> list[Value]:
    """The node's outputs, quantized as they were, from other inputs and with some attributes changed."""
    if not attrs and tuple(inputs) == node.inputs:
        return list(node.outputs)
    return apply_many(node.op, inputs, node.attrs | attrs, [value.quant for value in node.outputs])


def subgraphs(node: Node) -> dict[str, Graph]:
    return {name: attr for name, attr in node.attrs.items() if isinstance(attr, Graph)}


def decompose(graph: Graph, keep: Callable[[Node], bool]) -> Graph:
    """Expands each float composite that a target does not `keep`, until none is left."""
    expanded = False

    def visit(node: Node, inputs: list[Value]) -> list[Value]:
        nonlocal expanded
        parts = OPERATORS[node.op].decompose
        if parts and not node.quantized and not keep(node):
            expanded = True
            return as_list(parts(*inputs, **node.attrs))
        return remake(node, inputs, **{name: decompose(body, keep) for name, body in subgraphs(node).items()})

    result = transform(graph, visit)
    return decompose(result, keep) if expanded else result


def rewrite(graph: Graph, rules: Iterable[Rule], deep: bool = True) -> Graph:
    """Applies the rules, earlier ones first, until none matches. If `deep`, in subgraphs too."""
    rules = list(rules)
    while True:
        sweep = _Sweep(graph, rules, deep)
        result = transform(graph, sweep.visit)
        if not sweep.changed:
            return graph
        graph = result


class _Sweep:
    """One pass over a graph."""

    def __init__(self, graph: Graph, rules: list[Rule], deep: bool) -> None:
        self.graph, self.rules, self.deep, self.changed = graph, rules, deep, False
        self.uses: Counter[Value] = Counter()  # of the new graph's values, as far as it is built
        self.by_op: dict[str, list[Rule]] = defaultdict(list)
        for each in rules:
            for op in each.pattern.ops:
                self.by_op[op].append(each)

    def visit(self, node: Node, inputs: list[Value]) -> list[Value]:
        bodies = {name: rewrite(body, self.rules) for name, body in subgraphs(node).items() if self.deep}
        bodies = {name: body for name, body in bodies.items() if body is not node.attrs[name]}
        outputs = remake(node, inputs, **bodies)
        self.changed |= bool(bodies)
        if len(outputs) == 1 and outputs[0].node and (better := self._replacement(outputs[0])):
            outputs, self.changed = [better], True
        for old, output in zip(node.outputs, outputs, strict=True):
            self.uses[output] += len(self.graph.users[old])
        return outputs

    def _replacement(self, root: Value) -> Value | None:
        for each in self.by_op[root.producer.op]:
            for names, matched in _matches(each.pattern, root, ({}, {})):
                nodes = [value.producer for value in reversed(matched)]
                inside = Counter(value for node in nodes for value in node.inputs)
                private = (value for value, op in matched.items() if value is not root and not op.shared)
                # A value made in this sweep has no count yet, and waits for the next.
                if any(self.uses[value] != inside[value] for value in private):
                    continue
                if not each.quantized and any(node.quantized for node in nodes):
                    continue
                with standing_for(*(source for node in nodes for source in node.sources)):
                    result = each.replace(**{name: names[name] for name in each.names})
                if result is not None and result is not root:
                    assert (result.shape, result.dtype) == (root.shape, root.dtype), each.replace.__name__
                    return result
        return None


def _matches(pattern: Pattern, value: Value, match: Match) -> Iterator[Match]:
    names, matched = match
    name = pattern if isinstance(pattern, str) else pattern.name
    if names.get(name, value) is not value or (isinstance(pattern, Const) and value.data is None):
        return
    names = names | {name: value} if name else names
    if not isinstance(pattern, Op):
        yield names, matched
    elif value.op in pattern.ops:
        inputs, match = value.producer.inputs, (names, matched | {value: pattern})
        if not pattern.inputs:
            yield match
        elif len(inputs) == len(pattern.inputs):
            yield from _match_all(pattern.inputs, inputs, match)
            if value.op in COMMUTATIVE:
                yield from _match_all(pattern.inputs, inputs[::-1], match)


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for partial in _matches(patterns[0], values[0], match):
        yield from _match_all(patterns[1:], values[1:], partial)
