"""A classifier's output, in words."""

from collections.abc import Sequence

import numpy as np

from edgewright.errors import InputError
from edgewright.ir import Array


def top_classes(scores: Array, names: Sequence[str], count: int = 5) -> list[tuple[str, float]]:
    """The likeliest classes of the first row. Scores that are not probabilities go through softmax."""
    rows = np.squeeze(scores).astype(np.float64)
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
        raise InputError(
            f"there are {len(names)} labels, but the output has the shape {list(np.shape(scores))}"
        )
    row = rows.reshape(-1, len(names))[0]
    if row.min() < 0 or abs(row.sum() - 1) > 0.05:  # quantized probabilities add up only roughly
        powers = np.exp(row - row.max())
        row = powers / powers.sum()
    return [(names[index], float(row[index])) for index in np.argsort(-row, kind="stable")[:count]]
