"""Judges a model's outputs against a reference: each output, and each slice of a joined one, by itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from edgewright.build.selfcheck import FLOAT_TOLERANCE
from edgewright.errors import EdgeError
from edgewright.quantize.criteria import (
    Criteria,
    Outputs,
    Part,
    decibels,
    differences,
    noise_by_run,
    signal_power,
)

__all__ = ["Comparison", "Criteria", "Verdict", "compare"]

# A budget holds on the samples that it was measured on. Others scatter around it, and a few scatter more.
# A rare input also lies beyond what calibration saw, so the noisiest run in every 16 is left out.
MANY_RUNS, SLACK_DB, FEW_RUNS_SLACK_DB = 16, 3.0, 6.0


@dataclass(frozen=True)
class Verdict:
    name: str  # "scores", or "y[:, 0:4]" for a slice
    ok: bool
    error: float | None  # the largest difference over the largest value; None if it is not finite
    snr_db: float
    detail: str  # the measure and its limit, in words


@dataclass(frozen=True)
class Comparison:
    verdicts: tuple[Verdict, ...]
    runs: int

    @property
    def ok(self) -> bool:
        return all(verdict.ok for verdict in self.verdicts)

    @property
    def summary(self) -> str:
        """The parts that fail, or else the one with the most noise."""
        failed = [verdict for verdict in self.verdicts if not verdict.ok]
        shown = failed[:4] or sorted(self.verdicts, key=lambda verdict: verdict.snr_db)[:1]
        more = f"; and {len(failed) - 4} more" if len(failed) > 4 else ""
        return "; ".join(f"{verdict.name}: {verdict.detail}" for verdict in shown) + more

    def require(self, what: str = "the outputs differ from the source model's") -> None:
        if not self.ok:
            raise EdgeError(f"{what}: {self.summary}")

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "runs": self.runs, "outputs": [asdict(verdict) for verdict in self.verdicts]}


def compare(criteria: Criteria, expected: Sequence[Outputs], actual: Sequence[Outputs]) -> Comparison:
    """`expected` and `actual` hold the outputs of the same runs, by name."""
    assert len(expected) == len(actual) > 0
    return Comparison(
        tuple(_judge(p, criteria.snr_db, expected, actual) for p in criteria.parts), len(actual)
    )


def _judge(part: Part, budget: float | None, wanted: Sequence[Outputs], got: Sequence[Outputs]) -> Verdict:
    for reference, run in zip(wanted, got, strict=True):
        shape = np.shape(reference[part.output])
        if part.output not in run or np.shape(run[part.output]) != shape:
            found = list(np.shape(run[part.output])) if part.output in run else "nothing"
            return Verdict(part.name, False, None, decibels(np.inf), f"expected {list(shape)}, got {found}")
    expected, actual = part.take(wanted), part.take(got)
    signal = 1.0 if part.discrete else max(signal_power(expected), part.power)
    noises = np.sort(noise_by_run(part, expected, actual, signal))
    snr = decibels(float(noises[: len(noises) - (len(noises) + 8) // MANY_RUNS].mean()))
    if part.discrete:
        error = float(np.mean(expected != actual))
        ok, detail = error == 0, f"{error:.2%} of the values differ"
    else:
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        # A part that is all zeros has no size of its own, and is judged as if it were 0.001.
        error = float(differences(expected, actual).max()) / (max(largest, part.least) or 1e-3)
        if not np.isfinite(error):
            return Verdict(part.name, False, None, snr, "a NaN or an infinity on one side only")
        ok = error <= FLOAT_TOLERANCE
        detail = f"off by {error:.1e} of its largest value (limit {FLOAT_TOLERANCE:.0e})"
    if budget is not None:
        least = budget - (SLACK_DB if len(got) >= MANY_RUNS else FEW_RUNS_SLACK_DB)
        ok, detail = snr >= least, f"signal-to-noise {snr:.1f} dB (at least {least:.1f})"
    return Verdict(part.name, ok, error, snr, detail)
