from pathlib import Path

from edgewright.formats.onnx.coverage import REFUSED, statuses, table


def test_the_docs_hold_the_generated_table():
    page = Path(__file__).parents[2] / "docs/operators.md"
    assert table() in page.read_text(), "paste the output of python -m edgewright.formats.onnx.coverage"


def test_an_operator_is_read_in_every_opset_or_in_none():
    assert not [op for op, ways in statuses().items() if REFUSED in ways and len(ways) > 1]
