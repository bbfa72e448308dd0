"""The table of operators in docs/operators.md: `python -m edgewright.formats.onnx.coverage` prints it."""

from collections import defaultdict

from onnx import defs

from edgewright.formats.onnx.functions import function_schema
from edgewright.formats.onnx.reader import OLDEST_OPSET
from edgewright.formats.onnx.registry import find_handler, handlers

DIRECT, EXPANDED, REFUSED = "read directly", "through ONNX's function body", "refused"


def status(domain: str, op: str, opset: int) -> str:
    if find_handler(f"{domain}.{op}" if domain else op, opset):
        return DIRECT
    # Bernoulli has a body, but that draws random numbers.
    return EXPANDED if function_schema(domain, op, opset) and op != "Bernoulli" else REFUSED


def statuses() -> dict[tuple[str, str], set[str]]:
    """How each operator of each domain is read, over all its supported versions."""
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    for schema in defs.get_all_schemas_with_history():
        opset = schema.since_version if schema.domain else max(schema.since_version, OLDEST_OPSET)
        found[schema.domain, schema.name].add(status(schema.domain, schema.name, opset))
    for name in handlers():
        domain, _, op = name.rpartition(".")
        if domain in ("", "com.microsoft"):
            found.setdefault((domain, op), {DIRECT})
    return found


def table() -> str:
    rows = defaultdict(list)
    for (domain, op), ways in sorted(statuses().items()):
        rows[domain or "ai.onnx", next(way for way in (REFUSED, EXPANDED, DIRECT) if way in ways)].append(op)
    lines = [
        f"| {domain} | {way} | {len(ops)} | {', '.join(ops)} |" for (domain, way), ops in sorted(rows.items())
    ]
    return "\n".join(["| Domain | How | Count | Operators |", "|---|---|---|---|", *lines])


if __name__ == "__main__":
    print(table())
